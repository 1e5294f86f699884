"""Datasets of whole lists, validated by pandera and stored as Parquet shards."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import polars as pl
from duckdb import DuckDBPyRelation

from evalgen.datasets.candidates import fixed_lengths, sample_candidates
from evalgen.datasets.folds import FOLD_TESTS, NO_FOLD, assign_folds
from evalgen.datasets.splits import SHUFFLED, assign_splits, usable_lists
from evalgen.features.kinds import KINDS
from evalgen.logs.sql import Database
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.schema.columns import Features
from evalgen.schema.evidence import Health, Split, SplitSize
from evalgen.store import derive

if TYPE_CHECKING:
    import pandera.polars as pa

SHARD_ROWS = 250_000
SHARD_VALUES = 8_000_000
"""Wide rows make shorter shards."""
SUBSETS = ("train", "tune", "gate")
CANDIDATE_LISTS = {"train": 4_000, "gate": 2_000}
"""By subset, the most lists that are also stored with the candidates that they did not show."""
CANDIDATE_SHARDS = 8
"""Very many or very wide candidates make fewer lists."""


@dataclass(frozen=True)
class Dataset:
    """The training window, split by subset."""

    folder: Path

    @classmethod
    def build(
        cls, project: Project, warehouse: Warehouse, health: Health, groups: Mapping[str, str]
    ) -> Self:
        """`groups` says which A/B tests must share a fold."""
        features, training = project.settings.features, project.settings.training
        db, members = warehouse.db, training.evaluator.members

        def fill(folder: Path) -> None:
            assign_splits(db, health, training.window_days)
            split = _describe_split(db, groups, members)
            for subset in SUBSETS:
                chosen = f"(FROM splits WHERE subset = '{subset}')"
                write_shards(db, chosen, features, split.folds, folder / subset)
                if most := CANDIDATE_LISTS.get(subset):
                    most_rows = CANDIDATE_SHARDS * _shard_rows(db, features)
                    if sample_candidates(warehouse, chosen, most, most_rows):
                        _write_candidates(
                            db, features, split.folds, folder / f"{subset}_candidates"
                        )
            (folder / "split.json").write_text(split.model_dump_json(), encoding="utf-8")

        usable = usable_lists(health, training.window_days)
        inputs = (warehouse.version, features, usable, members)
        return cls(derive(project.state / "datasets", inputs, fill))

    @cached_property
    def split(self) -> Split:
        return Split.model_validate_json((self.folder / "split.json").read_bytes())

    @property
    def train(self) -> list[Path]:
        return shards_in(self.folder / "train")

    @property
    def tune(self) -> list[Path]:
        return shards_in(self.folder / "tune")

    @property
    def gate(self) -> list[Path]:
        return shards_in(self.folder / "gate")

    @property
    def train_candidates(self) -> list[Path]:
        """Some of `train`, each list followed by its unshown candidates, which have no position."""
        return shards_in(self.folder / "train_candidates")

    @property
    def gate_candidates(self) -> list[Path]:
        return shards_in(self.folder / "gate_candidates")


def shards_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def write_shards(
    db: Database, lists: str, features: Features, folds: Mapping[str, int], folder: Path
) -> None:
    """Write the rows of the `lists` (SQL) in a fixed, shuffled order, one shard at a time."""
    rows = db.sql(f"""
        SELECT impressions.*, _visitor, _shard, _fold_test
        FROM impressions JOIN {_shuffled(db, lists, features)} USING (list_id)
        ORDER BY _order, list_id, position""")
    _write(rows, rows_schema(features), folds, folder)


def _write_candidates(
    db: Database, features: Features, folds: Mapping[str, int], folder: Path
) -> None:
    lists = "(SELECT list_id, count(*) AS length FROM candidates GROUP BY list_id)"
    rows = db.sql(f"""
        SELECT candidates.* EXCLUDE (_entry), _visitor, _shard, _fold_test
        FROM candidates JOIN {_shuffled(db, lists, features)} USING (list_id)
        ORDER BY _order, list_id, position NULLS LAST, _entry, item_id""")
    _write(rows, rows_schema(features).update_column("position", nullable=True), folds, folder)
    db.execute("DROP TABLE candidates")


def _shuffled(db: Database, lists: str, features: Features) -> str:
    return f"""(
        SELECT list_id, _fold_test, _visitor, {SHUFFLED} AS _order,
            ((sum(length) OVER (ORDER BY _order, list_id) - length)
                // {_shard_rows(db, features)})::INT AS _shard
        FROM {lists} LEFT JOIN {FOLD_TESTS} USING (list_id)
        JOIN (SELECT list_id, visitor AS _visitor FROM ledger) USING (list_id))"""


def _write(
    rows: DuckDBPyRelation, schema: pa.DataFrameSchema, folds: Mapping[str, int], folder: Path
) -> None:
    folder.mkdir()
    pieces = (
        piece
        for batch in rows.to_arrow_reader(8192)
        for piece in pl.DataFrame(batch).partition_by("_shard")
    )
    fold = pl.col("_fold_test").replace_strict(folds, default=NO_FOLD, return_dtype=pl.Int8)
    for number, same in groupby(pieces, key=lambda piece: piece["_shard"][0]):
        shard = pl.concat(same, rechunk=True).with_columns(_fold=fold).drop("_shard", "_fold_test")
        schema.validate(shard).write_parquet(folder / f"{number:06}.parquet")


def rows_schema(features: Features) -> pa.DataFrameSchema:
    """What every model may take for granted about a shard."""
    import pandera.polars as pa  # slow to import, and idle when the shards are already there

    finite = pa.Check(lambda data: data.lazyframe.select(pl.col(data.key).is_finite()))
    dtypes = pl.Schema({name: KINDS[kind].dtype for name, kind in features.kinds.items()})
    declared = {
        name: pa.Column(dtype, finite if dtype == pl.Float64 else None, nullable=True)
        for name, dtype in dtypes.items()
    }
    starts = pl.col("list_id").ne_missing(pl.col("list_id").shift())
    is_new, position = pl.col("list_id").is_first_distinct(), pl.col("position")
    moves_on = position.is_null() | (position.diff() > 0).fill_null(False)  # the unshown go last
    in_order = pl.when(starts).then(is_new).otherwise(moves_on)
    return pa.DataFrameSchema(
        {
            "list_id": pa.Column(pl.String),
            "position": pa.Column(pl.Int64),
            "item_id": pa.Column(pl.String),
            "click": pa.Column(pl.Boolean),
            "timestamp": pa.Column(pl.Datetime("us"), nullable=True),
            "user_id": pa.Column(pl.String, nullable=True),
            "_fold": pa.Column(pl.Int8, pa.Check.ge(NO_FOLD)),
            **declared,
        },
        checks=pa.Check(lambda data: data.lazyframe.select(in_order), name="lists_in_order"),
    )


def _shard_rows(db: Database, features: Features) -> int:
    values = 1 + len(features.kinds) + sum(fixed_lengths(db, features.kinds).values())
    return int(min(SHARD_ROWS, SHARD_VALUES // values))


def _describe_split(db: Database, groups: Mapping[str, str], members: int) -> Split:
    sizes = db.sql(
        """SELECT subset, count(*) AS lists, sum(length)::BIGINT AS "rows",
        sum(clicks)::BIGINT AS clicks, min("timestamp") AS "first", max("timestamp") AS "last"
        FROM splits GROUP BY subset"""
    ).pl()
    parts = dict.fromkeys(SUBSETS, SplitSize()) | {
        row.pop("subset"): SplitSize(**row) for row in sizes.to_dicts()
    }
    tests = db.sql(
        f"""SELECT _fold_test, count(*) FILTER (subset = 'train')
        FROM splits JOIN {FOLD_TESTS} USING (list_id) WHERE subset != 'gate' GROUP BY 1"""
    ).fetchall()
    [(lists, dated)] = db.sql('SELECT count(*), count("timestamp") FROM splits').fetchall()
    by: Literal["time", "hash", "time and hash"]
    by = "time" if dated == lists else "time and hash" if dated else "hash"
    folds = assign_folds(dict(tests), groups, parts["train"].lists, members)
    return Split(by=by, folds=folds, **parts)
