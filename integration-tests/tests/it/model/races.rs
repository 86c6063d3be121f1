//! Three random statements are planned against one version, and then commit in a random order. The
//! table must end as some serial order of those that succeeded would leave it.

use redeal_common::Phase;

use super::{
    Dice, Format, INSERT, INSERT_IF_ABSENT, Row, Rows, Step, UPSERT, after, observe, seeds, start,
};
use crate::harness::Held;

const ROUNDS: usize = 5;
const CONFLICT: i32 = 3;

impl Format {
    fn step(self, sql: String, apply: impl Fn(&mut Rows) + 'static) -> Step {
        Step {
            sql: self.script(&sql),
            apply: Box::new(apply),
        }
    }
}

impl Dice {
    /// A row with a key that no other has. Its time is below that of every row drawn before.
    fn late_row(&mut self, partition: i64) -> Row {
        self.drawn += 1;
        [100 + self.drawn, -self.drawn, self.below(100), partition]
    }

    /// A write whose one row loses to a stored row, while its other goes to an empty partition. It
    /// changes nothing in the partition that decided it.
    fn losing_write(&mut self, stored: &Rows) -> Step {
        let [key, _, _, partition] = stored[self.below(stored.len()) as usize];
        let mut loser = self.late_row(partition);
        loser[0] = key;
        let winner = self.late_row(3 + self.drawn);
        let kind = [UPSERT, INSERT_IF_ABSENT][self.below(2) as usize];
        self.step_of(kind, vec![loser, winner], 0, &[])
    }

    /// A statement that empties the table, or whose effect on one partition depends on another.
    fn far_reaching_step(&mut self) -> Step {
        let own = self.below(3);
        let other = (own + 1) % 3;
        let count = move |rows: &Rows| rows.iter().filter(|row| row[3] == other).count() as i64;
        let other_name = match self.format {
            Format::Delta => "delta.`warehouse/t`",
            Format::Iceberg => "lake.db.t",
        };
        let name = ["t", other_name][self.below(2) as usize];
        let format = self.format;
        let [k, ts, v, _] = self.late_row(own);
        let insert = "SET redeal.write.mode = insert; INSERT INTO t";
        match self.below(9) {
            0 | 1 => format.step("DELETE FROM t".into(), Vec::clear),
            2 => format.step("TRUNCATE TABLE t".into(), Vec::clear),
            3 => format.step(
                format!(
                    "DELETE FROM t WHERE p = {own}
                     AND v < (SELECT max(v) FROM {name} WHERE p = {other})"
                ),
                move |rows| {
                    let of_other = rows.iter().filter(|row| row[3] == other);
                    let most = of_other.map(|row| row[2]).max();
                    rows.retain(|row| row[3] != own || Some(row[2]) >= most);
                },
            ),
            4 => format.step(
                format!(
                    "UPDATE t SET v = (SELECT count(*) FROM {name} WHERE p = {other})
                     WHERE p = {own}"
                ),
                move |rows| {
                    let count = count(rows);
                    for row in rows.iter_mut().filter(|row| row[3] == own) {
                        row[2] = count;
                    }
                },
            ),
            5 => format.step(
                format!("{insert} SELECT {k}, {ts}, count(*), {own} FROM {name} WHERE p = {other}"),
                move |rows| rows.push([k, ts, count(rows), own]),
            ),
            6 => format.step(
                format!("{insert} REPLACE WHERE p >= {own} VALUES ({k}, {ts}, {v}, {own})"),
                move |rows| {
                    rows.retain(|row| row[3] < own);
                    rows.push([k, ts, v, own]);
                },
            ),
            7 => format.step(
                format!(
                    "MERGE INTO t USING (SELECT k FROM {name} WHERE p = {other}) s ON t.k = s.k
                     WHEN NOT MATCHED BY SOURCE AND t.p = {own} THEN DELETE"
                ),
                move |rows| {
                    let source: Rows = rows.iter().filter(|row| row[3] == other).copied().collect();
                    rows.retain(|row| row[3] != own || source.iter().any(|s| s[0] == row[0]));
                },
            ),
            _ => format.step(
                format!("ALTER TABLE t SET TBLPROPERTIES ('note'='{k}')"),
                |_| (),
            ),
        }
    }
}

/// Returns what each order of the steps makes of the rows.
fn serial_results(rows: &Rows, steps: &[&Step]) -> Vec<Rows> {
    if steps.is_empty() {
        return vec![rows.clone()];
    }
    let mut results = Vec::new();
    for first in 0..steps.len() {
        let mut rest = steps.to_vec();
        let step = rest.remove(first);
        results.extend(serial_results(&after(rows, &[step]), &rest));
    }
    results
}

/// Returns the number of statements that succeeded.
fn race(format: Format, seed: u64) -> usize {
    let (sandbox, mut dice) = start(format, seed);
    let mut versions = vec![observe(&sandbox, format)];
    let mut successes = 0;
    for round in 0..ROUNDS {
        if versions[versions.len() - 1].1.len() < 4 {
            let rows = dice.rows();
            sandbox.sql(&dice.step_of(INSERT, rows, 0, &[]).sql);
            versions.push(observe(&sandbox, format));
        }
        let before = versions[versions.len() - 1].1.clone();
        let mut steps = [
            dice.far_reaching_step(),
            match dice.below(3) {
                0 => dice.far_reaching_step(),
                _ => dice.losing_write(&before),
            },
            dice.step(&versions),
        ];
        steps.rotate_left(dice.below(3) as usize);

        let mut racers = steps
            .each_ref()
            .map(|step| Held::start(&sandbox, Phase::Commit, &step.sql));
        for racer in &mut racers {
            // A statement that has nothing to do ends without a commit.
            racer.arrives();
        }
        let mut succeeded = Vec::new();
        let mut story = format!("seed {seed}, round {round}, from {before:?}");
        for (step, racer) in steps.iter().zip(racers) {
            let outcome = racer.finish();
            story += &format!("\n{} gave the status {:?}", step.sql, outcome.status);
            // Only a statement that another has overtaken may fail.
            if outcome.status != Some(CONFLICT) || succeeded.is_empty() {
                assert_eq!(outcome.status, Some(0), "{story}\n{}", outcome.stderr);
                succeeded.push(step);
            }
        }
        let (version, rows) = observe(&sandbox, format);
        let allowed = serial_results(&before, &succeeded);
        assert!(
            allowed.contains(&rows),
            "{story}\nleft {rows:?}\nnot {allowed:?}"
        );
        successes += succeeded.len();
        versions.push((version, rows));
    }
    successes
}

fn race_with_each_seed(format: Format) {
    let successes: usize = seeds().map(|seed| race(format, seed)).sum();
    // The first of each race always succeeds, which by itself would prove nothing.
    let races = seeds().count() * ROUNDS;
    assert!(races < successes && successes < 3 * races, "{successes}");
}

#[test]
fn racing_statements_end_as_some_serial_order_of_those_that_succeeded() {
    race_with_each_seed(Format::Delta);
}

#[test]
fn the_same_holds_for_an_iceberg_table() {
    race_with_each_seed(Format::Iceberg);
}
