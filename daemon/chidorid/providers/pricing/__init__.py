"""What a request to a model has cost, and the most that it can cost."""
