"""The worker for Restate: a workflow that granian serves, started through the Restate server's ingress."""

import asyncio
import json
import os
import urllib.request

import agent
import restate
from granian.server.embed import Server

workflow = restate.Workflow("Agent")
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@workflow.main()
async def main(context: restate.WorkflowContext, job: dict) -> None:
    conversation = agent.Conversation(job["chat"])
    for index in range(job["steps"]):
        conversation.hear(await context.run_typed("step", agent.async_step, index=index, said=conversation.say(index)))


def post(port: str, path: str, body: dict) -> None:
    url, headers = f"http://127.0.0.1:{os.environ[port]}{path}", {"content-type": "application/json"}
    direct.open(urllib.request.Request(url, json.dumps(body).encode(), headers)).close()


def run(run_id: str, steps: int, chat: bool) -> None:
    post("INGRESS_PORT", f"/Agent/{run_id}/main", {"steps": steps, "chat": chat})


async def serve() -> None:
    port = int(os.environ["WORKER_PORT"])
    server = Server(restate.app([workflow]), address="127.0.0.1", port=port, interface="asginl", log_enabled=False)
    serving = asyncio.create_task(server.serve())
    while not agent.RESUME:
        try:
            await asyncio.to_thread(post, "ADMIN_PORT", "/deployments", {"uri": f"http://127.0.0.1:{port}"})
            (await asyncio.open_connection("127.0.0.1", os.environ["INGRESS_PORT"]))[1].close()
            break
        except OSError:  # The Restate server or the worker's own server is still starting.
            await asyncio.sleep(0.01)
    await agent.serve(agent.in_threads(run), resumes_by_itself=True)
    serving.cancel()


asyncio.run(serve())
