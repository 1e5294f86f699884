"""What a request may say. Bodies are checked straight from JSON, and stay plain dicts."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import CoreSchema, SchemaValidator
from pydantic_core import core_schema as cs

from evalgen.errors import EvalgenError
from evalgen.features.encoder import Encoder
from evalgen.features.kinds import KINDS
from evalgen.features.spelling import any_of, identifier, integer, then
from evalgen.schema.columns import MAX_SLOTS, Features, Kind, Strict, explain
from evalgen.settings.serving import MAX_PINS, Limits

Body = dict[str, Any]

LARGEST_COUNT = 2**31
COLUMNS = "columns.json"
"""In a project's `state/`: the names of its logs' columns, which each ingest brings up to date."""
_OF_THE_LIST = {"list_id", "user_id", "session_id", "surface"}
"""Columns of the logs that it would be no kindness to ignore."""
_UNKNOWN = "not a known field, nor a feature declared under [features] for this place"


class RequestError(EvalgenError):
    """A fault of the caller's. The message starts with the field."""


class FieldType(NamedTuple):
    kind: Kind
    length: int | None = None
    """Of a kind with a fixed length, once a release has learnt it."""


FieldTypes = dict[str, list[FieldType]]


class Fields(Strict):
    """The features that callers may send. One has several types if its declaration changed."""

    context: FieldTypes = Field({})
    item: FieldTypes = Field({})
    ignored: list[str] = Field([])
    """The logs' other columns, which callers may send too."""

    @classmethod
    def of(cls, features: Features, encoder: Encoder | None = None) -> Self:
        columns = [*encoder.context.columns, *encoder.item.columns] if encoder else []
        lengths = {column.name: column.width for column in columns if column.fixed_length}
        context, item = (
            {name: [FieldType(kind, lengths.get(name))] for name, kind in group.items()}
            for group in (features.context, features.item)
        )
        return cls(context=context, item=item)

    def __or__(self, other: Self) -> Self:
        return type(self)(
            context=_merged(self.context, other.context),
            item=_merged(self.item, other.item),
            ignored=sorted({*self.ignored, *other.ignored}),
        )

    def with_columns(self, state: Path) -> Self:
        """The same, ignoring the other columns of the project that has this `state/`."""
        others = logged_columns(state) - {*self.context, *self.item}
        return self.model_copy(update={"ignored": sorted(others)})

    @property
    def comparable(self) -> list[str]:
        """The item features that caps and gaps can go by."""
        return [name for name, types in self.item.items() if KINDS[types[0].kind].comparable]


