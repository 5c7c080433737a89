"""Gymnasium's spaces without Gymnasium, so that training and a stored policy convert values in one way."""

from protos.spaces.actions import write_action
from protos.spaces.masks import read_mask
from protos.spaces.observations import read_observation, read_one_observation, sensors_of
from protos.spaces.tree import Space

__all__ = ["Space", "read_mask", "read_observation", "read_one_observation", "sensors_of", "write_action"]
