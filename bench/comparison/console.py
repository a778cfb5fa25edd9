"""The console's pages, with 10,000 stored runs and on a run of 10,000 nodes that has really run.

A page's time is that of all its requests, one after the other, with a session's cookie. Each row gives its slowest page,
and stderr has them all. The run's nodes are real processes on the host: first under `serve`, then on a fleet.
"""

import http.client
import json
import os
import re
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from rig import TOKEN, Env, Rig, cache, free_port, program, stop

from .row import Row

RUNS, NODES, LISTED = 10_000, 10_000, 100_000
TARGET_MS = 200
REPEATS = 5
Pages = dict[str, list[str]]

# Lists read only these two tables, so runs that are only listed need no log.
MORE_RUNS = f"""
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {LISTED - RUNS})
INSERT INTO runs (id, submitted_at, status, summary, checkpoint)
SELECT 'listed-' || (100000 + i), submitted_at + i, status, summary, checkpoint
FROM n, (SELECT * FROM runs WHERE status = 'cancelled' ORDER BY submitted_at DESC LIMIT 1) AS newest;
INSERT INTO run_labels SELECT id, 'rare=no' FROM runs WHERE id LIKE 'listed-%';
"""


class Server:
    """A process that serves the console, and a session with it."""

    def __init__(self, rig: Rig, env: Env, command: str, ready: str) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        argv = [rig.baton, command, "--listen", self.address]
        self.start = lambda: rig.service(command, ready, env, *argv)
        self.process = self.start()
        self.bearer = {"Authorization": f"Bearer {TOKEN}"}
        with self.call("/session", self.bearer, {}) as opened:
            self.cookie = {"Cookie": opened.getheader("Set-Cookie", "").split(";")[0]}

    def restart(self) -> None:
        stop(self.process)
        self.process = self.start()
        self.api("/inbox")

    @contextmanager
    def call(
        self, path: str, headers: dict[str, str], body: Any = None
    ) -> Iterator[http.client.HTTPResponse]:
        with closing(http.client.HTTPConnection(self.address, timeout=600)) as link:
            method, sent = ("GET", None) if body is None else ("POST", json.dumps(body))
            headers = {"Content-Type": "application/json", **headers}
            link.request(method, f"/v1{path}", sent, headers)
            response = link.getresponse()
            if response.status != 200:
                sys.exit(f"{path} gave {response.status}: {response.read()!r}")
            yield response

    def api(self, path: str, body: Any = None) -> Any:
        with self.call(path, self.bearer, body) as response:
            return json.load(response)

    def submit(self, nodes: dict[str, Any], **labels: str) -> str:
        plan = json.dumps({"nodes": nodes})
        return str(self.api("/runs", {"plan": plan, "labels": labels})["id"])

    def milliseconds(self, paths: list[str]) -> float:
        """An answer is one line. Of a stream, that is the first."""
        began = time.perf_counter()
        for path in paths:
            with self.call(path, self.cookie) as response:
                json.loads(response.readline())
        return 1000 * (time.perf_counter() - began)

    def time(self, pages: Pages, before: Callable[[], Any] = list) -> dict[str, float]:
        def once(paths: list[str]) -> float:
            before()
            return self.milliseconds(paths)

        return {
            name: statistics.median(once(paths) for _ in range(REPEATS))
            for name, paths in pages.items()
        }

    def verdict(self, run: str) -> float:
        began = time.perf_counter()
        with self.call(f"/runs/{run}/proof/watch", self.cookie) as response:
            last = json.loads(response.read().splitlines()[-1])
        report = last.get("report", {})
        if not report.get("complete") or report["checks"]["seals"]["checked"] != NODES:
            sys.exit(f"the run does not verify, with a seal for each node: {last}")
        return time.perf_counter() - began


def seed(server: Server) -> Pages:
    """Only the first run has the label `rare=yes`, and only the oldest tenth `old=yes`."""

    def one(number: int) -> str:
        idle = {"idle": {"run": "true", "pool": "nobody"}}
        old = "yes" if number < RUNS / 10 else "no"
        run = server.submit(idle, rare="no" if number else "yes", old=old)
        server.api(f"/runs/{run}/cancel", {})
        return run

    with ThreadPoolExecutor(16) as pool:
        early = list(pool.map(one, range(RUNS)))[60]
    filters = {
        "runs": "",
        "runs, last page": f"&before={early}",
        "runs by status": "&status=cancelled",
        "runs by a rare status": "&status=failed",
        "runs by a common label": "&label=rare%3Dno",
        "runs by a rare label": "&label=rare%3Dyes",
        "runs by an old label": "&label=old%3Dyes&status=cancelled",
    }
    lists = {name: [f"/runs?limit=51{query}"] for name, query in filters.items()}
    return lists | {"inbox": ["/inbox"], "fleet": ["/pools", "/info"]}


