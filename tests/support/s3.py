"""SeaweedFS, a real S3 server, on loopback."""

import json
import subprocess
import urllib.request
from contextlib import suppress

from support import toolchains
from support.box import until
from support.ports import free_port

_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


class S3:
    """A server with one bucket, `runs`. Call `wait_until_ready` before using it."""

    def __init__(self, folder):
        ports = {name: free_port() for name in _PORTS}
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self.keys = {"AWS_ACCESS_KEY_ID": "mirror", "AWS_SECRET_ACCESS_KEY": "s3-secret-5d1c"}
        key = {"accessKey": "mirror", "secretKey": self.keys["AWS_SECRET_ACCESS_KEY"]}
        folder.mkdir()
        (folder / "s3.json").write_text(
            json.dumps({"identities": [{"name": "m", "credentials": [key], "actions": ["Admin"]}]})
        )
        argv = ["weed", "server", "-s3", "-dir=.", "-s3.config=s3.json", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        argv += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.raftHashicorp", "-master.electionTimeout=1s"]
        argv += [
            "-master.volumeSizeLimitMB=64",
            "-volume.minFreeSpace=0",
            "-filer.localSocket=f.sock",
            "-s3.localSocket=s.sock",
        ]
        argv += [f"-{name}={port}" for name, port in ports.items()]
        with open(folder / "log", "w") as log:
            self.process = subprocess.Popen(
                argv, cwd=folder, env=toolchains.environment("weed"), stdout=log, stderr=log
            )
        self._bucket = f"http://127.0.0.1:{ports['filer.port']}/buckets/runs/"

    def wait_until_ready(self):
        until(lambda: _answers(self._bucket, "POST"))
        until(lambda: _answers(f"{self.endpoint}/status", "GET"))

    def close(self):
        self.process.kill()
        self.process.wait()


def _answers(url, method):
    with suppress(OSError), urllib.request.urlopen(urllib.request.Request(url, method=method), timeout=5):
        return True
