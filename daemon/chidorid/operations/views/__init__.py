"""Runs, records and source history in the form in which readers see them."""
