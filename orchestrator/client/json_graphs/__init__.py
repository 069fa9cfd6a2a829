"""Graphs given as JSON: the document's models, the spec of each task, and the compiler that makes a start of them.

It finds tasks through the catalog, and commits nothing.
"""
