"""CPU and wall timers. This module imports only the standard library, so a peer's interpreter can use it."""

import time
from collections.abc import Callable
from typing import Any

TIME_BUDGET_SECONDS = 20  # no further repeat starts once the timed calls have taken this long


def time_call(function: Callable[[], Any]) -> tuple[dict[str, float], Any]:
    """Return the CPU and wall seconds of one call, and its result."""
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    result = function()
    cpu_seconds, wall_seconds = time.process_time() - cpu_start, time.perf_counter() - wall_start
    return {"cpu_seconds": cpu_seconds, "wall_seconds": wall_seconds}, result


def time_warm_calls(function: Callable[[], Any], repeat_count: int) -> tuple[dict[str, float], Any]:
    """Return the minimum times of up to `repeat_count` calls after a warm-up call, and the last result."""
    function()
    samples: list[dict[str, float]] = []
    while True:
        times, result = time_call(function)
        samples.append(times)
        if len(samples) == repeat_count or sum(row["wall_seconds"] for row in samples) > TIME_BUDGET_SECONDS:
            return {key: min(sample[key] for sample in samples) for key in times}, result
        del result  # it would count towards the next call's peak memory
