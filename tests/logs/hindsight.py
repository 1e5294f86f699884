"""Simulated logs, with features of their items or users that leak and features that do not."""

from datetime import datetime

import numpy as np
import polars as pl

SLOTS, DAYS = 5, 28
HONEST = ("quality", "price", "shelf", "earlier_ctr", "earlier_clicks", "showings")
LEAKY = ("ctr", "click_count", "smoothed", "rounded", "longer_ctr", "first_half_ctr", "week_ctr")
DATED = ("yesterday_ctr", "clicks_so_far", "same_day_ctr")


def simulate(seed, lists, owners, *, key="item_id", spread=1.0, rate=0.1, skew=0.0):
    """A log with all those features. `spread` is that of the owners' true log-odds of a click."""
    rng = np.random.default_rng(seed)
    quality, popularity = spread * rng.standard_normal(owners), np.arange(1.0, owners + 1) ** -skew

    def period():
        drawn = rng.choice(owners, (lists, SLOTS), p=popularity / popularity.sum())
        owner = (drawn if key == "item_id" else drawn[:, :1].repeat(SLOTS, axis=1)).ravel()
        row = np.arange(lists * SLOTS)
        odds = rate * np.exp(quality[owner]) * 2.2 / (1 + row % SLOTS)
        click = rng.random(len(row)) < odds / (1 + odds)
        return pl.DataFrame({"row": row, "owner": owner, "click": click})

    number, click = pl.col("row") // SLOTS, pl.col("click")
    log = period().with_columns(day=number * DAYS // lists)
    earlier = period().group_by("owner").agg(earlier_clicks=click.sum(), earlier_rows=pl.len())
    table = log.group_by("owner").agg(
        showings=pl.len(),
        click_count=click.sum(),
        ctr=click.mean(),
        smoothed=((click.sum() + 1) / (pl.len() + 10)).log(),
        rounded=click.mean().round(2),
        first_half_ctr=click.filter(pl.col("day") < DAYS // 2).mean(),
        week_ctr=click.filter(pl.col("day") >= DAYS - 7).mean(),
    )
    before, rows_before = pl.col("earlier_clicks"), pl.col("earlier_rows")
    table = table.join(earlier, "owner", how="left").with_columns(
        quality=pl.lit(pl.Series(quality)).gather("owner"),
        price=pl.lit(pl.Series(rng.lognormal(3 - quality).round(2))).gather("owner"),
        shelf=pl.col("owner") % 7,
        earlier_ctr=before / rows_before,
        longer_ctr=(before.fill_null(0) + pl.col("click_count"))
        / (rows_before.fill_null(0) + pl.col("showings")),
    )
    daily = log.group_by("owner", "day").agg(same_day_ctr=click.mean(), today=click.sum())
    daily = daily.sort("day").with_columns(
        yesterday_ctr=pl.col("same_day_ctr").shift().over("owner"),
        clicks_so_far=pl.col("today").cum_sum().shift().over("owner"),
    )
    other = "user_id" if key == "item_id" else "item_id"
    return (
        log.join(table, "owner").join(daily, ["owner", "day"]).sort("row").select(
            pl.format("o{}", "owner").alias(key),
            pl.format("x{}", (number if other == "user_id" else pl.col("row")) % 97).alias(other),
            pl.col(*HONEST, *LEAKY, *DATED).cast(float),
            list_id=pl.format("r{}", number),
            position=1 + pl.col("row") % SLOTS,
            click=click,
            timestamp=datetime(2026, 3, 1) + pl.duration(days="day", seconds=number % 80_000),
        )
    )  # fmt: skip
