"""Gives a Python process of a launched run the recorded clock and seeded randomness.

The daemon puts this folder first on PYTHONPATH, so every Python of the run imports this module as it starts. It must
therefore be valid in every release of Python. It ends by importing the `sitecustomize` that it has hidden, if any.
"""

import os
import sys

if os.environ.get("CHIDORI_CLOCK") and sys.hexversion >= 0x03080000 and sys.implementation.name == "cpython":
    __import__("_chidori_recorded").install(os.environ["CHIDORI_CLOCK"])
if os.environ.get("CHIDORI_REVERSE_SETS") and sys.hexversion >= 0x03080000 and sys.implementation.name == "cpython":
    __import__("_chidori_reversed_sets").install(os.environ["CHIDORI_REVERSE_SETS"])

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]

_this_module = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this_module)
