"""bench/plans/fit.py, on made-up times."""

import re
import subprocess
import sys
from pathlib import Path

import plumb

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = Path(plumb.__file__).parents[2] / "lib/libplumb_estimates.so"
HEAD = "problem,loop,tile_m,tile_n,stages,cluster_m,cluster_n,cluster_k,swap,repack_a,repack_b,permute,splits,ways,us\n"


def fit(tmp_path, rows, *options):
    (tmp_path / "times.csv").write_text(HEAD + "".join(rows))
    command = [sys.executable, ROOT / "bench/plans/fit.py", tmp_path / "times.csv", "--library", LIBRARY, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_fit_follows_a_slower_gpu_and_leaves_the_rest(tmp_path):
    rows = [f"m=2048 n=2048 k={k},0,128,256,4,1,1,1,0,0,0,0,1,1,{5 + k / 50}\n" for k in (512, 1024, 4096, 16384)]
    text = fit(tmp_path, rows).stdout
    before, after = map(float, re.findall(r"miss by ([\d.]+)%", text))
    assert after < 5 < 20 < before
    assert "double ffma_slowdown = 8.7;" in text


def test_kept_constants_stay(tmp_path):
    rows = [f"m=2048 n=2048 k={k},0,128,256,4,1,1,1,0,0,0,0,1,1,{5 + k / 50}\n" for k in (512, 16384)]
    assert "double cycles = 1.66e+03;" not in fit(tmp_path, rows).stdout
    assert "double cycles = 1.66e+03;" in fit(tmp_path, rows, "--keep", "launch|cycles").stdout


def test_a_row_that_is_no_candidate_is_refused(tmp_path):
    assert "no such candidate" in fit(tmp_path, ["m=64 n=64 k=64,0,128,17,4,1,1,1,0,0,0,0,1,1,3\n"]).stderr
