"""Stores large payloads apart from their runs, and loads them for whoever needs them. It runs no user code."""
