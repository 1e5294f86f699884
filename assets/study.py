"""The study: every model on the project's logs. It releases nothing."""

import dagster as dg

from evalgen.releases.night import Night
from evalgen.study.comparison import Study
from evalgen.study.publishing import publish


@dg.asset(group_name="study")
def study_lists(night: dg.ResourceParam[Night]) -> dg.MaterializeResult[None]:
    """The latest logs, split as the night splits them, and their best three-item patterns."""
    night.warehouse.ingest()
    study = Study(night)
    figures = study.dataset.split.model_dump(mode="json")
    return dg.MaterializeResult(
        metadata=figures | {"ranked_patterns": len(study.patterns.best) if study.patterns else 0}
    )


@dg.asset(group_name="study", deps=[study_lists])
def evaluator_comparison(night: dg.ResourceParam[Night]) -> dg.MaterializeResult[None]:
    """Every evaluator, on held-out lists and on the A/B history."""
    found = Study(night).evaluators
    return dg.MaterializeResult(
        metadata={name: result.model_dump(exclude={"points"}) for name, result in found.items()}
    )


@dg.asset(group_name="study", deps=[evaluator_comparison])
def generator_comparison(night: dg.ResourceParam[Night]) -> dg.MaterializeResult[None]:
    """Every generator, by its selector's score and by an independent judge's."""
    return dg.MaterializeResult(
        metadata={
            f"{trial.generator} with {trial.selector}": trial.model_dump(include={"own", "judged"})
            for trial in Study(night).trials
        }
    )


@dg.asset(group_name="study", deps=[generator_comparison])
def study_report(night: dg.ResourceParam[Night]) -> dg.MaterializeResult[None]:
    """`reports/study.html` and `reports/study.json`, also logged to MLflow."""
    report = publish(night.project, Study(night).results())
    return dg.MaterializeResult(
        metadata={name: dg.MetadataValue.md(plot) for name, plot in report.markdown.items()}
    )
