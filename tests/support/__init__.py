"""Real servers, real processes and ways to watch them, for the tests and the benchmarks."""
