"""Bentos: a release, the facts, the serving settings and the code that serves them."""

import hashlib
import logging
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import bentoml
from bentoml.exceptions import NotFound
from pydantic_core import to_json

from evalgen.features.facts import FACTS, copy_facts, fact_files
from evalgen.project import Project
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.release import MANIFEST, Manifest
from evalgen.ranking.spec import SPEC
from evalgen.releases.deploying import fix_arms, spec_of
from serving.openapi import specification
from serving.source import PACKED

CODE_ROOT = Path(__file__).parent.parent
CODE = (
    "evalgen/__init__.py",
    "evalgen/errors.py",
    "evalgen/store.py",
    "evalgen/schema/*.py",
    "evalgen/settings/*.py",
    "evalgen/features/*.py",
    "evalgen/ranking/*.py",
    "serving/*.py",
)
REQUIREMENTS = ("numpy", "onnxruntime", "pydantic", "starlette", "prometheus-client")
"""BentoML adds itself. Each is pinned to the version that checked the release."""
FASTER_HTTP = ("httptools", "uvloop; sys_platform != 'win32'")


def build_bento(root: Path, release: str, name: str) -> str:
    """The tag of a bento that serves one of the project's releases, built only if it is missing."""
    project = Project(root)
    spec = spec_of(project).fixed_at(release)
    code = sorted(file for pattern in CODE for file in CODE_ROOT.glob(pattern))
    files = {file.relative_to(CODE_ROOT): file.read_bytes() for file in code}
    packed = PACKED.relative_to(CODE_ROOT)
    files[packed / SPEC] = spec.model_dump_json(indent=1).encode()
    packages = [*(f"{package}=={version(package)}" for package in REQUIREMENTS), *FASTER_HTTP]
    facts = project.state / FACTS
    parts = [*files.values(), *map(str.encode, packages), *map(_digest_of, fact_files(facts))]
    digest = hashlib.sha256(b"".join(parts)).hexdigest()
    tag = bentoml.Tag(_bento_name(name), f"{release}-{digest[:8]}")
    with suppress(NotFound):
        return str(bentoml.get(tag).tag)
    for each in spec.releases:
        folder = project.releases / each
        manifest = Manifest.read(folder)
        files[packed / each / MANIFEST] = (folder / MANIFEST).read_bytes()
        files |= {packed / each / f: manifest.verified(folder, f) for f in manifest.checksums}
    described = to_json(specification(Deployment(spec, project.releases)), indent=1)
    fix_arms(spec, project)
    bento = _build(tag, files, facts, packages)
    # BentoML describes only its own kind of endpoint. JSON is YAML too.
    Path(bento.path_of("apis/openapi.yaml")).write_bytes(described)
    return str(tag)


def prune_bentos(name: str, keep: Collection[str]) -> None:
    """Delete the bentos built under `name`, except those with a tag in `keep`."""
    with suppress(NotFound):
        for bento in bentoml.list(_bento_name(name)):
            if bento.tag.name == _bento_name(name) and str(bento.tag) not in keep:
                bentoml.delete(bento.tag)


def _bento_name(name: str) -> str:
    return f"evalgen-{name}"


def _digest_of(file: Path) -> bytes:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def _build(
    tag: bentoml.Tag, files: dict[Path, bytes], facts: Path, packages: list[str]
) -> bentoml.Bento:
    """BentoML packs its whole build folder, so that folder holds only what was chosen."""
    with tempfile.TemporaryDirectory() as stage, _without_warnings():
        for path, content in files.items():
            (stage / path).parent.mkdir(parents=True, exist_ok=True)
            (stage / path).write_bytes(content)
        copy_facts(facts, stage / PACKED.relative_to(CODE_ROOT) / FACTS)
        return bentoml.build(
            "serving.service:Reranker",
            name=tag.name,
            version=tag.version,
            build_ctx=stage,
            python={"packages": packages, "lock_packages": False},
        )


@contextmanager
def _without_warnings() -> Iterator[None]:
    """BentoML warns of every file over 10 MiB, and a release's networks may well be."""
    logger = logging.getLogger("bentoml")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
