"""One answered request: what the caller is told, and the record that is kept of it."""

from itertools import count, zip_longest
from typing import NamedTuple

from evalgen.ranking.ranker import Ranker
from evalgen.ranking.request import Body
from evalgen.ranking.task import Ranking, RankingTask
from evalgen.ranking.traffic import Treatment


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
    """The release that filled in what the candidates left out."""

    def summary(self) -> Body:
        """What the response and the record both say of the list."""
        _, traffic, experiment, arm = self.treatment
        return {
            "list_id": self.list_id,
            "release": self.ranker and self.ranker.release,
            "experiment": experiment,
            "arm": arm,
            "traffic": traffic,
        }

    def response(self) -> Body:
        order, item_ids, clicks, _ = self.ranking
        places = self.task.stated_places or order
        items = zip_longest(item_ids, places, clicks)
        shown = zip(self.task.positions or count(1), items, strict=False)
        return self.summary() | {
            "expected_clicks": self.ranker and float(self.ranking.expected_clicks),
            "items": [
                {
                    "item_id": item_id,
                    "position": position,
                    "incoming_position": index + 1,
                    "click_probability": chance,
                }
                for position, (item_id, index, chance) in shown
            ],
        }

    def record(self) -> Body:
        """All that training or an inquiry could later need, less the parts that are empty."""
        task, ranking, context = self.task, self.ranking, dict(self.task.context)
        candidates, filled = self._candidates()
        optional = {
            "surface": task.surface,
            "k": self.request.get("k"),
            "positions": task.positions and task.positions[: len(ranking.order)],
            "rules": task.stated_rules,
            "eligible": task.eligible if len(task.eligible) < len(candidates) else None,
            "filled": filled,
            "filled_from": filled and self.filled_from,
            "click_probabilities": [round(chance, 5) for chance in ranking.click_probabilities],
            "chances": ranking.chances,
            "late": self.late,
        }
        asked = {"user_id": context.pop("user_id"), "context": context, "candidates": candidates}
        given = {name: value for name, value in optional.items() if value}
        return self.summary() | asked | {"shown": ranking.order} | given

    def _candidates(self) -> tuple[list[Body], dict[str, list[int]]]:
        """As they were ranked, and by feature those whose value was filled in.

        Filled-in vectors are kept only of the shown. They would make a short request a huge line.
        """
        candidates, shown = list(self.task.candidates), set(self.ranking.order)
        filled: dict[str, list[int]] = {}
        for index, sent in enumerate(self.request["candidates"]):
            if (used := candidates[index]) is sent:
                continue
            if index not in shown:
                kept = (name for name in used if name in sent or not _is_vector(used[name]))
                candidates[index] = used = {name: used[name] for name in kept}
            for name in used:
                if name not in sent:
                    filled.setdefault(name, []).append(index)
        return candidates, filled


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and bool(value) and not isinstance(value[0], str)
