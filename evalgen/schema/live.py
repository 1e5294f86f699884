"""Trials, and what a look at live traffic found."""

import re
from datetime import datetime
from typing import Literal

from evalgen.schema.columns import Strict
from evalgen.schema.evidence import Gain
from evalgen.schema.measures import label

CONTROL, TREATMENT, INCOMING = "control", "treatment", "incoming"
"""The arms of a trial. The last is also the name of the caller's order among releases."""
TRIAL_NAME = re.compile(r"trial-\d{8}-\w+")


def trial_name(started: datetime, release: str) -> str:
    return f"trial-{started:%Y%m%d}-{release}"


def described(release: str | None) -> str:
    return f"release {release}" if release else "the incoming order"


class Trial(Strict):
    """A split of the users between the live release and what served before it."""

    name: str
    started: datetime
    against: str | None
    """The last release that proved itself, or None for the incoming order."""
    releases: list[str]
    """Those that have been on it and still stand. A night's release takes over from the last."""
    with_incoming: bool = False
    """Whether some users get the incoming order too, which gives the A/B gate a gain to check."""


class Comparison(Strict):
    """Lists against those of a control or of the holdout. Its intervals hold at every look."""

    lists: int = 0
    other_lists: int = 0
    clicks: int = 0
    """Of both groups."""
    days: float = 0
    """For how long there were lists whose outcomes are known."""
    objective: str = "click"
    """Its name among the `gains`."""
    gains: dict[str, Gain] = {}
    """Per list, by outcome. One is left out while there is too little to tell."""
    losses: list[str] = []
    """The outcomes that are clearly worse."""
    doubts: list[str] = []
    """Those that lean to a loss."""
    harmless: bool = False
    """Whether the objective and each guardrail are shown to be no more than a little worse."""
    likely_loss: bool = False
    """Whether one test of the objective, as opposed to a test at every look, would find a loss."""
    allowed: float = 0
    """The change in the objective that is no loss, as it pays for protecting a guardrail."""

    @property
    def gain(self) -> Gain | None:
        """In the objective."""
        return self.gains.get(self.objective)

    def __str__(self) -> str:
        if not self.lists:
            return "no lists yet"
        if not (self.clicks or self.gains):
            return f"no clicks are known yet for {self.lists:,} lists"
        said = (f"{label(name)} {gain}" for name, gain in self.gains.items())
        found = f"{', '.join(said) or 'too little to tell'} on {self.lists:,} lists"
        if self.gains and not self.gain:
            found += f", with too few events to tell {label(self.objective)}"
        if self.allowed:
            found += f" (for its guardrails, it may give up {-self.allowed:.1%})"
        return found


class Ruling(Strict):
    """The end of a trial, or a withdrawal."""

    time: datetime
    outcome: Literal["promoted", "withdrawn"]
    releases: list[str]
    reason: str
    trial: str | None = None
    """The one that was running."""


class Look(Strict):
    """What live traffic said of the release that was live then."""

    time: datetime
    release: str | None
    serving: list[str] = []
    """The releases that have served a list of late, also from bentos."""
    trial: Comparison | None = None
    whole_trial: Comparison | None = None
    """With the releases that were on the trial before this one."""
    holdout: dict[str, Comparison] = {}
    """For each release that is serving."""
    over_time: Comparison = Comparison()
    """All releases against the holdout."""
    alarms: dict[str, str] = {}
    """A sentence for each thing that needs a person, under a name that lasts while it does."""
    last_raised: dict[str, datetime] = {}
    """By alarm, so that one which comes and goes is not sent again each time."""
