"""What a run stores: its folder, history and checkpoints."""
