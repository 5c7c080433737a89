"""The live display on a terminal."""

import logging
import math
import sys
from contextlib import ExitStack, suppress

from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from volley.reports import formatting
from volley.reports.formatting import number
from volley.reports.reporter import Reporter
from volley.store.records import Status

_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_POINTS = 48


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Goes quiet. By default Rich exits the program, which would end the run."""
        self.quiet = True


class LiveDisplay(Reporter):
    """A few lines that are redrawn at each status. Anything else that is printed scrolls above them."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._cleanup = ExitStack()
        self._sparkline = _Sparkline()

    def on_status(self, status: Status) -> None:
        if (skill := status.mean_score if status.elo is None else status.elo) is not None:
            self._sparkline.add(skill)
        # A closed terminal must not end the run.
        with suppress(OSError):
            live = self._live or self._start()
            sparkline = "" if live.console.options.ascii_only else self._sparkline.bars()
            live.update(render(status, sparkline), refresh=True)

    def on_end(self, status: Status) -> None:
        with suppress(OSError), self._cleanup:
            self.on_status(status)

    def _start(self) -> Live:
        terminal = sys.stderr
        console = _Console(
            file=terminal,
            force_terminal=True,
            force_jupyter=False,
            markup=False,
            emoji=False,
            highlight=False,
        )
        # Standard output is redirected only if it is a terminal too, so that a pipe still gets its text.
        shared = sys.stdout is not None and sys.stdout.isatty()
        self._live = Live(console=console, auto_refresh=False, redirect_stdout=shared)
        self._cleanup.enter_context(self._live)
        # Rich hides the cursor, and it would stay hidden if the run were killed.
        console.show_cursor(True)
        # Rich replaces sys.stderr, but logging handlers that were made earlier still hold the old stream.
        for handler in (*logging.getLogger("volley").handlers, *logging.getLogger().handlers):
            if isinstance(handler, logging.StreamHandler) and handler.stream is terminal:
                handler.setStream(sys.stderr)
                self._cleanup.callback(handler.setStream, terminal)
        return self._live


def render(status: Status, sparkline: str = "") -> RenderableType:
    run = [formatting.clock(status.seconds), *filter(None, [formatting.time_left(status)])]
    run += [formatting.count(status.episodes, "episode"), formatting.count(status.workers, "worker")]
    run += formatting.fault_counts(status)
    ratio = (
        "" if status.samples_per_insert is None else f"   {status.samples_per_insert:.1f} samples per insert"
    )
    behaviours = [(name, formatting.brief(each)) for name, each in status.behaviours.items()]
    losses = f"critic {number(status.critic_loss)}   actor {number(status.actor_loss)}"
    rows: list[tuple[str, Text | str]] = [
        (status.state.capitalize(), "   ".join(run)),
        ("Curriculum", Text("\n".join(formatting.lessons(status)))),
        *(behaviours or _score_rows(status, sparkline).items()),
        ("Transitions", f"{status.transitions:,}   {status.transitions_per_second:,.0f}/s"),
        ("Updates", f"{status.updates:,}   {status.updates_per_second:,.0f}/s"),
        ("Replay", f"{status.replay_size:,}{ratio}"),
        ("Losses", "" if behaviours else losses),
        ("Bottleneck", formatting.bottleneck(status)),
        (
            "Checkpoint",
            Text(formatting.checkpoint_age(status), "bold red") if status.checkpoint_overdue else "",
        ),
    ]
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        if value:
            grid.add_row(Text(label), value)
    return grid


def _score_rows(status: Status, sparkline: str) -> dict[str, Text | str]:
    solved = status.solved_at
    mean = Text(number(status.mean_score), style="bold green" if solved else "bold cyan")
    target = "" if status.target is None else f"   target {number(status.target)}"
    scores = [f"last {number(status.last_score)}", f"best {number(status.best_score)}"]
    if agents := formatting.agent_range(status):
        scores.append(f"agents {agents}")
    evaluation = f"{number(status.last_evaluation)} without noise   best {number(status.best_evaluation)}"
    if status.last_evaluation is None and status.best_evaluation is None:
        evaluation = "none yet"
    if status.target_evaluation is not None:
        evaluation += f"   target {number(status.target_evaluation)}"
    elo = f"{formatting.rating(status.elo)}   best {formatting.rating(status.best_elo)}"
    return {
        "Mean score": Text.assemble(
            mean, f"   sd {number(status.std_score)}   {formatting.window(status)} episodes{target}"
        ),
        "": Text(sparkline, style="cyan"),
        **({"Evaluation": evaluation} if status.elo is None else {"Elo": elo}),
        "Random play": "" if status.random_score is None else number(status.random_score),
        "Solved at": f"{formatting.clock(solved.seconds)}   episode {solved.episodes:,}" if solved else "",
        "Scores": "   ".join(scores),
        "Metrics": Text(formatting.metrics(status.metrics)),
    }


class _Sparkline:
    """A small chart of the run's mean score or rating. When it is full, it drops every other point."""

    def __init__(self) -> None:
        self._points: list[float] = []
        self._stride = 1
        self._seen = 0

    def add(self, value: float) -> None:
        if self._seen % self._stride == 0 and math.isfinite(value):
            self._points.append(value)
        self._seen += 1
        if len(self._points) > _SPARKLINE_POINTS:
            self._points = self._points[::2]
            self._stride *= 2

    def bars(self) -> str:
        low, high = min(self._points, default=0.0), max(self._points, default=0.0)
        top = len(_BARS) - 1
        return "".join(_BARS[round(top * (point - low) / (high - low or 1))] for point in self._points)
