"""The limits of providers, models and HTTP hosts, which all runs share. This package knows nothing of runs.

`quota` counts what one of them has used, and `limiter` decides whose request goes next.
"""
