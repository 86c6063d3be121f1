"""Times redeal's Parquet encoder beside the parquet crate's, on the same rows in memory."""

import argparse
import statistics
import subprocess
from pathlib import Path

import data


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run encoder", description=__doc__)
    parser.add_argument("--redeal", type=Path, required=True, help="the binary beside which the benchmark's is")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each encoder (default: 3)")
    arguments = parser.parse_args()
    program = arguments.redeal.with_name("redeal-encoder-bench")

    print("| Data | Seconds of redeal's | Of the crate's | Ratio | Size of redeal's | Of the crate's |")
    print("|---|---|---|---|---|---|")
    for shape in data.SHAPES:
        files = sorted((data.folder_of(shape, 2) / "whole").iterdir())
        rounds = []
        for _ in range(arguments.rounds):
            lines = subprocess.run([program, *files], check=True, capture_output=True, text=True).stdout.splitlines()
            figures = [map(float, line.split()) for line in lines]
            rounds.append([sum(column) for column in zip(*figures, strict=True)])
        own, own_bytes, crate, crate_bytes = (statistics.median(column) for column in zip(*rounds, strict=True))
        sizes = f"{own_bytes / 2**20:.0f} MB | {crate_bytes / 2**20:.0f} MB"
        print(f"| {shape} | {own:.2f} | {crate:.2f} | {own / crate:.2f} | {sizes} |")


if __name__ == "__main__":
    main()
