"""The plots, as PNG. Names from the logs stay out of them: they go in tables, as text."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from evalgen.schema.evidence import Day, Point, PositionRate
from evalgen.schema.outcomes import TradeOff

BLUE, ORANGE, RED, GREY = "#2563a8", "#d9822b", "#c23b3b", "#7b8591"
WIDTH = 9.0
LINES = (BLUE, ORANGE, "#2e8b62", "#8a5bb8", RED, "#3aa6c4")


def daily_logs(days: Sequence[Day]) -> bytes:
    """The days stand side by side, so that one stray date cannot squeeze the rest."""
    drawn, panels = _panels(2, height=2.8)
    ticks = range(0, len(days), ceil(len(days) / 4))
    colours = [RED if day.faults else BLUE for day in days]
    heights: dict[str, list[float]] = {
        "Lists a day": [day.lists for day in days],
        "Clicks per list": [day.clicks_per_list for day in days],
    }
    for panel, (title, values) in zip(panels, heights.items(), strict=True):
        panel.bar(range(len(days)), values, color=colours)
        empty = [n for n, day in enumerate(days) if day.faults and not values[n]]
        panel.plot(empty, [0] * len(empty), "x", color=RED, clip_on=False, in_layout=False)
        panel.set_xticks(ticks, [days[tick].day.isoformat() for tick in ticks])
        panel.set(title=title, xlim=(-1.5, len(days) + 0.5))
    return _png(drawn)


def calibration(rates: Sequence[PositionRate]) -> bytes:
    drawn, [panel] = _panels(1, height=3.2)
    position, rows, observed, predicted = np.array(
        [(rate.position, rate.rows, rate.observed, rate.predicted) for rate in rates]
    ).T
    margin = 1.96 * np.sqrt(predicted * (1 - predicted) / rows)
    panel.plot(position, predicted, ".-", color=ORANGE, label="Predicted")
    panel.fill_between(
        position,
        (predicted - margin).clip(0),
        (predicted + margin).clip(max=1),
        color=ORANGE,
        alpha=0.15,
        linewidth=0,
        label="Where chance puts 95% of observed rates",
    )
    panel.plot(position, observed, "o", color=BLUE, label="Observed")
    panel.set(xlabel="Position", ylabel="Click rate", ylim=(0, None))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.legend(frameon=False)
    return _png(drawn)


def gains(points_by_title: Mapping[str, Sequence[Point]]) -> bytes:
    """Predicted against observed A/B gains, in panels of one scale."""
    drawn, panels = _panels(len(points_by_title), height=4.2 if len(points_by_title) < 3 else 2.8)
    every = [point for points in points_by_title.values() for point in points]
    limit = 1.05 * max(max(abs(p.predicted), abs(p.observed) + 2 * p.error, 0.01) for p in every)
    for panel, (title, points) in zip(panels, points_by_title.items(), strict=True):
        predicted, observed, error = np.array(
            [(p.predicted, p.observed, p.error) for p in points]
        ).T
        panel.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=1)
        panel.vlines(predicted, observed - 1.96 * error, observed + 1.96 * error, BLUE, alpha=0.25)
        panel.plot(predicted, observed, "o", color=BLUE, markersize=4)
        panel.set(title=title, xlim=(-limit, limit), ylim=(-limit, limit))
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(PercentFormatter(1, decimals=0 if limit > 0.04 else 1))
    drawn.supxlabel("Predicted gain", fontsize="medium")
    drawn.supylabel("Observed gain", fontsize="medium")
    return _png(drawn)


def trade_off(found: TradeOff, outcome: str) -> bytes:
    """Clicks against one other outcome, which the page names."""
    drawn, [panel] = _panels(1, height=3.2, width=WIDTH / 2)
    curve = [(choice.gains["click"], choice.gains[outcome]) for choice in found.curves[outcome]]
    chosen = found.chosen.gains
    panel.axhline(0, color=GREY, linewidth=1)
    panel.axvline(0, color=GREY, linewidth=1)
    panel.plot(*zip(*curve, strict=True), "o-", color=BLUE, markersize=4, label="Other weights")
    panel.plot(*curve[0], "s", color=BLUE, label="Clicks alone")
    panel.plot(0, 0, "o", color=GREY, label="Incoming order")
    panel.plot(chosen["click"], chosen[outcome], "*", color=ORANGE, markersize=15, label="Today")
    panel.set(xlabel="Change in clicks", ylabel="Change in the outcome")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1))
    drawn.legend(
        frameon=False, fontsize="x-small", loc="outside upper center", ncols=4, columnspacing=1
    )
    return _png(drawn)


def between_positions(
    attention: Sequence[Sequence[float]] | None, correlation: Sequence[Sequence[float | None]]
) -> bytes:
    drawn, panels = _panels(2 if attention else 1, height=3.9)
    clicks = np.array(correlation, float)
    np.fill_diagonal(clicks, np.nan)
    limit = np.nanmax(np.abs(clicks), initial=0.01)
    _heat(panels[-1], "Correlation of clicks", clicks, "RdBu_r", (-limit, limit))
    if attention:
        _heat(panels[0], "Attention of the Transformer", np.array(attention), "Blues", (0, None))
        panels[0].set(xlabel="Position attended to", ylabel="Attending position")
    return _png(drawn)


def pattern_shares(
    logged: Sequence[float], shares_by_selector: Mapping[str, Mapping[str, Sequence[float]]]
) -> bytes:
    drawn, panels = _panels(len(shares_by_selector), height=3.8)
    best = range(1, len(logged) + 1)
    for panel, (selector, shares) in zip(panels, shares_by_selector.items(), strict=True):
        for (generator, share), colour in zip(shares.items(), LINES, strict=False):
            panel.plot(best, share, color=colour, label=generator)
        panel.plot(best, logged, "--", color=GREY, label="logged lists")
        panel.set(title=f"Chosen by {selector}", xlabel="The best N patterns", ylim=(0, None))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylabel("Share of three-item runs")
    panels[0].legend(frameon=False, fontsize="small")
    return _png(drawn)


def _png(drawn: Figure) -> bytes:
    file = BytesIO()
    drawn.savefig(file, format="png", dpi=130, metadata={"Software": None})
    return file.getvalue()


def _panels(count: int, height: float, width: float = WIDTH) -> tuple[Figure, list[Axes]]:
    """Up to three in a row, each row of the given height."""
    columns = min(count, 3)
    rows = ceil(count / columns)
    drawn = Figure(figsize=(width, height * rows), layout="constrained")
    panels = [drawn.add_subplot(rows, columns, place + 1) for place in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[:].set_color(GREY)
        panel.tick_params(color=GREY, labelsize="small")
        panel.grid(color="#e8ebef")
        panel.set_axisbelow(True)
    return drawn, panels


def _heat(
    panel: Axes, title: str, values: np.ndarray, colours: str, scale: tuple[float, float | None]
) -> None:
    end = len(values) + 0.5
    image = panel.imshow(values, colours, vmin=scale[0], vmax=scale[1], extent=(0.5, end, end, 0.5))
    panel.figure.colorbar(image, ax=panel, shrink=0.85)
    panel.set(title=title, xlabel="Position", ylabel="Position")
    panel.grid(False)
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
