"""Finding which item features are properties of the item, and their last logged values."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evalgen.inference.release import Catalogue
from evalgen.inference.schema import Features

MOST_ITEMS = 500_000
"""The catalogue keeps the items shown most recently."""
STEADY_SHARE = 0.8
"""A property, such as a price, is the same in at least this share of an item's next showings."""


def build_catalogue(shards: Sequence[Path], features: Features) -> Catalogue:
    latest, properties = pl.DataFrame(), list(features.item)
    if not properties:
        return Catalogue()
    for shard in shards:
        rows = pl.read_parquet(shard, columns=["item_id", "timestamp", *properties], glob=False)
        if latest.is_empty():
            properties = [name for name in properties if is_property(rows, name)]
        rows = pl.concat([latest, rows.select("item_id", "timestamp", *properties)], how="diagonal")
        rows = rows.sort("timestamp", maintain_order=True)
        latest = rows.unique("item_id", keep="last", maintain_order=True).tail(MOST_ITEMS)
    if not properties:
        return Catalogue()
    columns = {name: latest[name].to_list() for name in properties}
    return Catalogue(item_ids=latest["item_id"].to_list(), columns=columns)


def is_property(rows: pl.DataFrame, name: str) -> bool:
    if "timestamp" in rows.columns:
        rows = rows.select("item_id", "timestamp", name).sort("timestamp", maintain_order=True)
    values = rows.select("item_id", value=pl.col(name).hash()).filter(rows[name].is_not_null())
    same = pl.col("value") == pl.col("value").shift().over("item_id")
    return bool(values.select(same.mean().fill_null(1) >= STEADY_SHARE).item())
