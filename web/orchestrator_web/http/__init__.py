"""What the API, the console and users' own routes share: the guard, errors, tracing and long requests.

Nothing here knows of a particular route.
"""
