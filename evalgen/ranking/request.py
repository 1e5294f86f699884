"""What a request may say. Bodies are checked straight from JSON, and stay plain dicts."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, ValidationError
from pydantic_core import CoreSchema, SchemaValidator
from pydantic_core import core_schema as cs

from evalgen.errors import EvalgenError
from evalgen.features.encoder import Encoder
from evalgen.features.kinds import Vector
from evalgen.schema.columns import MAX_SLOTS, Features, Kind, Strict, explain
from evalgen.settings.serving import MAX_PINS, Limits

Body = dict[str, Any]

NO_LIMITS = Limits(candidates=2**31, text=2**31, tags=2**31)
LARGEST_COUNT = 2**31


class RequestError(EvalgenError):
    """A fault of the caller's. The message starts with the field."""


class FieldType(NamedTuple):
    kind: Kind
    length: int | None = None
    """Of a vector, once a release has learnt it."""


class Fields(Strict):
    """The features that callers may send. One has several forms if its declaration changed."""

    context: dict[str, list[FieldType]] = Field({})
    item: dict[str, list[FieldType]] = Field({})

    @classmethod
    def of(cls, features: Features, encoder: Encoder | None = None) -> Self:
        columns = [*encoder.context.columns, *encoder.item.columns] if encoder else []
        lengths = {column.name: column.width for column in columns if isinstance(column, Vector)}
        context, item = (
            {name: [FieldType(kind, lengths.get(name))] for name, kind in side.items()}
            for side in (features.context, features.item)
        )
        return cls(context=context, item=item)

    def __or__(self, other: Self) -> Self:
        return type(self)(
            context=_merged(self.context, other.context), item=_merged(self.item, other.item)
        )

    @property
    def comparable(self) -> list[str]:
        """The item features that caps and gaps can go by."""
        return [name for name, forms in self.item.items() if forms[0].kind != "vector"]


class Parser:
    """Checks the bodies of `/rank`, `/score` and `/feedback`."""

    def __init__(self, fields: Fields, limits: Limits = NO_LIMITS) -> None:
        self.fields, self.limits = fields, limits
        self.request_schema = self._request()
        self.feedback_schema = _record({"list_id": self._id(), "item_id": self._id()}, {})
        self._requests = SchemaValidator(self.request_schema)
        self._clicks = SchemaValidator(self.feedback_schema)
        self._changed = {
            (side, name): {form.kind: SchemaValidator(self._value(form)) for form in forms}
            for side, features in (("context", fields.context), ("item", fields.item))
            for name, forms in features.items()
            if len({form.kind for form in forms}) > 1
        }

    def request(self, body: bytes | Mapping[str, Any]) -> Body:
        request = _checked(self._requests, body)
        if "incoming_position" not in self.fields.item:  # If it is a feature, it is only that.
            stated = [each.pop("incoming_position", None) for each in request["candidates"]]
            request["incoming_positions"] = stated if any(stated) else None
        return request

    def feedback(self, body: bytes | Mapping[str, Any]) -> Body:
        return _checked(self._clicks, body)

    def narrow(self, request: Body, features: Features) -> None:
        """Where a feature's kind has changed, keep what fits the kind that one release knows."""
        for (side, name), readers in self._changed.items():
            reader = readers.get(getattr(features, side).get(name))
            records = request["candidates"] if side == "item" else [request.get("context") or {}]
            for record in records:
                if reader and record.get(name) is not None:
                    fits = reader.isinstance_python(record[name])
                    record[name] = reader.validate_python(record[name]) if fits else None

    def _request(self) -> CoreSchema:
        context, item = (
            {name: _any_of([*map(self._value, forms)]) for name, forms in side.items()}
            for side in (self.fields.context, self.fields.item)
        )
        candidate = _record({"item_id": self._id()}, {"incoming_position": _count(1)} | item)
        comparable = self.fields.comparable
        rules = {
            "pin": cs.dict_schema(self._id(), _count(1), max_length=MAX_PINS),
            "exclude": cs.list_schema(self._id(), fail_fast=True),
            "max_per": _record({}, dict.fromkeys(comparable, _count(1))),
            "min_gap": _record({}, dict.fromkeys(comparable, _count(0))),
        }
        most = self.limits.candidates
        positions = cs.list_schema(_count(1), min_length=1, max_length=MAX_SLOTS, fail_fast=True)
        return _record(
            {"candidates": cs.list_schema(candidate, max_length=most, fail_fast=True)},
            {
                "user_id": self._text(_BLANK, _WHOLE),
                "context": _record({}, context),
                "surface": self._value(FieldType("category")),
                "k": _count(1, MAX_SLOTS),
                "positions": _then(_rising, positions),
                "rules": _record({}, rules),
            },
        )

    def _value(self, form: FieldType) -> CoreSchema:
        match form.kind:
            case "category":
                return self._text(_BLANK, _WHOLE, _FLAG, _FRACTION)
            case "number":
                return _NUMBER
            case "tags":
                tag = self._value(FieldType("category"))
                tags = cs.list_schema(tag, max_length=self.limits.tags, fail_fast=True)
                return _then(lambda values: [*filter(None, values)], tags)
            case "vector":
                size = form.length
                return cs.list_schema(
                    _NUMBER, min_length=size or 1, max_length=size, fail_fast=True
                )

    def _id(self) -> CoreSchema:
        return self._text(_WHOLE)

    def _text(self, *also: CoreSchema) -> CoreSchema:
        """Text, or another JSON value in the spelling that it has in a log."""
        return cs.union_schema(
            [cs.str_schema(min_length=1, max_length=self.limits.text, strict=True), *also],
            mode="left_to_right",
            custom_error_type="text",
            custom_error_message=f"should be text of 1 to {self.limits.text} characters",
        )


