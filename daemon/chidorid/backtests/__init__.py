"""Backtests: running new code against many recorded runs, and judging each case."""
