"""The one error that users are meant to read."""


class EvalgenError(Exception):
    """A fault in the input or the project. The message names the cause and what to do."""


def cause_of(error: Exception) -> str:
    """A library's error on one line, without the statement and link that SQLAlchemy adds."""
    return " ".join(str(getattr(error, "orig", None) or error).split())
