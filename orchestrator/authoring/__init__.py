"""What users write: tasks, signals, graphs and scripts. Nothing here does I/O."""
