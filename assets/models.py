"""From datasets to a promoted evaluator and its generator."""

from assets.data import list_datasets
from assets.steps import Figures, checks, step
from evalgen.progress import say
from evalgen.releases.night import Night
from evalgen.schema.evidence import Check


@step(list_datasets)
def evaluator(night: Night) -> Figures:
    """Tonight's challenger: a model of the clicks on an ordered list."""
    return {"id": night.challenger.folder.name}


@step(evaluator)
def ab_gate(night: Night) -> Figures:
    """The challenger on held-out lists, and its predicted against observed A/B gains."""
    found = night.assessment
    say(f"Held-out AUC {found.measures.auc:.3f}; by position alone {found.position_only.auc:.3f}.")
    return {
        **found.measures.model_dump(),
        "position_only_auc": found.position_only.auc,
        **found.gate.model_dump(exclude={"points"}),
    }


@checks(
    ab_gate, ["agrees_with_ab_tests", "beats_position_only", "calibrated", "no_worse_than_champion"]
)
def promotion_checks(night: Night) -> list[Check]:
    """evalgen, not Dagster, enforces this: `promoted_evaluator` says `held` if it blocked."""
    gate = night.assessment.gate
    unopposed = Check(name="no_worse_than_champion", passed=True, detail="There is no rival.")
    return [
        Check(name="agrees_with_ab_tests", passed=gate.verdict == "passed", detail=gate.reason),
        *night.assessment.checks,
        night.champion_check or unopposed,
    ]


@step(ab_gate)
def promoted_evaluator(night: Night) -> Figures:
    """The challenger, if the evidence supports it."""
    return {"id": night.champion.name, "validated": night.champion.validated}


@step(promoted_evaluator)
def generator(night: Night) -> Figures:
    """A model that proposes lists, trained against the promoted evaluator."""
    return {"id": night.generator.name}