def pages_of(run: str) -> Pages:
    at, end = f"/runs/{run}", f"?offset={NODES - 200}"
    last = f"{at}/nodes/n{NODES - 1}"
    return {
        "run": [f"{at}/outline", f"{at}/attempts"],
        "run, last page": [f"{at}/outline{end}", f"{at}/attempts{end}"],
        "node": [f"{last}/brief", last],
        "chain": [f"{last}/chain", last],
        "proof": [f"{at}/outline", f"{at}/proof/watch"],
    }


def row(work: str, times: dict[str, float]) -> Row:
    print(f"{work}: { {it: round(times[it]) for it in times} }", file=sys.stderr)
    slowest = max(times, key=lambda name: times[name])
    result = f"{times[slowest]:.0f} ms ({slowest})"
    return Row(
        f"Console, {work}", result, f"{TARGET_MS} ms", times[slowest] <= TARGET_MS
    )


def drawn(rig: Rig, server: Server, run: str) -> dict[str, dict[str, float]]:
    root = re.sub("usr/bin/chromedriver$", "", program("chromedriver"))
    env = rig.machine("browser", BATON=rig.baton, BATON_TEST_BROWSER=root)
    script = Path(__file__).parents[2] / "tests/console/drawing_times.py"
    argv = [f"{cache()}/browser/bin/python", "-B", str(script)]
    argv += [f"http://{server.address}", TOKEN, run, f"n{NODES - 1}"]
    return dict(json.loads(subprocess.check_output(argv, env=env)))


def submit_large(server: Server) -> str:
    nodes: dict[str, Any] = {f"n{n}": {"run": ["true"]} for n in range(NODES)}
    for n in range(100, NODES):
        nodes[f"n{n}"]["needs"] = {"before": f"n{n - 100}.log"}
    return server.submit(nodes)


def await_done(server: Server, run: str, count: int) -> None:
    """Returns when more than `count` nodes are done, or the run has ended."""
    while (now := server.api(f"/runs/{run}/outline")["run"])["ended_at"] is None:
        if now["counts"].get("done", 0) > count:
            return
        time.sleep(0.2)


def first_view(name: str, server: Server, run: str) -> Row:
    first = server.time({"run": pages_of(run)["run"]}, server.restart)
    counts = server.api(f"/runs/{run}/outline")["run"]["counts"]
    if counts != {"done": NODES}:
        sys.exit(f"the run that was viewed has {counts}")
    return row(f"{name}: the first view after a restart", first)


def on(rig: Rig, name: str, server: Server, sql: Callable[[str], Any]) -> Iterator[Row]:
    lists = seed(server)
    run = submit_large(server)
    pages = pages_of(run)
    await_done(server, run, NODES // 2)
    yield row(f"{name}: while the run goes on", server.time(lists | pages))
    if server.api(f"/runs/{run}/outline")["run"]["ended_at"]:
        sys.exit("the run ended before its pages were timed")
    await_done(server, run, NODES)
    yield row(f"{name}: once it has ended", server.time(lists | pages))
    yield first_view(name, server, run)
    seconds = statistics.median(server.verdict(run) for _ in range(3))
    yield Row(f"Console, {name}: the proof's verdict", f"{seconds:.1f} s")
    for how, times in drawn(rig, server, run).items():
        # The target is for the answer. This also has the browser's work, on the same cores.
        drawing = row(f"{name}: drawn in Chromium, {how}", times)
        yield Row(drawing.work, drawing.result)
    sql(MORE_RUNS)
    yield row(f"{name}: lists of {LISTED:,} runs", server.time(lists))


def settings() -> Env:
    return {
        "BATON_TOKEN": TOKEN,
        "BATON_WORKER__SLOTS": str(2 * (os.cpu_count() or 1)),
        # Otherwise every pool gets a worker, and the stored runs would not stay idle until they are cancelled.
        "BATON_WORKER__POOLS": "default",
    }


def measure(rig: Rig) -> Iterator[Row]:
    state = rig.folder / "state"
    shared = settings()

    def sqlite(script: str) -> None:
        with closing(sqlite3.connect(state / "baton.db", timeout=30)) as database:
            database.executescript(script)

    env = rig.machine("local", BATON_HOME=str(state), **shared)
    local = Server(rig, env, "serve", "listening on")
    yield from on(rig, "SQLite", local, sqlite)
    stop(local.process)

    url = rig.postgres()
    shared |= rig.nats() | rig.minio()
    env = rig.machine("coordinator", BATON_DATABASE__URL=url, **shared)
    fleet = Server(rig, env, "coordinator", "leading")
    env = rig.machine("worker", BATON_WORKER__ALLOW_HOST="true", **shared)
    rig.service("worker", "is ready", env, rig.baton, "worker")

    def postgres(script: str) -> None:
        psql = [program("psql"), url, "-qc", f"{script} ANALYZE;"]
        subprocess.check_output(psql, env={})

    yield from on(rig, "PostgreSQL", fleet, postgres)
