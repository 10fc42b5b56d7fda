"""The release that this code belongs to."""

# This is the only place to change it. `make stubs` copies it to the TypeScript and Go SDKs.
VERSION = "0.2.0"
