"""Mixed runs on real processes: under faults (the chaos run), and for a long time (the soak)."""
