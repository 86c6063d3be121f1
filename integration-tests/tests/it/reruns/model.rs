//! Random nightly scripts that share a scratch table, cut short at random statements and
//! interleaved with the runs of other keys.
//!
//! Every script makes its scratch table anew before it loads from it, so each load has one right
//! result: the rows that it gives when its script runs alone. After each run, the final table must
//! hold exactly the right result of each load that has finished, once. A run may refuse only if
//! another key has run in the midst of its script.

use std::collections::BTreeSet;
use std::fs;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use redeal_common::Phase;

use super::{EXIT_CONFLICT, REFUSAL, start_day};
use crate::harness::{Outcome, Sandbox, eventually};

const DAYS: [&str; 3] = ["mon", "tue", "wed"];
const RUNS: usize = 10;
/// The seeds of an ordinary run. `REDEAL_RERUN_SEEDS` asks for more.
const SEEDS: u64 = 6;

struct Dice(ChaCha8Rng);

impl Dice {
    fn below(&mut self, end: usize) -> usize {
        (self.0.next_u64() % end as u64) as usize
    }

    fn toss(&mut self) -> bool {
        self.below(2) == 0
    }
}

/// A script, with the right result of each of its statements.
#[derive(Default)]
struct Script {
    statements: Vec<String>,
    /// For each statement, the values of `n` in the rows that it adds to the final table.
    loads: Vec<Vec<i64>>,
}

impl Script {
    fn push(&mut self, statement: impl Into<String>) {
        self.statements.push(statement.into());
        self.loads.push(Vec::new());
    }

    fn random(dice: &mut Dice) -> Self {
        let mut script = Self::default();
        let scratch = if dice.toss() {
            script.push("CREATE DATABASE IF NOT EXISTS work");
            "work.s"
        } else {
            "s"
        };
        for block in 1..=1 + dice.below(2) as i64 {
            let rows = if dice.below(5) == 0 {
                script.name_landing_files(dice, scratch)
            } else {
                script.fill_table(dice, scratch, block * 1000)
            };
            if dice.toss() {
                script.push(format!("SELECT count(*) FROM {scratch}"));
            }
            script
                .statements
                .push(format!("INSERT INTO fin SELECT ds, n FROM {scratch}"));
            script.loads.push(rows);
            if dice.toss() {
                script.push(format!("DROP TABLE {scratch}"));
            }
        }
        script
    }

    fn name_landing_files(&mut self, dice: &mut Dice, scratch: &str) -> Vec<i64> {
        let lenient = if dice.toss() { "IF NOT EXISTS" } else { "" };
        self.push(format!("DROP TABLE IF EXISTS {scratch}_files"));
        self.push(format!(
            "CREATE EXTERNAL TABLE {lenient} {scratch}_files (ds string, n bigint) \
             STORED AS JSONFILE LOCATION 'landing/${{ds}}'"
        ));
        self.push(format!("DROP TABLE IF EXISTS {scratch}"));
        self.push(format!(
            "CREATE TABLE {scratch} AS SELECT * FROM {scratch}_files"
        ));
        vec![7]
    }

