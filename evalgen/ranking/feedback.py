"""What `/feedback` takes: clicks, and events of other outcomes."""

from collections.abc import Collection

from pydantic_core import CoreSchema, SchemaValidator
from pydantic_core import core_schema as cs

from evalgen.features.spelling import identifier, spelled, then
from evalgen.ranking.request import Body, checked, record
from evalgen.settings.serving import Limits
from evalgen.settings.spelling import unknown

_LONGEST_NAME, _LARGEST_VALUE = 100, 1e15
_WARNINGS = 3
_UNKNOWN = "not a known field"


class FeedbackParser:
    def __init__(self, outcomes: Collection[str], limits: Limits) -> None:
        self.outcomes = {"click", *filter(None, map(spelled, outcomes))}
        optional_id = identifier(limits.text, needed=False)
        value = cs.float_schema(
            gt=-_LARGEST_VALUE, lt=_LARGEST_VALUE, strict=True, allow_inf_nan=False
        )
        self.event_schema: CoreSchema = record(
            {"item_id": identifier(limits.text, needed=True)},
            dict.fromkeys(("list_id", "user_id", "session_id", "event_id"), optional_id)
            | {"outcome": identifier(_LONGEST_NAME, needed=True), "value": value},
        )
        event = then(_completed, self.event_schema)
        self._one = SchemaValidator(event)
        self._many = SchemaValidator(
            cs.list_schema(event, min_length=1, max_length=limits.events, fail_fast=True)
        )

    def events(self, body: bytes) -> list[Body]:
        """Of one event or an array. A click has no `outcome`, and any other event has a `value`."""
        if body.lstrip().startswith(b"["):
            return [*checked(self._many, body, _UNKNOWN)]
        return [checked(self._one, body, _UNKNOWN)]

    def warning(self, events: list[Body]) -> str:
        """An undeclared outcome may be a typo or may be real orders, so it is kept and named."""
        names = sorted({event.get("outcome", "click") for event in events} - self.outcomes)
        doubts = [unknown("outcome", n, "declared", self.outcomes) for n in names[:_WARNINGS]]
        kept = " It is recorded, and counts once evalgen.toml declares it."
        return " ".join(doubts) + kept if doubts else ""


def _completed(event: Body) -> Body:
    given = {name: value for name, value in event.items() if value not in (None, "")}
    if given.get("outcome", "click") != "click":
        if not given.keys() & {"list_id", "user_id", "session_id"}:
            raise ValueError("list_id: needed, unless user_id or session_id is given")
        return {"value": 1} | given
    if "list_id" not in given:
        raise ValueError("list_id: needed for a click")
    if given.get("value", 1) <= 0:
        raise ValueError("value: a click's should be above 0; send nothing for an unclicked item")
    return {"list_id": given["list_id"], "item_id": given["item_id"]}
