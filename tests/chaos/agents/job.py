from work import main

from chidori_client import run

run(main)