    /// Returns the values of `n` that the scratch table then holds.
    fn fill_table(&mut self, dice: &mut Dice, scratch: &str, first: i64) -> Vec<i64> {
        let select = |n: i64| format!("SELECT '${{ds}}' AS ds, {n}L AS n");
        let create = format!("CREATE TABLE IF NOT EXISTS {scratch} (ds string, n bigint)");
        match dice.below(10) {
            8 => {
                self.push(format!(
                    "CREATE OR REPLACE TABLE {scratch} AS SELECT '${{ds}}' AS ds"
                ));
                self.push(format!(
                    "MERGE WITH SCHEMA EVOLUTION INTO {scratch} t USING ({}) s ON t.ds = s.ds \
                     WHEN MATCHED THEN UPDATE SET *",
                    select(first)
                ));
            }
            9 => {
                let external = format!("{scratch}_${{ds}}");
                self.push(format!(
                    "CREATE EXTERNAL TABLE IF NOT EXISTS {external} (ds string, n bigint) \
                     STORED AS PARQUET LOCATION 'external/${{ds}}'"
                ));
                self.push(format!("INSERT OVERWRITE {external} {}", select(first)));
                self.push(format!(
                    "CREATE OR REPLACE TABLE {scratch} AS SELECT * FROM {external}"
                ));
            }
            7 => {
                let folder = "'exports/${ds}'";
                self.push(format!(
                    "INSERT OVERWRITE DIRECTORY {folder} USING json {}",
                    select(first)
                ));
                self.push(format!(
                    "CREATE OR REPLACE TABLE {scratch} AS SELECT ds, n FROM json.`exports/${{ds}}`"
                ));
            }
            4 => self.push(format!(
                "CREATE OR REPLACE TABLE {scratch} AS {}",
                select(first)
            )),
            5 => {
                self.push(format!(
                    "CREATE OR REPLACE TABLE {scratch}_next AS {}",
                    select(first)
                ));
                self.push(format!("DROP TABLE IF EXISTS {scratch}"));
                self.push(format!("ALTER TABLE {scratch}_next RENAME TO {scratch}"));
            }
            6 => {
                self.push(format!(
                    "CREATE OR REPLACE VIEW {scratch}_view AS {}",
                    select(first)
                ));
                self.push(format!(
                    "CREATE OR REPLACE TABLE {scratch} AS SELECT * FROM {scratch}_view"
                ));
            }
            0 => {
                let lenient = if dice.toss() { "IF NOT EXISTS" } else { "" };
                self.push(format!("DROP TABLE IF EXISTS {scratch}"));
                self.push(format!(
                    "CREATE TABLE {lenient} {scratch} AS {}",
                    select(first)
                ));
            }
            1 => {
                self.push(create);
                self.push(format!("INSERT OVERWRITE {scratch} {}", select(first)));
            }
            emptying => {
                self.push(create);
                let verb = ["DELETE FROM", "TRUNCATE TABLE"][emptying % 2];
                self.push(format!("{verb} {scratch}"));
                self.push(format!("INSERT INTO {scratch} {}", select(first)));
            }
        }
        let mut rows = vec![first];
        for extra in 1..=dice.below(3) as i64 {
            match dice.below(4) {
                0 => {
                    self.push(format!("INSERT INTO {scratch} {}", select(first + extra)));
                    rows.push(first + extra);
                }
                1 => {
                    self.push(format!("UPDATE {scratch} SET n = n + 10"));
                    rows = rows.iter().map(|n| n + 10).collect();
                }
                2 => self.push(format!("OPTIMIZE {scratch}")),
                _ => self.push(format!(
                    "ALTER TABLE {scratch} SET TBLPROPERTIES ('day' = '${{ds}}')"
                )),
            }
        }
        rows
    }
}

/// How far the runs of one key have got.
#[derive(Default)]
struct Progress {
    /// The number of the script's statements that have done their work.
    finished: usize,
    has_begun: bool,
    /// Whether another key has run since this one began.
    is_interleaved: bool,
}

struct Scene {
    sandbox: Sandbox,
    script: Script,
    days: [Progress; DAYS.len()],
    /// What has been done so far, for the message of a failure.
    story: Vec<String>,
}

/// How a run ends.
#[derive(Clone, Copy, Debug)]
enum Cut {
    /// The run stops before the statement with this ordinal, as if that had failed.
    Before(usize),
    /// The run is killed when the first statement from this ordinal on has done its work, and is
    /// not yet recorded.
    BeforeRecord(usize),
}

