"""The trainer file of `mlagents-learn`, as a source of settings. See docs/from-ml-agents.md."""
