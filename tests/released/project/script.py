"""A script with no SDK, which asks a model twice through the gateway."""

import json
import os
from urllib.request import Request, urlopen

for word in ("one", "two"):
    body = json.dumps({"model": "echo", "messages": [{"role": "user", "content": word}]}).encode()
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    with urlopen(Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)) as reply:
        print(json.load(reply)["choices"][0]["message"]["content"])
