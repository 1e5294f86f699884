"""Adam, with a prior on id tables and a cost per step that large tables do not raise."""

import torch
from torch import Tensor, nn

from evalgen.models.layers import IdEmbedding
from evalgen.models.network import Learning

DECAY = 0.02


class Optimiser:
    def __init__(self, network: nn.Module, learning: Learning, examples: int = 100_000) -> None:
        """The loss is to be a mean over a sample of so many `examples`."""
        rate, prior = learning
        tables = [module for module in network.modules() if isinstance(module, IdEmbedding)]
        in_tables = {table.weight for table in tables}
        others = [p for p in network.parameters() if p.requires_grad and p not in in_tables]
        self.rate, self.shrinkage, self.steps = rate, prior / examples, 0
        groups = [
            {"params": [p for p in others if _is_weight(p)], "weight_decay": DECAY},
            {"params": [p for p in others if not _is_weight(p)], "weight_decay": 0},
            {
                "params": [table.weight for table in tables if not table.sparse],
                "weight_decay": self.shrinkage,
                "decoupled_weight_decay": False,
            },
        ]
        self.adam = torch.optim.Adam(groups, rate, decoupled_weight_decay=True, fused=True)
        self.by_row = {t.weight: t.weight.new_zeros(*t.weight.shape, 3) for t in tables if t.sparse}
        """For each weight of a large table: Adam's two moments, and the step that last saw it."""

    def step(self, loss: Tensor, pace: float = 1) -> None:
        """Descend on `loss` at `pace` times the full rate."""
        loss.backward()
        self.steps += 1
        for group in self.adam.param_groups:
            group["lr"] = self.rate * pace
        self.adam.step()
        self.adam.zero_grad()
        for table, memory in self.by_row.items():
            self._step_rows(table, memory, self.rate * pace)

    def state(self) -> dict[str, Tensor]:
        """All that it remembers, for a checkpoint."""
        moments = {
            f"adam.{parameter}.{name}": value
            for parameter, values in self.adam.state_dict()["state"].items()
            for name, value in values.items()
        }
        by_row = {f"by_row.{n}": memory for n, memory in enumerate(self.by_row.values())}
        return moments | by_row | {"steps": torch.tensor(self.steps)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.steps = int(state["steps"])
        for number, memory in enumerate(self.by_row.values()):
            memory.copy_(state[f"by_row.{number}"])
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            if key.startswith("adam."):
                _, parameter, name = key.split(".")
                moments.setdefault(int(parameter), {})[name] = value.clone()
        self.adam.load_state_dict(self.adam.state_dict() | {"state": moments})

    @torch.no_grad()
    def _step_rows(self, table: Tensor, memory: Tensor, rate: float) -> None:
        """Adam on the batch's rows, each with the prior's pull for all the steps that it missed.

        torch's SparseAdam takes as long for this as a dense step on millions of weights.
        """
        if table.grad is None:
            return
        rows, places = table.grad._indices()[0].unique(return_inverse=True)
        weights = table.index_select(0, rows)
        first, second, last_seen = memory.index_select(0, rows).unbind(-1)
        gradient = self.shrinkage * (self.steps - last_seen) * weights
        gradient.scatter_add_(0, places[:, None].expand(-1, table.shape[1]), table.grad._values())
        first, second = first.lerp(gradient, 0.1), second.lerp(gradient.square(), 0.001)
        rate *= (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        table[rows] = weights - rate * first / (second.sqrt() + 1e-8)
        memory[rows] = torch.stack([first, second, torch.full_like(first, self.steps)], dim=-1)
        table.grad = None


def _is_weight(parameter: Tensor) -> bool:
    return parameter.dim() > 1 and parameter.shape[-2] > 1
