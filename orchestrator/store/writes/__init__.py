"""The SQL that changes rows, one file for each subject, with the reads that belong to it.

`saving` writes a batch of runs, and is on the path of every step. The others are small, and `store.Store` gives them
their connections.
"""
