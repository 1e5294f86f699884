"""One answered request: what the caller is told, and the record that is kept of it."""

from itertools import count, zip_longest
from typing import NamedTuple

from pydantic_core import to_json

from evalgen.ranking.ranker import Ranker
from evalgen.ranking.request import Body
from evalgen.ranking.task import Ranking, RankingTask
from evalgen.ranking.traffic import Treatment

MOST_FILLED_BYTES, MOST_SHOWN_BYTES = 1_000_000, 6_000_000
"""What is filled in must not turn a short request into a line that is too long to ingest."""


class Decision(NamedTuple):
    list_id: str
    request: Body
    ranker: Ranker | None
    treatment: Treatment
    task: RankingTask
    ranking: Ranking
    late: bool = False
    """Whether the deadline passed."""
    filled_from: str | None = None
    """The release whose catalogue was at hand."""
    completed: Body | None = None
    """The request with what the tables of items and users added, before the catalogue did."""
    shadow: Ranking | None = None
    """What would have been shown, had `serving.shadow` not been set."""

    def summary(self) -> Body:
        """What the response and the record both say of the list."""
        return {
            "list_id": self.list_id,
            "release": self.ranker and self.ranker.release,
            "experiment": self.treatment.experiment,
            "arm": self.treatment.arm,
            "traffic": self.treatment.traffic,
        }

    def response(self) -> Body:
        order, item_ids, expected, _ = self.ranking
        places = self.task.stated_places or order
        slots = zip_longest(item_ids, places, self.ranking.click_probabilities)
        shown = zip(self.task.positions or count(1), slots, strict=False)
        items: list[Body] = [
            {
                "item_id": item_id,
                "position": position,
                "incoming_position": index + 1,
                "click_probability": chance,
            }
            for position, (item_id, index, chance) in shown
        ]
        for slot, item in enumerate(items if len(expected) > 1 else ()):
            item["expected"] = {name: each[slot] for name, each in expected.items()}
        return self.summary() | {
            "expected_clicks": self.ranker and float(self.ranking.expected_clicks),
            "expected": self.ranker and {name: sum(each, 0.0) for name, each in expected.items()},
            "items": items,
        }

    def record(self) -> Body:
        """All that training or an inquiry could later need, less the parts that are empty."""
        task, ranking, request = self.task, self.ranking, self.request
        context = request.get("context") or {}
        candidates, origins = self._candidates()
        optional = {
            "trial": self.treatment.trial,
            "trial_arm": self.treatment.trial_arm,
            "session_id": request.get("session_id"),
            "surface": task.surface,
            "k": request.get("k"),
            "positions": task.positions and task.positions[: len(ranking.order)],
            "rules": task.stated_rules,
            "eligible": task.eligible if len(task.eligible) < len(task.candidates) else None,
            # Apart from `context`, so that training takes these from the table and not from here.
            "filled_context": {
                name: value
                for name, value in task.context.items()
                if name not in context and name != "user_id"
            },
            "click_probabilities": _rounded(ranking),
            "expected": {
                name: [float(f"{value:.4g}") for value in values]
                for name, values in ranking.expected.items()
                if name != "click"
            },
            "shadow": self.shadow and self.shadow.order,
            "shadow_probabilities": self.shadow and _rounded(self.shadow),
            "chances": ranking.chances,
            "late": self.late,
        }
        asked = {"user_id": request.get("user_id"), "context": context, "candidates": candidates}
        given = {name: value for name, value in (optional | origins).items() if value}
        return self.summary() | asked | {"shown": ranking.order} | given

    def _candidates(self) -> tuple[list[Body], Body]:
        """As they were ranked, and the keys that say what was filled in and from where."""
        candidates, added = list(self.request["candidates"]), self._added()
        with_tables = (self.completed or self.request)["candidates"]
        filled: dict[str, list[int]] = {}
        from_table: dict[str, list[int]] = {}
        for index, values in added.items():
            candidates[index] = values | candidates[index]
            for name in values:
                filled.setdefault(name, []).append(index)
                if name in with_tables[index]:
                    from_table.setdefault(name, []).append(index)
        release = self.filled_from if filled != from_table else None
        return candidates, {"filled": filled, "from_table": from_table, "filled_from": release}

    def _added(self) -> dict[int, Body]:
        """By candidate, the filled-in values to record: less of them for those not shown.

        Training takes what is not recorded from the table, if that is where it came from.
        """
        sent, shown = self.request["candidates"], set(self.ranking.order)
        added: dict[int, Body] = {}
        for index, used in enumerate(self.task.candidates):
            if len(used) > len(sent[index]):
                added[index] = {
                    name: value
                    for name, value in used.items()
                    if name not in sent[index] and (index in shown or not _is_vector(value))
                }
        if len(to_json(added)) <= MOST_FILLED_BYTES:
            return added
        added = {index: values for index, values in added.items() if index in shown}
        return added if len(to_json(added)) <= MOST_SHOWN_BYTES else {}


def _rounded(ranking: Ranking) -> list[float]:
    return [round(chance, 5) for chance in ranking.click_probabilities]


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and bool(value) and not isinstance(value[0], str)
