import base64
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
from PIL import Image

from tests.support import wait_for
from tests.volley.store.sample_runs import episodes, evaluation, metrics, write_run
from volley.config.report_settings import ReportSettings
from volley.reports.plots import run_overview
from volley.reports.plots.downsampling import DownsampledHistory
from volley.reports.plots.notebook import NotebookPlot, in_notebook
from volley.reports.plots.progress_image import ProgressImage
from volley.reports.reporters import reporters_for
from volley.store import history
from volley.store.layout import RunFolder
from volley.store.reader import load_run
from volley.store.records import Counts, EpisodeRecord, Status, Summary


@pytest.fixture
def drawings(monkeypatch):
    """Replaces drawing with a stand-in that waits for `go`, and whose picture is the run's age."""
    state = SimpleNamespace(go=threading.Event(), ages=[])

    def draw(name, status, *tables):
        state.ages.append(status.seconds)
        assert state.go.wait(60)
        return SimpleNamespace(png=lambda: str(status.seconds).encode())

    monkeypatch.setattr(run_overview, "draw_overview", draw)
    return state


def test_the_overview_shows_the_history(tmp_path):
    run = load_run(write_run(tmp_path).path)
    summary = Summary(target=3.5, target_evaluation=5, solved_at=Counts(episodes=4))
    scores, *panels = run_overview.draw_overview(
        "run", summary, run.episodes, run.evaluations, run.metrics
    ).axes
    drawn = [list(line.get_ydata()) for line in scores.lines]
    assert drawn[:5] == [[1, 2, 3, 4], [1, 2, 3, 4], [1.5], [3.5, 3.5], [5, 5]]
    assert [panel.lines[0].get_ydata()[0] for panel in panels] == [0.25, 0.25, 40, 8, 3]
    assert panels[-1].get_title("left") == "hits"


def test_the_overview_shows_random_play_and_a_few_of_many_odd_metrics(tmp_path):
    folder, names = RunFolder(tmp_path), {f"$x^{n}\n" * 9: n for n in range(20)} | {"is_success": 1}
    written = history.History(folder)
    written.add_metrics(replace(metrics(1), statistics=names))
    written.add_evaluation(replace(evaluation(1), metrics={"is_success": 0.5}))
    written.flush()
    tables = ProgressImage(folder, ReportSettings())._read_history(tmp_path)
    figure = run_overview.draw_overview("run", Summary(random_score=-4), *tables)
    assert figure.png()
    scores, *panels = figure.axes
    assert (list(scores.lines[-1].get_ydata()), len(panels)) == ([-4, -4], 4 + 8)
    assert [line.get_ydata()[0] for line in panels[4].lines] == [1, 1, 0.5]


def test_a_metric_names_the_score_whose_axis_the_other_metrics_share(tmp_path):
    folder = write_run(tmp_path)
    folder.identity.write_text('{"format_version": 1, "metric_since": 40}')
    written = history.History(folder)
    written.add_episodes(episodes(1, 4))
    written.add_metrics(replace(metrics(4), statistics={"fuel": 2, "success": 1, "return": -7}))
    written.flush()
    tables = ProgressImage(folder, ReportSettings())._read_history(tmp_path)
    scores, *panels = run_overview.draw_overview("run", Summary(score_metric="success"), *tables).axes
    assert (scores.get_ylabel(), list(scores.lines[0].get_xdata())) == ("success", [3, 4])
    assert [panel.get_title("left") for panel in panels[4:]] == ["return", "fuel"]
    for panel in panels[4:]:
        assert (panel.get_xlim(), list(panel.lines[0].get_xdata())) == (scores.get_xlim(), [4])
        assert list(panel.get_position().intervalx) == list(scores.get_position().intervalx)


@pytest.mark.filterwarnings("error")
def test_a_run_with_no_history_and_an_odd_name_gets_a_picture(tmp_path):
    folder = RunFolder(tmp_path / "$x^$")
    folder.path.mkdir()
    ProgressImage(folder, ReportSettings()).on_end(Status(state="failed"))
    with Image.open(folder.picture) as image:
        assert image.size == (1100, 700)


