"""Fitting the outcomes that follow a click, once the clicks are learnt."""

from collections.abc import Iterator
from itertools import chain, product
from typing import NamedTuple, Self

import numpy as np
import torch

from evalgen.features.arrays import Array
from evalgen.models.data_info import DataInfo
from evalgen.models.evaluator import Evaluator
from evalgen.models.funnel import AFTER, MOVED, OUTPUTS, POSITION, SIZE, WITHOUT, Funnel
from evalgen.models.hardware import device_of, one_thread
from evalgen.models.layers import real_items
from evalgen.training.batches import Lists
from evalgen.training.regression import Regression, binomial, gamma

MOST_ROWS, MOST_VALUES = 150_000, 20_000_000
"""Of the rows whose rarest event is the same, about so many are kept."""
BATCH_ROWS = 4096
TUNING_STEPS, MEMBER_STEPS = 12, 3
LEAST_TO_EXPLAIN = 15
"""With fewer events, or fewer rows without one, a regression gives every row the same."""
MATURE_DAYS, UNUSUAL = 14, 1.5


class Sample(NamedTuple):
    """Logged rows: those with rare events, and some of the others."""

    cells: Array
    numbers: Array
    surroundings: Array  # [rows, stages, surroundings]
    odds: Array  # the logarithm of those of a click
    amounts: Array  # [rows, the click and then the stages], 0 where it did not happen
    counts: Array  # how many logged rows each stands for
    folds: Array
    days: Array

    def only(self, kept: Array) -> Sample:
        return Sample(*(part[kept] for part in self))


@one_thread()
@torch.no_grad()
def fit_funnel(evaluator: Evaluator, funnel: Funnel, train: Lists) -> None:
    """Twice, because what an item's neighbours take from it depends on what they draw."""
    for is_last in (False, True):
        parts = zip(*_samples(evaluator, funnel, train), strict=True)
        sample = Sample(*(train.workers.join(np.concatenate(part)) for part in parts))
        for stage, regression in product(range(len(funnel.stages)), (AFTER, WITHOUT, SIZE)):
            _fit(funnel, stage, regression, sample, by_member=is_last)
        if not is_last:
            funnel.fix_appeal()


