"""What serving/bentoml_internals.py takes for granted, on a bare `bentoml serve`.

test_bento.py has the restart of a worker in a container, and the limit on a shutdown.
"""

import inspect

import httpx
import pytest
from bentoml._internal.utils.analytics import usage_stats

from harness.servers import BENTOML, CHECKOUT, serving, write_project
from tests.serving.helpers import WORLD

PRINT_INSTEAD_OF_SENDING = "__BENTOML_DEBUG_USAGE"
USAGE = "Tracking Payload"
OTHER_SERVICE = """
import bentoml

@bentoml.service
class Other: ...
"""


def serve_bare(folder, cwd, *target):
    """What the service printed, and its answer to a request, with usage tracking left on."""
    assert PRINT_INSTEAD_OF_SENDING in inspect.getsource(usage_stats)
    environment = {
        "BENTOML_DO_NOT_TRACK": "false",
        PRINT_INSTEAD_OF_SENDING: "true",
        "EVALGEN_PROJECT": folder,
    }
    log = folder / "output"
    command = ["sh", "-c", 'exec "$@" > "$0" 2>&1', log, *BENTOML, "serve", *target]
    with serving(command, environment, cwd) as server:
        request = {"candidates": [{"item_id": "a"}]}
        response = httpx.post(f"{server.url}/rank", json=request, trust_env=False)
    return log.read_text(), response


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ours")
    write_project(folder, WORLD.features, None)
    return serve_bare(folder, CHECKOUT)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    folder = tmp_path_factory.mktemp("other")
    (folder / "other.py").write_text(OTHER_SERVICE)
    return serve_bare(folder, folder, "other:Other")


def test_no_usage_data_is_sent_where_another_service_would_send_it(ours, other):
    assert USAGE in other[0]
    assert USAGE not in ours[0]


def test_requests_are_answered_before_bentomls_middleware(ours, other):
    assert "path=/rank" in other[0]  # its access log
    assert "path=/rank" not in ours[0]
    assert ours[1].json()["items"][0]["item_id"] == "a"
