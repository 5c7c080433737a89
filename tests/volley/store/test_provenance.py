"""What a run records of its git commit, files and packages, and what a resume makes of changes to those."""

import json
import logging
import shutil
import subprocess
from importlib import metadata

import pytest

from actors.envs.settings import EnvSettings
from tests.volley.store.test_resuming import learn, resumed, started
from volley.cli import control
from volley.store.env_code import env_code
from volley.store.provenance import Provenance
from volley.store.reader import load_run
from volley.store.records import Status

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def git(folder, *arguments):
    author = ("-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false")
    return subprocess.check_output(["git", "-C", folder, *author, *arguments], text=True).strip()


def commit(project, file, text):
    (project / file).write_text(text)
    git(project, "add", file)
    git(project, "commit", "--quiet", "--message", file)
    return git(project, "rev-parse", "HEAD")


def install(project, version):
    (info := project.parent / "site" / "toy_engine-0.dist-info").mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Name: toy_engine\nVersion: {version}\n")


@pytest.fixture
def project(tmp_path, monkeypatch, caplog):
    """A repository with a game, and a run of it that has a best policy."""
    (project := tmp_path / "project").mkdir()
    git(project, "init", "--quiet")
    git(project, "remote", "add", "origin", "https://me:secret@example.com/game.git")
    commit(project, "game.py", "import json, toy_engine, rules")
    commit(project, "rules.py", "import yaml\nPRIZE = 1")
    install(project, "1.0")
    monkeypatch.syspath_prepend(tmp_path / "site")
    with started(project / "run", env={"name": f"{project}/game.py:Game"}) as store:
        learn(store, b"state")
        store.save_summary(Status(state="finished"))
    caplog.set_level(logging.INFO, "volley")
    return project


def test_a_run_records_its_commit_checksum_and_packages_and_no_remote(project, capsys):
    found, head = load_run(project / "run").provenance, git(project, "rev-parse", "HEAD")
    assert (found.git_commit, found.git_dirty) == (head, False)
    assert found.packages == {"toy_engine": "1.0", "PyYAML": metadata.version("PyYAML")}
    assert "example.com" not in (project / "run" / "run.json").read_text()
    control.status(str(project / "run"))
    assert f"git commit   {head[:10]}\nchecksum     {found.checksum[:10]}\n" in capsys.readouterr().out
    control.status(str(project / "run"), as_json=True)
    assert json.loads(capsys.readouterr().out)["provenance"]["git_commit"] == head


@pytest.mark.parametrize(
    ("file", "dirty"), [("rules.py", True), ("toy_engine.py", True), ("notes.md", False)]
)
def test_a_tree_is_dirty_if_its_commit_does_not_have_the_game(project, file, dirty):
    (project / file).write_text("PRIZE = 2")
    assert Provenance.of(env_code(EnvSettings(name=f"{project}/game.py:Game"))).git_dirty == dirty


def test_without_git_there_is_no_commit(project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    found = Provenance.of(env_code(EnvSettings(name=f"{project}/game.py:Game")))
    assert (found.git_commit, found.git_dirty, bool(found.checksum)) == (None, None, True)


def test_a_resume_is_silent_where_nothing_has_changed(project, caplog):
    with resumed(project / "run") as store:
        assert store.metadata.has_best and len(store.metadata.provenance) == 1
    assert "changed" not in caplog.text


def test_a_commit_that_leaves_the_game_alone_is_told_and_keeps_the_scores(project, caplog):
    first, second = git(project, "rev-parse", "HEAD"), commit(project, "README.md", "A game.")
    with resumed(project / "run") as store:
        assert store.metadata.has_best and store.start.window
        assert [each.git_commit for each in store.metadata.provenance] == [first, second]
    assert f"have changed: the git commit, from {first[:10]} to {second[:10]}." in caplog.text


def test_a_commit_that_edits_the_game_changes_its_scores_and_rewards(project, caplog):
    commit(project, "rules.py", "PRIZE = 2")
    with resumed(project / "run") as store:
        assert not store.metadata.has_best and store.resume_point.has_old_rewards
    assert "; the environment's files." in caplog.text


@pytest.mark.parametrize("same_rewards", [False, True])
def test_another_version_of_a_package_changes_the_scores_but_keeps_replay(project, caplog, same_rewards):
    install(project, "2.0")
    with resumed(project / "run", same_rewards=same_rewards) as store:
        assert (store.metadata.has_best, store.resume_point.has_old_rewards) == (same_rewards, False)
    assert "toy_engine, from 1.0 to 2.0" in caplog.text
    assert load_run(project / "run").packages["toy_engine"] == "2.0"


@pytest.mark.parametrize(
    ("edited", "same_rewards", "keeps_scores"),
    [("DEPTH = 2", False, False), ("DEPTH = 2", True, True), ("DEPTH = 1  # Enough.", False, True)],
)
def test_an_edited_bot_changes_the_scores_against_it(project, caplog, edited, same_rewards, keeps_scores):
    (project / "bots.py").write_text("import search")
    (project / "search.py").write_text("DEPTH = 1")
    with started(project / "games", opponents=["random", f"{project}/bots.py:act"]) as store:
        learn(store, b"state")
    (project / "search.py").write_text(edited)
    with resumed(project / "games", same_rewards=same_rewards) as store:
        assert (store.metadata.has_best, store.resume_point.has_old_rewards) == (keeps_scores, False)
    assert ("The code of bots.py:act changed" not in caplog.text) == keeps_scores


def test_where_the_game_cannot_be_seen_any_commit_changes_the_scores(project, monkeypatch):
    monkeypatch.chdir(project)
    with started(project / "editor", env={"name": "editor"}) as store:
        learn(store, b"state")
    commit(project, "Agent.cs", "")
    with resumed(project / "editor") as store:
        assert not store.metadata.has_best
