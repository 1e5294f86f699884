"""The built wheel, installed outside the checkout: from a user's logs to a served request."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import httpx
import pytest
import tomlkit

from evalgen.simulation import simulate_logs
from harness.projects import TINY, WORLD
from harness.servers import CHECKOUT, free_port
from tests.terminal import answers, terminal

REQUEST = {"k": 3, "candidates": [{"item_id": f"i{number}"} for number in range(9)]}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """An environment with evalgen from the wheel, which borrows the libraries of this one."""
    folder = tmp_path_factory.mktemp("my environment")
    venv.create(folder, symlinks=True)
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=CHECKOUT)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install"]
    run(*pip, "--no-deps", "--no-index", "--ignore-installed", *folder.glob("*.whl"))
    [packages] = folder.glob("lib/*/site-packages")
    # Python adds the folder to its path, but does not follow the editable install in there.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


@pytest.fixture
def user(tmp_path):
    """A folder with a space in its name, and modules of the user's own that are named like ours."""
    folder = tmp_path / "my work"
    (folder / "assets").mkdir(parents=True)
    for module in ("assets/__init__.py", "serving.py"):
        (folder / module).write_text("raise RuntimeError('this is not evalgen')")
    environment = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    return {"cwd": folder, "env": environment | {"BENTOML_HOME": str(tmp_path / "bentoml")}}


def test_the_wheel_holds_every_file_of_the_packages_and_is_what_gets_imported(scripts, user):
    build = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    for name in build["targets"]["wheel"]["packages"]:
        code = f"import {name}; print(*{name}.__path__)"
        installed = Path(run(scripts / "python", "-P", "-c", code, **user).strip())
        assert installed.is_relative_to(scripts.parent)
        assert files(installed) == files(CHECKOUT / name)


def files(folder):
    found = (path for path in folder.rglob("[!.]*.*") if path.suffix != ".pyc")
    return {path.relative_to(folder) for path in found}


def test_logs_become_a_release_that_serves_from_a_moved_folder_until_ctrl_c(scripts, user):
    evalgen, folder = scripts / "evalgen", user["cwd"]
    (folder / "logs").mkdir()
    simulate_logs(WORLD, 4000, tests=4, days=10).write_csv(folder / "logs/export.csv")
    run(evalgen, "init", ".", "--logs", "logs", **user)
    with (folder / "evalgen.toml").open("a") as settings:
        settings.write(f"\n{tomlkit.dumps({'training': TINY, 'serving': {'trial': 1}})}")
    assert run(evalgen, "run", "--allow-unvalidated", **user).startswith("Released.")

    user["cwd"] = folder.rename(folder.with_name("moved (2)"))
    assert run(evalgen, "run", "--allow-unvalidated", **user).startswith("Unchanged.")
    port = free_port()
    with terminal([evalgen, "serve", "--port", port], **user) as server:
        server.wait_until(lambda: answers(f"http://127.0.0.1:{port}/readyz"))
        response = httpx.post(f"http://127.0.0.1:{port}/rank", json=REQUEST, trust_env=False).json()
        server.press_ctrl_c()
        assert server.ended() == (0, [])
    assert len(response["items"]) == 3
    assert response["release"] in run(evalgen, "status", **user)
    assert any(user["cwd"].glob("logs/served/*.jsonl"))
    assert "Traceback" not in server.output
    assert not folder.exists()
