"""The one record of what is live. Folders are named relative to the project."""

import json
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Self

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases.reserve import write_with_reserve
from evalgen.schema.columns import explain
from evalgen.schema.evidence import Changes, Evidence, Gain, Gate, LiveGain, Measures, RunOutcome
from evalgen.schema.live import Ruling, Trial
from evalgen.store import fingerprint, refuse_newer

FORMAT = 1
CHECKSUM = "checksum"


class Champion(BaseModel):
    """A promoted evaluator, and the evidence that it was promoted on."""

    folder: str
    gate: Gate
    measures: Measures
    clicked_only: bool

    @property
    def name(self) -> str:
        return PurePosixPath(self.folder).name

    @property
    def validated(self) -> bool:
        return self.gate.verdict == "passed"


class Release(BaseModel):
    name: str
    created: datetime
    bento: str
    series: str
    """The name that its bentos are built under."""
    older_bentos: list[str] = []
    """Built with earlier `[serving]` settings, and perhaps still being served."""
    ranker: str
    """The checksum of its manifest, and so of all its files."""
    champion: Champion
    judged_gain: Gain
    """In its objective and over the incoming order, by the release check's judge."""
    judged: Changes = {}
    """The same for each outcome, in its own units too."""
    on_stand_ins: bool = False
    """Whether other lists' items stood in for the candidates that it was judged on."""
    rolled_back: bool = False
    unproven: bool = False
    """Whether a later release took its trial over."""

    @property
    def folder(self) -> str:
        return f"state/releases/{self.name}"


class LastRun(BaseModel):
    finished: datetime
    outcome: RunOutcome
    reason: str
    gate: Gate
    live_gain: LiveGain | None
    warnings: list[str] = []
    """Broken days and refused files."""
    warehouse: str
    latest_log: datetime | None
    """The latest list's time or, for logs without times, when the warehouse last changed."""
    uses_feedback: bool
    """Whether the latest logs' clicks came through the service, and not only in the user's logs."""
    holdout: float | None = None
    holdout_since: datetime | None = None


class Failure(BaseModel):
    time: datetime
    reason: str


class LostRecord(EvalgenError):
    def __init__(self, project: Project, fault: str) -> None:
        choices = ", ".join([*released_names(project), "incoming"])
        super().__init__(
            f"{fault}. Restore it from a backup, or say what should be live with `evalgen rollback "
            f"RELEASE`, which makes a new one. The choices, latest first: {choices}."
        )


class LostEvidence(EvalgenError):
    """It costs a comparison in the report, and the means to rebuild a lost record."""


