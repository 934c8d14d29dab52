"""Time rivals in turn, so that a busy moment on the machine hits them all alike."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

Job = Callable[[], object]


def seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(jobs: Mapping[str, Job], rounds: int = 7) -> dict[str, float]:
    """Each job's median time. Every timed call follows an untimed one, which warms the caches."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            job()
            times[name].append(seconds(job))
    return {name: statistics.median(taken) for name, taken in times.items()}


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    vectors = "AVX-512" if any("avx512f" in line for line in lines) else "no AVX-512"
    described = f"{names[0]}, {len(names)} cores, {vectors}" if names else platform.machine()
    return f"Measured on {described}"


def markdown_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def duration(taken: float) -> str:
    size, unit = next(((s, u) for s, u in ((1, "s"), (1e-3, "ms")) if taken >= s), (1e-6, "µs"))
    return f"{taken / size:.3g} {unit}"


def write_section(page: str, name: str, text: str) -> Path:
    """Replace what stands between a docs page's two comments of that name."""
    path = Path(__file__).parents[1] / "docs" / page
    mark = f"<!-- {name} -->"
    before, _, after = path.read_text().split(mark)
    path.write_text(f"{before}{mark}\n{text}\n{mark}{after}")
    return path
