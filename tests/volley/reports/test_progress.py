import io
import logging
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.volley.store.sample_runs import episodes, evaluation
from volley.config.report_settings import ReportSettings
from volley.reports.console.lines import StatusLines, progress_reporter
from volley.reports.console.live import LiveDisplay
from volley.reports.formatting import closing_summary
from volley.reports.status_text import format_status
from volley.store.records import Counts, Status, Summary

STATUS = Status(
    episodes=42,
    transitions=123_456,
    updates=789,
    seconds=3725,
    mean_score=12.5,
    last_score=14.25,
    std_score=1.75,
    best_score=19.5,
    lowest_agent_mean=11.25,
    highest_agent_mean=13.75,
    transitions_per_second=5100,
    updates_per_second=310,
    replay_size=99_000,
    critic_loss=0.031,
    actor_loss=-4.5,
    bottleneck="learner",
    restarts=1,
)
FIGURES = [
    "123,456",
    "789",
    "1:02:05",
    "12.50",
    "14.25",
    "1.75",
    "19.50",
    "11.25 to 13.75",
    "5,100/s",
    "310/s",
]
FIGURES += ["99,000", "0.031", "-4.50", "learner", "42 of 100", "1 restart"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def capable_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")


@pytest.mark.parametrize("progress", ["lines", "live"])
def test_every_figure_goes_to_standard_error(capsys, progress):
    reporter = progress_reporter(ReportSettings(progress=progress))
    reporter.on_status(Status())
    reporter.on_end(STATUS)
    out, err = capsys.readouterr()
    assert not out
    assert [figure for figure in FIGURES if figure not in err] == []


def test_auto_is_live_only_on_a_terminal(monkeypatch):
    assert isinstance(progress_reporter(ReportSettings()), StatusLines)
    monkeypatch.setattr(sys, "stderr", Terminal())
    assert isinstance(progress_reporter(ReportSettings()), LiveDisplay)


def test_lines_keep_their_interval(capsys):
    reporter = progress_reporter(ReportSettings(progress="lines", interval_seconds=5))
    for second in range(13):
        reporter.on_status(Status(seconds=second))
    reporter.on_end(Status(seconds=12))
    elapsed = re.findall(r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d elapsed 0:00:(\d\d)", capsys.readouterr().err)
    assert elapsed == ["00", "05", "10", "12"]


@pytest.mark.parametrize(("progress", "expected"), [("episodes", ["1", "2", "3"]), ("quiet", [])])
def test_a_line_per_episode_or_nothing(capsys, progress, expected):
    reporter = progress_reporter(ReportSettings(progress=progress))
    reporter.on_episodes(episodes(1, 3), STATUS)
    reporter.on_evaluation(evaluation(1))
    reporter.on_status(STATUS)
    reporter.on_end(STATUS)
    err = capsys.readouterr().err
    assert re.findall(r"episode (\d) \| score", err) == expected
    assert bool(err) == bool(expected)


def test_a_warning_erases_the_live_display_first_and_is_not_markup(monkeypatch, capsys):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    handler = logging.StreamHandler(terminal)
    monkeypatch.setattr(logging.getLogger("volley"), "handlers", [handler])
    display = LiveDisplay()
    display.on_status(STATUS)
    logging.getLogger("volley").warning("lost [/worker] :smile:")
    print("a result")
    display.on_end(STATUS)
    assert "\x1b[2Klost [/worker] :smile:\n" in terminal.getvalue()
    assert sys.stderr is handler.stream is terminal
    assert capsys.readouterr().out == "a result\n"


@pytest.mark.parametrize("progress", ["lines", "live"])
def test_a_closed_pipe_does_not_end_the_run(monkeypatch, progress):
    class Closed(Terminal):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stderr", closed := Closed())
    reporter = progress_reporter(ReportSettings(progress=progress))
    reporter.on_status(Status())
    reporter.on_end(STATUS)
    assert sys.stderr is closed


def test_the_closing_summary_says_whether_and_when_it_was_solved():
    unsolved = Summary(episodes=500, seconds=60, mean_score=20, state="stopped", reason="Ctrl-C", target=30)
    text = closing_summary(unsolved, Path("mine"))
    assert text.startswith("Not solved")
    assert all(part in text for part in ("30.00", "Stopped after 500 episodes", "Ctrl-C", "20.00", "mine"))
    text = closing_summary(replace(unsolved, solved_at=Counts(123, 4000, 50, 12.5, 30.5)), Path("mine"))
    assert text.startswith("Solved after 123 episodes in 12.5 s (4,000 transitions, 50 updates)")
    assert "Stopped after 500 episodes" in text
    assert "solved" not in closing_summary(replace(unsolved, target=None), Path("mine")).lower()


def test_a_target_for_evaluation_is_shown_and_the_last_policy_comes_before_the_best(capsys):
    status = Status(state="finished", target_evaluation=70, final_evaluation=61, best_evaluation=75)
    text = closing_summary(status, Path("mine"))
    assert text.startswith("Not solved: the target is a confirmed noise-free score of 70.00")
    assert text.index("Last policy, without noise: 61.00") < text.index("75.00")
    assert "have not confirmed" in text
    assert "have not confirmed" not in closing_summary(replace(status, best_evaluation=69), Path("mine"))
    assert "70.00 without noise, not confirmed" in format_status(status)
    LiveDisplay().on_end(status)
    assert re.search(r"target.*70.00 without noise, not confirmed", capsys.readouterr().err)
    solved = replace(status, target=5, solved_at=Counts(12), solved_evaluation=72)
    assert "score of 72.00; the target was 70.00" in closing_summary(solved, Path("mine"))
    assert "70.00 without noise, reached after 12 episodes" in format_status(solved)


@pytest.mark.parametrize("display", [lambda: StatusLines(1), LiveDisplay])
@pytest.mark.parametrize("overdue", [False, True])
def test_a_checkpoints_age_is_displayed_only_when_it_is_overdue(capsys, display, overdue):
    status = replace(STATUS, checkpoint_age_seconds=250.0, checkpoint_overdue=overdue)
    display().on_end(status)
    assert ("overdue: 250.0 s" in capsys.readouterr().err) == overdue
    assert "250.0 s" in format_status(status)


@pytest.mark.parametrize("display", [lambda: StatusLines(1), LiveDisplay])
def test_what_a_score_is_held_against_is_shown_only_where_it_is_known(capsys, display):
    def shown(status):
        display().on_end(status)
        return [text.lower() for text in (capsys.readouterr().err, format_status(status))]

    known = {"last_evaluation": 7.25, "random_score": -3.5, "seconds_left": 80, "may_end_sooner": True}
    odd = {f"[red]{n}\x1b[2J": n for n in range(9)}
    status = replace(STATUS, **known, metrics=odd | {"is_success": 0.75})
    for text in shown(status):
        assert re.search(r"evaluation.*7.25.*random play.*-3.50", text, re.DOTALL)
        assert "at most 0:01:20 left" in text
        assert r"is_success 0.750, [red]0\x1b[2j 0.00" in text
    for text in shown(STATUS):
        assert "random play" not in text and "left" not in text
    assert "Random play, in warm-up: -3.50" in closing_summary(status, Path("mine"))


@pytest.mark.parametrize("several", [False, True])
def test_the_status_and_the_closing_summary_show_every_metric(several):
    status = replace(STATUS, metrics={f"cost{n}": n + 1 for n in range(30)})
    if several:
        status = replace(STATUS, behaviours={"a": STATUS, "b": status})
    for text in (format_status(status), closing_summary(status, Path("mine"))):
        assert re.findall(r"cost(\d+) (\S+?)\.00", text) == [(str(n), str(n + 1)) for n in range(30)]
