"""The plain data that every layer shares. Times and durations are whole microseconds."""
