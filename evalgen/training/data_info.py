"""Learning an encoder, and the rest of a `DataInfo`, from the training lists."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from evalgen.datasets.catalogue import is_property
from evalgen.datasets.rows import list_lengths
from evalgen.datasets.slots import laid_out, locate, treated
from evalgen.errors import EvalgenError
from evalgen.features.arrays import Array
from evalgen.features.encoder import TREATED, Encoder, FeatureGroup
from evalgen.features.kinds import Category, Feature, Number, Tags, Vector
from evalgen.models.data_info import DataInfo
from evalgen.schema.columns import Features, Kind
from evalgen.settings.gate import CONTROL
from evalgen.training.places import agreement, place_priors
from evalgen.training.scrolling import ends_where_users_stop
from evalgen.training.surfaces import by_surface, click_rates, fit_surfaces, reach

SAMPLE_ROWS = 1_000_000
"""Shards hold lists in random order, so the first rows are a fair sample of bounded size."""
SAMPLE_VECTORS = 5_000
LEAST_SHOWINGS = 20
"""Rarer values get no embedding. The default evaluator still counts their clicks."""
MOST_EMBEDDED = 100_000
MOST_TAGS = 16
MOST_SCORES = 2
MOST_TREATED = 0.9
"""With more lists than this in other arms, too few are left to learn the caller's order from."""
KNOTS = 128


