from anthropic import Anthropic
from tools import hold, send

client, messages = Anthropic(), [{"role": "user", "content": "Say hi."}]
tools = [{"name": "send", "input_schema": {"type": "object"}}]
(call,) = client.messages.create(model="m", max_tokens=99, messages=messages, tools=tools).content
result = {"type": "tool_result", "tool_use_id": call.id, "content": send(**call.input)}
messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
with client.messages.stream(model="m", max_tokens=99, messages=messages) as stream:
    for text in stream.text_stream:
        print(text, end="")
        hold()
