"""Times one graph on DBOS: URL RUNS WIDTH DEPTH REPEATS. It prints the seconds of each repeat.

Each step goes through a queue, which is how DBOS hands work to another machine. This script walks the layers itself,
and those of all runs together, which spares DBOS a durable parent for each run.
"""

import sys
import time

from dbos import DBOS

# By default DBOS looks once a second.
LOOK_EVERY = 0.01


def main(url: str, runs: int, width: int, depth: int, repeats: int) -> None:
    DBOS(config={"name": "peer", "system_database_url": url, "log_level": "ERROR"})

    @DBOS.workflow()
    def nothing() -> int:
        return 1

    DBOS.launch()
    queue = DBOS.register_queue("work", polling_interval_sec=LOOK_EVERY)

    def seconds(in_a_layer: int, layers: int) -> float:
        began, done = time.perf_counter(), 0
        for _ in range(layers):
            for step in [queue.enqueue(nothing) for _ in range(in_a_layer)]:
                done += step.get_result(polling_interval_sec=LOOK_EVERY)
        if done != in_a_layer * layers:
            sys.exit("DBOS did not run every step")
        return time.perf_counter() - began

    seconds(2, 5)
    for _ in range(repeats):
        print("seconds", seconds(runs * width, depth))
    DBOS.destroy()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
