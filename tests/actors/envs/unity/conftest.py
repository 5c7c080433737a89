import json
from contextlib import ExitStack

import psutil
import pytest

from actors.envs.interface import Launch
from actors.envs.settings import EnvSettings
from actors.envs.unity.env import UnityEnv
from actors.envs.unity.settings import UnitySettings
from tests.players import stand_in


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


@pytest.fixture
def open_env(tmp_path, no_process_is_left):
    """Opens a stand-in, which plays the clock task unless told otherwise, and closes it after the test."""
    with ExitStack() as stack:

        def open_(protocol, task="clock", env=None, unity=None, launch=None, **options):
            executable = stand_in(tmp_path, protocol, task, **options)
            settings = EnvSettings(**env or {}), UnitySettings(**unity or {})
            return stack.enter_context(UnityEnv(executable, *settings, launch or Launch(seed=0)))

        yield open_


class Recording:
    """What a stand-in noted: how it was launched, and then each message that it got."""

    def __init__(self, path):
        self.path = path

    @property
    def launches(self):
        return [entry for entry in self._entries() if isinstance(entry, dict) and "arguments" in entry]

    @property
    def messages(self):
        launches = self.launches
        return [entry for entry in self._entries() if entry not in launches]

    def inputs(self, wire):
        return [wire.Message.FromString(bytes.fromhex(message)).input for message in self.messages]

    def _entries(self):
        return [json.loads(line) for line in self.path.read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "recording.jsonl")
