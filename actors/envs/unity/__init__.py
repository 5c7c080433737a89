"""Unity players: the launcher, the three wire protocols and the adapter."""
