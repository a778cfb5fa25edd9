"""The engine against Temporal and DBOS, with a sandbox that does nothing, as their steps do nothing."""

from collections.abc import Iterator
from statistics import median

from rig import Rig

from comparison.fleet import Fleet
from comparison.graph import CHAIN, FAN_OUT, MANY, Graph
from comparison.peers import time_peers
from comparison.row import Row, at_least

TARGETS = {CHAIN: 5, FAN_OUT: 10, MANY: 10}
REPEATS = 3
# As many as Temporal's worker has.
HOLLOW_SLOTS = 256


def time_baton(fleet: Fleet, graph: Graph, repeats: int, **defaults: str) -> float:
    fleet.run(Graph("warm-up", 1, 2, 5).plan(**defaults))
    measured = [fleet.run(graph.plan(**defaults), graph.runs) for _ in range(repeats)]
    for _, runs in measured:
        fleet.verify(runs, graph.width * graph.depth)
    return median(seconds for seconds, _ in measured)


def measure(rig: Rig) -> Iterator[Row]:
    fleet = Fleet(rig)
    peers = time_peers(rig, fleet.database, list(TARGETS), REPEATS)
    fleet.hollow_workers(1, HOLLOW_SLOTS)
    for graph, target in TARGETS.items():
        ours = time_baton(fleet, graph, REPEATS)
        theirs = {peer: median(times[graph]) for peer, times in peers.items()}
        ratio = min(theirs.values()) / ours
        each = ", ".join(f"{peer} {graph.speed(it)}" for peer, it in theirs.items())
        result = f"{graph.speed(ours)}; {each}: {at_least(ratio)} times"
        yield Row(f"Engine: {graph.name}", result, f"{target} times", ratio >= target)
