"""Exports that hold only the lists with a click, in which a gain cannot be seen."""

CLICKED_ONLY = (
    "the export holds only lists with a click, which hides most of any gain or loss; "
    "export every list that was shown, clicked or not"
)


def only_clicked(no_click: int, one_click: int) -> bool:
    """Whether lists without a click are missing, judged by how many have exactly one.

    Where users click so much that every list gets a click, lists with just one are rare too.
    """
    return one_click >= 30 and no_click < one_click / 100