def fit_data_info(
    shards: Sequence[Path],
    features: Features,
    scrolled_only: bool | None = None,
    control: str = CONTROL,
) -> DataInfo:
    scan = pl.scan_parquet(list(shards), glob=False)
    total = scan.select(pl.len()).collect().item() if shards else 0
    if not total:
        raise EvalgenError("There are no lists to train on. Add logs, and run again.")
    # One column of the sample at a time, so that wide logs need no more memory than narrow ones.
    sample = scan.head(SAMPLE_ROWS)
    head = sample.select(
        pl.col("^(list_id|position|click|arm|surface|incoming_position|_place)$")
    ).collect()
    rows = laid_out(head, features).with_columns(head["click"])
    parts, growth = by_surface(rows), total / rows.height
    if scrolled_only is None:
        scrolled_only = ends_where_users_stop(parts[0])
    surfaces = fit_surfaces(parts, scrolled_only)
    firsts = sample.filter(pl.col("list_id").ne_missing(pl.col("list_id").shift()))
    encoder = Encoder(
        context=_side(firsts, {"user_id": "category", **features.context}, growth),
        item=_side(sample, {"item_id": "category", **features.item}, growth),
        new_users=_new_users(scan, growth),
        surfaces=surfaces,
    )
    numbers = [name for name, kind in features.item.items() if kind == "number"]
    scores = (name for name in numbers if not is_property(sample.head(SAMPLE_ROWS // 4), name))
    rows = locate(rows, encoder).with_columns(treated=treated(control).is_not_null())
    if rows["treated"].sum() > MOST_TREATED * rows.height:
        rows = rows.with_columns(treated=False)
    rows, sorter = _with_sorter(rows, sample, numbers)
    priors = place_priors(rows, surfaces, scrolled_only)
    if len(surfaces) > 1 and "surface" not in features.kinds:
        encoder = _implying(encoder, "surface", [each.name for each in surfaces if each.name])
    if rows["treated"].any() and any(prior.beyond_score > 0.5 for prior in priors[::2]):
        encoder = _implying(encoder, TREATED, ["true"]).model_copy(update={"control": control})
    slots, usual = rows["slot"].to_numpy(), surfaces[0].usual_length
    return DataInfo(
        encoder=encoder,
        rows=total,
        click_rates=click_rates(slots, rows["click"].to_numpy()).tolist(),
        usual_length=usual,
        even_lengths=bool(np.abs(list_lengths(head) - usual).mean() < usual / 10),
        scores=list(islice(scores, MOST_SCORES)),
        reach=reach(slots, surfaces).tolist() if scrolled_only else None,
        place_priors=priors,
        sorter=sorter,
    )


def _implying(encoder: Encoder, name: str, values: list[str]) -> Encoder:
    column = Category(name=name, vocabulary=values, distinct=len(values))
    context = FeatureGroup(columns=[*encoder.context.columns, column])
    return encoder.model_copy(update={"context": context, "implied": [*encoder.implied, name]})


def _with_sorter(
    rows: pl.DataFrame, sample: pl.LazyFrame, numbers: list[str]
) -> tuple[pl.DataFrame, str | None]:
    """The number that agrees most with the incoming order, if any does, as the column `score`."""

    def scored(name: str | None, most: int) -> pl.DataFrame:
        values = pl.col(name) if name else pl.repeat(None, pl.len())
        return rows.head(most).hstack(
            sample.select(score=values.cast(pl.Float64)).head(most).collect()
        )

    agreements = {name: agreement(scored(name, SAMPLE_ROWS // 50)) for name in numbers}
    sorter = max(filter(agreements.get, numbers), key=agreements.__getitem__, default=None)
    return scored(sorter, SAMPLE_ROWS), sorter


def _new_users(scan: pl.LazyFrame, growth: float) -> float:
    """The share of the latest lists whose users are new; without times, of users who came once."""
    columns = scan.collect_schema().names()
    if "user_id" not in columns:
        return 0
    time = pl.col("timestamp") if "timestamp" in columns else pl.lit(None, pl.Datetime)
    some_users = pl.col("user_id").is_not_null() & (pl.col("user_id").hash() % int(growth) == 0)
    visits = scan.filter(some_users).select("list_id", "user_id", time=time).unique("list_id")
    lists = visits.collect(engine="streaming")
    if lists["time"].n_unique() < 10:
        share = lists.group_by("user_id").len().select((pl.col("len") == 1).mean()).item()
    else:
        cut = lists["time"].quantile(0.9)
        first = pl.col("time").min().over("user_id")
        share = lists.select((first >= cut).filter(pl.col("time") >= cut).mean()).item()
    return float(share or 0)


def _side(sample: pl.LazyFrame, kinds: dict[str, Kind], growth: float) -> FeatureGroup:
    def values(name: str) -> pl.Series:
        if name not in sample.collect_schema():
            return pl.Series(name, dtype=pl.String)
        most = SAMPLE_VECTORS if kinds[name] == "vector" else SAMPLE_ROWS
        return sample.select(name).drop_nulls().head(most).collect(engine="streaming").to_series()

    return FeatureGroup(
        columns=[_column(values(name), kind, growth) for name, kind in kinds.items()]
    )


def _column(values: pl.Series, kind: Kind, growth: float) -> Feature:
    if kind == "number":
        return _number(values.name, values.cast(pl.Float64).to_numpy())
    if kind == "vector":
        return _vector(values.name, np.array(values.to_list() or [[0.0]]))
    single = values.explode().drop_nulls() if kind == "tags" else values
    counts = single.alias("value").value_counts().sort("count", "value", descending=True)
    common = counts.filter(pl.col("count") >= max(LEAST_SHOWINGS / int(growth), 3))
    vocabulary = common["value"].head(MOST_EMBEDDED).to_list()
    # Values seen once in the sample stand for as many again in each like part of the rest.
    distinct = counts.height + int(counts.filter(count=1).height * (growth - 1))
    if kind == "category":
        return Category(name=values.name, vocabulary=vocabulary, distinct=distinct)
    width = int(np.clip(values.list.len().quantile(0.99) or 1, 1, MOST_TAGS))
    return Tags(name=values.name, vocabulary=vocabulary, distinct=distinct, width=width)


def _number(name: str, values: Array) -> Number:
    values = np.sort(values if len(values) else np.zeros(1))
    knots = np.unique(values[np.linspace(0, len(values) - 1, KNOTS).round().astype(int)])
    ranks = (values.searchsorted(knots, "left") + values.searchsorted(knots, "right")) / 2
    low, centre, high = (values[round(at * (len(values) - 1))] for at in (0.16, 0.5, 0.84))
    return Number(
        name=name,
        knots=knots.tolist(),
        shares=(ranks / len(values)).clip(1e-3, 1 - 1e-3).tolist(),
        centre=centre,
        scale=(high / 2 - low / 2) or values.std() or 1,
    )


def _vector(name: str, values: Array) -> Vector:
    """One scale for all axes keeps the angles. Long vectors shrink so as not to drown the rest."""
    centre = values.mean(axis=0)
    scale = (values - centre).std() * max(1, values.shape[1] / 8) ** 0.5
    return Vector(name=name, centre=centre.tolist(), scale=scale or 1)
