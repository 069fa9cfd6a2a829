"""Concurrency limits, rate limits and debounce. Each key has a versioned row, which orders the decisions about it."""
