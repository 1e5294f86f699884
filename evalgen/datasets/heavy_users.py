"""Users with so many lists that they would sway the model, and ids that many people share."""

from typing import NamedTuple

import polars as pl

from evalgen.datasets.splits import SHUFFLED
from evalgen.logs import sql
from evalgen.logs.sql import Database
from evalgen.schema.columns import Features
from evalgen.schema.evidence import UserCap

LEAST_CAP = 20
LEAST_OTHERS = 250
"""With fewer lists of other users there is nothing else to learn from, and no one is capped."""
NOTABLE_SHARE, MOST_NOTABLE = 0.02, 10
SAMPLED_LISTS = 2_000
PLACEHOLDERS = r"(?i)^(session )?(-1|[0-]+|guest|anon(ymous)?|unknown|undefined|none|null|n/?a)$"


class HeavyUsers(NamedTuple):
    cap: UserCap | None = None
    notable: dict[str, float] = {}
    """The capped users who have a notable share of the lists, with that share."""


def find_heavy_users(db: Database, lists: str, features: Features) -> HeavyUsers:
    """The cap is three times the lists of the user at the 99th percentile, or in third place."""
    by_user = f"""(
        SELECT visitor, count(*) AS lists FROM {lists} WHERE visitor IS NOT NULL GROUP BY 1)"""
    [(total, users)] = db.sql(f"SELECT count(*), count(DISTINCT visitor) FROM {lists}").fetchall()
    rank = max(3, users // 100)
    busy = sql.one(db, f"SELECT lists FROM {by_user} ORDER BY 1 DESC LIMIT 1 OFFSET {rank - 1}")
    cap = max(LEAST_CAP, total // 2_000, 3 * (busy or 1))
    heavy = db.sql(f"FROM {by_user} WHERE lists > {cap} ORDER BY lists DESC, visitor").fetchall()
    if not heavy or total - sum(count for _, count in heavy) < LEAST_OTHERS:
        return HeavyUsers()
    shares = {user: n / total for user, n in heavy[:MOST_NOTABLE] if n >= NOTABLE_SHARE * total}
    shared = _shared_ids(db, lists, list(shares), features) if shares else []
    notable = {user: share for user, share in shares.items() if user not in shared}
    return HeavyUsers(UserCap(lists=cap, shared_ids=shared), notable)


def _shared_ids(db: Database, lists: str, users: list[str], features: Features) -> list[str]:
    """Those of `users` who click as everyone else does, and so sway nothing."""
    who = f"CASE WHEN visitor IN ({', '.join(map(sql.text, users))}) THEN visitor END"
    single = (name for name, kind in features.item.items() if kind in ("category", "number"))
    rows = db.sql(f"""
        SELECT _who, click, position, item_id, {", ".join(map(sql.name, single))}
        FROM impressions JOIN (
            SELECT list_id, {who} AS _who FROM {lists} QUALIFY row_number()
                OVER (PARTITION BY _who ORDER BY {SHUFFLED}) <= {SAMPLED_LISTS}
        ) USING (list_id)""").pl()
    numbers = pl.col(pl.Float64)
    rows = rows.with_columns((numbers.rank("min") - 1) * 10 // numbers.count())  # deciles
    others = rows.filter(pl.col("_who").is_null())
    return [user for user in users if _clicks_like(rows.filter(_who=user), others)]


def _clicks_like(own: pl.DataFrame, others: pl.DataFrame) -> bool:
    """An id that looks like a placeholder may differ more, as anonymous visitors do."""
    if not (own["click"].any() and others["click"].any()):
        return False
    most_rate, most_excess = (10, 0.3) if own["_who"].str.contains(PLACEHOLDERS)[0] else (2, 0.05)
    ratio = own["click"].to_numpy().mean() / others["click"].to_numpy().mean()
    columns = own.drop("_who", "click").columns
    return 1 / most_rate <= ratio <= most_rate and all(
        _excess(own, others, column) <= most_excess for column in columns
    )


def _excess(own: pl.DataFrame, others: pl.DataFrame, column: str) -> float:
    """The share of `own` clicks that go to values of `column` beyond the others' liking."""
    mine, theirs = (
        rows.group_by(value=column).agg(shown=pl.len(), clicks=pl.sum("click"))
        for rows in (own, others)
    )
    both = mine.join(theirs, "value", "left", suffix="_others", nulls_equal=True)
    shown, clicks = pl.col("shown"), pl.col("clicks")
    # One click at the overall rate stands in for what the others were never shown.
    seen = pl.col("shown_others").fill_null(0) + len(others) / others["click"].sum()
    liked = shown * (pl.col("clicks_others").fill_null(0) + 1) / seen
    expected = liked * clicks.sum() / liked.sum()
    chance = 3 * (expected + expected**2 * shown / (liked * seen)).sqrt()
    return float(both.select((clicks - expected - chance).clip(0).sum() / clicks.sum()).item())
