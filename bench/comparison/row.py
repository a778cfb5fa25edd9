"""One line of the benchmark's report."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal


def at_least(ratio: float) -> Decimal:
    """Rounds down, so that a ratio below its target never prints as the target."""
    return Decimal(repr(ratio)).quantize(Decimal("0.1"), ROUND_FLOOR)


def at_most(ratio: float) -> Decimal:
    """Rounds up, so that a ratio above its limit never prints as the limit."""
    return Decimal(repr(ratio)).quantize(Decimal("0.01"), ROUND_CEILING)


@dataclass
class Row:
    work: str
    result: str
    """Baton's figure, and what it is held against."""
    target: str = ""
    met: bool = True

    def __str__(self) -> str:
        verdict = ("met" if self.met else "MISSED") if self.target else ""
        return f"| {self.work} | {self.result} | {self.target} | {verdict} |"
