import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request

from serving.admission import check_caller


def status(token, authorization="", client="127.0.0.1"):
    headers = [(b"authorization", authorization.encode())]
    try:
        check_caller(Request({"type": "http", "client": (client, 1), "headers": headers}), token)
    except HTTPException as refusal:
        return refusal.status_code
    return 200


@pytest.mark.parametrize("sent", ["Bearer sésame", "bearer  sésame "])
def test_the_token_admits_from_anywhere(sent):
    assert status("sésame", sent, client="192.0.2.1") == 200


@pytest.mark.parametrize(
    "sent",
    ["", "Bearer", "Bearer sesam", "Bearer sesame2", "Bearer SESAME", "Basic sesame", "sesame"],
)
def test_nothing_else_does_even_from_loopback(sent):
    assert status("sesame", sent) == 401


@pytest.mark.parametrize(
    ("client", "expected"),
    [("::1", 200), ("::ffff:127.0.0.1", 200), ("::ffff:192.0.2.1", 403), ("unknown", 403)],
)
def test_without_a_token_only_loopback_is_admitted(client, expected):
    assert status("", "Bearer ", client) == expected
