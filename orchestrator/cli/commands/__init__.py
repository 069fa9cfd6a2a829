"""One module for each command, or for a few that belong together. `group.py`, one level up, lists them."""
