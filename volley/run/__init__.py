"""A live run: the coordinator and the objects that it calls."""
