"""Draws a workflow or a run, as SVG or as Mermaid text.

`diagram` makes boxes and links, `folding` keeps them few, and `placement` lays them out. The package uses only the
model, and reads no database.
"""
