"""A Unity build, or the editor, as an environment."""

from pathlib import Path

from actors.envs.interface import Launch
from actors.envs.settings import EnvSettings
from actors.envs.unity.adapter import Adapter
from actors.envs.unity.connection import connect
from actors.envs.unity.settings import UnitySettings


class UnityEnv(Adapter):
    """Starts a player of any supported protocol. With no executable, it waits for the editor."""

    def __init__(
        self, executable: Path | None, env: EnvSettings, unity: UnitySettings, launch: Launch
    ) -> None:
        super().__init__(connect(executable, unity, launch), env, unity, launch)
