"""Telling a log of whole lists from one that holds only the items that users scrolled to."""

import numpy as np
import polars as pl


def ends_where_users_stop(rows: pl.DataFrame) -> bool:
    """For the `rows` of one surface, each with its `rank` in its list.

    Lists must end at many different slots, and one of three signs must show: a slot is clicked
    differently when it is a list's last; clicks hardly thin out while the lists do; or lists end
    at a steady rate from the top, as users leave, and not at sizes that a page would have.
    """
    slots, clicks = rows["rank"].to_numpy(), rows["click"].to_numpy()
    lengths = np.diff(np.flatnonzero(slots == 0), append=len(slots))
    shown, deep = np.bincount(slots), int(np.quantile(lengths, 0.9)) - 1
    endings = np.bincount(lengths)[1 : deep + 1]
    if deep < 1 or (endings > 0.002 * len(lengths)).sum() < min(3, deep):
        return False
    rates, leaving = np.bincount(slots, clicks) / shown, endings / shown[:deep]
    expected = endings @ rates[:deep]
    observed = clicks[(slots == lengths.repeat(lengths) - 1) & (slots < deep)].sum()
    # Items compete, so the last of a short list does somewhat better even in a whole one.
    last_differs = not 0.9 * expected - 3 * expected**0.5 < observed < 1.4 * expected + 10
    clicks_hold_up = rates[deep] > 0.5 * rates[0]
    steady = leaving[::-1][: deep // 2].sum() < 1.6 * leaving[: deep // 2].sum()
    return bool(last_differs or (shown[deep] < 0.7 * shown[0] and (clicks_hold_up or steady)))
