"""From datasets to a promoted evaluator and its generator."""

from assets.steps import Made, checks, step
from evalgen.progress import say
from evalgen.releases import model_steps, promotion
from evalgen.releases.artifacts import (
    ABHistory,
    Challenger,
    DataHealth,
    GateResult,
    ListDatasets,
    PromotedEvaluator,
    TrainedGenerator,
)
from evalgen.releases.runs import Run
from evalgen.schema.evidence import Check


@step
def evaluator(run: Run, list_datasets: ListDatasets, data_health: DataHealth) -> Made[Challenger]:
    """Trains the challenger: a model of the clicks on an ordered list."""
    challenger = model_steps.train_challenger(run.project, list_datasets, data_health)
    return challenger, {"training_lists": list_datasets.dataset.split.train.lists}


@step
def ab_gate(
    run: Run, evaluator: Challenger, list_datasets: ListDatasets, ab_results: ABHistory
) -> Made[GateResult]:
    """Tries the challenger on held-out lists, on past A/B tests and against the champion."""
    result = model_steps.assess_challenger(run.project, evaluator, list_datasets, ab_results)
    found = result.assessment
    say(f"Held-out AUC {found.measures.auc:.3f}; by position alone {found.position_only.auc:.3f}.")
    return result, {
        "evaluator": evaluator.id,
        **found.measures.model_dump(),
        "position_only_auc": found.position_only.auc,
        **found.gate.model_dump(exclude={"points"}),
    }


@checks(
    ab_gate,
    [
        "agrees_with_ab_tests",
        "beats_position_only",
        "calibrated",
        "predicts_outcomes",
        "no_worse_than_champion",
    ],
)
def promotion_checks(run: Run, result: GateResult) -> list[Check]:
    """These decide whether `promoted_evaluator` is materialised or held."""
    gate = result.assessment.gate
    unopposed = Check(name="no_worse_than_champion", passed=True, detail="There is no rival.")
    no_others = Check(name="predicts_outcomes", passed=True, detail="Only clicks count.")
    offline = {check.name: check for check in [no_others, *result.assessment.checks]}
    return [
        Check(name="agrees_with_ab_tests", passed=gate.verdict == "passed", detail=gate.reason),
        *offline.values(),
        result.champion_check or unopposed,
    ]


@step
def promoted_evaluator(
    run: Run,
    evaluator: Challenger,
    ab_gate: GateResult,
    ab_results: ABHistory,
    data_health: DataHealth,
) -> Made[PromotedEvaluator]:
    """Lets the challenger through if the evidence supports it, and otherwise holds the night."""
    evidence = (ab_gate, ab_results, data_health)
    promoted = promotion.promote(run.project, evaluator, *evidence, run.allow_unvalidated)
    return promoted, {"evaluator": evaluator.id, "validated": promoted.champion.validated}


@step
def generator(
    run: Run, promoted_evaluator: PromotedEvaluator, list_datasets: ListDatasets
) -> Made[TrainedGenerator]:
    """Trains a model that proposes lists, against the promoted evaluator."""
    trained = model_steps.train_against(run.project, promoted_evaluator, list_datasets)
    return trained, {"evaluator": promoted_evaluator.champion.name}
