"""The folder that one service's workers share: their metrics, and which of them are alive.

BentoML would keep the metrics of all services in one folder, which each start wipes, in files that
are mapped into memory, so that a full disk kills the worker that counts something new.
"""

import atexit
import logging
import os
import secrets
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from prometheus_client import multiprocess, values

from evalgen.ranking.spec import SPEC, DeploymentSpec
from evalgen.store import hold, is_held, write_atomically
from serving import metrics

WANTED = int(os.environ.get("EVALGEN_WORKERS") or 1)
VARIABLE, PREFIX, MEMORY = "_EVALGEN_WORKERS_DIR", "evalgen-workers-", Path("/dev/shm")
METRIC_FILES, METRIC_BYTES = ("counter", "histogram", "gauge_livesum"), 2**18

logger = logging.getLogger("bentoml.evalgen")


def make_folder() -> None:
    """Before the workers start. It is in memory where the system allows, and goes at the exit."""
    has_room = os.access(MEMORY, os.W_OK) and shutil.disk_usage(MEMORY).free > WANTED * 2**22
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=MEMORY if has_room else None))
    hold(folder / "supervisor.lock")
    os.environ[VARIABLE] = str(folder)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for other in folder.parent.glob(f"{PREFIX}*"):  # A service that was killed leaves its own.
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > 60 and not any(map(is_held, other.iterdir())):
                shutil.rmtree(other)


def join() -> Path | None:
    """Count in the folder from now on. Gives the file that this worker holds for its life."""
    folder, name = _folder(), secrets.token_hex(6)  # Process ids come round again.
    metrics.forget()
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        hold(marker := folder / f"{name}.worker")
        for kind in METRIC_FILES:  # Their room is taken now, when a lack of it can be survived.
            (folder / f"{kind}_{name}.db").write_bytes(bytes(METRIC_BYTES))
    except OSError as error:
        logger.error("This worker's metrics are not kept: %s", error)
        values.ValueClass = values.MutexValue
        return None
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)
    values.ValueClass = values.MultiProcessValue(lambda: name)
    return marker


def count_living() -> int:
    """The gauges of the dead are dropped. What they counted stays."""
    living = 0
    for marker in _folder().glob("*.worker"):
        with suppress(FileNotFoundError):  # Another worker has just dropped it.
            if is_held(marker):
                living += 1
            else:
                multiprocess.mark_process_dead(marker.stem, str(marker.parent))
                marker.unlink()
    return living


def note_spec(spec: DeploymentSpec) -> None:
    with suppress(OSError):  # Another worker is noting the same.
        write_atomically(_folder() / SPEC, spec.model_dump_json())


def served_spec() -> DeploymentSpec | None:
    """What a worker of this service last took up."""
    with suppress(OSError, ValueError):
        return DeploymentSpec.read(_folder())
    return None


def _folder() -> Path:
    if VARIABLE not in os.environ:  # The app was started without BentoML's supervisor.
        make_folder()
    return Path(os.environ[VARIABLE])
