"""Keeping secrets out of what the daemon stores and shows, while what an agent sends and receives stays exact."""
