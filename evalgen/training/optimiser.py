"""Adam, with a prior on id tables and a cost per step that large tables do not raise."""

import torch
from torch import Tensor, nn

from evalgen.models.layers import Table
from evalgen.models.network import Learning

DECAY = 0.02


class Optimiser:
    def __init__(self, network: nn.Module, learning: Learning, examples: int = 100_000) -> None:
        """The loss is to be a mean over a sample of so many `examples`."""
        rate, prior = learning
        tables = [module for module in network.modules() if isinstance(module, Table)]
        in_tables = {table.weight for table in tables}
        others = [p for p in network.parameters() if p.requires_grad and p not in in_tables]
        self.rate, self.pull, self.steps = rate, prior / examples, 0
        groups = [
            {"params": [p for p in others if _is_weight(p)], "weight_decay": DECAY},
            {"params": [p for p in others if not _is_weight(p)], "weight_decay": 0},
            {
                "params": [table.weight for table in tables if not table.sparse],
                "weight_decay": self.pull,
                "decoupled_weight_decay": False,
            },
        ]
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.Adam(groups, rate, decoupled_weight_decay=True, fused=True)
        ]
        self.last_seen = {t.weight: torch.zeros_like(t.weight[:, :1]) for t in tables if t.sparse}
        if self.last_seen:
            self.parts.append(torch.optim.SparseAdam(list(self.last_seen), rate))

    def step(self, loss: Tensor, pace: float = 1) -> None:
        """Descend on `loss` at `pace` times the full rate."""
        loss.backward()
        self.steps += 1
        self._pull_sparse_rows()
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = self.rate * pace
            part.step()
            part.zero_grad()

    def state(self) -> dict[str, Tensor]:
        """All that it remembers, for a checkpoint."""
        moments = {
            f"adam.{number}.{parameter}.{name}": torch.as_tensor(value)
            for number, part in enumerate(self.parts)
            for parameter, values in part.state_dict()["state"].items()
            for name, value in values.items()
        }
        seen = {f"last_seen.{n}": steps for n, steps in enumerate(self.last_seen.values())}
        return moments | seen | {"steps": torch.tensor(self.steps)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.steps = int(state["steps"])
        for number, steps in enumerate(self.last_seen.values()):
            steps.copy_(state[f"last_seen.{number}"])
        for number, part in enumerate(self.parts):
            moments: dict[int, dict[str, Tensor | int]] = {}
            for key, value in state.items():
                if key.startswith(f"adam.{number}."):
                    parameter, name = key.split(".")[2:]
                    saved = int(value) if name == "step" else value.clone()
                    moments.setdefault(int(parameter), {})[name] = saved
            part.load_state_dict(part.state_dict() | {"state": moments})

    @torch.no_grad()
    def _pull_sparse_rows(self) -> None:
        """Give each row in the batch the prior's pull for all the steps that it has missed."""
        for table, last_seen in self.last_seen.items():
            if table.grad is not None:
                table.grad = table.grad.coalesce()
                rows = table.grad.indices()[0]
                table.grad.values().add_(self.pull * (self.steps - last_seen[rows]) * table[rows])
                last_seen[rows] = self.steps


def _is_weight(parameter: Tensor) -> bool:
    return parameter.dim() > 1 and parameter.shape[-2] > 1
