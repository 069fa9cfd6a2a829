"""The nodes that a graph function places, and their layout as a plan. Scripts and JSON graphs use the layout too."""
