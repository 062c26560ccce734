import importlib
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from bert_core.settings import Speedup, TrainSettings
from tests.support.training import CPU
from training.engine.step_runner import STEPS_AHEAD
from training.model.kernels import tiled_attention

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
    results = json.loads(done.stdout)
    assert [each["case"] for each in results[:3]] == ["base-512", "modern-base-1024", "large-512"]
    assert {each["speedup"] for each in results[3:]} == {*get_args(Speedup), "own-rows"}
    assert {each["speedup"] for each in results[3:] if each["fell_back"]} == {"cuda-graphs"}
    assert re.search(r"On this device, use --set 'train.speedups=\[[a-z,-]*\]'", done.stderr)
    checked = re.findall(r"on ([\d,]+) tokens: the loss is off by 0.00%, and the worst gradient by 0.0", done.stderr)
    assert [int(tokens.replace(",", "")) >= 16_000 for tokens in checked] == [True, True]


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module("gpu")


@pytest.mark.parametrize("case", ["base-512", "modern-base-1024"])
def test_the_gpu_benchmark_refuses_an_attention_that_gives_queries_and_keys_no_gradient(gpu, case, monkeypatch, capsys):
    attend = tiled_attention._attend

    def broken(heads, *others):
        query, key, value = heads
        return attend((query.detach() + 0 * query, key.detach() + 0 * key, value), *others)

    monkeypatch.setattr(tiled_attention, "_attend", broken)
    monkeypatch.setattr("gpu_numbers.CHECKED_TOKENS", 1500)
    with pytest.raises(SystemExit, match="more than rounding"):
        gpu.check_numbers(case, gpu.toy_cases()[case], TrainSettings(compile=False), CPU)
    assert re.search(r"off by 0.00%, and the worst gradient by 100.00%, that of .*(quer|key)", capsys.readouterr().err)


def test_most_timed_steps_of_the_gpu_benchmark_lie_beyond_the_loaders_lead(gpu):
    assert gpu.STEPS_PER_ROUND >= 5 * STEPS_AHEAD


@pytest.mark.parametrize(
    ("ratios", "expected"),
    [
        ([("joined-layers", 1.05), ("fused-projections", 1.01)], ["joined-layers"]),
        ([("attention-dropout", 1.4), ("attention-dropout", 0.9)], []),
        ([("cuda-graphs", 1.3), ("cuda-graphs", 1.0), ("less-filler", 1.05)], ["cuda-graphs"]),
        ([("cuda-graphs", 1.03), ("less-filler", 1.08), ("own-rows", 3)], ["less-filler"]),
    ],
)
def test_a_speedup_is_kept_if_it_gains_somewhere_and_loses_nowhere(gpu, ratios, expected):
    results = [{"speedup": name, "ratio": ratio, "fell_back": False} for name, ratio in ratios]
    worth_keeping = importlib.import_module("gpu_speedups").worth_keeping
    assert worth_keeping(results) == expected
    assert worth_keeping([each | {"fell_back": True} for each in results]) == []
