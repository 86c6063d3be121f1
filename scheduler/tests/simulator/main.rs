//! Drives the scheduler through seeded runs of a faulty cluster, and checks what it does at every
//! step.
//!
//! `REDEAL_SEEDS=100000` runs more seeds, and `REDEAL_SEED=N` replays one with a transcript.
#![cfg(test)]

mod checks;
mod faults;
mod leader;
mod machine;
mod shuffle;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use world::World;

/// Each recovery must be reached, or its checks would pass for nothing.
const RECOVERIES: [&str; 23] = [
    "WorkerLost",
    "Preempted",
    "OutputLost",
    "Slow",
    "stuck",
    "bad disk",
    "Evict",
    "Drained",
    "Waiting",
    "Stalled",
    "leader change",
    "adopted",
    "message lost",
    "message repeated",
    "not deterministic",
    "reader resumed",
    "reader yielded",
    "handed over",
    "copy failed",
    "read from the store",
    "upload cut off",
    "damaged object",
    "stage inserted",
];

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable)
        .ok()
        .map(|text| text.parse().expect(variable))
}

#[test]
fn invariants_hold_and_every_job_ends() {
    if let Some(seed) = number("REDEAL_SEED") {
        return World::new(seed, true).run();
    }
    let mut reached = BTreeMap::<&str, u64>::new();
    for seed in 0..number("REDEAL_SEEDS").unwrap_or(2000) {
        let mut world = World::new(seed, false);
        let passed = catch_unwind(AssertUnwindSafe(|| world.run())).is_ok();
        assert!(
            passed,
            "replay it with: REDEAL_SEED={seed} cargo test -p redeal-scheduler --test simulator"
        );
        for (what, times) in world.reached {
            *reached.entry(what).or_default() += times;
        }
    }
    println!("{reached:?}");
    assert_eq!(
        RECOVERIES
            .into_iter()
            .find(|recovery| !reached.contains_key(recovery)),
        None
    );
}

#[test]
fn a_seed_gives_the_same_run_again() {
    let run = |seed| {
        let mut world = World::new(seed, false);
        world.run();
        (world.now, world.random.below(u64::MAX), world.reached)
    };
    assert!((0..20).all(|seed| run(seed) == run(seed) && run(seed) != run(seed + 1)));
}
