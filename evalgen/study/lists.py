"""A study's own copy of the night's lists, so that nights go on while it trains."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from evalgen.datasets.shards import Dataset
from evalgen.errors import EvalgenError
from evalgen.evaluation.history import History
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.releases.night import Night
from evalgen.store import derive, fingerprint, keep_only


@dataclass(frozen=True)
class StudyLists:
    project: Project
    dataset: Dataset
    history: History
    models: Path
    """Where the study keeps its models. They vanish with the lists that they learnt from."""

    @classmethod
    @contextmanager
    def open(cls, project: Project) -> Iterator[Self]:
        """Read new logs and split them as the night does. Only that takes the project's lock."""
        project.state.mkdir(exist_ok=True)
        try:
            only_study = FileLock(project.state / "study.lock").acquire(blocking=False)
        except Timeout:
            raise EvalgenError("A study of this project is running. Wait for it to end.") from None
        with only_study:
            yield cls._copy(project)

    @classmethod
    def _copy(cls, project: Project) -> Self:
        with Warehouse.open(project) as warehouse:
            night = Night(project, warehouse)
            night.ingest()
            dataset, history = night.learnable.folder, night.history.folder
            own = keep_only(project.state / "studies" / fingerprint(dataset.name, history.name))

            def fill(folder: Path) -> None:
                shutil.copytree(dataset, folder / "dataset")
                shutil.copytree(history, folder / "history")

            lists = derive(own / "lists", (), fill)
        return cls(project, Dataset(lists / "dataset"), History(lists / "history"), own / "models")
