import os
from pathlib import Path

import numpy as np
import pytest
from simulator import LIBRARY


@pytest.fixture
def random():
    return np.random.default_rng(0)


def pytest_sessionfinish():
    if tally := os.environ.get("PLUMB_SIM_TALLY"):
        forms = LIBRARY.forms_run().decode().splitlines()
        Path(tally).write_text("".join(f"peer form\t{form}\t1\n" for form in forms))
