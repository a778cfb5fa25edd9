"""One line of the benchmark's report."""

from dataclasses import dataclass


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
