import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import volley
from tests.volley.store.sample_runs import files
from tests.volley.sweeps.samples import begin, finish
from volley.reports.plots.sweep_bands import draw_bands
from volley.store.records import CurriculumStatus, LessonStart, Summary
from volley.sweeps.results import rank
from volley.sweeps.tables import legend_label, ranked_text, trial_table


def order(ranking):
    return [(row.rank, row.combination.label) for row in ranking.rows]


def test_a_finished_sweep_is_ranked_again_without_training(tmp_path):
    trials = begin(tmp_path, "init='[b]$x^$',plain", max_seconds=5)
    for trial, score in zip(trials, (1, 10, 3, 20), strict=True):
        finish(trial, score, best_evaluation=100 - score, metrics={"hits": 2 * score})
    before = [files(trial.path) for trial in trials]
    sweep = volley.sweep(
        "Pendulum-v1", {"init": ["[b]$x^$", "plain"]}, seeds=2, run_dir=tmp_path, max_seconds=5
    )
    assert [line.split() for line in str(sweep).splitlines()[:3]] == [
        ["rank", "init", "mean", "sd", "lowest", "highest", "seeds"],
        ["1", "plain", "15.00", "7.07", "10.00", "20.00", "2"],
        ["2", "[b]$x^$", "2.00", "1.41", "1.00", "3.00", "2"],
    ]
    assert (sweep.best, sweep.unfinished) == ({"run.init": "plain"}, [])
    assert pq.read_table(tmp_path / "results.parquet").to_pylist() == sweep.results.to_pylist()
    for row in sweep.results.to_pylist():
        assert sweep.runs[row["trial"]].summary.final_evaluation == row["final_evaluation"]
        assert row["metrics"] == [("hits", 2 * row["final_evaluation"])]
    assert (tmp_path / "results.png").is_file()
    assert [files(trial.path) for trial in trials] == before


def test_only_finished_trials_count_and_the_others_are_named(tmp_path):
    trials = begin(tmp_path, "gamma=0.1,0.2,0.3")
    finish(trials[0], 99, state="stopped")
    finish(trials[1], 5)
    finish(trials[2], None)
    finish(trials[3], 99, state="running")
    finish(trials[4], 99)
    (trials[4].path / "summary.json").write_text("{")
    ranking = rank(trials, {trials[5].name: "Traceback:\n  here\nValueError: [no]"})
    assert order(ranking) == [(1, "gamma=0.2"), (None, "gamma=0.1"), (None, "gamma=0.3")]
    states = ["finished", "failed", "stopped", "stopped", "finished", "failed"]
    assert trial_table(ranking)["state"].to_pylist() == states
    text = ranked_text(ranking)
    assert text.splitlines()[1].endswith("1 of 2")
    for said in ("is damaged", "ValueError: [no]", "gamma=0.3-seed0 ended without", "4 of 6 trials"):
        assert said in text


@pytest.mark.parametrize(
    ("past_target", "targets", "expected"),
    [
        (False, (9, 9, 9), ["0.2", "0.1", "0.3"]),
        (True, (9, 9, 9), ["0.3", "0.1", "0.2"]),
        (False, (9, 8, 9), ["0.3", "0.1", "0.2"]),
    ],
)
def test_time_ranks_trials_that_stop_at_one_target(tmp_path, past_target, targets, expected):
    trials = begin(tmp_path, "gamma=0.1,0.2,0.3")
    for trial, score, seconds, target in zip(
        trials, (11, 10, 12) * 2, (30, 10, 1, 50, 20, None), targets * 2, strict=True
    ):
        finish(trial, score, seconds, {"past_target": past_target}, target=target)
    ranking = rank(trials, {})
    assert [row.combination.choices[0].text for row in ranking.rows] == expected
    assert "2 of 2  40.0 s ± 14.1 s" in ranked_text(ranking)


@pytest.mark.parametrize(("measure", "said"), [("elo", "Elo rating"), ("mean_score", "with noise")])
def test_without_evaluations_the_table_says_what_ranks_instead(tmp_path, measure, said):
    trials = begin(tmp_path, "gamma=0.1,0.2", seeds=1)
    for value, trial in enumerate(trials):
        finish(trial, None, **{"mean_score": -value} | {measure: value})
    ranking = rank(trials, {})
    assert order(ranking) == [(1, "gamma=0.2"), (2, "gamma=0.1")]
    assert said in ranked_text(ranking)


@pytest.mark.parametrize(("updates", "said"), [((0, 64), ["1 of 3 trials"]), ((64, 64), [])])
def test_the_table_says_how_many_finished_trials_learnt_nothing(tmp_path, updates, said):
    trials = begin(tmp_path, seeds=3)
    for trial, made in zip(trials, updates, strict=False):
        finish(trial, 1, updates=made)
    assert re.findall(r"learnt nothing: (.*?)\.", ranked_text(rank(trials, {}))) == said


def in_lesson(lesson, lessons=3):
    starts = (LessonStart("", 0, 0, 0.0),) * lesson
    return {"env.kwargs.pay": CurriculumStatus(lesson, lessons, "", 4, starts)}


