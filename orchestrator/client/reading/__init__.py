"""Turns stored rows into the views that the client returns."""
