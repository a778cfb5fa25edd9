"""Installs, starts and times Temporal's development server, on SQLite, and DBOS, on Baton's PostgreSQL."""

import subprocess
import sys
from pathlib import Path

from rig import Rig, cache, free_port, stop

from comparison.graph import Graph

DRIVERS = Path(__file__).parent.parent / "peers"
# With its default rate limits, Temporal takes 100 ms for a step.
TEMPORAL_SETTINGS = [
    "frontend.rps=100000",
    "frontend.namespaceRPS=100000",
    "history.rps=100000",
    "history.transferProcessorMaxPollRPS=10000",
    "matching.rps=100000",
    "frontend.enableServerVersionCheck=false",
    # With one worker, more partitions only forward tasks and polls to each other.
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    "system.enableEagerWorkflowStart=true",
]

Times = dict[Graph, list[float]]


def install(*peers: str) -> None:
    subprocess.check_call([DRIVERS / "install", *peers])


def drive(rig: Rig, peer: str, at: str, graphs: list[Graph], repeats: int) -> Times:
    times: Times = {}
    for graph in graphs:
        argv = [str(cache() / "peers/bin/python"), str(DRIVERS / f"on_{peer}.py"), at]
        argv += map(str, [graph.runs, graph.width, graph.depth, repeats])
        printed = subprocess.check_output(argv, env=rig.machine(peer), cwd=rig.folder)
        times[graph] = []
        for line in printed.decode().splitlines():
            if line.startswith("seconds "):
                times[graph].append(float(line.split()[1]))
            else:  # Temporal's SDK prints its warnings there too.
                print(line, file=sys.stderr)
    return times


def temporal(rig: Rig, graphs: list[Graph], repeats: int) -> Times:
    port = free_port()
    argv = [str(cache() / "temporal/bin/temporal"), "server", "start-dev", "--headless"]
    argv += ["--ip", "127.0.0.1", "--port", str(port)]
    argv += ["--db-filename", str(rig.folder / "temporal.db")]
    argv += ["--sqlite-pragma", "journal_mode=WAL"]
    # This flushes no commit, so it is less durable than Baton: a power cut can lose the last ones.
    argv += ["--sqlite-pragma", "synchronous=NORMAL"]
    argv += [f"--dynamic-config-value={setting}" for setting in TEMPORAL_SETTINGS]
    env = rig.machine("temporal", TEMPORAL_VERSION_CHECK_DISABLED="1")
    # The server spends memory to collect its garbage less often.
    env["GOGC"] = "400"
    server = rig.service("temporal", "Server:", env, *argv)
    times = drive(rig, "temporal", f"127.0.0.1:{port}", graphs, repeats)
    stop(server)
    return times


def time_peers(
    rig: Rig, postgres: str, graphs: list[Graph], repeats: int
) -> dict[str, Times]:
    install("temporal", "dbos")
    database = postgres.replace("postgres:", "postgresql:").rpartition("/")[0] + "/dbos"
    return {
        "Temporal": temporal(rig, graphs, repeats),
        "DBOS": drive(rig, "dbos", database, graphs, repeats),
    }
