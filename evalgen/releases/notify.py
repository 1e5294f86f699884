"""Telling a webhook about what needs a person, and remembering what it could not be told."""

import html
import json
import time
from base64 import b64encode
from contextlib import suppress
from datetime import datetime, timedelta
from email.message import Message
from http.client import HTTPException
from pathlib import Path
from urllib.parse import unquote_to_bytes, urljoin, urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from pydantic import BaseModel, HttpUrl, TypeAdapter

from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.record import now
from evalgen.releases.reserve import write_with_reserve

PAUSES = (1, 2, 4)
"""Seconds before each further try, unless the webhook asks for longer."""
LONGEST_PAUSE, TIMEOUT, MOST_REDIRECTS = 30, 10, 5
REDIRECTS = (301, 302, 303, 307, 308)
MOST_KEPT, KEPT_FOR = 5, timedelta(days=7)


class Undelivered(BaseModel):
    time: datetime
    outcome: str
    reason: str
    cause: str

    def __str__(self) -> str:
        return f"{self.time:%Y-%m-%d %H:%M} UTC ({self.cause}): {self.outcome}. {self.reason}"


_LIST = TypeAdapter(list[Undelivered])


class _Failed(Exception):
    """Its message never quotes an address, whose password or path is a secret."""

    def __init__(self, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def notify(project: Project, outcome: str, reason: str) -> None:
    """A message that cannot be delivered is kept for `evalgen status` and for the next message."""
    address = project.settings.nightly.webhook
    if address is None:
        return
    name, missed = project.root.name, undelivered(project)
    lines = [f"evalgen, {name}: {outcome}. {reason}", *(f"Not delivered at {m}" for m in missed)]
    text = html.escape("\n".join(lines), quote=False)  # as Slack expects
    body = {"text": text, "project": name, "outcome": outcome, "reason": reason}
    try:
        _deliver(address, json.dumps(body).encode())
    except _Failed as error:
        say(f"Warning: the webhook at {address.host} was not notified: {error}")
        lost = Undelivered(time=now(), outcome=outcome, reason=reason, cause=str(error))
        _keep(project, [*undelivered(project), lost])
    else:
        if missed:
            _keep(project, [each for each in undelivered(project) if each not in missed])


def undelivered(project: Project) -> list[Undelivered]:
    """The last week's messages that have not reached the webhook, the earliest first."""
    try:
        kept = _LIST.validate_json(_file(project).read_bytes())
    except OSError, ValueError:
        return []
    return [each for each in kept if now() - each.time < KEPT_FOR]


def _keep(project: Project, messages: list[Undelivered]) -> None:
    with suppress(OSError):
        write_with_reserve(_file(project), _LIST.dump_json(messages[-MOST_KEPT:]).decode())


def _file(project: Project) -> Path:
    return project.state / "undelivered.json"


def _deliver(address: HttpUrl, body: bytes) -> None:
    for pause in PAUSES:
        try:
            return _follow(address, body)
        except _Failed as error:
            if error.retry_after is None:
                raise
            time.sleep(min(max(pause, error.retry_after), LONGEST_PAUSE))
    return _follow(address, body)


def _follow(address: HttpUrl, body: bytes) -> None:
    """HTTP clients follow most redirects with a GET, which drops the message."""
    target = address
    for _ in range(MOST_REDIRECTS + 1):
        status, headers = _post(target, body, _credentials(address, target))
        if 200 <= status < 300:
            return
        if status not in REDIRECTS or "Location" not in headers:
            may_pass = status in (408, 429) or status >= 500
            raise _Failed(f"it answered {status}", _retry_after(headers) if may_pass else None)
        target = _redirected(target, headers["Location"])
    raise _Failed(f"it redirected more than {MOST_REDIRECTS} times")


def _post(target: HttpUrl, body: bytes, headers: dict[str, str]) -> tuple[int, Message]:
    parts, opener = urlsplit(str(target)), OpenerDirector()
    for handler in (ProxyHandler(), HTTPHandler(), HTTPSHandler()):
        opener.add_handler(handler)
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    request = Request(url, body, {"Content-Type": "application/json"} | headers)
    try:
        with opener.open(request, timeout=TIMEOUT) as response:
            return response.status, response.headers
    except OSError as error:
        raise _Failed(str(getattr(error, "reason", None) or error), 0) from None
    except (HTTPException, ValueError) as error:
        raise _Failed(type(error).__name__, 0) from None


def _credentials(address: HttpUrl, target: HttpUrl) -> dict[str, str]:
    """Those in the webhook's address go only to its own server, or to that server's HTTPS."""
    places = ((address.host, address.port), (address.host, 443))
    if not (address.username or address.password) or (target.host, target.port) not in places:
        return {}
    pair = unquote_to_bytes(f"{address.username or ''}:{address.password or ''}")
    return {"Authorization": f"Basic {b64encode(pair).decode()}"}


def _redirected(origin: HttpUrl, location: str) -> HttpUrl:
    try:
        target = HttpUrl(urljoin(str(origin), location))
    except ValueError:
        raise _Failed("it redirected to something that is no HTTP address") from None
    if (origin.scheme, target.scheme) == ("https", "http"):
        raise _Failed("it redirected from HTTPS to HTTP")
    return target


def _retry_after(headers: Message) -> float:
    seconds = headers.get("Retry-After", "").strip()
    return float(seconds) if seconds.isdecimal() else 0
