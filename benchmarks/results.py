"""Measured results, and the JSON file that holds each suite's latest run."""

import json
import platform
import subprocess
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path

import joblib
import psutil

from benchmarks import REPOSITORY
from benchmarks.peers.environments import get_version

FASTER, LONGER = "× as fast", "× as long"
_PACKAGES = (
    *("numpy", "scipy", "numba", "polars", "fastapi", "uvicorn", "scikit-learn", "gpboost"),
    *("pylibkriging", "botorch", "torch", "hetgpy", "catboost", "statsmodels", "smt"),
)


@dataclass(frozen=True)
class Result:
    label: str
    value: float
    unit: str = ""
    detail: str = ""
    """The raw measurements that `value` was computed from."""
    at_least: float | None = None
    at_most: float | None = None
    peer_wins: bool = False
    """Whether a peer does better, regardless of the target."""
    peer_timed_out: bool = False
    """Whether the peer was terminated, which makes `value` a lower bound."""
    digits: int = 3
    revision: str = ""
    """The date and commit of the measurement."""

    @property
    def meets_target(self) -> bool | None:
        """None if there is no target. NaN meets no target."""
        if self.at_least is None and self.at_most is None:
            return None
        meets_minimum = self.at_least is None or self.value >= self.at_least
        return bool(meets_minimum and (self.at_most is None or self.value <= self.at_most))

    def format_value(self) -> str:
        prefix = "over " if self.peer_timed_out else ""
        suffix = self.unit if self.unit[:1] in "×%" else f" {self.unit}"
        return prefix + format_number(self.value, self.digits) + suffix

    def format_target(self) -> str:
        lower, upper = (
            "" if bound is None else f"{bound:g}".replace("-", "−")
            for bound in (self.at_least, self.at_most)
        )
        if lower and upper:
            return f"{lower} to {upper}"
        return f"≥ {lower}" if lower else f"≤ {upper}" if upper else ""


def format_number(value: float, digits: int = 3) -> str:
    text = f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
    return text.replace("-", "−")


def format_duration(seconds: float) -> str:
    return f"{format_number(seconds)} s" if seconds >= 1 else f"{format_number(1000 * seconds)} ms"


def compare_speed(
    label: str,
    seconds: float,
    peer_name: str,
    peer_seconds: float,
    at_least: float | None = None,
    timed_out: bool = False,
) -> Result:
    """Report the speed-up `peer_seconds / seconds`."""
    peer_time = ("timed out after " if timed_out else "") + format_duration(peer_seconds)
    return Result(
        label,
        peer_seconds / seconds,
        FASTER,
        f"{format_duration(seconds)}; {peer_name} {peer_time}",
        at_least,
        peer_wins=peer_seconds < seconds,
        peer_timed_out=timed_out,
    )


def compare_cost(
    label: str,
    seconds: float,
    baseline_name: str,
    baseline_seconds: float,
    at_most: float | None = None,
) -> Result:
    """Report the slowdown `seconds / baseline_seconds`."""
    detail = f"{format_duration(seconds)}; {baseline_name} {format_duration(baseline_seconds)}"
    return Result(label, seconds / baseline_seconds, LONGER, detail, at_most=at_most)


def compare_error(
    label: str, error: float, peer_name: str, peer_error: float, at_most: float | None = None
) -> Result:
    """Report the ratio `error / peer_error` of a positive metric for which lower is better."""
    detail = f"{format_number(error, 4)}; {peer_name} {format_number(peer_error, 4)}"
    ratio = float(error / peer_error)
    return Result(label, ratio, "×", detail, at_most=at_most, peer_wins=round(ratio, 2) > 1)


def compare_nll(label: str, nll: float, peer_name: str, peer_nll: float, at_most: float) -> Result:
    """Report the difference `nll − peer_nll`, in nats per row."""
    detail = f"{format_number(nll, 4)}; {peer_name} {format_number(peer_nll, 4)}"
    difference = round(nll - peer_nll, 3) + 0.0  # Adding 0.0 turns −0.0 into 0.0.
    return Result(label, difference, detail=detail, at_most=at_most)


@dataclass(frozen=True)
class Run:
    results: list[Result]
    environment: str
    """The hardware and the package versions."""


def describe_revision() -> str:
    command = ["git", "rev-parse", "--short", "HEAD"]
    commit = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True).stdout.strip()
    return date.today().isoformat() + (f" at commit {commit}" if commit else "")


def describe_environment() -> str:
    processor, cpuinfo = platform.processor(), Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            processor = line.partition(":")[2].strip()
    memory_gib = psutil.virtual_memory().total / 2**30
    versions = [f"{name} {version}" for name in _PACKAGES if (version := get_version(name))]
    return (
        f"{joblib.cpu_count()} cores of {processor}, {memory_gib:.0f} GiB, {platform.system()} "
        f"{platform.machine()}; Python {platform.python_version()}, {', '.join(versions)}"
    )


def load_runs(path: Path) -> dict[str, Run]:
    entries = json.loads(path.read_text()) if path.exists() else {}
    return {
        name: Run([Result(**fields) for fields in entry["results"]], entry["environment"])
        for name, entry in entries.items()
    }


def save_run(path: Path, suite_name: str, run: Run, is_partial: bool = False) -> None:
    """Replace the suite's stored run or, if `is_partial`, only its results with equal labels."""
    runs = load_runs(path)
    if is_partial and suite_name in runs:
        merged = {result.label: result for result in (*runs[suite_name].results, *run.results)}
        run = Run(list(merged.values()), run.environment)
    entries = {name: asdict(entry) for name, entry in sorted((runs | {suite_name: run}).items())}
    for entry in entries.values():
        entry["results"] = [
            {key: value for key, value in fields.items() if value != getattr(Result, key, None)}
            for fields in entry["results"]
        ]
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(entries, indent=1, ensure_ascii=False, default=lambda scalar: scalar.item())
    path.write_text(text + "\n")
