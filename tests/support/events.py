"""Reading a run's server-sent events."""

import json
from collections import defaultdict
from contextlib import contextmanager


def parse(lines):
    """Yield the data of each event, with its `id` added."""
    fields = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
            continue
        if "data" in fields:
            data = json.loads(fields["data"])
            assert data["type"] == fields["event"]
            yield data | {"id": fields.get("id")}
        fields = {}


@contextmanager
def following(http, run_id, last_id=None, **query):
    headers = {"Last-Event-ID": last_id} if last_id else {}
    with http.stream("GET", f"/v1/runs/{run_id}/events", params=query, headers=headers) as response:
        assert response.status_code == 200, response.read()
        yield parse(response.iter_lines())


def all_events(http, run_id, last_id=None, **query):
    with following(http, run_id, last_id, **query) as events:
        return list(events)


def up_to(events, **wanted):
    """Return the events up to and including the first that has these values."""
    read = []
    for event in events:
        read.append(event)
        if wanted.items() <= (event | event.get("run", {}) | event.get("call", {})).items():
            return read
    raise AssertionError(f"the stream ended without {wanted}: {read}")


def texts(events, kind="text"):
    """Return what a reader shows of each call in the end, by seq."""
    shown = defaultdict(str)
    for event in events:
        if event["type"] == kind:
            shown[event["seq"]] += event["text"]
        elif event["type"] == "reset":
            shown.pop(event["seq"], None)
    return dict(shown)


def calls(events):
    """Return the latest state of each call, by seq."""
    return {event["call"]["seq"]: event["call"] for event in events if event["type"] == "call"}