def _then(function: Callable[[Any], object], schema: CoreSchema) -> CoreSchema:
    return cs.no_info_after_validator_function(function, schema)


def _integer(least: int | None = None, most: int | None = None) -> CoreSchema:
    """From Python, NumPy's integers will do too."""
    strict = cs.int_schema(strict=True, ge=least, le=most)
    lenient = cs.no_info_before_validator_function(
        lambda value: int(value) if isinstance(value, np.integer) else value, strict
    )
    return cs.json_or_python_schema(strict, lenient)


_NUMBER = cs.float_schema(strict=True, allow_inf_nan=False)
_BLANK = _then(lambda _: None, cs.literal_schema([""]))
_WHOLE = _then(str, _integer())
_FLAG = _then(lambda flag: str(flag).lower(), cs.bool_schema(strict=True))
_FRACTION = _then(lambda number: str(int(number) if number.is_integer() else number), _NUMBER)


def _count(least: int, most: int = LARGEST_COUNT) -> CoreSchema:
    return _integer(least, most)


def _rising(positions: list[int]) -> list[int]:
    if any(later <= earlier for earlier, later in pairwise(positions)):
        raise ValueError("each should be greater than the one before")
    return positions


def _any_of(schemas: list[Any]) -> CoreSchema:
    return cs.union_schema(schemas, mode="left_to_right")


def _record(needed: dict[str, CoreSchema], optional: dict[str, CoreSchema]) -> CoreSchema:
    fields = {name: cs.typed_dict_field(schema) for name, schema in needed.items()}
    for name, schema in optional.items():
        fields[name] = cs.typed_dict_field(cs.nullable_schema(schema), required=False)
    return cs.typed_dict_schema(fields, extra_behavior="forbid")


def _checked(validator: SchemaValidator, body: bytes | Mapping[str, Any]) -> Body:
    read = validator.validate_json if isinstance(body, bytes) else validator.validate_python
    try:
        checked: Body = read(body)  # type: ignore[arg-type]
    except ValidationError as error:
        unknown = "not a known field, nor a feature declared under [features] for this place"
        message = explain(error).replace("Extra inputs are not permitted", unknown)
        raise RequestError(message[:1000]) from None
    return checked


def _merged(
    ours: dict[str, list[FieldType]], theirs: dict[str, list[FieldType]]
) -> dict[str, list[FieldType]]:
    merged = {}
    for name in ours | theirs:
        forms = dict.fromkeys([*ours.get(name, []), *theirs.get(name, [])])
        sized = any(form.length for form in forms)
        merged[name] = [form for form in forms if not (sized and form == FieldType("vector"))]
    return merged
