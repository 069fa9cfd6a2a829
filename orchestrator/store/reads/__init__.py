"""The SQL of the reads that show runs and work to people. `store.Store` gives it its connections.

Nothing here writes a row.
"""
