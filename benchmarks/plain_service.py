"""A baseline in a plain BentoML service, which checks no feature and logs nothing."""

import os
from pathlib import Path

import bentoml

from benchmarks.plain import PaperMethod, TreesWithDPP


@bentoml.service(logging={"access": {"enabled": False}})
class Plain:
    def __init__(self) -> None:
        trees = os.environ.get("TREES")
        self.model = TreesWithDPP(Path(trees)) if trees else PaperMethod().eval()

    @bentoml.api
    def rank(self, user_id: str, context: dict, candidates: list[dict], k: int) -> dict:
        return {"items": self.model.rank(user_id, context, candidates, k)}
