"""Drills: resuming an agent from each position of a recorded run, to find the state that a crash would lose.

A killed agent leaves nothing behind but its journal and the files in it. So a drill need not run the agent up to a
kill. It starts the process that would resume: a verification in which the steps after the kill run again.
"""
