"""How often the champion check holds a challenger, on simulated scores.

    python -m benchmarks.champion [--nights 1000]

Each model's log odds are the true ones plus noise of its own. The champion's log loss is 1% over
the best possible, and the challenger's is higher or lower than that by a set share.
"""

import numpy as np
import typer

from harness.challengers import trial

WORSE_BY = (-0.005, 0, 0.01, 0.02, 0.03)


def main(nights: int = 1000) -> None:
    rng = np.random.default_rng(0)
    print("| Held-out lists |", " | ".join(f"{share:+.1%}" for share in WORSE_BY), "|")
    print("|---" * (1 + len(WORSE_BY)) + "|")
    for lists in (50, 200, 1000, 5000):
        held = (
            np.mean([not trial(lists, share, rng).passed for _ in range(nights)])
            for share in WORSE_BY
        )
        print(f"| {lists:,} |", " | ".join(f"{100 * rate:.1f}" for rate in held), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)
