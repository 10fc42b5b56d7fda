"""Replaying a program's gateway requests turn by turn, by the rules in `matching/`."""
