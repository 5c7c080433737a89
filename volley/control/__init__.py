"""The service that reports on, scales and stops a live run, with its client and its admin token."""
