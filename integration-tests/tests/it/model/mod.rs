//! Random sequences of every statement that changes a table, with racing writers and killed
//! workers, against a model.

mod races;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use redeal_common::Phase;
use serde_json::{Value, json};

use crate::harness::{Cluster, Held, Process, RestCatalog, Sandbox, eventually};

const STEPS: usize = 30;

/// Some of the kinds of statement that [`Dice::step_of`] takes.
const UPSERT: i64 = 0;
const INSERT: i64 = 3;
const INSERT_IF_ABSENT: i64 = 5;

/// A key, a time that no other row has, a value and a partition.
type Row = [i64; 4];
type Rows = Vec<Row>;

struct Step {
    sql: String,
    apply: Box<dyn Fn(&mut Rows)>,
}

/// The format of the table `t`, and with it the other engine that reads and writes it.
#[derive(Clone, Copy, PartialEq)]
enum Format {
    Delta,
    Iceberg,
}

impl Format {
    /// Returns a script in which `t` is the table.
    fn script(self, sql: &str) -> String {
        match self {
            Self::Delta => sql.into(),
            Self::Iceberg => format!("USE lake.db; {sql}"),
        }
    }

    /// Calls `append`, `delete` or `rows_of` of the other engine.
    fn other_engine(self, sandbox: &Sandbox, function: &str, arguments: &[&str]) -> Value {
        match self {
            Self::Delta => sandbox.python(
                &format!("versions.{function}"),
                &[&["t"], arguments].concat(),
            ),
            Self::Iceberg => sandbox.pyiceberg(function, &[&["db.t"], arguments].concat()),
        }
    }
}

struct Dice {
    format: Format,
    _catalog: Option<RestCatalog>,
    rng: ChaCha8Rng,
    drawn: i64,
    is_table_wide: bool,
    /// What the table has in `TBLPROPERTIES`.
    properties: String,
}

impl Dice {
    fn below(&mut self, end: usize) -> i64 {
        (self.rng.next_u64() % end as u64) as i64
    }

    fn rows(&mut self) -> Rows {
        let mut row = |_| {
            self.drawn += 1;
            [
                self.below(8),
                self.below(50) * 10_000 + self.drawn,
                self.below(100),
                self.below(3),
            ]
        };
        (0..6).map(&mut row).collect()
    }

    /// `versions` can be restored.
    fn step(&mut self, versions: &[(u64, Rows)]) -> Step {
        let new = self.rows();
        let n = self.below(3);
        let kind = self.below(22);
        self.step_of(kind, new, n, versions)
    }

