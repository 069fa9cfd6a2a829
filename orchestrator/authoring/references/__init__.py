"""References to later results: the stand-in that `.out` gives, and the types as which steps use it."""
