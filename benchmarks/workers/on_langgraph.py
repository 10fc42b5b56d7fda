"""The worker for LangGraph: one node in a loop, checkpointed to SQLite after each step, with messages as deltas."""

import asyncio
import sqlite3
from itertools import chain
from typing import Annotated, Any, TypedDict

import agent
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph


class Progress(TypedDict):
    index: int
    steps: int


class Plain(Progress):
    said: str
    reply: dict


class Chat(Progress):
    messages: Annotated[list, DeltaChannel(lambda messages, writes: list(chain(messages or [], *writes)))]


def plain_turn(state: Plain) -> dict:
    index, said = state["index"], agent.text(state["index"], 200)
    return {"index": index + 1, "said": said, "reply": agent.step(index, said)}


def chat_turn(state: Chat) -> dict:
    index, said = state["index"], {"role": "user", "content": agent.text(state["index"], 1000)}
    return {"index": index + 1, "messages": [said, agent.step(index, [*state["messages"], said])]}


def loop_of(shape: type, turn: Any) -> Any:
    graph = StateGraph(shape).add_node("turn", turn).add_edge(START, "turn")
    graph.add_conditional_edges("turn", lambda state: "turn" if state["index"] < state["steps"] else END)
    return graph.compile(checkpointer=saver)


saver = SqliteSaver(sqlite3.connect("checkpoints.sqlite", check_same_thread=False))
saver.setup()
graphs = {False: loop_of(Plain, plain_turn), True: loop_of(Chat, chat_turn)}


def run(run_id: str, steps: int, chat: bool) -> None:
    start = None if agent.RESUME else {"index": 0, "steps": steps}
    graphs[chat].invoke(
        start, {"configurable": {"thread_id": run_id}, "recursion_limit": 2 * steps + 2}, durability="sync"
    )


asyncio.run(agent.serve(agent.in_threads(run)))