class Parser:
    """Checks the bodies of `/rank` and `/score`."""

    def __init__(self, fields: Fields, limits: Limits) -> None:
        self.fields, self.limits = fields, limits
        self._known = {
            "context": {*fields.context},
            "candidates": {"item_id", "incoming_position", *fields.item},
        }
        self._ignored = {*fields.ignored}
        self.request_schema = self._request(fields.ignored)
        self._requests = SchemaValidator(self._request([], "allow" if fields.ignored else "forbid"))
        self._changed = {
            (group, name): {each.kind: SchemaValidator(self._value(each)) for each in types}
            for group, features in (("context", fields.context), ("item", fields.item))
            for name, types in features.items()
            if len({each.kind for each in types}) > 1
        }

    def request(self, body: bytes | Mapping[str, Any]) -> Body:
        request: Body = checked(self._requests, body, _UNKNOWN)
        if self._ignored:
            for name in _OF_THE_LIST & (request.get("context") or {}).keys():
                if request["context"][name] and not (
                    name in request or name in self.fields.context
                ):
                    raise RequestError(f"context.{name}: send it beside `context`, not inside it")
            self._drop_ignored([request.get("context") or {}], "context")
            self._drop_ignored(request["candidates"], "candidates")
        if "incoming_position" not in self.fields.item:  # If it is a feature, it is only that.
            stated = [each.pop("incoming_position", None) for each in request["candidates"]]
            request["incoming_positions"] = stated if any(stated) else None
        return request

    def narrow(self, request: Body, features: Features) -> None:
        """Where a feature's kind has changed, keep what fits the kind that one release knows."""
        for (group, name), readers in self._changed.items():
            reader = readers.get(getattr(features, group).get(name))
            records = request["candidates"] if group == "item" else [request.get("context") or {}]
            for record in records:
                if reader and record.get(name) is not None:
                    fits = reader.isinstance_python(record[name])
                    record[name] = reader.validate_python(record[name]) if fits else None

    def _drop_ignored(self, records: list[Body], place: str) -> None:
        """Not left to the validator, which would look for each of them in every candidate."""
        known = self._known[place]
        for number, record in enumerate(records):
            if known.issuperset(record):
                continue
            for name in [name for name in record if name not in known]:
                if name not in self._ignored:
                    where = place if place == "context" else f"{place}.{number}"
                    raise RequestError(f"{where}.{name[:200]}: {_UNKNOWN}")
                del record[name]

    def _request(self, ignored: list[str], others: cs.ExtraBehavior = "forbid") -> CoreSchema:
        """`others` says what becomes of unnamed keys in the context and the candidates."""
        anything: dict[str, CoreSchema] = dict.fromkeys(ignored, cs.any_schema())
        context, item = (
            {name: any_of([*map(self._value, types)]) for name, types in group.items()}
            for group in (self.fields.context, self.fields.item)
        )
        candidate = record(
            {"item_id": self._id()}, anything | {"incoming_position": _count(1)} | item, others
        )
        comparable = self.fields.comparable
        rules = {
            "pin": cs.dict_schema(self._id(), _count(1), max_length=MAX_PINS),
            "exclude": cs.list_schema(self._id(), fail_fast=True),
            "max_per": record({}, dict.fromkeys(comparable, _count(1))),
            "min_gap": record({}, dict.fromkeys(comparable, _count(0))),
        }
        most = self.limits.candidates
        positions = cs.list_schema(_count(1), min_length=1, max_length=MAX_SLOTS, fail_fast=True)
        optional_id = identifier(self.limits.text, needed=False)
        return record(
            {"candidates": cs.list_schema(candidate, max_length=most, fail_fast=True)},
            {
                **dict.fromkeys(("list_id", "user_id", "session_id"), optional_id),
                "context": record({}, anything | context, others),
                "surface": self._value(FieldType("category")),
                "k": _count(1, MAX_SLOTS),
                "positions": then(_rising, positions),
                "rules": record({}, rules),
                "deadline_ms": cs.float_schema(gt=0, strict=True, allow_inf_nan=False),
            },
        )

    def _value(self, field: FieldType) -> CoreSchema:
        return KINDS[field.kind].request_schema(self.limits, field.length)

    def _id(self) -> CoreSchema:
        return identifier(self.limits.text, needed=True)


def logged_columns(state: Path) -> set[str]:
    """None are known while the file is missing or damaged, which the next ingest mends."""
    try:
        return TypeAdapter(set[str]).validate_json((state / COLUMNS).read_bytes())
    except FileNotFoundError, ValidationError:
        return set()


def _count(least: int, most: int = LARGEST_COUNT) -> CoreSchema:
    return integer(least, most)


def _rising(positions: list[int]) -> list[int]:
    if any(later <= earlier for earlier, later in pairwise(positions)):
        raise ValueError("each should be greater than the one before")
    return positions


def record(
    needed: dict[str, CoreSchema],
    optional: dict[str, CoreSchema],
    others: cs.ExtraBehavior = "forbid",
) -> CoreSchema:
    fields = {name: cs.typed_dict_field(schema) for name, schema in needed.items()}
    for name, schema in optional.items():
        fields.setdefault(name, cs.typed_dict_field(cs.nullable_schema(schema), required=False))
    return cs.typed_dict_schema(fields, extra_behavior=others)


def checked(validator: SchemaValidator, body: bytes | Mapping[str, Any], unknown: str) -> Any:
    """`unknown` is said of a field that the schema lacks."""
    read = validator.validate_json if isinstance(body, bytes) else validator.validate_python
    try:
        return read(body)  # type: ignore[arg-type]
    except ValidationError as error:
        message = explain(error).replace("Extra inputs are not permitted", unknown)
        raise RequestError(message[:1000]) from None


def _merged(ours: FieldTypes, theirs: FieldTypes) -> FieldTypes:
    """A kind whose length some release has learnt no longer takes any length."""
    merged = {}
    for name in ours | theirs:
        types = dict.fromkeys([*ours.get(name, []), *theirs.get(name, [])])
        learnt = {kind for kind, length in types if length}
        merged[name] = [each for each in types if each.length or each.kind not in learnt]
    return merged
