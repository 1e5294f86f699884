"""How often the gate passes and fails good and misleading models, on simulated A/B histories.

    python -m benchmarks.gate [--histories 200] [--users-differ 0.6]

The simulation is of users and whole lists, without items. Its lists go through the product's own
A/B statistics, folds and gate, and each model predicts every list from what it is said to know.
"""

from collections import Counter, defaultdict
from typing import Annotated

import numpy as np
import typer

from harness.ab_histories import (
    USERS_DIFFER,
    trial,
)


def main(
    histories: Annotated[int, typer.Option(min=1)] = 20, users_differ: float = USERS_DIFFER
) -> None:
    print("| Model | Treated | Passed | Failed | Insufficient | Mean correlation |")
    print("|---|---|---|---|---|---|")
    for share in (0.5, 0.1):
        gates = defaultdict(list)
        for name, gate in trial(histories, share, users_differ):
            gates[name].append(gate)
        for name, found in gates.items():
            counts = Counter(gate.verdict for gate in found)
            shares = (f"{counts[v] / histories:.1%}" for v in ("passed", "failed", "insufficient"))
            correlation = np.mean([gate.correlation for gate in found])
            print(f"| {name} | {share:.0%} | {' | '.join(shares)} | {correlation:.2f} |")


if __name__ == "__main__":
    typer.run(main)