def test_a_slow_drawing_holds_nothing_up_and_none_queues_behind_it(tmp_path, drawings):
    picture = ProgressImage(folder := RunFolder(tmp_path), ReportSettings(picture_seconds=10))
    for second in range(100):
        picture.on_status(Status(seconds=second))
    assert not folder.picture.exists()
    drawings.go.set()
    wait_for(lambda: picture.on_status(Status(seconds=11)) or folder.picture.exists())
    picture.on_end(Status(seconds=100))
    assert drawings.ages == [10, 100]
    assert folder.picture.read_bytes() == b"100"


def test_without_an_interval_only_the_end_is_drawn(tmp_path, drawings):
    drawings.go.set()
    picture = ProgressImage(RunFolder(tmp_path), ReportSettings(picture_seconds=None))
    for second in (0, 1000):
        picture.on_status(Status(seconds=second))
    picture.on_end(Status(seconds=1001))
    assert drawings.ages == [1001]


@pytest.mark.parametrize(("state", "ages"), [("finished", [1]), ("failed", [1, 2])])
def test_the_end_is_drawn_during_the_last_checkpoint_and_again_if_that_fails(tmp_path, drawings, state, ages):
    picture = ProgressImage(folder := RunFolder(tmp_path), ReportSettings())
    picture.on_last_checkpoint(Status(seconds=1, state="finished"))
    drawings.go.set()
    picture.on_end(Status(seconds=2, state=state))
    assert (drawings.ages, folder.picture.read_text()) == (ages, str(ages[-1]))


def test_a_picture_that_cannot_be_written_is_only_a_warning(tmp_path, drawings, caplog):
    drawings.go.set()
    ProgressImage(RunFolder(tmp_path / "gone"), ReportSettings()).on_end(Status())
    assert "Cannot draw" in caplog.text


def test_downsampling_keeps_evenly_spaced_rows_and_the_last(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "PART_ROWS", 100)
    monkeypatch.setattr(history, "PART_SECONDS", 0)
    writer = history.History(folder := RunFolder(tmp_path))
    downsampled = DownsampledHistory(folder.episodes, EpisodeRecord, limit=20)
    for first in range(1, 1000, 37):
        writer.add_episodes(episodes(first, first + 36))
        writer.write()
        assert downsampled.read()["episode"][-1].as_py() == first + 36
    assert downsampled.read()["episode"].to_pylist() == [*range(1, 1000, 64), 999]


def test_a_notebook_gets_outputs_that_update_in_place(tmp_path, monkeypatch, drawings):
    drawings.go.set()
    assert not in_notebook()
    shown = []
    monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setattr("IPython.display.display", lambda data, **options: shown.append(data | options))
    for _ in range(2):
        (plot,) = reporters_for(RunFolder(tmp_path), ReportSettings(picture=False, tensorboard=False))
        assert isinstance(plot, NotebookPlot)
        plot.on_status(Status(seconds=0))
        plot.on_end(Status(seconds=1))
    assert [output["update"] for output in shown] == [False, True, False] * 2
    assert len({output["display_id"] for output in shown}) == 4
    assert base64.b64decode(shown[-1]["image/png"]) == b"1"


def test_the_default_reporters(tmp_path):
    kinds = [type(reporter).__name__ for reporter in reporters_for(RunFolder(tmp_path), ReportSettings())]
    assert kinds == ["StatusLines", "TensorBoard", "ProgressImage"]


def test_pictures_and_events_follow_a_folder_that_has_moved(tmp_path):
    folder, old, new = RunFolder(tmp_path / "old"), tmp_path / "old", tmp_path / "new"
    for path in (old, new):
        path.mkdir()
    for reporter in reporters_for(folder, ReportSettings(progress="quiet"), lambda: folder.point_to(new)):
        folder.point_to(old)
        reporter.on_end(Status())
    assert list(old.iterdir()) == []
    assert {path.name for path in new.iterdir()} == {"progress.png", "tensorboard"}
