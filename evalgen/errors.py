"""The one error that users are meant to read."""


class EvalgenError(Exception):
    """A fault in the input or the project. The message names the cause and what to do."""
