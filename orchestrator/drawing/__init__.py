"""Pictures of a workflow or a run. No I/O."""
