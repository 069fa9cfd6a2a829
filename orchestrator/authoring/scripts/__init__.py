"""What a script can yield, and the replay that drives it. The worker supplies the history and stores the decision."""
