"""Container nodes on a fleet with one worker, against `docker run --rm` of the same image."""

import subprocess
import time
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from rig import TOKEN, Rig, stop

from comparison.fleet import Fleet
from comparison.graph import Graph
from comparison.row import Row, at_least

REPEATS = 3
SLOTS = 2
CHAIN = Graph("Chain of 50 trivial container nodes", 1, 1, 50)
PACED = Graph("Ready to running in a prepared container", 1, 1, 8)


def docker_runs(image: str) -> list[float]:
    seconds = []
    for _ in range(CHAIN.nodes):
        began = time.perf_counter()
        subprocess.check_call(["docker", "run", "--rm", image, "true"])
        seconds.append(time.perf_counter() - began)
    return seconds


def chain(fleet: Fleet, image: str) -> float:
    """From submission to success, on a new worker, which has prepared nothing."""
    worker = fleet.worker(SLOTS)
    seconds, runs = fleet.run(CHAIN.plan(image=image))
    stop(worker)
    fleet.verify(runs, CHAIN.nodes)
    return seconds


def waits(fleet: Fleet, image: str) -> list[float]:
    """From the log's time for the end of one node to the time that the next one's shell prints.

    Each node then sleeps, which is when the worker prepares a container.
    """
    plan = PACED.plan(image=image)
    for node in plan["nodes"].values():
        node["run"] = "echo $EPOCHREALTIME; sleep 0.8"
    worker = fleet.worker(SLOTS)
    _, [run] = fleet.run(plan)
    stop(worker)
    fleet.verify([run], PACED.nodes)

    env = fleet.rig.machine("user", BATON_SERVER=fleet.url, BATON_TOKEN=TOKEN)
    nodes = fleet.get(f"runs/{run}")["nodes"]
    return [
        float(subprocess.check_output([fleet.rig.baton, "logs", run, node], env=env))
        - nodes[before]["ended_at"] / 1000
        for before, node in pairwise(plan["nodes"])
    ]


def measure(rig: Rig) -> Iterator[Row]:
    image, fleet = rig.image(), Fleet(rig)
    loops, chains, waited = [], [], []
    for _ in range(REPEATS):
        loops.append(docker_runs(image))
        chains.append(chain(fleet, image))
        waited += waits(fleet, image)

    ours, theirs = median(waited), median(one for loop in loops for one in loop)
    yield Row(
        PACED.name,
        f"{1000 * ours:.1f} ms, and {1000 * max(waited):.1f} ms at worst; "
        f"`docker run --rm` {1000 * theirs:.0f} ms: "
        f"{at_least(theirs / ours)} times faster",
        "10 times",
        theirs / ours >= 10,
    )
    ours, theirs = median(chains), median(map(sum, loops))
    yield Row(
        CHAIN.name,
        f"{ours:.2f} s; a loop of `docker run --rm` {theirs:.2f} s: "
        f"{at_least(theirs / ours)} times faster",
        "2.5 times",
        theirs / ours >= 2.5,
    )
