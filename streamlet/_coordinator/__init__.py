"""The coordinator: restores, hands out splits, moves event time and completes checkpoints."""
