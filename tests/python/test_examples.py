import subprocess
import sys

import pytest

from examples.python import minilm


def test_minilm_agrees_with_pytorch():
    done = subprocess.run([sys.executable, minilm.__file__], capture_output=True, text=True)
    if done.returncode == minilm.NO_MODEL:
        pytest.skip(done.stderr.splitlines()[-1])
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(": agrees") == 3
