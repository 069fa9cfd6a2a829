"""The Alembic migrations. `schema` runs them, `versions/` lists them, and `format_2/` converts older data.

A released migration never changes, so the conversions use no live model code.
"""
