"""A file of `/rank` bodies, one on each line."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.progress import progress
from evalgen.ranking.request import RequestError


def answers[Answer](file: Path, answer: Callable[[bytes], Answer]) -> Iterator[Answer]:
    with file.open("rb") as requests:
        for number, line in enumerate(progress(requests, "Ranking"), 1):
            try:
                if body := line.removeprefix(BOM_UTF8).strip():
                    yield answer(body)
            except RequestError as error:
                raise EvalgenError(f"{file}, line {number}: {error}.") from None
