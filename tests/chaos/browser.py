"""The part of the workload that uses the HTTP API: signals, and a page that follows runs' events through faults."""

import threading
from contextlib import suppress

import grpc
import httpx

from chaos.service import NotYet
from chidori_proto.v1 import admin_pb2
from support import events

_PAUSE_S = 0.2
_TIMEOUT_S = 5


class Browser(threading.Thread):
    """Follows one run at a time. Like an `EventSource`, it rejoins with the id of the last event that it got."""

    def __init__(self, machine, admin):
        super().__init__(daemon=True)
        self.error = None
        self._events, self._admin = machine.events, admin
        headers = {"Authorization": f"Bearer {machine.env['CHIDORI_TOKEN']}"}
        self._http = httpx.Client(headers=headers, timeout=_TIMEOUT_S, trust_env=False, verify=False)
        self._newest = None
        self._stopping = threading.Event()

    def show(self, run_id):
        """Follow this run next, unless a newer one comes first."""
        self._newest = run_id

    def signal(self, request, timeout):
        """Send a `SignalRequest` over HTTP."""
        with suppress(httpx.TransportError):
            url = f"{self._url()}/v1/runs/{request.run_id}/signals/{request.name}"
            sent = self._http.post(
                url, content=request.payload, headers={"Idempotency-Key": request.key}, timeout=timeout
            )
            assert sent.status_code in (200, 409, 503), sent.text
            if sent.is_success:
                return
        raise NotYet

    def run(self):
        try:
            while not self._stopping.wait(_PAUSE_S):
                run_id, self._newest = self._newest, None
                if run_id:
                    self._follow(run_id)
        except Exception as error:
            self.error = error

    def stop(self):
        self._stopping.set()

    def _url(self):
        return self._admin.Status(admin_pb2.StatusRequest(), timeout=_TIMEOUT_S).http_url

    def _follow(self, run_id):
        read, joins = [], 0
        while not self._stopping.wait(_PAUSE_S):
            with suppress(httpx.TransportError, grpc.RpcError):
                url = f"{self._url()}/v1/runs/{run_id}"
                if not read or read[-1]["type"] != "end":
                    joins += self._read_on(url, read)
                listed = self._http.get(f"{url}/calls")
                if listed.status_code == 404:  # It has been deleted.
                    return
                if listed.is_success and read and read[-1]["type"] == "end":
                    streamed = [_brief(event["call"]) for event in read if event["type"] == "call"]
                    stored = list(map(_brief, listed.json()["calls"]))
                    self._events.write("followed", run_id, streamed=streamed, stored=stored, joins=joins)
                    return

    def _read_on(self, url, read):
        """Add events until the stream ends or breaks. Return whether the daemon served it."""
        headers = {"Last-Event-ID": read[-1]["id"]} if read else {}
        with self._http.stream("GET", f"{url}/events", headers=headers) as response:
            assert response.status_code in (200, 404, 503), response.read()
            if response.is_success:
                with suppress(httpx.TransportError):
                    for event in events.parse(response.iter_lines()):
                        read += [event] if event["id"] else []
            return response.is_success


def _brief(call):
    return [call["seq"], call["state"]]
