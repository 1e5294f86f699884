"""Filling in what a request leaves out from the tables of items and users."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path

from evalgen.features.facts import ERASED, IS_ERASED, ITEMS, USERS, FactFile
from evalgen.ranking.request import Body
from evalgen.schema.columns import Features


class Tables:
    def __init__(self, folder: Path) -> None:
        self.items, self.users = FactFile(folder / ITEMS), FactFile(folder / USERS)
        self.erased = FactFile(folder / ERASED)

    def complete(self, request: Body, features: Features) -> Body:
        """A copy with the values that hold now. What was sent stays, even an explicit null."""
        request = self._forgetting(request)
        context = self._context(request, features.context)
        candidates = self._candidates(request["candidates"], features.item)
        return request | {"context": context, "candidates": candidates}

    def aliases(self, users: Iterable[str]) -> dict[str, str]:
        """An erased user goes by the hash of their id, of which no model has learnt anything."""
        ids = {sha256(user.encode(errors="surrogatepass")).hexdigest(): user for user in users}
        return {ids[digest]: digest for digest in self.erased.look_up(ids, IS_ERASED)}

    def _forgetting(self, request: Body) -> Body:
        if (user := request.get("user_id")) and (aliases := self.aliases([user])):
            return request | {"user_id": aliases[user]}
        return request

    def _context(self, request: Body, kinds: Mapping[str, str]) -> Body:
        user, sent = request.get("user_id"), request.get("context") or {}
        given = {*sent, "surface"} if request.get("surface") else sent
        lacking = {name: kind for name, kind in kinds.items() if name not in given}
        return self.users.look_up([user], lacking).get(user, {}) | sent if user else sent

    def _candidates(self, sent: list[Body], kinds: Mapping[str, str]) -> list[Body]:
        lacking = {n: kind for n, kind in kinds.items() if any(n not in each for each in sent)}
        known = self.items.look_up([each["item_id"] for each in sent], lacking)
        if not known:
            return sent
        return [known.get(each["item_id"], {}) | each for each in sent]
