"""The Great Expectations suite over the daily table: the built-in checks, and the team's own.

Importing this module takes seconds.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import great_expectations as gx
import great_expectations.expectations as gxe
import polars as pl
from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError

from evalgen.datasets.checks import OWN, Bound, Violation
from evalgen.errors import EvalgenError
from evalgen.schema.columns import explain

_CLASSES = {name.lower(): getattr(gxe, name) for name in dir(gxe) if name.startswith("Expect")}


class Validation(NamedTuple):
    suite: dict[str, Any]
    """The whole suite, in Great Expectations' JSON form."""
    failures: list[Violation]


class _StoredExpectation(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str
    arguments: dict[str, Any] = Field({}, validation_alias=AliasPath("kwargs"))
    meta: dict[str, Any] | None = None


class _StoredSuite(BaseModel):
    expectations: list[_StoredExpectation]
    suite_parameters: dict[str, Any] | None = None


class _InvalidSuiteError(Exception):
    """A fault in the team's file, which `validate` words for them."""


def validate(days: pl.DataFrame, bounds: list[Bound], own_file: Path | None) -> Validation:
    """Run the built-in `bounds`, and the expectations in `own_file`, as one suite."""
    try:
        own = _read(own_file) if own_file else _StoredSuite(expectations=[])
        suite = gx.ExpectationSuite(
            name="health",
            expectations=[*map(_built_in, bounds), *map(_own, own.expectations)],
            suite_parameters=own.suite_parameters,
        )
        failures = [f for result in _run(suite, days) for f in _failures(result, days)]
    except _InvalidSuiteError as error:
        if own_file is None:
            raise
        raise EvalgenError(
            f"{own_file} cannot be used: {str(error).rstrip('.')}. Mend it or move it away. "
            f"The columns of the daily table are {', '.join(days.columns)}."
        ) from error
    return Validation(suite.to_json_dict(), failures)


def _read(file: Path) -> _StoredSuite:
    try:
        return _StoredSuite.model_validate(json.loads(file.read_bytes()))
    except ValidationError as error:
        shape = '{"expectations": [{"type": ..., "kwargs": {...}}]}'
        raise _InvalidSuiteError(f"it must look like {shape} ({explain(error)})") from error
    except ValueError as error:
        raise _InvalidSuiteError(f"it is not JSON ({error})") from error


def _built_in(bound: Bound) -> gxe.Expectation:
    return gxe.ExpectColumnValuesToBeBetween(
        column=bound.column,
        min_value=bound.low,
        max_value=bound.high,
        description=bound.label,
        meta={"check": bound.check},
    )


def _own(stored: _StoredExpectation) -> gxe.Expectation:
    """Built by its class, because a suite built from JSON drops what it does not know."""
    kind = _CLASSES.get(stored.type.replace("_", "").lower())
    if kind is None:
        raise _InvalidSuiteError(f"Great Expectations has no expectation {stored.type!r}")
    fields = stored.model_dump(exclude={"type", "arguments", "id", "rendered_content"})
    fields["meta"] = (stored.meta or {}) | {"check": OWN}
    try:
        expectation: gxe.Expectation = kind(**fields | stored.arguments)
    except (ValueError, TypeError, gx.exceptions.GreatExpectationsError) as error:
        raise _InvalidSuiteError(" ".join(str(error).split())) from error
    return expectation


def _run(suite: gx.ExpectationSuite, days: pl.DataFrame) -> list[Any]:
    context: Any = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("warehouse").add_dataframe_asset("days")
    # Days are text, as they are for a team that reads the table from its CSV file.
    frame = days.cast({"day": pl.String}).to_pandas()
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    try:
        done = batch.validate(
            suite, result_format="COMPLETE", expectation_parameters=suite.suite_parameters
        )
    except Exception as error:  # An expectation with `catch_exceptions` off may raise anything.
        raise _InvalidSuiteError(error) from error
    return list(done.results)


def _failures(result: Any, days: pl.DataFrame) -> Iterator[Violation]:
    """One for each day that broke a row-level expectation, or one without a day for the table."""
    expectation, found = result.expectation_config, result.result
    if cause := _exception(result.exception_info):
        raise _InvalidSuiteError(f"{_spelled(expectation)} could not run ({cause})")
    if result.success:
        return
    check, column = expectation.meta["check"], expectation.kwargs.get("column")
    rows = found.get("unexpected_index_list") or []
    for day in days[rows].iter_rows(named=True):
        yield Violation(day["day"], check, _described(expectation, day.get(column)))
    if not rows:
        yield Violation(None, check, _described(expectation, found.get("observed_value")))


def _exception(info: dict[str, Any]) -> str | None:
    """Great Expectations gives one record of an exception, or one for each metric."""
    records = [info] if "raised_exception" in info else info.values()
    return next((r["exception_message"] for r in records if r["raised_exception"]), None)


def _described(expectation: Any, value: Any) -> str:
    if expectation.meta["check"] != OWN:
        return f"{expectation.description} at {value:.0%} of usual"
    text = expectation.description or _spelled(expectation)
    if isinstance(value, float):
        return f"{text}, found {value:.6g}"
    return f"{text}, found {value}" if isinstance(value, int | str) else text


def _spelled(expectation: Any) -> str:
    hidden = ("batch_id", "row_condition", "condition_parser")
    given = [f"{key}={value!r}" for key, value in expectation.kwargs.items() if key not in hidden]
    return f"{expectation.type}({', '.join(given)})"
