"""What a log or a request may say about a list and its items."""

from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

Kind = Literal["category", "number", "tags", "vector"]
"""Each has its class in `features/kinds.py`, which settings cannot import as it needs NumPy."""

LOG_COLUMNS = (
    "list_id", "position", "item_id", "click", "timestamp", "user_id", "experiment", "arm",
)  # fmt: skip
MAX_SLOTS = 500
"""The longest list that can be logged or asked for."""


class Strict(BaseModel):
    """An immutable record that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Features(Strict):
    """The declared features by column name. `user_id` and `item_id` need no declaring."""

    context: dict[str, Kind] = Field(
        {}, description="Columns that are the same for a whole list, each with its kind."
    )
    item: dict[str, Kind] = Field(
        {}, description=f"Columns of an item. The kinds: `{'`, `'.join(get_args(Kind))}`."
    )

    @property
    def kinds(self) -> dict[str, Kind]:
        return self.context | self.item

    def include(self, needed: Self) -> bool:
        """Whether lists with these features carry all that a model with those `needed` reads."""
        return (
            needed.context.items() <= self.context.items()
            and needed.item.items() <= self.item.items()
        )

    @model_validator(mode="after")
    def _names_are_free(self) -> Self:
        if both := self.context.keys() & self.item.keys():
            raise ValueError(f"{min(both)!r} is both a context and an item feature; keep one")
        if taken := self.kinds.keys() & set(LOG_COLUMNS):
            raise ValueError(f"{min(taken)!r} is one of the log's own columns, not a feature")
        return self


def explain(error: ValidationError) -> str:
    """Name the first few offending fields, without echoing their values."""
    faults = (
        (".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, "))
        for fault in error.errors(include_url=False, include_input=False)[:3]
    )
    return "; ".join(f"{field}: {message}" if field else message for field, message in faults)
