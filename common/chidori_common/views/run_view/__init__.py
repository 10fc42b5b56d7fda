"""The data of the view of one run, which the HTTP API serves and `chidorictl report` embeds.

`view.RunView` builds all of it from a `reader.Reader`. The other modules are pure functions of the protocol's messages.
"""
