"""The worker for Temporal: a workflow with one activity for each step."""

import asyncio
import os
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    import agent
    from temporalio.client import Client
    from temporalio.worker import Worker

# An activity that a crash interrupts is tried again only after this timeout.
TIMEOUT = timedelta(seconds=5)


@activity.defn
async def step(index: int, said: Any) -> dict:
    return await agent.async_step(index, said)


@workflow.defn
class Agent:
    @workflow.run
    async def main(self, steps: int, chat: bool) -> None:
        conversation = agent.Conversation(chat)
        for index in range(steps):
            args = [index, conversation.say(index)]
            conversation.hear(await workflow.execute_activity(step, args=args, start_to_close_timeout=TIMEOUT))


async def serve() -> None:
    async def run(run_id: str, steps: int, chat: bool) -> None:
        await client.execute_workflow(Agent.main, args=[steps, chat], id=run_id, task_queue="bench")

    client = await Client.connect(f"127.0.0.1:{os.environ['SERVER_PORT']}")
    async with Worker(client, task_queue="bench", workflows=[Agent], activities=[step]):
        await agent.serve(run, resumes_by_itself=True)


if __name__ == "__main__":
    asyncio.run(serve())
