"""The HTTP API and the console. docs/http.md describes the API.

To add a route, write a method of a group in `routes/`, and decorate it with `@route`. Its signature says what it reads
and returns, and the OpenAPI document is generated from that.
"""
