"""Unity players as environments. Start reading at env.py."""
