"""An exception's class, attributes, cause and members as JSON, and back.

A record is only data. Rebuilding one imports no module that it names and calls no constructor that it chooses: a
class is looked for among those that are loaded, and an instance is allocated and has its fields set.
"""
