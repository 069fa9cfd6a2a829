"""The plain data that every layer shares: runs, nodes, specs, commands, events and errors.

Nothing here imports another layer or touches a database or a broker. Times and durations are whole microseconds.
"""
