"""The daemon as a whole. `wiring` builds every object and hands each what it needs; `daemon` starts and stops them."""
