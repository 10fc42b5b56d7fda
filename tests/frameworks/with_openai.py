import json

from openai import OpenAI
from tools import hold, send

client, messages = OpenAI(), [{"role": "user", "content": "Say hi."}]
tools = [{"type": "function", "function": {"name": "send", "parameters": {"type": "object"}}}]
reply = client.chat.completions.create(model="m", messages=messages, tools=tools).choices[0].message
(call,) = reply.tool_calls
messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": send(**json.loads(call.function.arguments))}]
for chunk in client.chat.completions.create(model="m", messages=messages, stream=True):
    print(chunk.choices[0].delta.content or "", end="")
    hold()
