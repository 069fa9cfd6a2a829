"""Faults provoked on real servers and processes."""
