"""How soon trials withdraw a loser and promote a winner, and how often they err.

python -m benchmarks.trials [--trials 200] [CASE ...]
"""

from typing import Annotated

import numpy as np
import typer

from harness.trials import Users, feed, feed_with_bot, run_revenue_trial, run_trial, shop

CASES: dict[str, tuple[Users, int, int]] = {  # the users, lists a day, and lists logged before
    "feed": (feed, 30_000, 60_000),
    "feed, no history": (feed, 30_000, 0),
    "feed, a bot": (feed_with_bot, 30_000, 60_000),
    "feed, thin": (feed, 2_000, 20_000),
    "shop": (shop, 30_000, 200_000),
}
IN_TIME = {-0.3: 1_000, -0.05: 20_000, 0: 0, 0.05: 0}
REVENUE = [(0, 0), (-0.2, 0.2), (0.2, -0.2), (0.2, -0.4), (-0.5, -0.5)]  # true clicks and revenue


def main(cases: Annotated[list[str] | None, typer.Argument()] = None, trials: int = 200) -> None:
    print("| Case | True gain | Withdrawn | In time | Promoted | Median lists | Median days |")
    for case in cases or [*CASES, "revenue"]:
        if case == "revenue":
            _for_revenue(trials)
            continue
        for gain, limit in IN_TIME.items():
            users, *sizes = CASES[case]
            ends = [run_trial(users, gain, *sizes, seed) for seed in range(trials)]
            outcomes, lists, days = map(np.array, zip(*ends, strict=True))
            withdrawn = outcomes == "withdrawn"
            in_time = f"{np.mean(withdrawn & (lists < limit)):.1%}" if limit else ""
            print(
                f"| {case} | {gain:+.0%} | {withdrawn.mean():.1%} | {in_time} "
                f"| {np.mean(outcomes == 'promoted'):.1%} | {np.median(lists):,.0f} "
                f"| {np.median(days):.2f} |",
                flush=True,
            )


def _for_revenue(trials: int) -> None:
    print("| True clicks | True revenue | Withdrawn | Promoted | Median lists | Median days |")
    for clicks, revenue in REVENUE:
        ends = [run_revenue_trial(clicks, revenue, 30_000, seed) for seed in range(trials)]
        outcomes, lists, days = map(np.array, zip(*ends, strict=True))
        print(
            f"| {clicks:+.0%} | {revenue:+.0%} | {np.mean(outcomes == 'withdrawn'):.1%} "
            f"| {np.mean(outcomes == 'promoted'):.1%} | {np.median(lists):,.0f} "
            f"| {np.median(days):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
