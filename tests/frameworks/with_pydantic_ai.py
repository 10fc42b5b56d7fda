import asyncio

from pydantic_ai import Agent
from tools import hold, send


async def talk():
    async with Agent("openai-responses:m", tools=[send]).run_stream("Say hi.") as result:
        async for text in result.stream_text(delta=True, debounce_by=None):
            print(text, end="")
            hold()


asyncio.run(talk())
