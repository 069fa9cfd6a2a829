"""The real coordinator, store and executor under seeded faults, on one thread and a clock of their own."""
