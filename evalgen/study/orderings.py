"""What the papers found to be better than what, set against a study's figures."""

from math import isclose
from typing import NamedTuple

from evalgen.study.results import Results

LEVEL = 0.0025
"""Figures this close, relative to their size, settle nothing."""
EVALUATORS = [
    ("bigrnn", "grnn", "auc"),
    ("transformer", "grnn", "auc"),
    ("grnn", "mlp", "auc"),
    ("mlp", "deep_dpp", "seq_corr"),
    ("bigrnn", "mlp", "ab_correlation"),
    ("wide_deep", "wide", "auc"),
    ("wide_deep", "deep", "auc"),
]
MEASURES = {"auc": "AUC", "seq_corr": "SeqCorr", "ab_correlation": "A/B correlation"}
GENERATORS = [
    ("grnn_sl", "mlp_sl", ""),
    ("grnn_rl", "grnn_sl", "RL over supervised: "),
    ("set2seq_rl", "grnn_rl", ""),
    ("set2seq_rl", "set2seq_rl_logged", "simulated over logged rewards: "),
]


class Ordering(NamedTuple):
    claim: str
    measure: str
    higher: float | None
    """The figure that the paper found to be the higher."""
    lower: float | None

    @property
    def verdict(self) -> str:
        if self.higher is None or self.lower is None:
            return "untested"
        if isclose(self.higher, self.lower, rel_tol=LEVEL):
            return "level"
        return "yes" if self.higher > self.lower else "no"

    @property
    def figures(self) -> str:
        return "" if self.verdict == "untested" else f"{self.higher:.4f} against {self.lower:.4f}"


def orderings(study: Results) -> list[Ordering]:
    """Generators are compared by the judge, since a selector always prefers more samples."""
    found = [
        Ordering(f"{a} over {b}", MEASURES[measure], *map(study.measured(measure).get, (a, b)))
        for a, b, measure in EVALUATORS
    ]
    judged = {t.generator: t.judged for t in study.trials if t.selector == study.selector}
    sampled = judged["grnn_sl"]
    found.append(
        Ordering(
            "sampling over greedy: grnn_sl", "judged clicks", sampled.sampling_40, sampled.greedy
        )
    )
    return found + [
        Ordering(f"{idea}{a} over {b}", "judged clicks, greedy", judged[a].greedy, judged[b].greedy)
        for a, b, idea in GENERATORS
    ]
