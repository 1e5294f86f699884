"""Callers that do not wait for their answer, and a reader of the metrics."""

import json
import select
import socket
from http.client import HTTPResponse

from prometheus_client.parser import text_string_to_metric_families

from harness.servers import HOST


def post(server, body, length=None, path="/rank"):
    """A connection on which the request has been sent, or less of it than its `length`."""
    content = body if isinstance(body, bytes) else json.dumps(body, separators=",:").encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(content)}"
    caller = socket.create_connection((HOST, server.port), timeout=60)
    caller.sendall(f"{head}\r\n\r\n".encode() + content)
    return caller


def answer_to(caller):
    response = HTTPResponse(caller)
    response.begin()
    response.body = response.read()
    return response


def select_answered(callers, seconds=60):
    return select.select(callers, [], [], seconds)[0]


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
