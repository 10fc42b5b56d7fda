"""What the cases of a backtest add up to: the summary, the thresholds for CI and the JUnit file. Nothing does I/O."""
