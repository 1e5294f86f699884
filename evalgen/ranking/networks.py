"""A release's networks, run by ONNX Runtime."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnxruntime

from evalgen.features.arrays import MISSING, Array, Encoded
from evalgen.features.counts import CountTables
from evalgen.ranking.decoding import EMPTY, Steps
from evalgen.ranking.search import Prepared
from evalgen.ranking.worth import list_worth
from evalgen.schema.outcomes import Weights

onnxruntime.disable_telemetry_events()

_FEATURES = ("context_codes", "context_numbers", "item_codes", "item_numbers")
_FORMAT_1_INPUTS = {
    "embed": _FEATURES,
    "plan": (*_FEATURES, "rows", "wanted"),
    "step": ("filled", "to_fill", "state", "taken", "table0", "table1", "table2"),
    "evaluate": ("rows", "order"),
}
"""Its graphs call their inputs `in0`, `in1` and so on."""


def named_tables[T](tables: Sequence[T]) -> dict[str, T]:
    return {f"table{number}": table for number, table in enumerate(tables)}


class Graph:
    """An exported function. It takes its inputs by name, and ignores those that it does not use."""

    def __init__(self, name: str, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # More cores are better spent on more requests.
        options.enable_mem_pattern = False  # It would cache a plan for every shape ever sent.
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        meant = {f"in{number}": meaning for number, meaning in enumerate(_FORMAT_1_INPUTS[name])}
        self.inputs = [(i.name, meant.get(i.name, i.name)) for i in self.session.get_inputs()]
        self.outputs = [output.name for output in self.session.get_outputs()]

    def __call__(self, **arrays: Array) -> list[Array]:
        feed = {name: arrays[meaning] for name, meaning in self.inputs}
        results: list[Array] = self.session.run(self.outputs, feed)
        return results


class Networks:
    def __init__(self, models: Mapping[str, bytes], counts: CountTables, weights: Weights) -> None:
        self.counts, self.weights = counts, weights
        self.embed, self.plan, self.step, self.evaluate = (
            Graph(name, models[name]) for name in ("embed", "plan", "step", "evaluate")
        )

    def outcomes(self, lists: Encoded[Array]) -> Array:
        """Predictions [batch, slots, outcomes] for lists in the order given."""
        real = lists.item_codes[:, None, :, 0] != MISSING
        order = np.where(real, np.arange(real.shape[-1]), EMPTY)
        return self._predict(self._rows(lists), order, lists.slots)[:, 0]

    def worth_alone(self, requests: Encoded[Array]) -> Array:
        """Of each candidate [batch, candidates], by itself in the first slot."""
        alone = np.indices(requests.places.shape)[1, ..., None]
        return list_worth(self._predict(self._rows(requests), alone, requests.slots), self.weights)

    def prepare(self, requests: Encoded[Array], lengths: Array) -> Prepared:
        requests = self.counts.added_to(requests.first_slots(lengths.max()))
        rows, wanted = self._rows(requests), np.arange(lengths.max()) < lengths[:, None]
        relevance, scores, state, slots, *rest = self.plan(**requests, rows=rows, wanted=wanted)
        tables = named_tables(rest)

        def step(state: Array, taken: Array, slot: int) -> tuple[Array, Array]:
            scores, state = self.step(
                filled=slots[:, slot - 1],
                to_fill=slots[:, slot],
                state=state,
                taken=taken,
                **tables,
            )
            return scores, state

        return Prepared(
            free=requests.item_codes[..., 0] != MISSING,
            lengths=lengths,
            codes=requests.item_codes,
            places=requests.places,
            relevance=relevance,
            steps=Steps(scores, state, step),
            evaluate=lambda order: self._predict(rows, order, requests.slots),
            weights=self.weights,
        )

    def _rows(self, requests: Encoded[Array]) -> Array:
        return self.embed(**self.counts.added_to(requests))[0]

    def _predict(self, rows: Array, order: Array, slots: Array) -> Array:
        """[batch, lists, slots, outcomes], also from a graph of format 1, which lacks the last."""
        (predicted,) = self.evaluate(rows=rows, order=order, slots=slots[:, : order.shape[-1]])
        return predicted.reshape(*order.shape, len(self.weights))
