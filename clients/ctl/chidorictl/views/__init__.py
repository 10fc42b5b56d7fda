"""Turns the daemon's answers into text for people and JSON for programs. Nothing here talks to the daemon."""