class Record(BaseModel):
    format: int = FORMAT
    name: str
    """Tells this project from others in a shared MLflow registry."""
    live: str | None = None
    previous: str | None = None
    champion: Champion | None = None
    trial: Trial | None = None
    """Set while the live release has yet to prove itself."""
    rulings: list[Ruling] = []
    """The latest promotions and withdrawals, the earliest first."""
    paused: bool = False
    resumed: datetime | None = None
    chosen: datetime | None = None
    """When a person last said what should be live."""
    releases: list[Release] = []
    last_run: LastRun | None = None
    failure: Failure | None = None
    """Set while the latest run is one that failed."""

    @classmethod
    def new(cls, project: Project) -> Self:
        stem = re.sub(r"[^a-z0-9]+", "-", project.root.name.lower()).strip("-")[:30]
        return cls(name=f"{stem or 'project'}-{secrets.token_hex(3)}")

    @classmethod
    def read(cls, project: Project) -> Self:
        file = project.state / "record.json"
        if not file.exists():
            if released_names(project):
                raise LostRecord(project, f"{file} is missing")
            return cls.new(project)
        try:
            content = json.loads(file.read_bytes())
            refuse_newer(file, _Versioned.model_validate(content).format, FORMAT)
            if not _is_as_written(content):
                raise ValueError("it does not match its checksum")
            return cls.model_validate(content)
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise LostRecord(project, f"{file} is damaged ({cause})") from error

    @classmethod
    @contextmanager
    def editing(
        cls, project: Project, if_lost: Callable[[Project], Self] | None = None
    ) -> Iterator[Self]:
        """Change the record in one step. It has its own lock, so a rollback waits for no run."""
        project.state.mkdir(exist_ok=True)
        with FileLock(project.state / "record.lock"):
            try:
                record = cls.read(project)
            except LostRecord:
                if not if_lost:
                    raise
                record = if_lost(project)
            yield record
            content = record.model_dump(mode="json")
            content[CHECKSUM] = fingerprint(content)
            write_with_reserve(project.state / "record.json", json.dumps(content, indent=1))

    @property
    def live_release(self) -> Release | None:
        return next((release for release in self.releases if release.folder == self.live), None)

    @property
    def watched_since(self) -> datetime:
        """A person who rolls back or resumes has weighed the traffic before that."""
        return max(self.resumed or datetime.min, self.chosen or datetime.min)

    @property
    def withdrawn(self) -> set[str]:
        """The releases that were rolled back or withdrawn and have not come back, kept or not."""
        ruled = {n for each in self.rulings if each.outcome == "withdrawn" for n in each.releases}
        rolled_back = {release.name for release in self.releases if release.rolled_back}
        return rolled_back | (ruled - {*self.names})

    @property
    def names(self) -> list[str]:
        return [release.name for release in self.releases]

    def holdout_since(self, share: float) -> datetime | None:
        """Since when the holdout is known to have had this share. None if it never had another."""
        if (last := self.last_run) is None or last.holdout is None:
            return None
        return last.holdout_since if last.holdout == share else now()

    def named(self, name: str | None) -> Release | None:
        return next((release for release in self.releases if release.name == name), None)

    def rolled_back(self, ranker: str) -> Release | None:
        """A rolled-back release of this ranker, unless another release of it is live."""
        same = [release for release in self.releases if release.ranker == ranker]
        if self.live_release in same:
            return None
        return next((release for release in same if release.rolled_back), None)

    def go_live(self, release: Release) -> None:
        others = [kept for kept in self.releases if kept.name != release.name]
        self.releases = [*others, release]
        self.previous, self.live = self.live, release.folder

    def before(self, release: Release) -> str | None:
        """A second rollback goes further back, never to the release that the first one left."""
        earlier = reversed(self.releases[: self.releases.index(release)])
        return next((each.folder for each in earlier if not each.rolled_back), None)

    def go_back(self, target: Release | None) -> None:
        """Leave the live release for an earlier one, or for the incoming order."""
        if left := self.live_release:
            left.rolled_back = True
        if target:
            target.rolled_back = False
            self.previous = self.before(target)
        else:  # the service still takes list length and item properties from the last release
            self.previous = self.live or self.previous
        self.live = target.folder if target else None
        self.champion = target.champion if target else None


class _Versioned(BaseModel):
    format: int


def _is_as_written(content: dict[str, object]) -> bool:
    """One wrong letter in a name would have a release pruned. Older versions wrote no checksum."""
    return content.pop(CHECKSUM, None) in (None, fingerprint(content))


def now() -> datetime:
    """In UTC without a zone, like the logs' timestamps."""
    return datetime.now(UTC).replace(tzinfo=None)


def evidence_file(project: Project, release: str = "latest") -> Path:
    return project.state / "evidence" / f"{release}.json"


def released_names(project: Project) -> list[str]:
    """The releases on disk that once went live, latest first, whatever the record says."""
    nights = (evidence_file(project, folder.name) for folder in project.releases.glob("*"))
    found = [night for night in nights if night.exists()]
    return [night.stem for night in sorted(found, key=lambda night: -night.stat().st_mtime)]


def read_evidence(project: Project, release: str = "latest") -> Evidence:
    """The evidence of the night that made a kept release, or of the latest night."""
    file = evidence_file(project, release)
    try:
        return Evidence.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValidationError) as error:
        cure = "`evalgen run` writes it" if release == "latest" else "Restore it from a backup"
        raise LostEvidence(f"{file} is missing or damaged. {cure}.") from error
