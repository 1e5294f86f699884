"""Telling a webhook about a night that needs a person."""

import html
import json
from http.client import HTTPException
from urllib.request import Request, urlopen

from evalgen.progress import say
from evalgen.project import Project


def notify(project: Project, outcome: str, reason: str) -> None:
    """A webhook that is down is reported, and changes nothing else."""
    address = project.settings.nightly.webhook
    if address is None:
        return
    name = project.root.name
    text = html.escape(f"evalgen, {name}: {outcome}. {reason}", quote=False)  # as Slack expects
    body = {"text": text, "project": name, "outcome": outcome, "reason": reason}
    request = Request(str(address), json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        urlopen(request, timeout=10).close()
    except (OSError, HTTPException) as error:
        cause = error if isinstance(error, OSError) else type(error).__name__
        say(f"Warning: the webhook at {address.host} was not notified: {cause}")
