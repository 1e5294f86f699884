"""`[logs]`: where the logs are and how to read them."""

from pydantic import NonNegativeFloat

from evalgen.inference.schema import Strict


class LogSettings(Strict):
    paths: list[str] = []
    guardrails: list[str] = []
    click_wait_minutes: NonNegativeFloat = 30
