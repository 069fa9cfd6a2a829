"""Resets. `planning` decides what is kept, and `new_run` makes the run that goes on from there."""
