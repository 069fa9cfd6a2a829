"""Undos: compensation, what is known of each step's effect, and the doubt that a closed run leaves behind."""
