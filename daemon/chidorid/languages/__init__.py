"""How each language's agents are started. One module each, listed in `runs/runners.py`."""
