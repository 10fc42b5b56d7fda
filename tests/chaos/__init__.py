"""Random faults against a real daemon, real workers and real agents. docs/faults.md describes a round.

Start with `round.py`. It applies `faults.py` to a `machine.py`, while `person.py` keeps runs going and `maintenance.py`
works on the store. A wide round adds `developer.py` and `browser.py`.
Everything that happens goes into `event_log.py`, which `checker.py` holds to the promises.

With PostgreSQL, the machine is a `cluster.py`, and the faults are those of `cluster_faults.py`.
"""
