"""Two daemons that take turns at being the active one, for tests of their clients."""

import os
import signal

import trustme

from support.api import new_token
from support.box import kill, until
from support.ports import free_port

FAULTS = ("stop", "kill", "freeze")


class Pair:
    """`config(box)` returns the config of each daemon, for which `box.listen` is a free address."""

    def __init__(self, cluster, config, env=None):
        self.cluster = cluster
        self.boxes = [cluster.add(env=env, start=False) for _ in range(2)]
        for box in self.boxes:
            box.listen = f"127.0.0.1:{free_port()}"
            box.configure(config(box))
            cluster.start(box)

    @staticmethod
    def over_tls(cluster, env=None):
        """Return a pair, and the variables of a client on another machine. The first daemon is the active one."""
        authority = trustme.CA()

        def config(box):
            certificate = authority.issue_cert("balancer.test", "127.0.0.1")
            certificate.private_key_and_cert_chain_pem.write_to_path(box.home / "tls.pem")
            authority.cert_pem.write_to_path(box.project / "ca.pem")
            return f'tcp = {{ listen = "{box.listen}", cert = "tls.pem", key = "tls.pem" }}'

        pair = Pair(cluster, config, env)
        first = pair.boxes[0]
        return pair, {
            "CHIDORI_ADDR": ", ".join(f"tls://{box.listen}" for box in reversed(pair.boxes)),
            "CHIDORI_CA": str(first.project / "ca.pem"),
            "CHIDORI_TOKEN": new_token(first, "remote", "operator"),
            "CHIDORI_HOME": str(first.project / "no-daemon"),
        }

    def roles(self):
        """Return the active daemon and the standby, once there is one of each."""
        by_role = until(lambda: (found := self._by_role()).keys() == {"active", "standby"} and found)
        return by_role["active"], by_role["standby"]

    def fail_over(self, fault, meanwhile):
        """Take the active daemon away, call `meanwhile` with the other, and then bring it back as the standby."""
        old, new = self.roles()
        pid = self.cluster.pid(old)
        if fault == "freeze":
            os.kill(pid, signal.SIGSTOP)
        elif fault == "kill":
            kill(pid)
        else:
            os.kill(pid, signal.SIGTERM)
            until(lambda: not self.cluster.is_running(old))
        meanwhile(new)
        until(lambda: self.cluster.role(new) == "active")
        if fault == "freeze":
            os.kill(pid, signal.SIGCONT)
        else:
            self.cluster.start(old)

    def _by_role(self):
        return {self.cluster.role(box): box for box in self.boxes}


def keeps_counting(pair, box, program):
    """Put a program through each fault. It appends numbers to `counted`, until there is a file `stop`.

    Return how far it has counted, and what it has printed.
    """
    counted = box.project / "counted"

    def count():
        assert program.poll() is None, program.communicate()
        return len(counted.read_text().split()) if counted.exists() else 0

    def goes_on(_=None):
        before = count()
        until(lambda: count() > before + 2)

    goes_on()
    for fault in FAULTS:
        pair.fail_over(fault, goes_on)
    (box.project / "stop").touch()
    printed = box.finish(program).stdout
    numbers = list(map(int, counted.read_text().split()))
    assert numbers == list(range(1, len(numbers) + 1))
    return len(numbers), printed
