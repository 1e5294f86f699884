"""Learning an encoder, and the rest of a `DataInfo`, from the training lists."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from evalgen.datasets.catalogue import describes_item
from evalgen.datasets.positions import position_rates
from evalgen.datasets.rows import list_lengths
from evalgen.datasets.slots import MOST_TREATED, laid_out, locate, treated
from evalgen.errors import EvalgenError
from evalgen.features.encoder import TREATED, Encoder, FeatureGroup
from evalgen.features.kinds import Category
from evalgen.models.data_info import DataInfo
from evalgen.schema.columns import Features
from evalgen.settings.gate import CONTROL
from evalgen.training.features import fit_features
from evalgen.training.places import agreement, place_priors
from evalgen.training.scrolling import ends_where_users_stop
from evalgen.training.stages import fit_stages
from evalgen.training.surfaces import by_surface, fit_surfaces, reach

SAMPLE_ROWS = 1_000_000
"""Shards hold lists in random order, so the first rows are a fair sample of bounded size."""
MOST_SCORES = 2


def fit_data_info(
    shards: Sequence[Path],
    features: Features,
    scrolled_only: bool | None = None,
    control: str = CONTROL,
    outcomes: Sequence[str] = (),
) -> DataInfo:
    scan = pl.scan_parquet(list(shards), glob=False)
    total = scan.select(pl.len()).collect().item() if shards else 0
    if not total:
        raise EvalgenError("There are no lists to train on. Add logs, and run again.")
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
        context=fit_features(firsts, {"user_id": "category", **features.context}, growth),
        item=fit_features(sample, {"item_id": "category", **features.item}, growth),
        new_users=_new_users(scan, growth),
        surfaces=surfaces,
    )
    numbers = [name for name, kind in features.item.items() if kind == "number"]
    scores = (name for name in numbers if not describes_item(sample.head(SAMPLE_ROWS // 4), name))
    rows = locate(rows, encoder).with_columns(treated=treated(control).is_not_null())
    if rows["treated"].sum() > MOST_TREATED * rows.height:
        rows = rows.with_columns(treated=False)
    rows, sort_key = _with_sort_key(rows, sample, numbers)
    priors = place_priors(rows, surfaces, scrolled_only)
    if len(surfaces) > 1 and "surface" not in features.kinds:
        encoder = _implying(encoder, "surface", [each.name for each in surfaces if each.name])
    if rows["treated"].any() and any(prior.beyond_score > 0.5 for prior in priors[::2]):
        encoder = _implying(encoder, TREATED, ["true"]).model_copy(update={"control": control})
    slots, usual = rows["slot"].to_numpy(), surfaces[0].usual_length
    return DataInfo(
        encoder=encoder,
        rows=total,
        stages=fit_stages(scan, outcomes),
        click_rates=position_rates(np.bincount(slots, rows["click"]), np.bincount(slots)).tolist(),
        usual_length=usual,
        even_lengths=bool(np.abs(list_lengths(head) - usual).mean() < usual / 10),
        scores=list(islice(scores, MOST_SCORES)),
        reach=reach(slots, surfaces).tolist() if scrolled_only else None,
        place_priors=priors,
        sort_key=sort_key,
        control=control,
    )


def _implying(encoder: Encoder, name: str, values: list[str]) -> Encoder:
    column = Category(name=name, vocabulary=values, distinct=len(values))
    context = FeatureGroup(columns=[*encoder.context.columns, column])
    return encoder.model_copy(update={"context": context, "implied": [*encoder.implied, name]})


def _with_sort_key(
    rows: pl.DataFrame, sample: pl.LazyFrame, numbers: list[str]
) -> tuple[pl.DataFrame, str | None]:
    """The number that agrees most with the incoming order, if any does, as the column `score`."""

    def scored(name: str | None, most: int) -> pl.DataFrame:
        values = pl.col(name) if name else pl.repeat(None, pl.len())
        return rows.head(most).hstack(
            sample.select(score=values.cast(pl.Float64)).head(most).collect()
        )

    agreements = {name: agreement(scored(name, SAMPLE_ROWS // 50)) for name in numbers}
    sort_key = max(filter(agreements.get, numbers), key=agreements.__getitem__, default=None)
    return scored(sort_key, SAMPLE_ROWS), sort_key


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
