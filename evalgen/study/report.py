"""The study's page."""

from evalgen.reports import plots
from evalgen.reports.page import Report, figure
from evalgen.study.orderings import orderings
from evalgen.study.results import GeneratorResult, Results

BEST = {"auc": max, "log_loss": min, "seq_rmse": min, "seq_corr": max, "ab_correlation": max}


def study_report(study: Results) -> Report:
    by_selector: dict[str, list[GeneratorResult]] = {}
    for trial in study.trials:
        by_selector.setdefault(trial.selector, []).append(trial)
    positions = study.positions
    figures = {"positions": plots.between_positions(positions.attention, positions.correlation)}
    if points := {
        f"{name}: r = {figure(found.ab_correlation, '.2f')}": found.points
        for name, found in study.evaluators.items()
        if found.points
    }:
        figures["ab_gains"] = plots.gains(points)
    if study.patterns:
        shares = {
            selector: {trial.generator: trial.variety.pattern_shares for trial in trials}
            for selector, trials in by_selector.items()
            if len(trials) > 1
        }
        figures["patterns"] = plots.pattern_shares(study.logged.variety.pattern_shares, shares)
    losses = study.measured("log_loss")
    return Report.render(
        "study.html",
        figures,
        study=study,
        by_selector=by_selector,
        orderings=orderings(study),
        best_evaluator=min(losses, key=losses.__getitem__),
        best_trial=max(study.trials, key=lambda trial: trial.judged.sampling_40),
        best_measures={
            m: pick(study.measured(m).values(), default=None) for m, pick in BEST.items()
        },
    )
