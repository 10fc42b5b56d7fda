"""A run that waits for a signal. `python attached.py ID` starts it or goes on with it."""

import sys

from chidori_client.sync import Client, chidori


def main() -> list:
    return [chidori.uuid(), chidori.memory.get("seen"), chidori.wait_signal("go").payload]


with Client() as client:
    client.run(main, id=sys.argv[1])
