"""Adam, with strong decay on id tables and a cost per step that large tables do not raise."""

import torch
from torch import Tensor, nn

from evalgen.models.layers import Table

DECAY, TABLE_DECAY = 0.05, 1.0


class Optimiser:
    def __init__(self, network: nn.Module, rate: float) -> None:
        tables = [module for module in network.modules() if isinstance(module, Table)]
        in_tables = {table.weight for table in tables}
        others = [p for p in network.parameters() if p.requires_grad and p not in in_tables]
        self.sparse = [table.weight for table in tables if table.sparse]
        groups = [
            {"params": [p for p in others if _is_weight(p)], "weight_decay": DECAY},
            {"params": [p for p in others if not _is_weight(p)], "weight_decay": 0},
            {"params": [t.weight for t in tables if not t.sparse], "weight_decay": TABLE_DECAY},
        ]
        self.parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, rate, fused=True)]
        if self.sparse:
            self.parts.append(torch.optim.SparseAdam(self.sparse, rate))
        self.rate, self.steps = rate, 0

    def step(self, loss: Tensor, pace: float = 1) -> None:
        """Descend on `loss` at `pace` times the full rate."""
        loss.backward()
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = self.rate * pace
            part.step()
            part.zero_grad()
        self.steps += 1
        if self.steps % 32 == 0:  # Decay touches every row, so it is saved up.
            for table in self.sparse:
                table.detach().mul_((1 - self.rate * pace * TABLE_DECAY) ** 32)


def _is_weight(parameter: Tensor) -> bool:
    return parameter.dim() > 1 and parameter.shape[-2] > 1
