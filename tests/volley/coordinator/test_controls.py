import pytest

from volley.coordinator.controls import Controls
from volley_core.errors import InputError, RunError


def no_room(workers):
    raise InputError(f"no room for {workers}")


def test_commands_reach_the_coordinator_once_and_in_order():
    controls = Controls(lambda: 4, no_room, in_editor=False)
    controls.scale(2)
    controls.scale(3)
    assert [controls.take_scalings() for _ in range(2)] == [[2, 3], []]
    assert not controls.stop_requested
    controls.stop()
    assert controls.stop_requested


@pytest.mark.parametrize(
    ("in_editor", "current", "error", "message"),
    [
        (False, 1, InputError, "no room for 2"),
        (True, 1, InputError, "only one worker"),
        (False, 0, RunError, "ending"),
    ],
)
def test_a_refused_command_is_not_sent(in_editor, current, error, message):
    controls = Controls(lambda: current, no_room, in_editor=in_editor)
    with pytest.raises(error, match=message):
        controls.scale(2)
    assert not controls.take_scalings()


def test_a_repeatable_run_keeps_its_workers():
    with pytest.raises(InputError, match=r"run\.repeatable"):
        Controls(lambda: 4, no_room, in_editor=False, repeatable=True).scale(2)
