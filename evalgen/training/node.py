"""torchrun on one node: `python -m evalgen.training.node`, with a `Launch` on standard input.

Unlike arguments, standard input crosses ssh without being read by a shell, and its end tells the
node and its workers that the run is gone.
"""

import os
import sys
from contextlib import suppress
from socket import if_indextoname
from threading import Thread

from pydantic import BaseModel
from torch.distributed import TCPStore, run  # type: ignore[attr-defined]
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError


class Launch(BaseModel):
    arguments: list[str]
    """torchrun's own."""
    interface: str | None
    meeting_point: tuple[str, int]
    listener: int | None
    """For the first node, the descriptor of a socket that is bound to the meeting point."""


def launch(order: Launch) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = order.interface or if_indextoname(1)
    if order.listener is not None:
        # torchrun would listen on every interface, but shares a store that is already on its port.
        _store = TCPStore(
            *order.meeting_point, is_master=True, multi_tenant=True, master_listen_fd=order.listener
        )
    try:
        run.run(run.parse_args(order.arguments))
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if isinstance(failure.message, dict):
            sys.exit(f"worker {rank} failed with {failure.message['message'].splitlines()[0]}")
        code = failure.signal_name() if failure.exitcode < 0 else f"exit code {failure.exitcode}"
        sys.exit(f"worker {rank} was ended by {code}")


def end_with_the_run() -> None:
    """However the run ends, leave no process behind to write to its project."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        with suppress(OSError):
            sys.stderr.write("stopped by the run\n")
        os._exit(1)

    Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    given = Launch.model_validate_json(sys.stdin.readline())
    end_with_the_run()
    launch(given)
