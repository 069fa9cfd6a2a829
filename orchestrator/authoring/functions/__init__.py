"""Reads a user's function or Celery task: its parameters, its decorators, and where it is defined.

It knows nothing of graphs, scripts or runs.
"""
