"""The engine's graphs once more, with a real worker: first host processes, then containers."""

from collections.abc import Iterator

from rig import Rig

from comparison.engine import TARGETS, time_baton
from comparison.fleet import Fleet
from comparison.row import Row

SLOTS = 8


def measure(rig: Rig) -> Iterator[Row]:
    image, fleet = rig.image(), Fleet(rig)
    fleet.worker(SLOTS)
    for kind, defaults in [("Host processes", {}), ("Containers", {"image": image})]:
        for graph in TARGETS:
            seconds = time_baton(fleet, graph, 1, **defaults)
            yield Row(f"{kind}: {graph.name}", graph.speed(seconds))
