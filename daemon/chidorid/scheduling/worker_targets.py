"""How queues and workers name the workers that may take a run."""

# The workers of an agent and a version. A third member has the numbers of those among them that a run must avoid.
WorkerTarget = tuple[str, str] | tuple[str, str, frozenset[int]]
