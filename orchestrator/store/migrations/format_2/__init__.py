"""The conversions of data that `versions/format_2.py` makes. They are frozen with it, and use no live model code."""
