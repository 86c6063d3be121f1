//! The chaos suite: one fault in one phase of the restate job, on a cluster of real processes with
//! etcd.
//!
//! The job is held at a gate while the fault strikes, so no case depends on timing. Each shows that
//! its fault took effect, and ends with exactly one commit of the quiet run's bytes, or with a
//! clear error and the table as it was.

mod bookings;
mod outputs;
mod scene;
mod strikes;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use redeal_common::Phase;

pub use bookings::{Bookings, STATEMENTS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trouble {
    KillWorker,
    FreezeWorker,
    PreemptWorker,
    CutOffWorker,
    KillLeader,
    FreezeLeader,
    CutOffLeader,
    RestartEtcd,
    FullDisk,
    FlippedBit,
    S3Errors,
    S3Outage,
    LostAcknowledgement,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    trouble: Trouble,
    phase: Phase,
    /// Chooses the statement, the store, how many tasks finish first, and the fault's details.
    seed: u64,
}

impl Case {
    /// One of `count` choices. Each `topic` draws by itself.
    fn pick(&self, topic: u64, count: u64) -> usize {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(topic);
        (random.next_u64() % count) as usize
    }
}

macro_rules! cases {
    ($($module:ident: $trouble:ident in $($test:ident $phase:ident),+;)+) => {
        const PAIRS: &[(Trouble, Phase)] = &[$($((Trouble::$trouble, Phase::$phase)),+),+];
        $(mod $module {
            use super::*;
            $(#[test]
            fn $test() {
                let (trouble, phase) = (Trouble::$trouble, Phase::$phase);
                scene::play(Case { trouble, phase, seed: trouble as u64 * 4 + phase as u64 });
            })+
        })+
    };
}

// By the commit no shuffle block is left to spoil, and only the commit has an acknowledgement that
// matters.
cases! {
    kill_worker: KillWorker in map Map, fetch Fetch, write Write, commit Commit;
    freeze_worker: FreezeWorker in map Map, fetch Fetch, write Write, commit Commit;
    preempt_worker: PreemptWorker in map Map, fetch Fetch, write Write, commit Commit;
    cut_off_worker: CutOffWorker in map Map, fetch Fetch, write Write, commit Commit;
    kill_leader: KillLeader in map Map, fetch Fetch, write Write, commit Commit;
    freeze_leader: FreezeLeader in map Map, fetch Fetch, write Write, commit Commit;
    cut_off_leader: CutOffLeader in map Map, fetch Fetch, write Write, commit Commit;
    restart_etcd: RestartEtcd in map Map, fetch Fetch, write Write, commit Commit;
    full_disk: FullDisk in map Map, fetch Fetch, write Write, commit Commit;
    flipped_bit: FlippedBit in map Map, fetch Fetch, write Write;
    s3_errors: S3Errors in map Map, fetch Fetch, write Write, commit Commit;
    s3_outage: S3Outage in map Map, fetch Fetch, write Write, commit Commit;
    lost_acknowledgement: LostAcknowledgement in commit Commit;
}

/// Runs `REDEAL_SEEDS` cases from `REDEAL_SEED` on. A case follows from its seed alone.
#[test]
#[ignore = "takes about eight minutes"]
fn soak() {
    let number = |variable, default| {
        std::env::var(variable).map_or(default, |text: String| text.parse().unwrap())
    };
    let (first, count) = (number("REDEAL_SEED", 1000), number("REDEAL_SEEDS", 216));
    let (next, totals) = (
        AtomicU64::new(first),
        Mutex::new(BTreeMap::<String, [u64; 4]>::new()),
    );
    let run_some = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| *seed < first + count)
        {
            let (trouble, phase) = PAIRS[seed as usize % PAIRS.len()];
            let case = Case {
                trouble,
                phase,
                seed,
            };
            let report = std::panic::catch_unwind(|| scene::play(case))
                .unwrap_or_else(|_| panic!("{case:?} failed"));
            let (committed, retries) = (
                report["state"] == "committed",
                report["retries"].as_array().unwrap().len(),
            );
            let counts = [
                committed.into(),
                (!committed).into(),
                retries as u64,
                report["leader_changes"].as_u64().unwrap(),
            ];
            let mut totals = totals.lock().unwrap();
            totals
                .entry(format!("{trouble:?}"))
                .or_default()
                .iter_mut()
                .zip(counts)
                .for_each(|(total, count)| *total += count);
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(run_some))));

    let totals = totals.into_inner().unwrap();
    println!("| Fault | Committed | Failed cleanly | Tasks run again | Leader changes |");
    totals
        .iter()
        .for_each(|(fault, [a, b, c, d])| println!("| {fault} | {a} | {b} | {c} | {d} |"));
    assert_eq!(
        totals
            .values()
            .map(|counts| counts[0] + counts[1])
            .sum::<u64>(),
        count
    );
}
