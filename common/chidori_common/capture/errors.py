"""The error that source capture raises."""


class BadSource(Exception):
    """An agent's file is missing or broken. The message says what to do."""
