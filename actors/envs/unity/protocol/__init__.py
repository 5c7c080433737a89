"""The three wire protocols of Unity players, behind one `Communicator` interface."""
