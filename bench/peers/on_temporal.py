"""Times one graph on Temporal: ADDRESS RUNS WIDTH DEPTH REPEATS. It prints the seconds of each repeat.

A run is one workflow of DEPTH layers, each of WIDTH activities that do nothing.
"""

import asyncio
import sys
import time
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import (
    PollerBehaviorSimpleMaximum,
    UnsandboxedWorkflowRunner,
    Worker,
)

SLOTS = 256
# For each kind of task. More gain nothing on two cores.
POLLERS = 16


@activity.defn
async def nothing() -> int:
    return 1


@workflow.defn
class Layers:
    @workflow.run
    async def run(self, width: int, depth: int) -> int:
        done = 0
        # A step that the server has lost runs again only after this long.
        limit = timedelta(seconds=20)
        for _ in range(depth):
            layer = [
                workflow.start_activity(nothing, start_to_close_timeout=limit)
                for _ in range(width)
            ]
            done += sum(await asyncio.gather(*layer))
        return done


async def seconds(client: Client, queue: str, runs: int, *shape: int) -> float:
    began = time.perf_counter()
    started = [
        client.execute_workflow(
            Layers.run,
            args=shape,
            id=uuid4().hex,
            task_queue=queue,
            request_eager_start=True,
        )
        for _ in range(runs)
    ]
    if sum(await asyncio.gather(*started)) != runs * shape[0] * shape[1]:
        sys.exit("Temporal did not run every step")
    return time.perf_counter() - began


async def main(address: str, runs: int, width: int, depth: int, repeats: int) -> None:
    client, queue = await Client.connect(address), uuid4().hex
    worker = Worker(
        client,
        task_queue=queue,
        workflows=[Layers],
        activities=[nothing],
        max_concurrent_activities=SLOTS,
        max_concurrent_workflow_tasks=SLOTS,
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(POLLERS),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(POLLERS),
        # An eager activity passes the queue by, and every engine's steps must go through one.
        disable_eager_activity_execution=True,
        # The sandbox only slows a workflow down.
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    async with worker:
        await seconds(client, queue, 1, 2, 5)
        for _ in range(repeats):
            print("seconds", await seconds(client, queue, runs, width, depth))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
