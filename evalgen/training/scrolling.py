"""Telling a log of whole lists from one that holds only the items that users scrolled to."""

import numpy as np

from evalgen.inference.encoder import Array


def ends_where_users_stop(lengths: Array, slots: Array, clicks: Array) -> bool:
    """`lengths` is by list; `slots` and `clicks` are by row.

    Lists must end at many different slots, and one of two signs must show: a slot is clicked
    differently when it is a list's last, or clicks hardly thin out while the lists do.
    """
    shown, deep = np.bincount(slots), int(np.quantile(lengths, 0.9)) - 1
    endings = np.bincount(lengths)[1 : deep + 1] / len(lengths)
    if deep < 1 or (endings > 0.002).sum() < min(3, deep):
        return False
    rates = np.bincount(slots, clicks) / shown
    last = slots == lengths.repeat(lengths) - 1
    expected = np.bincount(slots[last], minlength=len(shown))[:deep] @ rates[:deep]
    observed = clicks[last & (slots < deep)].sum()
    # Items compete, so the last of a short list does somewhat better even in a whole one.
    telling = not 0.96 * expected < observed < 1.4 * expected
    clear = abs(observed - expected) > 2.5 * expected**0.5
    thinning = shown[deep] < 0.7 * shown[0] and rates[deep] > 0.5 * rates[0]
    return bool((telling and clear) or thinning)
