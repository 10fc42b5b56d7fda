"""Converts an exception, with its class, attributes, cause and group members, to JSON and back.

A record is treated as untrusted data. Rebuilding one imports no module that it names and calls no constructor that it
chooses: the class is looked for among those already loaded, and an instance is allocated and has its fields set.
"""
