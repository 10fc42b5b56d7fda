import asyncio
import os

from agents import Agent, Runner, function_tool
from tools import hold

from chidori_client import chidori


@function_tool
@chidori.tool(name=os.environ.get("TOOL_NAME", "send"))
async def send(text: str) -> str:
    """Send a message."""
    with open("effects", "a") as file:
        print(text, file=file)
    return "receipt-1"


async def talk():
    async for event in Runner.run_streamed(Agent(name="a", model="m", tools=[send]), "Say hi.").stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            print(event.data.delta, end="")
            hold()


asyncio.run(talk())
