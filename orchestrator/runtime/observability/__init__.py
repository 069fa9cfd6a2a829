"""Metrics and traces. They listen to commits and attempts, write only their own counters, and never change a run."""
