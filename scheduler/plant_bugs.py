"""Plants one bug at a time in a copy of the scheduler, and fails unless the simulator catches each."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The bug, its file, the right code and the wrong code.
BUGS = [
    ("a lost worker's output stays live", "scheduler.rs", "job.drop_outputs_of(worker);", "let _ = job;"),
    ("repeated digests are not compared", "job.rs", "*accepted != digest &&", "*accepted != digest && false &&"),
    ("every attempt is accepted", "job.rs", "if task.digest.is_none() {", "if true {"),
    ("a task starts before its inputs are whole", "job.rs", "stages[*input].complete()", "stages[*input].settled()"),
    ("a new leader writes files again", "stage.rs", "if self.durable || is_stored {", "if is_stored {"),
    (
        "a new leader does not wait for workers",
        "scheduler.rs",
        ">= self.awaited_workers",
        ">= self.awaited_workers / 2",
    ),
    ("a new leader reuses attempt numbers", "job.rs", "task.attempts.max(attempt.number)", "0"),
    ("a drain abandons needed output", "job.rs", "|(_, stage)| stage.outputs.depend_on(worker)", "|_| false"),
    (
        "a speculative attempt runs beside the slow one",
        "scheduler.rs",
        "budget, Some(attempt.worker))",
        "budget, None)",
    ),
    ("a stuck attempt is never replaced", "scheduler.rs", "self.abort_stuck_attempts();", ""),
    ("a silent worker is never evicted", "scheduler.rs", "self.evict_silent_workers();", ""),
    ("waiting readers keep every slot", "scheduler.rs", "self.make_room_for_lost_inputs();", ""),
    ("readers are not told of moves", "scheduler.rs", "job.announce_moves(&mut self.effects);", "let _ = job;"),
    ("a failed copy counts as whole", "job.rs", "} else if is_whole &&", "} else if true &&"),
    ("output goes to a draining worker", "workers.rs", "!worker.draining && worker.blame <", "worker.blame <"),
    ("an upload that was cut off counts", "stage.rs", "if self.durable || is_stored {", "if true {"),
    ("a damaged object stays live", "scheduler.rs", "job.drop_stored(task);", "let _ = job;"),
    ("a new leader forgets the store", "stage.rs", "if self.durable || is_stored {", "if self.durable {"),
    ("writers skip the second pass", "job.rs", "last.inputs = last_inputs", "let _: Vec<_> = last_inputs"),
    ("memory is handed out twice", "workers.rs", "&& used <= self.memory", "&& budget <= self.memory"),
]


def verdict(copy: Path, target: Path) -> str | None:
    """The simulator's complaint and its seed, or None if it passes."""
    command = [
        "cargo",
        "test",
        "--locked",
        "-p",
        "redeal-scheduler",
        "--test",
        "simulator",
        "--target-dir",
        str(target),
    ]
    run = subprocess.run([*command, "invariants"], cwd=copy, capture_output=True, text=True)
    if run.returncode == 0:
        return None
    found = re.search(r"panicked at [^\n]*\n([^\n]*).*REDEAL_SEED=(\d+)", run.stdout, re.DOTALL)
    if found is None:
        sys.exit(f"error: no seed failed, but neither did the simulator pass:\n{run.stdout}{run.stderr}")
    return f"seed {found[2]}: {found[1][:100]}"


def main() -> None:
    # Cargo would take the copy's crates for the checkout's, so they get a folder of their own.
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "planted-bugs"
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "redeal"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", "target"), copy_function=shutil.copy)
        for bug, name, right, wrong in BUGS:
            file = copy / "scheduler" / "src" / name
            source = file.read_text()
            if source.count(right) != 1:
                sys.exit(f"error: {name} does not hold `{right}` exactly once")
            file.write_text(source.replace(right, wrong))
            caught = verdict(copy, target)
            file.write_text(source)
            missed += caught is None
            print(f"{bug}: {caught or 'NOT CAUGHT'}", flush=True)
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
