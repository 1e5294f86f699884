"""`[distributed]`: where the evaluator trains. No key here decides which stored model is reused."""

from ipaddress import IPv4Address
from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from evalgen.schema.columns import Strict


class DistributedSettings(Strict):
    workers: PositiveInt | None = Field(
        default=None,
        description="Train the evaluator under torchrun, with checkpoints, in this many processes "
        "on each node. Unset, it trains in the run's own process.",
    )
    other_nodes: list[list[str]] = Field(
        default=[],
        description="For each further node, the command that runs a program there and passes "
        'standard input on, such as `["ssh", "trainer-2"]`.',
    )
    address: IPv4Address = Field(
        default=IPv4Address("127.0.0.1"),
        description="This machine's address, at which the other nodes meet it.",
    )
    interface: str | None = Field(
        default=None,
        description="The network interface that workers use on every node, such as `eth0`. "
        "Unset, it is the loopback interface.",
    )
    timeout_minutes: PositiveFloat = Field(
        default=30, description="How long workers wait for a silent one before the run fails."
    )

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.other_nodes and not self.workers:
            raise ValueError("other_nodes needs workers, the number of processes on each node")
        if not self.address.is_loopback and not self.interface:
            raise ValueError(f"address {self.address} needs its interface, such as 'eth0'")
        return self
