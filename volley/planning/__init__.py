"""What is known before a run starts: the facts of its environment, and the plan made from them."""
