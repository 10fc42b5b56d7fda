"""Converts between Python's values and errors and the JSON that the journal records.

Live code is always given what was decoded, never the original, so a first run and a replay see the same thing.
"""