impl Scene {
    fn new(script: Script, seed: u64) -> Self {
        let mut sandbox = Sandbox::new();
        sandbox.allow_gates();
        sandbox.sql("CREATE TABLE fin (ds string, n bigint)");
        for day in DAYS {
            let folder = sandbox.path(&format!("landing/{day}"));
            fs::create_dir_all(&folder).unwrap();
            let row = format!(r#"{{"ds": "{day}", "n": 7}}"#);
            fs::write(folder.join("rows.json"), row).unwrap();
        }
        let story = vec![format!("seed {seed}:\n{}", script.statements.join(";\n"))];
        Self {
            sandbox,
            script,
            days: Default::default(),
            story,
        }
    }

    /// Returns whether the run was refused.
    fn run(&mut self, day: usize, cut: Cut) -> bool {
        let reports_before = self.sandbox.reports().len();
        let outcome = self.run_until(DAYS[day], cut);
        let reports = self.sandbox.reports().split_off(reports_before);
        let succeeded = reports.iter().filter(|report| report["error"].is_null());
        let finished = succeeded.count() + usize::from(outcome.is_none());
        self.story
            .push(format!("{} with {cut:?}: {outcome:?}", DAYS[day]));

        for (other, progress) in self.days.iter_mut().enumerate() {
            progress.is_interleaved |= other != day && progress.has_begun;
        }
        let progress = &mut self.days[day];
        progress.has_begun = true;
        progress.finished = progress.finished.max(finished);
        let Some(failure) = outcome.filter(|outcome| outcome.status != Some(0)) else {
            return false;
        };
        let is_refusal = failure.status == Some(EXIT_CONFLICT) && failure.stderr.contains(REFUSAL);
        assert!(
            is_refusal && progress.is_interleaved,
            "{}",
            self.story.join("\n")
        );
        true
    }

    /// Returns `None` if the run was killed.
    fn run_until(&self, day: &str, cut: Cut) -> Option<Outcome> {
        let statements = &self.script.statements;
        match cut {
            Cut::Before(ordinal) => {
                Some(start_day(&self.sandbox, day, &statements[..ordinal].join(";\n")).wait())
            }
            Cut::BeforeRecord(ordinal) => {
                self.sandbox.hold(Phase::Record, ordinal as u32);
                let mut run = start_day(&self.sandbox, day, &statements.join(";\n"));
                let is_held = eventually("the run is held or has ended", || {
                    let is_held = self.sandbox.has_reached(Phase::Record, &run);
                    (is_held || run.has_ended()).then_some(is_held)
                });
                let outcome = if is_held {
                    run.kill();
                    None
                } else {
                    Some(run.wait())
                };
                self.sandbox.release(Phase::Record);
                outcome
            }
        }
    }

    fn check_final_table(&self) {
        let mut expected = Vec::new();
        for (day, progress) in DAYS.iter().zip(&self.days) {
            let loaded = self.script.loads[..progress.finished].iter().flatten();
            expected.extend(loaded.map(|n| format!("{day} {n}")));
        }
        expected.sort();
        let rows = self
            .sandbox
            .sql("SELECT concat(ds, ' ', n) AS row FROM fin ORDER BY row");
        let found: Vec<_> = rows
            .iter()
            .map(|row| row["row"].as_str().unwrap())
            .collect();
        assert_eq!(found, expected, "{}", self.story.join("\n"));
    }
}

/// Returns, for each key, whether its last run was refused.
fn play(seed: u64) -> Vec<bool> {
    let mut dice = Dice(ChaCha8Rng::seed_from_u64(seed));
    let mut scene = Scene::new(Script::random(&mut dice), seed);
    let length = scene.script.statements.len();
    let mut day = 0;
    for _ in 0..RUNS {
        if dice.toss() {
            day = dice.below(DAYS.len());
        }
        let ordinal = dice.below(length);
        let cut = match dice.below(3) {
            0 => Cut::Before(length),
            1 => Cut::Before(ordinal + 1),
            _ => Cut::BeforeRecord(ordinal),
        };
        scene.run(day, cut);
        scene.check_final_table();
    }
    let refusals = (0..DAYS.len())
        .map(|day| scene.run(day, Cut::Before(length)))
        .collect();
    scene.check_final_table();
    refusals
}

#[test]
fn interleaved_reruns_load_each_days_own_rows_once_or_refuse() {
    let seeds = std::env::var("REDEAL_RERUN_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let endings: BTreeSet<_> = (0..seeds).flat_map(play).collect();
    assert_eq!(endings.len(), 2, "no run was refused, or none finished");
}
