"""The worker for DBOS. Unless it is given a PostgreSQL database, it uses SQLite in WAL mode."""

import asyncio
import os
import sqlite3
from contextlib import closing

import agent
from dbos import DBOS, SetWorkflowID

if not (url := os.environ.get("BENCH_DATABASE_URL")):
    url = "sqlite:///dbos.sqlite"
    with closing(sqlite3.connect("dbos.sqlite")) as database:
        database.execute("PRAGMA journal_mode=WAL")
DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})
step = DBOS.step()(agent.step)


@DBOS.workflow()
def main(steps: int, chat: bool) -> None:
    conversation = agent.Conversation(chat)
    for index in range(steps):
        conversation.hear(step(index, conversation.say(index)))


def run(run_id: str, steps: int, chat: bool) -> None:
    with SetWorkflowID(run_id):
        main(steps, chat)


DBOS.launch()
asyncio.run(agent.serve(agent.in_threads(run), resumes_by_itself=True))
