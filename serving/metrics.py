"""Prometheus metrics. BentoML's `/metrics` adds up those of all workers."""

from collections.abc import Sequence

from prometheus_client import Counter, Gauge, Histogram

from evalgen.features.encoder import TREATED, FeatureGroup
from evalgen.features.kinds import Category
from evalgen.ranking.decision import Decision
from evalgen.ranking.request import Body

SECONDS = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5)

latency = Histogram(
    "evalgen_request_seconds", "Time to decision.", ["endpoint", "status"], buckets=SECONDS
)
live = Gauge(
    "evalgen_release", "Workers that serve a release.", ["release"], multiprocess_mode="livesum"
)
lists = Counter("evalgen_lists", "Lists served.", ["release", "traffic", "experiment", "arm"])
values = Counter("evalgen_values", "Values that the release's features asked for.", ["field"])
missing = Counter("evalgen_missing_values", "Those that were missing.", ["field"])
unknown = Counter("evalgen_unknown_values", "Ids and categories that were not learnt.", ["field"])
faults = Counter("evalgen_faults", "Faults of requests, of the log and of changes.", ["kind"])


def forget() -> None:
    """Start again from zero, in the files that are in use by then."""
    for metric in (latency, live, lists, values, missing, unknown, faults):
        metric.clear()


def count(decision: Decision) -> None:
    said = decision.summary()
    lists.labels(*(said[name] or "" for name in ("release", "traffic", "experiment", "arm"))).inc()
    if decision.late:
        faults.labels("deadline").inc()
    if decision.ranker:
        context = {"surface": decision.task.surface} | decision.task.context
        _count_values(decision.ranker.encoder.context, [context])
        _count_values(decision.ranker.encoder.item, decision.task.candidates)


def _count_values(group: FeatureGroup, records: Sequence[Body]) -> None:
    for column in (column for column in group.columns if column.name != TREATED):
        name = column.name
        sent = [record.get(name) for record in records]
        values.labels(name).inc(len(sent))
        if absent := sent.count(None):
            missing.labels(name).inc(absent)
        if isinstance(column, Category):
            known = sum(map(column.index.__contains__, sent))
            if known < len(sent):
                unknown.labels(name).inc(len(sent) - known)
