"""The graphs that every engine is given."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Graph:
    """`runs` runs at once, each of `depth` layers of `width` nodes."""

    name: str
    runs: int
    width: int
    depth: int

    @property
    def nodes(self) -> int:
        return self.runs * self.width * self.depth

    def plan(self, **defaults: str) -> dict[str, Any]:
        """Each node follows the one above it in the layer before."""
        nodes: dict[str, Any] = {}
        for n in range(self.width * self.depth):
            nodes[f"n{n}"] = {"run": ["true"]}
            if n >= self.width:
                nodes[f"n{n}"]["depends_on"] = [f"n{n - self.width}"]
        return {"defaults": defaults, "nodes": nodes}

    def speed(self, seconds: float) -> str:
        if self.runs * self.width == 1:
            return f"{1000 * seconds / self.nodes:.2f} ms a hop"
        return f"{self.nodes / seconds:,.0f} nodes/s"


CHAIN = Graph("chain of 100", 1, 1, 100)
FAN_OUT = Graph("fan-out of 1,000", 1, 1000, 1)
MANY = Graph("200 runs of 5 at once", 200, 1, 5)
