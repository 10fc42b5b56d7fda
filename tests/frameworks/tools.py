"""The tool that each script has, and a place at which the test can kill it."""

import os
import time

from chidori_client import chidori


@chidori.tool
def send(text: str) -> str:
    """Send a message."""
    with open("effects", "a") as file:
        print(text, file=file)
    return "receipt-1"


def hold():
    if not os.path.exists("open-hold"):
        open("at-hold", "w").close()
        time.sleep(600)