    /// Returns a statement of this kind. It brings the `new` rows, or picks rows by `n`.
    fn step_of(&mut self, kind: i64, new: Rows, n: i64, versions: &[(u64, Rows)]) -> Step {
        let is_table_wide = self.is_table_wide;
        let values = |rows: &Rows| {
            rows.iter()
                .map(|[k, ts, v, p]| format!("({k}, {ts}, {v}, {p})"))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let same = move |a: &Row, b: &Row| a[0] == b[0] && (is_table_wide || a[3] == b[3]);
        let newest = move |rows: &Rows| -> Rows {
            rows.iter()
                .filter(|row| {
                    !rows
                        .iter()
                        .any(|other| same(row, other) && other[1] > row[1])
                })
                .copied()
                .collect()
        };
        let insert = |mode: &str| {
            format!(
                "SET redeal.write.mode = {mode}; INSERT INTO t VALUES {}",
                values(&new)
            )
        };
        let format = self.format;
        let step = |sql: String, apply: Box<dyn Fn(&mut Rows)>| Step {
            sql: format.script(&sql),
            apply,
        };
        match kind {
            UPSERT..=2 => step(
                insert("upsert"),
                Box::new(move |rows| {
                    for row in newest(&new) {
                        if rows.iter().all(|old| !same(old, &row) || old[1] < row[1]) {
                            rows.retain(|old| !same(old, &row));
                            rows.push(row);
                        }
                    }
                }),
            ),
            INSERT | 4 => step(insert("insert"), Box::new(move |rows| rows.extend(&new))),
            INSERT_IF_ABSENT => step(
                insert("insert_if_absent"),
                Box::new(move |rows| {
                    let absent: Rows = newest(&new)
                        .into_iter()
                        .filter(|row| !rows.iter().any(|old| same(old, row)))
                        .collect();
                    rows.extend(absent);
                }),
            ),
            6 => step(
                format!("DELETE FROM t WHERE p = {n} AND v % 2 = 0"),
                Box::new(move |rows| rows.retain(|row| row[3] != n || row[2] % 2 != 0)),
            ),
            7 => step(
                format!("UPDATE t SET v = v + 1 WHERE k % 3 = {n}"),
                Box::new(move |rows| {
                    rows.iter_mut()
                        .filter(|row| row[0] % 3 == n)
                        .for_each(|row| row[2] += 1)
                }),
            ),
            8 => {
                let source: Rows = new
                    .iter()
                    .enumerate()
                    .filter(|(at, row)| new[..*at].iter().all(|other| other[0] != row[0]))
                    .map(|(_, row)| *row)
                    .collect();
                let clauses = "WHEN MATCHED AND s.v < 30 THEN DELETE WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT *";
                step(
                    format!(
                        "MERGE INTO t USING (VALUES {}) s (k, ts, v, p) ON t.k = s.k {clauses}",
                        values(&source)
                    ),
                    Box::new(move |rows| {
                        for row in &source {
                            rows.extend((!rows.iter().any(|old| old[0] == row[0])).then_some(*row));
                            rows.retain(|old| old[0] != row[0] || row[2] >= 30 || old == row);
                            rows.iter_mut()
                                .filter(|old| old[0] == row[0])
                                .for_each(|old| old[2] = row[2]);
                        }
                    }),
                )
            }
            9 => step(
                "DEDUPLICATE TABLE t".into(),
                Box::new(move |rows| *rows = newest(rows)),
            ),
            10 => step(
                ["OPTIMIZE t", "REORG TABLE t APPLY (PURGE)", "VACUUM t"][n as usize].into(),
                Box::new(|_| ()),
            ),
            11 => step(
                format!("ALTER TABLE t DROP IF EXISTS PARTITION (p = {n})"),
                Box::new(move |rows| rows.retain(|row| row[3] != n)),
            ),
            12 => step(
                insert("insert").replace("INTO", "OVERWRITE"),
                Box::new(move |rows| {
                    rows.retain(|old| new.iter().all(|row| row[3] != old[3]));
                    rows.extend(&new);
                }),
            ),
            13 => step("OPTIMIZE t".into(), Box::new(|_| ())),
            14 => step(
                ["OPTIMIZE t ZORDER BY (k, v)", "ALTER TABLE t PARTITION (p = 1) CONCATENATE"][n as usize % 2].into(),
                Box::new(|_| ()),
            ),
            15 => step(
                format!(
                    "SET redeal.write.mode = insert; CREATE OR REPLACE TABLE t PARTITIONED BY (p) TBLPROPERTIES ({})
                     AS SELECT * FROM t WHERE k % 3 <> {n}",
                    self.properties
                ),
                Box::new(move |rows| rows.retain(|row| row[0] % 3 != n)),
            ),
            16 => step(
                format!(
                    "SET redeal.write.mode = insert; FROM VALUES {} s (k, ts, v, p)
                     INSERT INTO t SELECT * WHERE p = -1 INSERT INTO t SELECT * WHERE p = {n}",
                    values(&new)
                ),
                Box::new(move |rows| rows.extend(new.iter().filter(|row| row[3] == n))),
            ),
            17 => step(
                format!("WITH w AS (SELECT {n} AS k) DELETE FROM t WHERE k IN (SELECT k FROM w)"),
                Box::new(move |rows| rows.retain(|row| row[0] != n)),
            ),
            21 => step(
                format!(
                    "INSERT OVERWRITE DIRECTORY 'export{drawn}' USING json SELECT * FROM t;
                     INSERT OVERWRITE DIRECTORY 'export{drawn}' USING json VALUES {} AS s (k, ts, v, p);
                     SET redeal.write.mode = insert; INSERT INTO t BY NAME SELECT * FROM json.`export{drawn}`",
                    values(&new),
                    drawn = self.drawn
                ),
                Box::new(move |rows| rows.extend(&new)),
            ),
            18 | 19 if !is_table_wide && format == Format::Delta => {
                let (version, old) = versions[self.below(versions.len()) as usize].clone();
                step(
                    format!("RESTORE t TO VERSION AS OF {version} WHERE p = {n}"),
                    Box::new(move |rows| {
                        rows.retain(|row| row[3] != n);
                        rows.extend(old.iter().filter(|row| row[3] == n));
                    }),
                )
            }
            _ => {
                let (version, old) = versions[self.below(versions.len()) as usize].clone();
                step(
                    format!("RESTORE t TO VERSION AS OF {version}"),
                    Box::new(move |rows| rows.clone_from(&old)),
                )
            }
        }
    }
}

fn sorted(mut rows: Rows) -> Rows {
    rows.sort_unstable();
    rows
}

fn after(rows: &Rows, steps: &[&Step]) -> Rows {
    let mut rows = rows.clone();
    steps.iter().for_each(|step| (step.apply)(&mut rows));
    sorted(rows)
}

/// The latest version, with its rows.
fn observe(sandbox: &Sandbox, format: Format) -> (u64, Rows) {
    let script = "DESCRIBE HISTORY t LIMIT 1; SELECT array(k, ts, v, p) AS row FROM t";
    let found = sandbox.sql(&format.script(script));
    let rows = found[1..]
        .iter()
        .map(|row| serde_json::from_value(row["row"].clone()).unwrap());
    (
        found[0]["version"].as_u64().unwrap(),
        sorted(rows.collect()),
    )
}

/// Creates the table. Four seeds in a row cover both types of table with both scopes of key.
fn start(format: Format, seed: u64) -> (Sandbox, Dice) {
    let kind = ["cow", "mor"][seed as usize % 2];
    let is_table_wide = seed % 4 >= 2;
    let scope = if is_table_wide { "table" } else { "partition" };
    let properties = format!(
        "'type'='{kind}', 'primaryKey'='k', 'preCombineField'='ts', 'redeal.keyScope'='{scope}'"
    );
    let mut sandbox = Sandbox::new();
    let catalog = (format == Format::Iceberg).then(|| RestCatalog::start(&mut sandbox));
    sandbox.sql(&format.script(&format!(
        "CREATE TABLE t (k bigint, ts bigint, v bigint) PARTITIONED BY (p bigint) TBLPROPERTIES ({properties})"
    )));
    if format == Format::Iceberg {
        // A new table has no snapshot that could be restored. Half of the tables get an order.
        let order = ["UNORDERED", "ORDERED BY v DESC"][seed as usize % 2];
        sandbox.sql(&format.script(&format!("ALTER TABLE t WRITE {order}")));
    }
    let dice = Dice {
        format,
        _catalog: catalog,
        rng: ChaCha8Rng::seed_from_u64(seed),
        drawn: 0,
        is_table_wide,
        properties,
    };
    (sandbox, dice)
}

/// Four seeds, unless `REDEAL_SEEDS` asks for more.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("REDEAL_SEEDS").map_or(4, |seeds| seeds.parse().unwrap())
}

