import os

import pytest
from hypothesis import settings

from tests.support import DATA, require

settings.register_profile("volley", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("volley")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


@pytest.fixture(scope="session")
def data():
    """The folder of real checkpoints and Unity recordings, which are other people's and not committed."""
    require(DATA.is_dir(), f"no test data at {DATA}; set VOLLEY_TEST_DATA")
    return DATA
