"""The histogram tests catch bugs planted in a copy of the package, whose cache must not hide the edits."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import boltzsim

SCRIPT = """
import boltzsim, histograms as h, naive
model = naive.small_models()["ising"]
print(boltzsim.__file__)
found = h.gibbs_p_value(model, 1.5), h.tempering_p_value(model, [1, 3]), h.ais_p_value(model, 1.5)
print(*(p > h.FALSE_ALARM for p in found))
"""


def test_planted_bugs_fail_the_histogram_tests_and_no_stale_code_runs(tmp_path):
    package = tmp_path / "boltzsim"
    shutil.copytree(Path(boltzsim.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[1])])}

    def verdicts():
        run = subprocess.run(
            [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert run.stdout.startswith(str(package)), run.stderr
        return run.stdout.splitlines()[1]

    def plant(name, right, wrong):
        source = (package / "kernels" / name).read_text()
        assert source.count(right) == 1
        (package / "kernels" / name).write_text(source.replace(right, wrong))

    plant("sweeps/tempering.py", "block.energy[cold] - block.energy[hot]", "block.energy[hot] - block.energy[cold]")
    plant("sweeps/annealing.py", "- beta_change * block.energy", "- 0.9 * beta_change * block.energy")
    assert verdicts() == "True False False"
    assert list(package.rglob("*run_ladders*.nbc"))
    # This edit is to a helper's file: numba alone would go on serving the loop that it cached above.
    plant("simd/randomness.py", "GAIN = 2 / np.log(2)", "GAIN = 1 / np.log(2)")
    assert verdicts() == "False False False"
