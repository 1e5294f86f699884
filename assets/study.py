"""The study: every model on the project's logs. It releases nothing."""

import dagster as dg

from assets.steps import output
from evalgen.releases.lineage import origin
from evalgen.releases.runs import Run
from evalgen.store import code_version
from evalgen.study.artifacts import EvaluatorComparison, GeneratorComparison, StudyLists

study_asset = dg.asset(
    group_name="study", io_manager_key="study_store", code_version=code_version()
)


@study_asset
def study_lists(study: dg.ResourceParam[Run]) -> dg.MaterializeResult[StudyLists]:
    """Reads new logs, splits them as the night does, and finds their best three-item patterns."""
    from evalgen.study.lists import copy_lists

    lists = copy_lists(study.project)
    patterns = len(lists.patterns.best) if lists.patterns else 0
    figures = lists.dataset.split.model_dump(mode="json") | {"ranked_patterns": patterns}
    return output(lists, figures, origin(study.project, StudyLists))


@study_asset
def evaluator_comparison(
    study: dg.ResourceParam[Run], study_lists: StudyLists
) -> dg.MaterializeResult[EvaluatorComparison]:
    """Trains every evaluator, and tries it on held-out lists and on the A/B history."""
    from evalgen.study.comparison import compare_evaluators  # A night needs no torch to start.

    found = compare_evaluators(study.project, study_lists)
    figures = {name: each.model_dump(exclude={"points"}) for name, each in found.results.items()}
    return output(found, figures, origin(study.project, EvaluatorComparison, study_lists))


@study_asset
def generator_comparison(
    study: dg.ResourceParam[Run], study_lists: StudyLists, evaluator_comparison: EvaluatorComparison
) -> dg.MaterializeResult[GeneratorComparison]:
    """Trains every generator, and has it scored by its selector and by an independent judge."""
    from evalgen.study.comparison import compare_generators

    found = compare_generators(study.project, study_lists, evaluator_comparison)
    figures = {
        f"{each.generator} with {each.selector}": each.model_dump(include={"own", "judged"})
        for each in found.results
    }
    stems_from = origin(study.project, GeneratorComparison, study_lists, evaluator_comparison)
    return output(found, figures, stems_from)


@dg.asset(group_name="study", code_version=code_version())
def study_report(
    study: dg.ResourceParam[Run],
    study_lists: StudyLists,
    evaluator_comparison: EvaluatorComparison,
    generator_comparison: GeneratorComparison,
) -> dg.MaterializeResult[None]:
    """Writes `reports/study.html` and `reports/study.json`, and logs them to MLflow."""
    from evalgen.study.comparison import results_of
    from evalgen.study.publishing import publish

    results = results_of(study_lists, evaluator_comparison, generator_comparison)
    plots = publish(study.project, results).markdown
    return dg.MaterializeResult(
        metadata={name: dg.MetadataValue.md(plot) for name, plot in plots.items()}
    )
