"""A release's networks, run by ONNX Runtime."""

from collections.abc import Mapping

import numpy as np
import onnxruntime

from evalgen.inference.decoding import EMPTY, Steps
from evalgen.inference.encoder import MISSING, Array, Encoded
from evalgen.inference.search import Prepared

onnxruntime.disable_telemetry_events()


class Graph:
    """An exported function. Inputs are named by their place, and unused ones were dropped."""

    def __init__(self, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # More cores are better spent on more requests.
        options.enable_mem_pattern = False  # It would cache a plan for every shape ever sent.
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.inputs = [(i.name, int(i.name.removeprefix("in"))) for i in self.session.get_inputs()]
        self.outputs = [output.name for output in self.session.get_outputs()]

    def __call__(self, *arrays: Array) -> list[Array]:
        feed = {name: arrays[place] for name, place in self.inputs}
        results: list[Array] = self.session.run(self.outputs, feed)
        return results


class Networks:
    def __init__(self, models: Mapping[str, bytes]) -> None:
        self.embed, self.plan, self.step, self.evaluate = (
            Graph(models[name]) for name in ("embed", "plan", "step", "evaluate")
        )

    def clicks(self, lists: Encoded[Array]) -> Array:
        """Click probabilities [batch, slots] of lists in the order given."""
        real = lists.item_codes[:, None, :, 0] != MISSING
        order = np.where(real, np.arange(real.shape[-1]), EMPTY)
        return self.evaluate(*self.embed(*lists), order)[0][:, 0]

    def prepare(self, requests: Encoded[Array], lengths: Array) -> Prepared:
        (rows,) = self.embed(*requests)
        wanted = np.arange(lengths.max()) < lengths[:, None]
        appeal, scores, state, slots, *tables = self.plan(*requests, rows, wanted)

        def step(state: Array, taken: Array, slot: int) -> tuple[Array, Array]:
            scores, state = self.step(slots[:, slot - 1], slots[:, slot], state, taken, *tables)
            return scores, state

        def evaluate(order: Array) -> Array:
            return self.evaluate(rows, order)[0]

        free = requests.item_codes[..., 0] != MISSING
        steps = Steps(scores, state, step)
        return Prepared(free, lengths, requests.item_codes, appeal, steps, evaluate)
