"""Ray itself: starting or joining it, its resources, and sending files to its nodes."""
