import json
import subprocess
import sys
from pathlib import Path

WITHOUT_RAY_AND_PREFECT = """
import runpy, sys
sys.modules.update(ray=None, prefect=None)
sys.argv[1:] = ["--rehearse", "--json"]
runpy.run_path("gpu.py", run_name="__main__")
"""


def test_the_gpu_benchmark_runs_through_without_ray_or_prefect():
    folder = Path(__file__).parents[2] / "benchmarks"
    done = subprocess.run([sys.executable, "-c", WITHOUT_RAY_AND_PREFECT], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [each["case"] for each in json.loads(done.stdout)] == ["base-512", "modern-base-1024", "large-512"]
    assert done.stderr.count("the loss is off by 0.00%, the gradient by 0.00%") == 2
