"""Encryption of users' data. It is sealed as the store writes it and opened as the store reads it.

So the layers above see clear values, or envelopes (model/envelopes.py) if their process lacks the key.
"""
