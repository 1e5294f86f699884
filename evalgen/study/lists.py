"""The study's first step."""

import shutil
from pathlib import Path

from evalgen.project import Project
from evalgen.releases import data_steps
from evalgen.releases.promotion import require_enough_lists
from evalgen.store import derive, fingerprint, keep_only
from evalgen.study.artifacts import StudyLists
from evalgen.study.variety import best_patterns


def copy_lists(project: Project) -> StudyLists:
    """Read new logs and split them as the night does. Only that takes the project's lock."""
    with project.locked():
        logs = data_steps.ingest(project)
        days = data_steps.check_days(project, logs)
        tests = data_steps.analyse_tests(project, logs, days)
        lists = data_steps.split_lists(project, logs, days, tests)
        require_enough_lists(lists.dataset.split)
        own = keep_only(project.state / "studies" / fingerprint(lists.id, tests.folder.name))

        def fill(folder: Path) -> None:
            shutil.copytree(lists.folder, folder / "dataset")
            shutil.copytree(tests.folder, folder / "history")

        folder, settings = derive(own / "lists", (), fill), project.settings
        feature = settings.study.pattern_feature
        patterns = best_patterns(lists.dataset.train, settings.features, feature)
    version = fingerprint(own.name, patterns)
    return StudyLists(id=version, folder=folder, patterns=patterns)
