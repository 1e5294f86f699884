"""Writing a release: the networks as ONNX, checked against torch, and the data beside them."""

import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evalgen.datasets.catalogue import build_catalogue
from evalgen.errors import EvalgenError
from evalgen.features.arrays import MISSING, Array, Encoded, Per
from evalgen.features.counts import COUNTS
from evalgen.models.evaluator import Evaluator
from evalgen.models.generator import Generator
from evalgen.models.hardware import one_thread
from evalgen.ranking.decoding import decode, sampling
from evalgen.ranking.networks import Networks, named_tables
from evalgen.ranking.release import CATALOGUE, ENCODER, MANIFEST, Manifest, checksum

CHECKED_SHAPES = ((1, 1, 1, 1), (1, 20, 7, 10), (5, 9, 2, 6), (2, 70, 3, 50))
"""Requests, candidates, lists and slots. None is the traced example's."""


@one_thread()
def export_release(
    folder: Path, evaluator: Evaluator, generator: Generator, shards: Sequence[Path]
) -> None:
    graphs = export_graphs(evaluator, generator)
    card = generator.card
    check_agreement(Networks(graphs, evaluator.counts, card.weights), evaluator, generator)
    files = {f"{name}.onnx": graph for name, graph in graphs.items()}
    files[ENCODER] = evaluator.encoder.model_dump_json().encode()
    files[CATALOGUE] = build_catalogue(shards, evaluator.features).model_dump_json().encode()
    if evaluator.counts:
        files[COUNTS] = evaluator.counts.to_bytes()
    manifest = Manifest(
        evaluator=evaluator.card.settings.name,
        generator=generator.card.settings.name,
        features=evaluator.features,
        goal=card.goal,
        weights=card.weights,
        trade_off=card.trade_off,
        usual_length=evaluator.encoder.surface(None).usual_length,
        usual_lengths={s.name: s.usual_length for s in evaluator.encoder.surfaces if s.name},
        search=generator.search,
        checksums={name: checksum(content) for name, content in files.items()},
    )
    files[MANIFEST] = manifest.model_dump_json(indent=2).encode()
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


@torch.no_grad()
def export_graphs(evaluator: Evaluator, generator: Generator) -> dict[str, bytes]:
    policy = generator.policy

    def embed(**features: Tensor) -> Tensor:
        return evaluator.embed(Encoded(features))

    def plan(rows: Tensor, wanted: Tensor, **features: Tensor) -> tuple[Tensor, ...]:
        observation = evaluator.observation(Encoded(features), rows, wanted, generator.card.weights)
        plan = policy.plan(observation)
        return (
            observation.relevance,
            policy.first_scores(plan),
            plan.state,
            plan.slots,
            *plan.tables,
        )

    def step(
        filled: Tensor, to_fill: Tensor, state: Tensor, taken: Tensor, **tables: Tensor
    ) -> tuple[Tensor, Tensor]:
        return policy.step((*tables.values(),), filled, to_fill, state, taken)

    # All sizes differ, so that the tracer cannot take one axis for another.
    requests, lengths = random_requests(evaluator, 3, 11, 5, np.random.default_rng(0))
    observation = generator.observe(evaluator, requests, lengths)
    tables, slots, state = policy.plan(observation)
    order = torch.arange(5).repeat(3, 4, 1)
    states = state.repeat_interleave(4, dim=1)
    networks = nn.ModuleList([evaluator, generator])
    features, rows = observation.features, observation.rows
    stepping = {"filled": slots[:, 0], "to_fill": slots[:, 1], "state": states}
    stepping |= {"taken": order[..., 0], **named_tables(tables)}
    lists = {"rows": rows, "order": order, "slots": observation.features.slots}
    return {
        "embed": _trace(networks, embed, features),
        "plan": _trace(networks, plan, features | {"rows": rows, "wanted": observation.wanted}),
        "step": _trace(networks, step, stepping),
        "evaluate": _trace(networks, evaluator.evaluate, lists),
    }


