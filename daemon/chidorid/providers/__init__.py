"""Talking to model providers.

`registry` finds the provider for a model's name, and `transport` makes one attempt over HTTP. A call from an SDK is a
`messages.Request`, which `formats` translates. A request to the gateway is forwarded as it is, by `passthrough`. Both
fill in a `messages.Reply`. Nothing here retries or records: the `prompt` effect does that.
"""
