"""How the engine's cost grows with the size of a run and with the runs that are stored."""

import time
from collections.abc import Iterator

from rig import Rig, high_water, wait_until

from comparison.engine import HOLLOW_SLOTS, REPEATS, time_baton
from comparison.fleet import Fleet, submission
from comparison.graph import MANY, Graph
from comparison.row import Row, at_most

SMALL, LARGE = Graph("10,000", 1, 1000, 10), Graph("100,000", 1, 1000, 100)
MOST_GROWTH = 1.5
MOST_MB = 500
RESUME_SECONDS = 5


def growth(work: str, small: float, large: float) -> Row:
    """Both are seconds for each node."""
    result = (
        f"{small * 1e6:.0f} to {large * 1e6:.0f} µs: {at_most(large / small)} times"
    )
    return Row(work, result, f"{MOST_GROWTH} times", large / small <= MOST_GROWTH)


def store_runs(fleet: Fleet, count: int) -> None:
    body = submission(Graph("one node", 1, 1, 1).plan())
    for _ in range(count // 250):
        fleet.submit(body, 250)
    wait_until("the runs to end", lambda: not fleet.get("runs?limit=1&status=running"))


def done(fleet: Fleet) -> int:
    return int(fleet.get("runs?limit=1")[0]["counts"].get("done", 0))


def resume(fleet: Fleet) -> tuple[float, float]:
    """The seconds from a kill near the run's end until one more node is done, and the new process's peak MB."""
    runs = fleet.submit(submission(LARGE.plan()))
    wait_until("most of the run", lambda: done(fleet) >= 0.95 * LARGE.nodes)
    fleet.coordinator.kill()
    fleet.coordinator.wait()
    killed = time.perf_counter()
    fleet.start_coordinator("listening on")
    before = done(fleet)
    wait_until("the run to go on", lambda: done(fleet) > before, pause=0.02)
    seconds, peak = time.perf_counter() - killed, high_water(fleet.coordinator.pid)
    fleet.await_success(runs, LARGE.nodes)
    fleet.verify(runs, LARGE.nodes)
    return seconds, peak / 1e6


def measure(rig: Rig) -> Iterator[Row]:
    fleet = Fleet(rig)
    fleet.hollow_workers(1, HOLLOW_SLOTS)
    store_runs(fleet, 1000)
    few = time_baton(fleet, MANY, REPEATS) / MANY.nodes

    small = time_baton(fleet, SMALL, REPEATS) / SMALL.nodes
    large = time_baton(fleet, LARGE, 1) / LARGE.nodes
    yield growth("Time a node, from 10,000 to 100,000 nodes in a run", small, large)
    peak = high_water(fleet.coordinator.pid) / 1e6
    work = "Coordinator's peak memory, to the end of 100,000 nodes and their export"
    yield Row(work, f"{peak:.0f} MB", f"{MOST_MB} MB", peak < MOST_MB)

    seconds, peak = resume(fleet)
    work = (
        "From a kill of the coordinator at 95,000 of 100,000 nodes to the next result"
    )
    met = seconds <= RESUME_SECONDS and peak < MOST_MB
    yield Row(work, f"{seconds:.1f} s, in {peak:.0f} MB", f"{RESUME_SECONDS} s", met)

    store_runs(fleet, 99_000)
    many = time_baton(fleet, MANY, REPEATS) / MANY.nodes
    yield growth("Time a node, from 1,000 to 100,000 stored runs", few, many)
