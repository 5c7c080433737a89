"""Networks, the update rule and the learner. Internal: use the `volley` package."""
