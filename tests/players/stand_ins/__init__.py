"""The program behind a stand-in build: the player's side of each protocol, quirks included."""
