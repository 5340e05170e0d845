"""The worker of `compare_release.py`: run the case that a JSON request names, and print JSON.

A request without a case returns, for each case name, whether the case is optional.
"""

import json
import resource
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import surface
from common import Meter
from compare_release import Measurements
from release_jobs import Job, build_crossing_job, build_heloc_job, build_mixed_job, build_paper_job
from timing import time_call, time_warm_calls

import skdce

LARGE_MODELS = ["dnn", "logistic_rate", "network_rate"]
OPTIONAL_MODELS = ["rbf", "svm", "wide_network_rate"]
MIXED_TABLES = ["mlc_churn", "hotel_rates", "loans_full_schema"]
OPTIONAL_TABLES = ["ames"]
RELAX_ROW_COUNT = 50_000


class Settings(NamedTuple):
    task_directory: Path
    repeat_count: int
    seed_count: int
    max_row_count: int

    def limit_rows(self, row_count: int | None) -> int | None:
        return row_count and min(row_count, self.max_row_count)


def get_peak_gibibytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def measure_job(job: Job, method_name: str, settings: Settings) -> Measurements:
    if method_name == "transform":
        job.explainer.fit(job.X)
    times, rows = time_warm_calls(partial(getattr(job.explainer, method_name), job.X), settings.repeat_count)
    memory = {"peak GiB": round(get_peak_gibibytes(), 2)}
    return {"": times | {"quality": job.score_rows(rows) | memory}}


def measure_large(method_name: str, model_name: str, row_count: int, settings: Settings) -> Measurements:
    job = build_heloc_job(settings.task_directory, model_name, settings.limit_rows(row_count))
    return measure_job(job, method_name, settings)


def measure_mixed(table_name: str, settings: Settings) -> Measurements:
    return measure_job(build_mixed_job(table_name, settings.limit_rows(100_000)), "fit_transform", settings)


def measure_crossing(is_constrained: bool, settings: Settings) -> Measurements:
    job = build_crossing_job(settings.task_directory, settings.limit_rows(RELAX_ROW_COUNT), is_constrained)
    return measure_job(job, "fit_transform", settings)


def measure_relax(interpreter: str, settings: Settings) -> Measurements:
    job = build_crossing_job(settings.task_directory, settings.limit_rows(RELAX_ROW_COUNT), False)
    with tempfile.TemporaryDirectory() as temporary_directory:
        np.save(rows_path := Path(temporary_directory) / "rows.npy", job.X)
        script = Path(__file__).with_name("relax_job.py")
        command = [interpreter, script, settings.task_directory, rows_path, str(settings.repeat_count)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        return {"": json.loads(output.splitlines()[-1]) | {"quality": job.score_rows(np.load(rows_path))}}


def aggregate_seeds(samples: list[tuple[dict[str, float], dict[str, float]]]) -> Measurements:
    """Return the medians of (times, quality) pairs, and the maximum sw2 if the quality includes it."""
    times, quality = (pd.DataFrame(list(rows)) for rows in zip(*samples))
    maximum = {"max sw2": quality.sw2.max()} if "sw2" in quality else {}
    return {"": times.median().to_dict() | {"quality": quality.median().to_dict() | maximum}}


def measure_paper(model_name: str, settings: Settings) -> Measurements:
    job, samples = build_paper_job(settings.task_directory, model_name, None), []
    for seed in range(settings.seed_count):
        job.explainer.set_params(random_state=seed)
        times, rows = time_warm_calls(partial(job.explainer.fit_transform, job.X), settings.repeat_count)
        samples.append((times, job.score_rows(rows)))
    return aggregate_seeds(samples)


def measure_opaque(row_count: int | None, settings: Settings) -> Measurements:
    """Count the rows that a callable around the lightgbm model receives, for each row of X."""
    job, samples = build_paper_job(settings.task_directory, "lightgbm", settings.limit_rows(row_count)), []
    predict = job.explainer.estimator
    for seed in range(settings.seed_count):
        job.explainer.set_params(estimator=(meter := Meter(predict)), random_state=seed)
        times, rows = time_call(partial(job.explainer.fit_transform, job.X))
        samples.append((times, {"model rows a row": meter.rows / len(job.X)} | job.score_rows(rows)))
    return aggregate_seeds(samples)


def measure_first_call(model_name: str, row_count: int | None, settings: Settings) -> Measurements:
    """Time `fit_transform` including compilation. Imports that precede the call are not timed."""
    job = build_heloc_job(settings.task_directory, model_name, settings.limit_rows(row_count))
    times, rows = time_call(partial(job.explainer.fit_transform, job.X))
    return {"": times | {"quality": job.score_rows(rows)}}


def measure_surface(case: surface.Case, settings: Settings) -> Measurements:
    measurements = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        case = case._replace(rows=settings.limit_rows(case.rows))
        workload = surface.build_workload(case, Path(temporary_directory) / "report.html")
        for call_name, call in workload.calls.items():
            times, _ = time_warm_calls(call, settings.repeat_count)
            certificate = workload.explainer.certificate_
            quality = {"reached": bool(certificate.reached), "sw2": float(certificate.sw2)}
            measurements[f", {call_name}"] = times | {"quality": quality if call_name == "fit" else {}}
    return measurements


def build_cases() -> dict[str, Callable[[Settings], Measurements]]:
    cases: dict[str, Callable[[Settings], Measurements]] = {}
    for row_count in (100_000, 1_000_000):
        for method in ("transform", "fit_transform"):
            for model in LARGE_MODELS + OPTIONAL_MODELS:
                cases[f"{method}/{model}/{row_count}"] = partial(measure_large, method, model, row_count)
    for table in MIXED_TABLES + OPTIONAL_TABLES:
        cases[f"mixed/{table}"] = partial(measure_mixed, table)
    for model in ("dnn", "rbf", "svm"):
        cases[f"paper/{model}"] = partial(measure_paper, model)
    for case in surface.CASES:
        cases["surface/{}/{}/{}x{}".format(*case)] = partial(measure_surface, case)
    for model in ("dnn", "logistic_rate"):
        for row_count in (54, 1_000, 5_000):
            sample_size = None if (model, row_count) == ("dnn", 54) else row_count
            cases[f"first_call/{model}/{row_count}"] = partial(measure_first_call, model, sample_size)
    return cases | {
        "relax/unconstrained": partial(measure_crossing, False),
        "relax/defaults": partial(measure_crossing, True),
        "opaque/54": partial(measure_opaque, None),
        "opaque/1000": partial(measure_opaque, 1_000),
    }


def is_optional(case_name: str) -> bool:
    group, subject, *_ = case_name.split("/")
    return group != "paper" and subject in OPTIONAL_MODELS + OPTIONAL_TABLES


def handle_request(request: dict[str, Any]) -> Any:
    source_directory = Path(request["source_directory"]).resolve()
    if Path(skdce.__file__).resolve().parents[1] != source_directory:
        raise RuntimeError(f"skdce was imported from {skdce.__file__}; expected {source_directory}.")
    if "case" not in request:
        return {name: is_optional(name) for name in build_cases()}
    settings = Settings(
        **request["settings"] | {"task_directory": Path(request["settings"]["task_directory"])}
    )
    if "relax_python" in request:
        return measure_relax(request["relax_python"], settings)
    return build_cases()[request["case"]](settings)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(handle_request(json.loads(sys.argv[1]))))
