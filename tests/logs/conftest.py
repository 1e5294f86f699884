import sys

import pytest

from orchestration.cli import main
from tests.logs.samples import CLEAN, Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "shop")


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """The reference log, ingested."""
    shop = Shop(tmp_path_factory.mktemp("clean"))
    shop.drop("log.csv", CLEAN)
    return shop.ingest()


@pytest.fixture
def evalgen(monkeypatch, capsys):
    """Run a command; give its exit code, standard output and standard error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["evalgen", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code, *capsys.readouterr())

    return run
