//! Random sequences of the statements that change an external table in the metastore, against a
//! model. Each runs twice under its job key, and the first run is often killed.

use std::collections::BTreeSet;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use redeal_common::Phase;
use serde_json::json;

use super::{ids, three_partitions};
use crate::harness::{Sandbox, eventually};

const STEPS: u64 = 18;
const PARTITIONS: usize = 4;

struct Model {
    /// The ids in the files of each partition.
    files: [Vec<u64>; PARTITIONS],
    /// The partitions that have been dropped, whose files stay.
    dropped: BTreeSet<usize>,
}

impl Model {
    /// Applies a statement of this kind to the partition `p`, and returns its SQL.
    fn apply(&mut self, kind: u64, p: usize, id: u64) -> String {
        let partition = format!("PARTITION (p = {p})");
        let add = format!("ALTER TABLE t ADD IF NOT EXISTS {partition}");
        let row = format!("BY NAME SELECT {id} AS id, {p} AS p");
        match kind {
            0 => {
                self.dropped.insert(p);
                return format!("ALTER TABLE t DROP IF EXISTS {partition}");
            }
            1 => {
                self.dropped.clear();
                return "MSCK REPAIR TABLE t".into();
            }
            2 => return format!("ALTER TABLE t ADD COLUMNS (c{id} int)"),
            _ => self.dropped.remove(&p),
        };
        match kind {
            3 => add,
            4 => {
                self.files[p].clear();
                format!("{add}; TRUNCATE TABLE t {partition}")
            }
            5 => {
                self.files[p] = vec![id];
                format!("{add}; INSERT OVERWRITE t {row}")
            }
            _ => {
                self.files[p].push(id);
                format!("{add}; INSERT INTO t {row}")
            }
        }
    }

    fn ids(&self) -> BTreeSet<u64> {
        let listed = (0..PARTITIONS).filter(|p| !self.dropped.contains(p));
        listed.flat_map(|p| self.files[p].clone()).collect()
    }
}

/// Runs a script until it ends, or kills it where it waits at the phase.
fn run_until(sandbox: &Sandbox, phase: Phase, flags: &[&str], script: &str) {
    sandbox.hold(phase, 0);
    let mut run = sandbox.start_sql(flags, script);
    let is_held = eventually("the run is held or has ended", || {
        let is_held = sandbox.has_reached(phase, &run);
        (is_held || run.has_ended()).then_some(is_held)
    });
    if is_held {
        run.kill();
    } else {
        run.wait().succeeded();
    }
    sandbox.release(phase);
}

#[test]
fn spark_reads_the_models_rows_after_each_statement() {
    let mut sandbox = three_partitions("modelled");
    sandbox.allow_gates();
    let mut model = Model {
        files: [vec![0], vec![1], vec![2], Vec::new()],
        dropped: BTreeSet::new(),
    };
    let mut dice = ChaCha8Rng::seed_from_u64(0);
    for step in 0..STEPS {
        // Every kind comes twice, and appends more often.
        let kind = step * 4 % 9;
        let sql = model.apply(kind, dice.next_u32() as usize % PARTITIONS, 10 + step);
        let script = format!("USE hive.modelled; {sql}");
        let flags = ["--job-key", &step.to_string()];
        let phase = [Phase::Commit, Phase::Swap, Phase::Record][dice.next_u32() as usize % 3];
        run_until(&sandbox, phase, &flags, &script);
        sandbox.start_sql(&flags, &script).wait().succeeded();
        let found = ids(&sandbox, "modelled.t");
        assert_eq!(found, json!(model.ids()), "{sql}, killed at {phase:?}");
    }
}
