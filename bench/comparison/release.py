"""The engine's graphs on this binary and on an earlier release's, each with a fleet of its own."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from rig import Rig, rigged

from comparison.engine import HOLLOW_SLOTS, TARGETS
from comparison.fleet import Fleet
from comparison.graph import Graph
from comparison.row import Row, at_most

# A tenth is less than single times differ by, so this takes more repeats than other sections do.
REPEATS = 12
MOST = 1.1


def take_turns(fleets: list[Fleet], graph: Graph) -> list[float]:
    """The median seconds on each fleet. They take turns to go first, so that a drift of the machine favours neither."""
    measured: dict[Fleet, list[tuple[float, list[str]]]] = {it: [] for it in fleets}
    for fleet in fleets:
        fleet.run(graph.plan(), graph.runs)
    for repeat in range(REPEATS):
        for fleet in fleets[::-1] if repeat % 2 else fleets:
            measured[fleet].append(fleet.run(graph.plan(), graph.runs))
    for fleet in fleets:
        # To verify every repeat would take far longer than to run it.
        _, runs = measured[fleet][-1]
        fleet.verify(runs, graph.width * graph.depth)
    return [median(seconds for seconds, _ in measured[fleet]) for fleet in fleets]


def measure(rig: Rig, earlier: Path) -> Iterator[Row]:
    with rigged(earlier) as earlier_rig:
        fleets = [Fleet(rig), Fleet(earlier_rig)]
        for fleet in fleets:
            fleet.hollow_workers(1, HOLLOW_SLOTS)
        for graph in TARGETS:
            new, old = take_turns(fleets, graph)
            yield Row(
                f"Against the earlier release: {graph.name}",
                f"{graph.speed(new)}; the release {graph.speed(old)}: "
                f"{at_most(new / old)} times as long",
                "Within a tenth",
                new / old <= MOST,
            )
