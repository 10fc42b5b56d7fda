"""A fake model provider on loopback.

A test scripts it with `provider.will(says("hi"), fails(500))`, and reads what it was sent in `provider.requests`.
A reply is any function that takes an `Exchange`.
"""

import json
import select
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    at: float


class Exchange(BaseHTTPRequestHandler):
    """One request to the provider, with the means to answer it."""

    disable_nagle_algorithm = True  # It would add 40 ms to each reply.
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        provider = self.server.provider
        self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        provider.requests.append(Request(self.path, headers, self.body, monotonic()))
        (provider.replies.popleft() if provider.replies else provider.otherwise)(self)

    def json(self, body, status=200, headers=()):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def events(self, events):
        """Send server-sent events. An item that is a function is called instead, so a test can pause the stream."""
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        for event in events:
            if callable(event):
                event(self)
            else:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())

    def wait_for_hangup(self):
        """Send nothing until the client closes the connection."""
        select.select([self.connection], [], [], 60)
        self.server.provider.hung_up.set()

    def log_message(self, *_):
        pass


def _envelope(kind, model="test-model"):
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": model}


def completion(message, finish="stop", usage=None, model="test-model"):
    usage = usage or {"prompt_tokens": 10, "completion_tokens": 5}
    total = usage.get("prompt_tokens", 0) + usage.get("completion_tokens", 0)
    choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": finish}
    return _envelope("chat.completion", model) | {"choices": [choice], "usage": {"total_tokens": total} | usage}


def chunk(finish=None, **delta):
    return _envelope("chat.completion.chunk") | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def says(text, **options):
    return completes(completion({"content": text}, **options))


def calls_tool(name, arguments, **options):
    call = {"id": "call-1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return completes(completion({"content": None, "tool_calls": [call]}, **({"finish": "tool_calls"} | options)))


def completes(whole):
    """Return a reply that sends this chat completion, as a stream if the request asks for one."""
    (choice,) = whole["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": index} | call for index, call in enumerate(delta["tool_calls"])]
    chunks = [chunk(**delta), chunk(choice["finish_reason"]), chunk() | {"choices": [], "usage": whole["usage"]}]

    def send(exchange):
        if isinstance(exchange.body, dict) and exchange.body.get("stream"):
            exchange.events([*(each | {"model": whole["model"]} for each in chunks), "[DONE]"])
        else:
            exchange.json(whole)

    return send


def answers(body):
    return lambda exchange: exchange.json(body)


def streams(*events):
    return lambda exchange: exchange.events(events)


def fails(status, message="no", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda exchange: exchange.json({"error": {"message": message}}, status, named)


def once_set(event, reply):
    """Return a reply that waits for a `threading.Event` first."""
    return lambda exchange: event.wait(60) and reply(exchange)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):  # A killed daemon hangs up in the middle of a reply.
        pass


class Provider:
    """Gives its scripted replies in order, and then answers "ok" to every request."""

    KEY = "sk-test-3f9a1c7e5b"

    def __init__(self):
        self.requests, self.replies = [], deque()
        self.otherwise = says("ok")
        self.hung_up = threading.Event()
        self._server = Server(("127.0.0.1", 0), Exchange)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def env(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": self.KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": self.KEY,
        }

    def will(self, *replies):
        self.replies.extend(replies)

    def reset(self):
        self.requests.clear()
        self.replies.clear()
        self.otherwise = says("ok")
        self.hung_up.clear()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
