"""The time and the peak memory of a call or of a command, and the row that they become."""

import gc
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

# A child's peak memory is never less than its parent's was, so a small parent goes between.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    """Seconds, and the whole process's peak memory where the system tells it."""

    seconds: float
    peak_mb: float | None = None
    printed: str = ""


def cost_of(job: Callable[[], object], repeats: int = 1) -> Cost:
    """The median of some calls. Only Linux can forget an earlier peak, so only there is one given."""
    gc.collect()
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return Cost(sorted(times)[(repeats - 1) // 2], peak_mb("self"))


def peak_mb(process: int | str) -> float | None:
    peak = sys.platform == "linux" and re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(peak[1]) * 1024 / 1e6 if peak else None


def cost_of_python(*arguments: object) -> Cost:
    """A new Python process, start-up included."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise RuntimeError(finished.stderr[-2000:])
    *printed, seconds, peak = finished.stdout.split()
    return Cost(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6, " ".join(printed))


def cost_of_covmonai(*arguments: object) -> Cost:
    """One of our commands, as a user runs it."""
    return cost_of_python("-m", "covmonai", *arguments)


def cost_row(name: str, ours: Cost, baseline: Cost | None, data: str, *, images: int | None = None) -> dict:
    """In seconds or, given the ``images`` that both did, in images a second. A ratio over 1 means we are faster."""
    figures = [cost and (images / cost.seconds if images else cost.seconds) for cost in (ours, baseline)]
    return {
        "name": name,
        "ours": figures[0],
        "baseline": figures[1],
        "ratio": baseline and baseline.seconds / ours.seconds,
        "unit": "images/s" if images else "s",
        "peak_mb": ours.peak_mb,
        "baseline_peak_mb": baseline and baseline.peak_mb,
        "data": data,
    }