def _samples(evaluator: Evaluator, funnel: Funnel, train: Lists) -> Iterator[Sample]:
    data_info, ensemble = evaluator.card.data_info, evaluator.ensemble
    rng, size = np.random.default_rng(0), max(1, BATCH_ROWS * train.lists // train.rows)
    columns = [0, *(data_info.outcomes.index(stage.outcome) for stage in funnel.stages)]
    signs = np.array([1, *(stage.sign for stage in funnel.stages)], np.float32)
    shares = _kept_shares(data_info, len(funnel.effects.groups) + len(funnel.effects.starts))
    for batch in chain.from_iterable(train.batches(size, device_of(evaluator), rng)):
        features, real = batch.features, real_items(batch.features)
        rows = ensemble.embed(features)
        design = funnel.effects.design(features, ensemble.views(features, rows))
        clicks = ensemble.read(rows, real, features.slots)
        surroundings = funnel.surroundings(funnel.embed(features, design), clicks, real).mean(0)
        known = (*design, surroundings, clicks.mean(0).logit(1e-6), batch.labels[..., columns])
        of_list = (each[:, None].expand_as(real) for each in (batch.folds, batch.days))
        *inputs, labels, folds, days = (each[real].cpu().numpy() for each in (*known, *of_list))
        amounts = (labels * signs).clip(0)
        share = np.where(amounts > 0, shares[1:], shares[0]).max(axis=1)
        sample = Sample._make((*inputs, amounts, 1 / share, folds, days))
        yield sample.only(rng.random(len(share)) < share)


def _kept_shares(data_info: DataInfo, width: int) -> Array:
    """Of the rows without an event, of those with a click, and of those with each stage."""
    rates = np.array([1, data_info.click_rate, *(stage.rate for stage in data_info.stages)])
    shares: Array = (min(MOST_ROWS, MOST_VALUES / width) / (rates * data_info.rows)).clip(max=1)
    return shares


def _fit(funnel: Funnel, stage: int, regression: int, sample: Sample, by_member: bool) -> None:
    happened, before = (sample.amounts[:, n] > 0 for n in (stage + 1, funnel.stages[stage].after))
    concerned = {AFTER: before, WITHOUT: ~before, SIZE: happened}[regression]
    rows = sample.only(concerned & _on_logged_days(sample, happened))
    amounts, at = rows.amounts[:, stage + 1], (..., stage, regression)
    if regression == AFTER and len(amounts):
        funnel.centres[stage] = torch.as_tensor(rows.surroundings[:, stage].mean(axis=0))
    offsets = rows.odds * (regression == WITHOUT)
    start, variety = _size(amounts) if regression == SIZE else _odds(amounts, rows.counts, offsets)
    if variety < LEAST_TO_EXPLAIN:
        funnel.biases[at] = start
        return

    effects, calendar = funnel.effects, Calendar.of(rows)
    around = rows.surroundings[:, stage] - funnel.centres[stage].cpu().numpy()
    # As with clicks, a fall down the list is credited to the incoming place until items move.
    credit = min(0, float(funnel.around[0, 0, 0, stage, regression, POSITION]))
    offsets = offsets + credit * around[:, MOVED]
    model = Regression(
        np.column_stack([rows.numbers, around, calendar.youth[calendar.day]]),
        np.column_stack([rows.cells, len(effects.table) + calendar.day]),
        [*effects.groups, *map(str, range(around.shape[1] + 1))],
        [*effects.sizes, len(calendar.youth)],
        *((amounts, gamma) if regression == SIZE else (amounts > 0, binomial)),
    )
    model.weights[0] = start
    counts = rows.counts / rows.counts[amounts > 0].mean()  # The evidence is in the events.
    model.fit(offsets, counts, TUNING_STEPS, tune=True)
    members, output = len(funnel.biases), stage * len(OUTPUTS) + regression
    for member in range(members):
        if by_member and members > 1 and (rows.folds >= 0).any():
            model.fit(offsets, counts * (rows.folds != member), MEMBER_STEPS, tune=False)
        bias, slopes, table = model.solution()
        table, by_day = np.split(table, [len(effects.table)])
        own, of_list = np.split(slopes[:-1], [len(effects.groups)])
        of_list[MOVED] += credit
        funnel.biases[member][at] = bias + calendar.mature_level(by_day)
        effects.table[:, member, output] = torch.as_tensor(table)
        effects.slopes[:, member, output] = torch.as_tensor(own)
        funnel.around[member][..., stage, regression, :] = torch.as_tensor(of_list)


def _size(amounts: Array) -> tuple[float, int]:
    """The logarithm of the typical amount, and how many rows there are to explain."""
    return float(np.log(amounts).mean()), len(amounts) * (amounts.min() < amounts.max())


def _odds(amounts: Array, counts: Array, offsets: Array) -> tuple[float, int]:
    """The same for the odds of an event, beyond its `offsets`."""
    happened = amounts > 0
    yes, no = counts @ happened, counts @ (~happened * np.exp(offsets))
    rarer = int(min(happened.sum(), (~happened).sum()))
    return float(np.log((yes + 1e-12) / (no + 1e-3))), rarer


def _on_logged_days(sample: Sample, happened: Array) -> Array:
    """A day with clearly under half of the usual events has not had them all delivered.

    The usual rate is that of the median event's day, as most days may lie before the export began.
    """
    _, day = np.unique(sample.days, return_inverse=True)
    rows, events = np.bincount(day, sample.counts), np.bincount(day, happened)
    expected = _median(events / rows, events) * rows
    logged: Array = ((2 * events > expected) | (events > expected - 2 * expected**0.5))[day]
    return logged


def _median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


class Calendar(NamedTuple):
    """Outcomes come late. Each day has a level of its own, and the older ones give the true one.

    So recent lists teach which items convert, and not that few do.
    """

    day: Array  # of each row
    counts: Array  # by day
    youth: Array  # by day: 0 if it is mature, and 1 for the latest

    @classmethod
    def of(cls, rows: Sample) -> Self:
        days, day = np.unique(rows.days, return_inverse=True)
        after_first = days >= min(1, days[-1])
        mature = max(days[-1] - MATURE_DAYS, np.median(days[after_first]))
        youth = ((days - mature) / max(1, days[-1] - mature)).clip(0) ** 3
        return cls(day, np.bincount(day, rows.counts), youth)

    def mature_level(self, by_day: Array) -> float:
        """Without days that are far from the others, such as one whose amounts are in cents."""
        counts = self.counts * (self.youth == 0)
        is_usual = np.abs(by_day - _median(by_day, counts)) < np.log(UNUSUAL)
        return float(np.log(np.average(np.exp(by_day), weights=counts * is_usual)))