def check_agreement(networks: Networks, evaluator: Evaluator, generator: Generator) -> None:
    """An export can freeze a size without a word, so try other sizes, with padding."""
    rng, data_info = np.random.default_rng(1), evaluator.card.data_info
    units = np.array([*map(data_info.usual_amount, evaluator.outcomes)]) / data_info.click_rate
    for batch, candidates, lists, slots in CHECKED_SHAPES:
        requests, lengths = random_requests(evaluator, batch, candidates, slots, rng)
        exported = networks.prepare(requests, lengths)
        original = generator.prepare(evaluator, requests, lengths)
        free = original.free[:, None].repeat(lists, axis=1)
        order = decode(original.steps, sampling("logits", 1, rng), free, lengths)
        compared = [[p.steps.scores, p.evaluate(order) / units] for p in (original, exported)]
        for results, steps in zip(compared, (original.steps, exported.steps), strict=True):
            state = steps.state.repeat(lists, axis=1)
            for slot in range(1, min(slots, 4)):
                scores, state = steps.step(state, order[..., slot - 1].clip(0), slot)
                results.append(scores)
        for expected, found in zip(*compared, strict=True):
            rounding = 1e-3 * max(1, expected.std())  # A score near 0 is a sum of large terms.
            if expected.shape != found.shape or not np.allclose(found, expected, 1e-3, rounding):
                raise EvalgenError(
                    f"The ONNX export disagrees with torch on {slots} of {candidates} candidates, "
                    "so nothing was released. Install the versions in constraints.txt."
                )


def random_requests(
    evaluator: Evaluator, batch: int, candidates: int, slots: int, rng: np.random.Generator
) -> tuple[Encoded[Array], Array]:
    """Encoded requests and their lengths. Each is one candidate and one slot shorter."""
    axes = {Per.LIST: (batch,), Per.CANDIDATE: (batch, candidates), Per.SLOT: (batch, slots)}
    requests: Encoded[Array] = Encoded()
    for name, example in evaluator.counts.added_to(evaluator.encoder.example()).items():
        first = axes[Encoded.per(name)]
        requests[name] = _random((*first, *example.shape[len(first) :]), example.dtype, rng)
    fewer = np.arange(batch)
    requests.item_codes[..., 0] += 1  # A candidate's id is never missing.
    requests.item_codes[np.arange(candidates) >= candidates - fewer[:, None]] = MISSING
    return requests, slots - fewer


def _random(shape: tuple[int, ...], dtype: np.dtype[Any], rng: np.random.Generator) -> Array:
    """Most integers are small, so that codes are often equal. Some are past every table's end."""
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return (2 ** (18 * rng.random(shape) ** 2) - 1).astype(dtype)


class _Function(nn.Module):
    """The tracer takes a module, and passes its inputs by position."""

    def __init__(
        self, networks: nn.Module, function: Callable[..., object], names: list[str]
    ) -> None:
        super().__init__()
        self.networks, self.function, self.names = networks, function, names

    def forward(self, *inputs: Tensor) -> object:
        return self.function(**dict(zip(self.names, inputs, strict=True)))


def _trace(
    networks: nn.Module, function: Callable[..., object], example: dict[str, Tensor]
) -> bytes:
    """The tracer is deprecated, which is why torch's version has an upper bound.

    The newer exporter fails on two of the default pair's four graphs, takes over ten seconds for
    each of the others, and can freeze a GRU's length.
    """
    axes = {
        name: {axis: f"{name}_{axis}" for axis in range(tensor.dim() - tensor.is_floating_point())}
        for name, tensor in example.items()
    }
    # The tracer warns of sizes that it might freeze; `check_agreement` finds out.
    with tempfile.NamedTemporaryFile() as file, warnings.catch_warnings(action="ignore"):
        module = _Function(networks, function, [*example]).eval()
        torch.onnx.export(
            module,
            (*example.values(),),
            file.name,
            input_names=[*example],
            dynamic_axes=axes,
            dynamo=False,
        )
        return file.read()
