"""A coordinator on PostgreSQL, NATS and MinIO, its workers, and a client that costs them little."""

import itertools
import json
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rig import TOKEN, Rig, free_port

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
Process = subprocess.Popen[bytes]


class Fleet:
    def __init__(self, rig: Rig) -> None:
        self.rig, self.port, self.numbers = rig, free_port(), itertools.count()
        self.database = rig.postgres()
        self.shared = rig.nats() | rig.minio() | {"BATON_TOKEN": TOKEN}
        self.url = f"http://127.0.0.1:{self.port}"
        self.start_coordinator("leading")
        self.key = self.get("info")["key"]

    def start_coordinator(self, ready: str) -> None:
        env = self.rig.machine("coordinator", **self.shared)
        env["BATON_DATABASE__URL"] = self.database
        argv = [self.rig.baton, "coordinator", "--listen", f"127.0.0.1:{self.port}"]
        self.coordinator = self.rig.service("coordinator", ready, env, *argv)

    def hollow_workers(self, count: int, slots: int) -> Process:
        program = Path(self.rig.baton).parent / "examples/hollow-workers"
        if not program.exists():
            sys.exit(f"{program} is missing: build with --bins --examples")
        name = f"hollow-{next(self.numbers)}"
        env = self.rig.machine(name, **self.shared)
        return self.rig.service(
            name, "ready", env, str(program), str(count), str(slots)
        )

    def worker(self, slots: int, **settings: str) -> Process:
        name = f"worker-{next(self.numbers)}"
        env = self.rig.machine(name, BATON_WORKER__SLOTS=str(slots), **self.shared)
        env |= {"BATON_WORKER__ALLOW_HOST": "true", "BATON_WORKER__PULL": "false"}
        env |= settings
        return self.rig.service(name, "is ready", env, self.rig.baton, "worker")

    def command(self, *arguments: str) -> bytes:
        """What the command line prints, as a user of this fleet."""
        env = self.rig.machine("user", BATON_SERVER=self.url, BATON_TOKEN=TOKEN)
        argv = [self.rig.baton, *arguments]
        ran = subprocess.run(argv, env=env, capture_output=True, check=False)
        return ran.stdout if ran.returncode == 0 else sys.exit(ran.stderr.decode())

    def get(self, path: str) -> Any:
        headers = {"authorization": f"Bearer {TOKEN}"}
        request = urllib.request.Request(f"{self.url}/v1/{path}", headers=headers)
        with DIRECT.open(request, timeout=600) as answer:
            return json.load(answer)

    def send(self, request: str, body: bytes = b"") -> socket.socket:
        """HTTP/1.0, so that many requests can be open with no thread, and each answer ends with its connection."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=3600)
        head = f"{request} HTTP/1.0\r\nauthorization: Bearer {TOKEN}\r\n"
        head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        return connection

    def submit(self, body: bytes, runs: int = 1) -> list[str]:
        sent = [self.send("POST /v1/runs", body) for _ in range(runs)]
        return [last_line(connection)["id"] for connection in sent]

    def await_success(self, runs: list[str], nodes: int) -> None:
        for watch in [self.send(f"GET /v1/runs/{run}/watch") for run in runs]:
            end = last_line(watch)
            if (end["status"], end["counts"]) != ("succeeded", {"done": nodes}):
                sys.exit(f"run {end['id']} is {end['status']}: {end['counts']}")

    def run(self, plan: dict[str, Any], runs: int = 1) -> tuple[float, list[str]]:
        """The seconds from the first submission until the client has seen every run succeed."""
        body = submission(plan)
        began = time.perf_counter()
        ids = self.submit(body, runs)
        self.await_success(ids, len(plan["nodes"]))
        return time.perf_counter() - began, ids

    def verify(self, runs: Iterable[str], nodes: int) -> None:
        """Exits unless each run's bundle is intact and whole, with one seal for each node."""
        bundle, env = self.rig.folder / "run.tar", self.rig.machine("auditor")
        argv = [self.rig.baton, "verify", str(bundle), "--key", self.key, "--json"]
        for run in runs:
            bundle.write_bytes(answer(self.send(f"GET /v1/runs/{run}/bundle")))
            # Of each run that did nothing, `verify` warns that it is a fixture.
            verified = subprocess.run(argv, env=env, capture_output=True, check=False)
            report = json.loads(verified.stdout)
            if verified.returncode:
                sys.exit(f"the bundle of run {run} does not verify: {report}")
            seals = report["checks"]["seals"]["checked"]
            if not (report["intact"] and report["complete"] and seals == nodes):
                sys.exit(f"the bundle of run {run} does not hold: {report}")


def submission(plan: dict[str, Any]) -> bytes:
    return json.dumps({"plan": json.dumps(plan)}).encode()


def answer(connection: socket.socket) -> bytes:
    with connection, connection.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    if head.split()[1:2] != [b"200"]:
        sys.exit(f"the coordinator answered {head!r} {body[:1000]!r}")
    return body


def last_line(connection: socket.socket) -> Any:
    return json.loads(answer(connection).rstrip().rpartition(b"\n")[2])
