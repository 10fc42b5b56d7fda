"""Schedules, which start a run at each tick of a cron expression."""
