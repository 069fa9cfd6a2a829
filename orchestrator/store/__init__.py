"""The tables, their migrations and all the SQL, for PostgreSQL and SQLite."""
