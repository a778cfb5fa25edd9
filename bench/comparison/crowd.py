"""Many workers on the real bus hold attempts for two leases, while short nodes keep the coordinator busy."""

import resource
import time
from collections.abc import Iterator

from rig import Rig, cpu_seconds, high_water, wait_until

from comparison.fleet import Fleet, submission
from comparison.graph import Graph
from comparison.row import Row

WORKERS = 1000
HOLD_SECONDS = 65
IDLE_SECONDS = 20
HELD, SHORT = Graph("held", 1, WORKERS, 1), Graph("short", 1, 1000, 5)


def measure(rig: Rig) -> Iterator[Row]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    fleet = Fleet(rig)
    fleet.hollow_workers(WORKERS, 2)
    began, pid = time.monotonic(), fleet.coordinator.pid
    held = fleet.submit(
        submission(HELD.plan() | {"params": {"seconds": str(HOLD_SECONDS)}})
    )
    wait_until("every attempt", lambda: fleet.get("pools")[0]["running"] == WORKERS)

    used = cpu_seconds(pid)
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(pid) - used) / IDLE_SECONDS
    yield Row(
        "Coordinator's CPU for the leases of 1,000 workers", f"{share:.1%} of a core"
    )

    short: list[str] = []
    busy = 0.0
    while time.monotonic() < began + HOLD_SECONDS:
        seconds, runs = fleet.run(SHORT.plan())
        busy, short = busy + seconds, short + runs
    fleet.await_success(held, HELD.nodes)
    views = [fleet.get(f"runs/{run}")["nodes"].values() for run in held + short]
    lost = sum(node["attempts"] - 1 for nodes in views for node in nodes)
    left = len(fleet.get("info")["workers"])
    result = f"{lost} of {sum(map(len, views)):,} leases lost, at {SHORT.speed(busy / len(short))}"
    result += f"; {left:,} workers still enrolled, in {high_water(pid) / 1e6:.0f} MB"
    yield Row(
        "1,000 workers on the real bus",
        result,
        "none lost",
        (lost, left) == (0, WORKERS),
    )
    fleet.verify(held, HELD.nodes)
    fleet.verify(short, SHORT.nodes)
