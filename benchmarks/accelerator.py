"""Time the same jobs on JAX's default accelerator and on the machine's own CPU, in one run.

python benchmarks/accelerator.py TASK_DIRECTORY [--jobs dnn:1000000 logistic_rate:100000]

TASK_DIRECTORY holds heloc_task.py. Times are warm wall seconds.
"""

import argparse
import warnings
from pathlib import Path

import jax
from common import show
from release_jobs import build_heloc_job
from timing import time_call, time_warm_calls

JOBS = ["dnn:54", "dnn:5000", "dnn:100000", "dnn:1000000", "network_rate:100000", "wide_network_rate:1000000"]


def measure_job(task_directory: Path, name: str) -> dict[str, str]:
    model_name, row_count = name.split(":")
    cells = {}
    for device in (jax.devices("cpu")[0], jax.devices()[0]):
        with jax.default_device(device):
            explainer, X, score_rows = build_heloc_job(task_directory, model_name, int(row_count))
            first_times, rows = time_call(lambda explainer=explainer, X=X: explainer.fit_transform(X))
            cells[f"first call, {device.platform}"] = f"{first_times['wall_seconds']:.3g}"
            for method in ("fit_transform", "transform", "certify"):
                function = getattr(explainer, method)
                times, _ = time_warm_calls(lambda function=function, X=X: function(X), 1)
                cells[f"{method}, {device.platform}"] = f"{times['wall_seconds']:.3g}"
            cells[f"objective, {device.platform}"] = f"{score_rows(rows)['objective']:.3g}"
    return dict(sorted(cells.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task_directory", type=Path)
    parser.add_argument("--jobs", nargs="+", default=JOBS, help="each as MODEL:ROW_COUNT")
    arguments = parser.parse_args()
    if jax.default_backend() == "cpu":
        parser.error("JAX found no accelerator")
    warnings.simplefilter("ignore")
    for name in arguments.jobs:
        show({name: measure_job(arguments.task_directory, name)}, "job")


if __name__ == "__main__":
    main()
