"""Queues: which of the runs that have work to do gets a process or a worker next.

`entries`, `turns` and `queue` are the rules, with no I/O and no clock. `dispatcher` applies them to runs, and
`admission` to requests for new runs. docs/queues.md states the rules for users.
"""
