"""The entry of a launched run."""

from work import main

from chidori_client import run

run(main)
