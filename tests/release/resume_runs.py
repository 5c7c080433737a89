"""Resumes runs one after another for `test_resumed_runs.py`, in a process of its own.

The argument is a JSON list of jobs. Each has a run `folder`, the `settings` to change, and `beyond`: the
figures of the status that must be passed before the run is stopped. The names that the last status offered
are written to `status-members.json`.
"""

import json
import sys
from pathlib import Path

import volley


def resume(folder, settings, beyond):
    def far_enough(status):
        assert isinstance(status, volley.Status)
        Path("status-members.json").write_text(json.dumps(dir(status)))
        return all(getattr(status, name) > figure for name, figure in beyond.items())

    volley.resume(folder, callback=far_enough, **settings)


if __name__ == "__main__":
    for job in json.loads(sys.argv[1]):
        resume(**job)
