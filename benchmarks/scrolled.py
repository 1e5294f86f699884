"""What logs that hold only the items that users scrolled to do to true clicks (simulated).

python -m benchmarks.scrolled
"""

import tempfile
from pathlib import Path

from evalgen.ranking.ranker import Ranker
from evalgen.settings.training import EvaluatorSettings, TrainingSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs, true_gain
from harness.releasing import release

LISTS = 20_000
CASES = {
    "Whole lists": (False, None),
    "Scrolled-to items, taken for whole lists": (True, False),
    "Scrolled-to items, default settings": (True, None),
}
"""Whether the logs are cut short, and the setting `scrolled_only`."""


def main() -> None:
    world = World(POPULATIONS["feed"])
    for name, (cut_short, setting) in CASES.items():
        rows = simulate_logs(world, LISTS, tested_share=0.3, scrolled_only=cut_short)
        settings = TrainingSettings(evaluator=EvaluatorSettings(scrolled_only=setting))
        with tempfile.TemporaryDirectory() as folder:
            release(rows, world.features, settings, Path(folder))
            print(f"| {name} | {true_gain(world, Ranker.load(folder)):+.1%} |", flush=True)


if __name__ == "__main__":
    main()
