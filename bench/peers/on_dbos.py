"""Times one graph on DBOS: URL RUNS WIDTH DEPTH REPEATS. It prints the seconds of each repeat.

Each step goes through a queue, which is how DBOS hands work to another machine. This script walks the layers itself,
and those of all runs together, which spares DBOS a durable parent for each run.
"""

import sys
import time
from typing import Any

import psycopg
from dbos import DBOS

QUEUE = "work"
# Without a bound DBOS starts a thread for each waiting step, and they only contend for the interpreter.
THREADS = 8
# DBOS notifies nobody of a result. To look often ends a wait sooner but takes CPU, so the best pause is found by trial.
PAUSES = [0.001, 0.003, 0.01, 0.03]
TRIAL_LAYERS = 20

# DBOS documents this function and this table. They cost a layer one commit, and each look one query.
ENQUEUE = "SELECT dbos.enqueue_workflow('nothing', %s) FROM generate_series(1, %s)"
ENDED = """
    SELECT status FROM dbos.workflow_status
    WHERE workflow_uuid = ANY(%s) AND status NOT IN ('ENQUEUED', 'PENDING')
"""
Database = psycopg.Connection[tuple[Any, ...]]


def run_layer(database: Database, width: int, pause: float) -> list[str]:
    steps = [step for (step,) in database.execute(ENQUEUE, [QUEUE, width])]
    # This spares the wait for the queue's next poll. It reaches only a worker in the same process.
    DBOS.wake_queue(QUEUE)
    # The last step is among the last to end, and is cheaper to look at than all of them.
    for awaited in [steps[-1:], steps] if width > 1 else [steps]:
        while len(ended := database.execute(ENDED, [awaited]).fetchall()) < len(
            awaited
        ):
            time.sleep(pause)
        if set(ended) != {("SUCCESS",)}:
            sys.exit(f"a step of DBOS did not succeed: {set(ended)}")
    return steps


def seconds(database: Database, width: int, depth: int, pause: float) -> float:
    began = time.perf_counter()
    steps = [step for _ in range(depth) for step in run_layer(database, width, pause)]
    taken = time.perf_counter() - began
    outputs = [step.output for step in DBOS.list_workflows(workflow_ids=steps)]
    if outputs != [1] * (width * depth):
        sys.exit("DBOS did not run every step")
    return taken


def main(url: str, runs: int, width: int, depth: int, repeats: int) -> None:
    DBOS(
        config={
            "name": "peer",
            "system_database_url": url,
            "log_level": "ERROR",
            "max_executor_threads": THREADS,
            # By default each use of a connection begins with a round trip to test it.
            "db_engine_kwargs": {"pool_pre_ping": False},
        }
    )

    @DBOS.workflow(name="nothing")
    def nothing() -> int:
        return 1

    DBOS.launch()
    DBOS.register_queue(QUEUE)
    with psycopg.connect(url, autocommit=True) as database:
        seconds(database, 2 * THREADS, 5, PAUSES[0])
        trial = runs * width, min(depth, TRIAL_LAYERS)
        pause = min(PAUSES, key=lambda pause: seconds(database, *trial, pause))
        for _ in range(repeats):
            print("seconds", seconds(database, runs * width, depth, pause))
    DBOS.destroy()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
