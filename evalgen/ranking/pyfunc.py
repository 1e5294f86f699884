"""A release as an MLflow pyfunc model. Logged models name this module, so it keeps its place."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalgen.features.facts import FACTS, copy_facts
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.request import Body, Fields
from evalgen.ranking.spec import SPEC, DeploymentSpec
from evalgen.settings.serving import DefaultRules, ServingSettings

REQUIREMENTS = ("numpy", "onnxruntime", "pydantic")


class RankingModel:
    def __init__(self, folder: Path) -> None:
        self.deployment = Deployment(DeploymentSpec.read(folder), folder, facts=folder / FACTS)

    def predict(self, requests: Any, params: object = None) -> Body | list[Body]:
        """The response to one `/rank` body, or one for each in a list or a pandas frame."""
        if isinstance(requests, Mapping):
            return self.deployment.rank(requests)
        if hasattr(requests, "convert_dtypes"):  # pandas turns whole numbers with gaps into floats
            requests = requests.convert_dtypes().to_dict("records")
        return [self.deployment.rank(request) for request in requests]


def write_data(folder: Path, release: Path, rules: DefaultRules) -> None:
    """Fill the folder that `RankingModel` is loaded from, given one of a project's releases."""
    ranker = Ranker.load(shutil.copytree(release, folder / release.name))
    fields = Fields.of(ranker.features, ranker.encoder).with_columns(release.parent.parent)
    spec = DeploymentSpec(settings=ServingSettings(rules=rules), fields=fields, live=release.name)
    (folder / SPEC).write_text(spec.model_dump_json(), encoding="utf-8")
    copy_facts(release.parent.with_name(FACTS), folder / FACTS)


def _load_pyfunc(path: str) -> RankingModel:
    """The name that MLflow's loader modules are asked to define."""
    return RankingModel(Path(path))
