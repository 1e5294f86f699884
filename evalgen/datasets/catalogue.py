"""Finding which item features are properties of the item, and their last logged values."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evalgen.logs.properties import PLAUSIBLE, is_property
from evalgen.ranking.release import Catalogue
from evalgen.schema.columns import Features

MOST_ITEMS, MOST_VALUES = 500_000, 16_000_000
"""The catalogue keeps the items shown most recently, and fewer of those with long vectors."""


def build_catalogue(shards: Sequence[Path], features: Features) -> Catalogue:
    latest, properties = pl.DataFrame(), list(features.item)
    for shard in shards:
        rows = pl.read_parquet(shard, columns=["item_id", "timestamp", *properties], glob=False)
        if latest.is_empty():
            properties = [name for name in properties if describes_item(rows.lazy(), name)]
            most = min(MOST_ITEMS, int(MOST_VALUES / _width(rows.select("item_id", *properties))))
        if not properties:
            return Catalogue()
        rows = pl.concat([latest, rows.select("item_id", "timestamp", *properties)], how="diagonal")
        rows = rows.sort("timestamp", maintain_order=True)
        latest = rows.unique("item_id", keep="last", maintain_order=True).tail(most)
    columns = {name: latest[name].to_list() for name in properties}
    return Catalogue(item_ids=latest["item_id"].to_list(), columns=columns)


def _width(rows: pl.DataFrame) -> float:
    """How many values a row holds on average."""
    in_lists = sum(int(column.list.len().sum()) for column in rows if column.dtype == pl.List)
    return rows.width + in_lists / rows.height


def describes_item(rows: pl.LazyFrame, name: str) -> bool:
    """Whether an item's last logged value is a fair guess for its next."""
    return is_property(rows.drop_nulls(name), name, of="item_id", standard=PLAUSIBLE)