def test_a_later_lesson_ranks_above_any_score_in_an_earlier_one(tmp_path):
    trials = begin(tmp_path, "gamma=0.1,0.2,0.3,0.4", max_seconds=5)
    ends = [(1, 99), (3, 8), (3, 1), (3, 2), (1, 99), (2, 50), (3, 1), (3, 2)]
    for trial, (lesson, score) in zip(trials, ends, strict=True):
        finish(trial, score, curricula=in_lesson(lesson))
    sweep = volley.sweep(
        "Pendulum-v1", {"gamma": [0.1, 0.2, 0.3, 0.4]}, seeds=2, run_dir=tmp_path, max_seconds=5
    )
    assert [re.split("  +", line)[:4] for line in str(sweep).splitlines()[:5]] == [
        ["rank", "gamma", "lesson", "mean"],
        ["1", "0.4", "3 of 3", "2.00"],
        ["2", "0.3", "3 of 3", "1.00"],
        ["3", "0.2", "2 to 3 of 3", "8.00"],
        ["4", "0.1", "1 of 3", "99.00"],
    ]
    assert sweep.best == {"learner.gamma": 0.4}
    last = sweep.results.to_pylist()[-1]
    assert (last["rank"], last["lessons"]) == (4, [("env.kwargs.pay", 1)])
    assert legend_label(rank(trials, {}).rows[-1]) == "4. lesson 1 of 3: gamma=0.1"


def test_a_curriculum_is_ranked_against_its_last_lesson_alone(tmp_path):
    lessons = "{curriculum: [{value: 1, until: {score: 1}}, {value: 8}]}"
    trials = begin(tmp_path, f"parameters.wall=8.0,{lessons}", seeds=1)
    finish(trials[0], 1)
    finish(trials[1], 2, curricula=in_lesson(2, 2))
    assert rank(trials, {}).best == trials[1].combination


@pytest.mark.parametrize(
    "varied",
    ["kwargs.pay=1,9", "parameters.wall=1,9", "max_episode_steps=1,9", "behaviours.a.reduction=mean,sum"],
)
@pytest.mark.parametrize(
    ("gammas", "ranked"), [("0.1,0.2", [(1, 2), (2, 1), (1, 4), (2, 3)]), ("0.1", [(None, 1), (None, 2)])]
)
def test_scores_that_mean_different_things_are_not_ranked_together(tmp_path, varied, gammas, ranked):
    trials = begin(tmp_path, varied, f"gamma={gammas}", seeds=1)
    for score, trial in enumerate(trials, 1):
        finish(trial, score)
    ranking = rank(trials, {})
    assert [(row.rank, row.scores.mean) for row in ranking.rows] == ranked
    assert ranking.best is None
    assert f"each value of {varied.partition('=')[0]}, so" in ranked_text(ranking)


def test_a_metric_ranks_different_rewards_against_each_other(tmp_path):
    trials = begin(tmp_path, "kwargs.shaping=0,1", seeds=1)
    for trial, score in zip(trials, (0.2, 0.9), strict=True):
        finish(trial, score, score_metric="success")
    ranking = rank(trials, {})
    assert ranking.best.values == {"env.kwargs.shaping": 1}
    assert "the metric success, and not returns.\nThe ranking is fair only if no" in ranked_text(ranking)


def test_several_behaviours_score_their_mean(tmp_path):
    [trial] = begin(tmp_path, seeds=1)
    finish(trial, 1, behaviours={"a": Summary(final_evaluation=1), "b": Summary(final_evaluation=4)})
    [row] = trial_table(rank([trial], {})).to_pylist()
    assert (row["final_evaluation"], row["behaviour_evaluations"]) == (2.5, [("a", 1), ("b", 4)])


@pytest.mark.parametrize(
    ("values", "column"),
    [
        ("1,2.5,null", [1.0, 2.5, None]),
        ("[1],[2,3]", [[1], [2, 3]]),
        ("1,true", ["1", "true"]),
        ("1,[1]", ["1", "[1]"]),
        ("[1],1", ["[1]", "1"]),
        ("ab,[a]", ["ab", '["a"]']),
        ("[a],ab", ['["a"]', "ab"]),
        ("{},{a: 1}", ["{}", '{"a":1}']),
        (f"1,{2**70}", ["1", str(2**70)]),
    ],
)
def test_a_varied_column_has_its_values_type_or_else_text(tmp_path, values, column):
    table = trial_table(rank(begin(tmp_path, f"kwargs.a={values}", seeds=1), {}))
    pq.write_table(table, pa.BufferOutputStream())
    assert table["env.kwargs.a"].to_pylist() == column


def test_the_picture_has_a_band_for_each_combination(tmp_path):
    trials = begin(tmp_path, "gamma=0.1,0.2")
    for trial in trials:
        finish(trial, 1)
    runs = [volley.load_run(trial.path) for trial in trials]
    figure = draw_bands([("_$x^$", runs[::2]), ("b", runs[1::2]), ("never ran", [])], "$^$")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_$x^$", "b"]
    heights = [band.get_paths()[0].vertices[:, 1] for band in figure.axes[0].collections]
    assert [(each.min(), each.max()) for each in heights] == [(0, 4), (0, 4)]
    assert figure.png()
    assert draw_bands([("never ran", [])], "") is None
