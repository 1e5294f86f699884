"""Lists that keep the rules, made from a preference for each candidate and with no model."""

from dataclasses import replace

import numpy as np

from evalgen.features.arrays import Array
from evalgen.ranking.decoding import EMPTY
from evalgen.ranking.rules import EVERYWHERE, Rules, Spacing

RETRIES = 5
"""How many more lists may be tried when the most preferred items lead to a dead end."""


def solve(rules: Rules, preference: Array) -> tuple[Rules, list[list[int]]]:
    """The longest lists found, the nearest to `preference` first, and the rules that they keep.

    Those are for a shorter list if none gets as far as the last pin. Past the rules' deadline
    nothing is tried twice, which takes little time whatever the request.
    """
    while True:
        lists = _attempts(rules, preference)
        longest = max(map(len, lists))
        stranded = sum(pin != EMPTY for pin in rules.pins[longest:])
        if not stranded:
            return rules, [each for each in lists if len(each) == longest]
        cut = 1 + rules.length // 8 * rules.is_late
        rules = replace(rules, length=min(longest + stranded, rules.length - cut))


def _attempts(rules: Rules, preference: Array) -> list[list[int]]:
    """Until one is full, each list gives up the preference sooner than the one before."""
    lists = [_fill(rules, preference, rules.length)]
    for retry in reversed(range(RETRIES)):
        if len(lists[-1]) == rules.length or rules.is_late:
            break
        if (turn := rules.length * retry / RETRIES) <= len(lists[0]) - 1:
            lists.append(_fill(rules, preference, turn))
    return lists


def _fill(rules: Rules, preference: Array, turn: float) -> list[int]:
    """In each slot the most preferred candidate allowed; from `turn` on, of the most urgent."""
    order, draft = list[int](), rules.pinned
    for slot in range(rules.length):
        choice = np.flatnonzero(rules.allowed([draft], slot))
        if not len(choice):
            break
        if slot >= turn and len(choice) > 1 and not rules.is_late:
            urgency = sum(_urgency(spacing, order)[choice] for spacing in rules.spacings)
            choice = choice[urgency == np.max(urgency)]
        order.append(int(choice[preference[choice].argmax()]))
        draft = rules.place(draft, order[-1], slot)
    return order


def _urgency(spacing: Spacing, order: list[int]) -> Array:
    """How much each candidate helps a list to go on, were it to come next.

    Under a gap that is to place the commonest value left, before the spacers run out. Under a
    cap, which only settles ties, it is to take the item that shuts out the fewest others.
    """
    codes = spacing.padded_codes
    left = np.bincount(codes.ravel())
    left -= np.bincount(codes[order].ravel(), minlength=len(left))
    left[0] = 0
    weight = 1 if spacing.reach < EVERYWHERE else -1 / len(codes)
    return np.asarray(weight * left[codes].max(axis=1))
