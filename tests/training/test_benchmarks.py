import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bert_core.settings import TrainSettings
from tests.support.training import CPU
from training.engine.step_runner import STEPS_AHEAD
from training.model.kernels.attention import Attention

FOLDER = Path(__file__).parents[2] / "benchmarks"
WITHOUT_RAY_AND_PREFECT = """
import runpy, sys
sys.modules.update(ray=None, prefect=None)
sys.argv[1:] = ["--rehearse", "--json"]
runpy.run_path("gpu.py", run_name="__main__")
"""


@pytest.mark.slow
def test_the_gpu_benchmark_runs_through_without_ray_or_prefect():
    done = subprocess.run([sys.executable, "-c", WITHOUT_RAY_AND_PREFECT], cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [each["case"] for each in json.loads(done.stdout)] == ["base-512", "modern-base-1024", "large-512"]
    checked = re.findall(r"on ([\d,]+) tokens: the loss is off by 0.00%, and the worst gradient by 0.0", done.stderr)
    assert [int(tokens.replace(",", "")) >= 16_000 for tokens in checked] == [True, True]


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module("gpu")


@pytest.mark.parametrize("case", ["base-512", "modern-base-1024"])
def test_the_gpu_benchmark_refuses_an_attention_that_gives_queries_and_keys_no_gradient(gpu, case, monkeypatch, capsys):
    attend = Attention.attend

    def broken(self, query, key, *others):
        return attend(self, query.detach() + 0 * query, key.detach() + 0 * key, *others)

    monkeypatch.setattr(Attention, "attend", broken)
    monkeypatch.setattr(gpu, "CHECKED_TOKENS", 1500)
    with pytest.raises(SystemExit, match="more than rounding"):
        gpu.check_numbers(case, gpu.toy_cases()[case], TrainSettings(compile=False), CPU)
    assert re.search(r"off by 0.00%, and the worst gradient by 100.00%, that of .*(quer|key)", capsys.readouterr().err)


def test_most_timed_steps_of_the_gpu_benchmark_lie_beyond_the_loaders_lead(gpu):
    assert gpu.STEPS_PER_ROUND >= 5 * STEPS_AHEAD
