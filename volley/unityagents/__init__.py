"""The interface of `unityagents` 0.4.0 on today's Python. See docs/unity.md.

A notebook that was written for that package needs one change:

    from volley.unityagents import UnityEnvironment
"""

from volley.unityagents.brain import AllBrainInfo, BrainInfo, BrainParameters
from volley.unityagents.curriculum import Curriculum
from volley.unityagents.environment import UnityEnvironment
from volley.unityagents.exception import (
    UnityActionException,
    UnityEnvironmentException,
    UnityException,
    UnityTimeOutException,
)

__all__ = [
    "AllBrainInfo",
    "BrainInfo",
    "BrainParameters",
    "Curriculum",
    "UnityActionException",
    "UnityEnvironment",
    "UnityEnvironmentException",
    "UnityException",
    "UnityTimeOutException",
]
