"""The study: every model on the project's logs. It releases nothing."""

from typing import TYPE_CHECKING

import dagster as dg

from evalgen.study.lists import StudyLists

if TYPE_CHECKING:
    from evalgen.study.comparison import Study


def _study(lists: StudyLists) -> "Study":
    from evalgen.study.comparison import Study  # every night loads this module, and needs no torch

    return Study(lists)


@dg.asset(group_name="study")
def study_lists(lists: dg.ResourceParam[StudyLists]) -> dg.MaterializeResult[None]:
    """The latest logs, split as the night splits them, and their best three-item patterns."""
    study = _study(lists)
    figures = study.dataset.split.model_dump(mode="json")
    return dg.MaterializeResult(
        metadata=figures | {"ranked_patterns": len(study.patterns.best) if study.patterns else 0}
    )


@dg.asset(group_name="study", deps=[study_lists])
def evaluator_comparison(lists: dg.ResourceParam[StudyLists]) -> dg.MaterializeResult[None]:
    """Every evaluator, on held-out lists and on the A/B history."""
    found = _study(lists).evaluators
    return dg.MaterializeResult(
        metadata={name: result.model_dump(exclude={"points"}) for name, result in found.items()}
    )


@dg.asset(group_name="study", deps=[evaluator_comparison])
def generator_comparison(lists: dg.ResourceParam[StudyLists]) -> dg.MaterializeResult[None]:
    """Every generator, by its selector's score and by an independent judge's."""
    return dg.MaterializeResult(
        metadata={
            f"{trial.generator} with {trial.selector}": trial.model_dump(include={"own", "judged"})
            for trial in _study(lists).trials
        }
    )


@dg.asset(group_name="study", deps=[generator_comparison])
def study_report(lists: dg.ResourceParam[StudyLists]) -> dg.MaterializeResult[None]:
    """`reports/study.html` and `reports/study.json`, also logged to MLflow."""
    from evalgen.study.publishing import publish

    report = publish(lists.project, _study(lists).results())
    return dg.MaterializeResult(
        metadata={name: dg.MetadataValue.md(plot) for name, plot in report.markdown.items()}
    )
