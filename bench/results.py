"""Runs engines in turn, and prints their times beside the fastest peer's."""

import statistics
from collections.abc import Callable, Mapping

from compare import Result


def compare_in_turn(engines: Mapping[str, Callable[[], Result]], rounds: int) -> None:
    """Every engine whose name does not start with `redeal` is a peer."""
    runs = [{name: run() for name, run in engines.items()} for _ in range(rounds)]
    medians = {name: statistics.median(own[name].seconds for own in runs) for name in engines}
    fastest = min(median for name, median in medians.items() if not name.startswith("redeal"))
    print("| Engine | Median seconds (range) | To the fastest peer | Peak memory | Written |\n|---|---|---|---|---|")
    for name, median in medians.items():
        seconds = [own[name].seconds for own in runs]
        peak = statistics.median(own[name].peak_bytes for own in runs) / 2**30
        size = runs[0][name].output_bytes / 2**20
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(
            f"| {name} | {median:.2f} ({spread}) | {median / fastest:.2f} | {peak:.1f} GB | {size:.0f} MB |", flush=True
        )


def compare_with_baseline(what: str, run: Callable[[], float], baseline: Callable[[], float], rounds: int) -> None:
    """Prints a row with the median seconds of each, and their ratio."""
    times = [(baseline(), run()) for _ in range(rounds)]
    base, seconds = (statistics.median(column) for column in zip(*times, strict=True))
    print(f"| {what} | {seconds:.3f} | {base:.3f} | {seconds / base:.2f} |", flush=True)
