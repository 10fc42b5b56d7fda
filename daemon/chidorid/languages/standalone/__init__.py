"""Programs that run in an agent's own interpreter. Their folder is on its path at first, so it holds nothing else."""