fn run(format: Format, seed: u64) {
    let (mut sandbox, mut dice) = start(format, seed);
    sandbox.allow_gates();
    let mut cluster = Cluster::start(&sandbox, 1);
    let mut versions = vec![observe(&sandbox, format)];
    for _ in 0..STEPS {
        let (step, before) = (dice.step(&versions), versions[versions.len() - 1].1.clone());
        // A statement may have nothing to do, and never reach the gate.
        let held_at = |phase, client: &mut Process, holder: Option<&Process>| {
            eventually("it is held or done", || {
                (sandbox.has_reached(phase, holder.unwrap_or(client)) || client.has_ended())
                    .then_some(())
            });
        };
        let mut allowed = vec![after(&before, &[&step])];
        match dice.below(6) {
            0 | 1 => {
                let rival = dice.step(&versions);
                sandbox.hold(Phase::Commit, 0);
                let mut client = sandbox.start_sql(&[], &step.sql);
                held_at(Phase::Commit, &mut client, None);
                sandbox
                    .start_ungated(&["sql", "-e", &rival.sql])
                    .wait()
                    .succeeded();
                versions.push(observe(&sandbox, format));
                assert_eq!(
                    versions[versions.len() - 1].1,
                    after(&before, &[&rival]),
                    "seed {seed}: {}",
                    rival.sql
                );
                sandbox.release(Phase::Commit);
                allowed = match client.wait() {
                    lost if lost.status == Some(3) => vec![after(&before, &[&rival])],
                    won => won
                        .succeeded()
                        .status
                        .map(|_| {
                            vec![
                                after(&before, &[&rival, &step]),
                                after(&before, &[&step, &rival]),
                            ]
                        })
                        .unwrap(),
                };
            }
            2 => {
                sandbox.hold(Phase::Fetch, 0);
                let mut client = cluster.start_sql(&[], &step.sql);
                held_at(Phase::Fetch, &mut client, Some(&cluster.workers[0]));
                cluster.workers.clear();
                sandbox.release(Phase::Fetch);
                cluster.add_worker();
                client.wait().succeeded();
                cluster.workers.clear();
                cluster.add_worker();
            }
            3 if dice.below(2) == 0 => {
                let new = dice.rows();
                format.other_engine(&sandbox, "append", &[&json!(new).to_string()]);
                versions.push(observe(&sandbox, format));
                let fifths = Vec::from_iter((0..200).step_by(5).map(|v: i32| v.to_string()));
                format.other_engine(
                    &sandbox,
                    "delete",
                    &[&format!("v IN ({})", fifths.join(", "))],
                );
                allowed = vec![sorted(
                    [before, new]
                        .concat()
                        .into_iter()
                        .filter(|row| row[2] % 5 != 0)
                        .collect(),
                )];
            }
            4 if format == Format::Iceberg => {
                let new = dice.rows();
                let appended = sorted([before.clone(), new.clone()].concat());
                let mut client = Held::start(&sandbox, Phase::Commit, &step.sql);
                client.arrives();
                format.other_engine(&sandbox, "append", &[&json!(new).to_string()]);
                allowed = match client.finish() {
                    lost if lost.status == Some(3) => vec![appended],
                    won => {
                        won.succeeded();
                        let first = sorted([after(&before, &[&step]), new].concat());
                        vec![first, after(&appended, &[&step])]
                    }
                };
            }
            _ => drop(sandbox.sql(&step.sql)),
        }
        let (version, rows) = observe(&sandbox, format);
        assert!(
            allowed.contains(&rows),
            "seed {seed}: {}\ngave {rows:?}\nnot {allowed:?}",
            step.sql
        );
        versions.push((version, rows));
    }

    let numbers: Vec<_> = versions
        .iter()
        .map(|(version, _)| version.to_string())
        .collect();
    let numbers = Vec::from_iter(numbers.iter().map(String::as_str));
    let by_others = format.other_engine(&sandbox, "rows_of", &numbers);
    for ((version, rows), found) in versions.iter().zip(by_others.as_array().unwrap()) {
        assert_eq!(
            sorted(serde_json::from_value(Value::clone(found)).unwrap()),
            *rows,
            "seed {seed}, version {version}"
        );
    }
    sandbox.sql(&format.script("VACUUM t RETAIN 0 HOURS"));
    assert_eq!(
        observe(&sandbox, format).1,
        versions[versions.len() - 1].1,
        "seed {seed}"
    );
}

#[test]
fn every_version_is_what_the_model_and_delta_rs_say() {
    for seed in seeds() {
        run(Format::Delta, seed);
    }
}

#[test]
fn every_snapshot_is_what_the_model_and_pyiceberg_say() {
    for seed in seeds() {
        run(Format::Iceberg, seed);
    }
}
