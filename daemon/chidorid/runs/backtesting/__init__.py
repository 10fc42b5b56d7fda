"""What one run of a backtest takes from the run that it follows. `gating/confinement.py` limits its other calls."""
