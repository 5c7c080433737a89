import pytest

from volley.coordinator.last_call import last_call
from volley.store.records import Status
from volley_core.errors import RunError


@pytest.mark.parametrize(
    ("error", "state", "told"),
    [
        (RunError("The disk is full."), "solved", ("failed", "The disk is full.")),
        (RunError("The disk is full."), "running", ("failed", "The disk is full.")),
        (RunError("Another."), "failed", ("failed", "its own")),
        (KeyboardInterrupt(), "running", ("stopped", "an interruption")),
    ],
)
def test_the_last_call_says_how_a_run_was_cut_short(error, state, told):
    seen = []
    with pytest.raises(type(error)), last_call(seen.append, lambda: Status(state=state, reason="its own")):
        raise error
    assert [(status.state, status.reason) for status in seen] == [told]


def test_a_callback_that_fails_does_not_hide_why_the_run_ended(caplog):
    with pytest.raises(RunError), last_call(lambda _: 1 / 0, Status):
        raise RunError("The disk is full.")
    assert "ZeroDivisionError" in caplog.text
