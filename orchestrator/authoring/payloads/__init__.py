"""Turns values into JSON and back by their annotations. It knows nothing of steps or workflows."""
