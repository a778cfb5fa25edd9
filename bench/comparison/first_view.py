"""Only the first view after a restart of the section `console`, in a fraction of its time.

No other runs are stored, and the nodes run once, under `serve`. PostgreSQL gets a copy of that run's rows and its key.
"""

import csv
import io
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from rig import Rig, program, stop

from .console import NODES, Server, await_done, first_view, settings, submit_large
from .row import Row

COLUMNS = {
    "runs": "id, submitted_at, status, summary, checkpoint",
    "events": "run_id, seq, line, seal",
}


def copy_runs(file: Path, url: str) -> None:
    with closing(sqlite3.connect(file)) as database:
        for table, columns in COLUMNS.items():
            rows = io.StringIO()
            csv.writer(rows).writerows(
                database.execute(f"SELECT {columns} FROM {table}")
            )
            copy = f"COPY {table} ({columns}) FROM STDIN (FORMAT csv)"
            psql = [program("psql"), url, "-qc", copy]
            subprocess.run(psql, input=rows.getvalue().encode(), env={}, check=True)


def measure(rig: Rig) -> Iterator[Row]:
    state = rig.folder / "state"
    env = rig.machine("local", BATON_HOME=str(state), **settings())
    local = Server(rig, env, "serve", "listening on")
    run = submit_large(local)
    await_done(local, run, NODES)
    yield first_view("SQLite", local, run)
    stop(local.process)

    url = rig.postgres()
    env = rig.machine("coordinator", BATON_DATABASE__URL=url, **settings())
    env |= rig.nats() | rig.minio()
    env["BATON_COORDINATOR__KEY_FILE"] = str(state / "signing.key")
    fleet = Server(rig, env, "coordinator", "leading")
    copy_runs(state / "baton.db", url)
    yield first_view("PostgreSQL", fleet, run)
