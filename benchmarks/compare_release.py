"""Time a released commit and the working tree on the same cases, and print a Markdown table.

python benchmarks/compare_release.py TASK_DIRECTORY [PATTERN ...] [--commit bc4ab05] [--relax-python PYTHON]

TASK_DIRECTORY contains heloc_task.py, and the data files are in its sibling directory `data`. A PATTERN is a
glob or a prefix of case names, such as `transform/dnn` or `*/100000`; `--list` prints the names. Without a
pattern, all cases run except the optional ones.

Each case runs in a new process for each version. Times are warm and the minimum of several calls, except for
`first_call`. The speedup is the baseline's CPU time divided by the working tree's.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY = BENCHMARK_DIRECTORY.parent
WORKER = BENCHMARK_DIRECTORY / "release_cases.py"

Measurements = dict[str, dict[str, Any]]  # by row label: `cpu_seconds`, `wall_seconds` and `quality`


def run_git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=REPOSITORY, stdout=subprocess.PIPE, check=True).stdout


def unpack_commit(commit: str, output_directory: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(run_git("archive", commit, "skdce"))) as archive:
        archive.extractall(output_directory, filter="data")


def run_worker(source_directory: Path, request: dict[str, Any]) -> Any:
    """Return the worker's response to `request`, with skdce imported from `source_directory`."""
    process = subprocess.run(
        [sys.executable, WORKER, json.dumps(request | {"source_directory": str(source_directory)})],
        env=os.environ | {"PYTHONPATH": str(source_directory)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(process.stdout.splitlines()[-1])


def measure_baseline(
    source_directory: Path, commit: str, request: dict[str, Any], cache_path: Path | None
) -> Measurements:
    """Return the baseline's measurements, from the JSON file `cache_path` if it has them."""
    cache = json.loads(cache_path.read_text()) if cache_path and cache_path.exists() else {}
    key = json.dumps([commit, request, os.environ.get("OMP_NUM_THREADS")])
    if key not in cache:
        cache[key] = run_worker(source_directory, request)
        if cache_path:
            cache_path.write_text(json.dumps(cache, indent=1))
    return cache[key]


def matches_pattern(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")


def format_value(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_comparison(label: str, baseline: dict[str, Any], current: dict[str, Any]) -> None:
    print_row(
        label,
        *(f"{side[key]:.3g}" for key in ("cpu_seconds", "wall_seconds") for side in (baseline, current)),
        f"{baseline['cpu_seconds'] / current['cpu_seconds']:.2f}",
        "; ".join(
            f"{key} {format_value(value)} → {format_value(current['quality'][key])}"
            for key, value in baseline["quality"].items()
        ),
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task_directory", type=Path)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--list", action="store_true", help="print the selected case names and exit")
    parser.add_argument("--optional", action="store_true", help="let patterns select optional cases too")
    parser.add_argument("--commit", default="bc4ab05", help="the baseline")
    parser.add_argument("--repeats", type=int, default=3, help="maximum number of timed calls")
    parser.add_argument("--seeds", type=int, default=5, help="number of seeds for `paper` and `opaque`")
    parser.add_argument("--max-rows", type=int, default=sys.maxsize, help="row limit, for a smoke test")
    parser.add_argument("--baseline-cache", type=Path, help="JSON file that stores the baseline's results")
    parser.add_argument("--relax-python", help="an interpreter with jax-relax, to add ReLax as a baseline")
    arguments = parser.parse_intermixed_args()
    if not (arguments.task_directory / "heloc_task.py").is_file():
        parser.error(f"task_directory={arguments.task_directory} does not contain heloc_task.py")
    if min(arguments.repeats, arguments.seeds, arguments.max_rows) < 1:
        parser.error("--repeats, --seeds and --max-rows must be positive")
    return arguments


def select_cases(patterns: list[str], include_optional: bool) -> list[str]:
    """Return the case names that match `patterns`. An optional case is also selected by its full name."""
    names = [
        name
        for name, is_optional in run_worker(REPOSITORY, {}).items()
        if include_optional or not is_optional or name in patterns
    ]
    for pattern in patterns:
        if not any(matches_pattern(name, pattern) for name in names):
            raise SystemExit(f"No case matches {pattern!r}. `--list --optional` prints all names.")
    return [name for name in names if any(matches_pattern(name, pattern) for pattern in patterns or ["*"])]


def main() -> None:
    arguments = parse_arguments()
    names = select_cases(arguments.patterns, arguments.optional)
    if arguments.list:
        print(*names, sep="\n")
        return
    commit = run_git("rev-parse", "--short", f"{arguments.commit}^{{commit}}").decode().strip()
    settings = {
        "task_directory": str(arguments.task_directory.resolve()),
        "repeat_count": arguments.repeats,
        "seed_count": arguments.seeds,
        "max_row_count": arguments.max_rows,
    }
    time_headers = [f"{clock} s, {side}" for clock in ("CPU", "Wall") for side in (commit, "working tree")]
    print_row("Case", *time_headers, "CPU speedup", f"Quality, {commit} → working tree")
    print_row(*["---"] * 7)
    failed_names = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        unpack_commit(commit, release_directory := Path(temporary_directory))
        for name in names:
            request = {"case": name, "settings": settings}
            try:
                baseline = measure_baseline(release_directory, commit, request, arguments.baseline_cache)
                current = run_worker(REPOSITORY, request)
                for label in baseline:
                    print_comparison(name + label, baseline[label], current[label])
                if name == "relax/unconstrained" and arguments.relax_python:
                    peer = run_worker(REPOSITORY, request | {"relax_python": arguments.relax_python})
                    print_comparison(f"{name}, ReLax as the baseline", peer[""], current[""])
            except subprocess.CalledProcessError as error:
                print_row(name, *["-"] * 5, f"a worker exited with status {error.returncode}")
                failed_names.append(name)
    if failed_names:
        raise SystemExit(f"Failed cases: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
