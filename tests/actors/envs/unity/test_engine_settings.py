import struct

from actors.envs.unity.protocol.side_channels import ENGINE, engine_messages, pack_message
from actors.envs.unity.settings import UnitySettings


def test_engine_settings_are_sent_for_training_and_not_for_watching():
    unity = UnitySettings(width=320, quality_level=0, target_frame_rate=30, capture_frame_rate=50)
    payloads = [("<if", 2, 20), ("<ii", 3, 30), ("<ii", 4, 50), ("<iii", 0, 320, 84), ("<ii", 1, 0)]
    expected = b"".join(pack_message(ENGINE, struct.pack(*payload)) for payload in payloads)
    assert engine_messages(unity, fast=True) == expected
    assert engine_messages(unity, fast=False) == engine_messages(UnitySettings(), fast=False)
