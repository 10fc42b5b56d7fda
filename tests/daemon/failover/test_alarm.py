"""The lease's timer interrupts the main thread before that does anything else."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

from support.box import until

# The main thread is frozen while it has the interpreter, beside idle threads such as a daemon has.
PROGRAM = """
import os, signal, threading, time
from chidorid.failover import alarm

passes = 0
for _ in range(10):
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
signal.signal(signal.SIGALRM, lambda *_: os._exit(min(passes, 1)))
alarm.ring_at(alarm.now() + 0.1)
os.kill(os.getpid(), signal.SIGSTOP)
while passes < 10**6:
    passes += 1
os._exit(2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can aim a timer at a thread")
def test_a_process_that_was_frozen_past_its_alarm_does_not_run_on():
    with subprocess.Popen([sys.executable, "-c", PROGRAM]) as process:
        until(lambda: psutil.Process(process.pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        time.sleep(0.2)  # The alarm's time must pass.
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 0
