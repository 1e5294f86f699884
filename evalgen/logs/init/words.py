"""What the words in the name of a column, a file or an event say about outcomes."""

import re

_KINDS = {
    "complaint": r"complain\w*|dislike[sd]?|hides?|hidden|report(s|ed)?|unsubscribe[sd]?",
    "return": r"return(s|ed)?|refund(s|ed)?|cancel\w*|chargebacks?",
    "skip": r"skip(s|ped)?|bounce[sd]?|dismiss\w*",
    "cart": r"carts?|baskets?|atc|addtocart|add to bag",
    "revenue": r"revenue|gmv|profit",
    "purchase": r"purchase[sd]?|order(s|ed)?|buys?|bought|transactions?|checkouts?|sales|"
    r"book(ed|ings?)",
    "conversion": r"conversions?|converted|sign ?ups?|subscri(be[sd]?|ptions?)|installs?",
    "dwell": r"dwell\w*|watched|(watch|play|read|stay|view|listen) ?(time|seconds|secs|ms|minutes)"
    r"|time (spent|on)",
    "like": r"like[sd]?|favou?rite[sd]?|wishlist\w*|share[sd]?|save[sd]?|bookmark\w*",
}
"""The unwanted come first, as a `cancelled_order` is no purchase."""
_UNWANTED = ("complaint", "return", "skip")
_AMOUNTS = re.compile(r"\b(amount|total|subtotal|paid|spent?|spend|margin|value)\b")
_AFTER_THE_CLICK = re.compile(
    r"\b(dwell\w*|purchased?|bought|booked|booking|bookings|conversion|converted|ordered|revenue"
    r"|gmv|cart|liked|watched|(watch|play|read|stay|click) (time|seconds|ms|ts|timestamp)"
    r"|time (spent|on)|clicked)\b"
)
_HISTORY = re.compile(
    r"\b(past|prev\w*|prior|last|hist\w*|avg|mean|rate|ratio|pred\w*|expected|prob\w*|score|window"
    r"|user|visitor|\d+[dhw]|days?)\b"
)
_DESCRIPTION = re.compile(
    r"\b(price|position|pos|rank|slot|page|index|idx|id|uuid|no|number|code|type|status|at|ts"
    r"|timestamp|date|click(ed)? (time|ms|order|count|x|y)|to click|in (cart|basket)|before"
    r"|already|tax|shipping|discount|quantity|qty)\b|^((is|was|has|n|num) )?click(s|ed)?$"
)


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def outcome_in(name: str) -> str | None:
    """The usual name of the outcome that a name speaks of."""
    phrase = _phrase(name)
    return next((kind for kind, its in _KINDS.items() if re.search(rf"\b({its})\b", phrase)), None)


def is_unwanted(name: str) -> bool:
    return outcome_in(name) in _UNWANTED


def is_outcome(name: str) -> bool:
    """Whether a column of events is one, by its name."""
    is_named = outcome_in(name) or (is_amount(name) and _phrase(name) != "value")
    return bool(is_named) and not (describes_an_event(name) or is_history(name))


def is_amount(name: str) -> bool:
    return bool(_AMOUNTS.search(_phrase(name)))


def is_duration(name: str) -> bool:
    return bool({"duration", "seconds", "secs", "ms", "minutes"}.intersection(words_of(name)))


def is_history(name: str) -> bool:
    """Whether it sums up the past or foretells, and so is known before a list is shown."""
    return bool(_HISTORY.search(_phrase(name)))


def comes_after_the_click(name: str) -> bool:
    return bool(_AFTER_THE_CLICK.search(_phrase(name))) and not is_history(name)


def describes_an_event(name: str) -> bool:
    """As an order's id, a click's time or an item's price does. Its sum would mean nothing."""
    return bool(_DESCRIPTION.search(_phrase(name)))


def _phrase(name: str) -> str:
    return " ".join(words_of(name))
