//! Everything that a job read in order to decide is in its read set, and little else is.
//!
//! Each case holds one statement at its commit while a rival commits. `model/races.rs` does the same
//! with random statements.

use redeal_common::Phase;

use crate::changes::shown;
use crate::harness::{Held, Minio, Sandbox};

const CONFLICT: i32 = 3;
const COMMITS: i32 = 0;

/// A table with a key, and one row in each of two partitions.
const KEYED: &str = "
    CREATE TABLE t (k int, seen int) PARTITIONED BY (p string)
    TBLPROPERTIES ('primaryKey'='k', 'preCombineField'='seen');
    INSERT INTO t VALUES (1, 5, 'a'), (1, 5, 'b')";

const PLAIN: &str = "
    CREATE TABLE t (k int) PARTITIONED BY (p string); INSERT INTO t VALUES (1, 'a'), (2, 'b')";

struct Race<'a> {
    held: &'a str,
    rival: &'a str,
    /// The exit status of the held statement.
    status: i32,
    /// The table afterwards.
    rows: &'a str,
}

impl Race<'_> {
    fn run_in(&self, sandbox: &Sandbox, gate: Phase) {
        let mut held = Held::start(sandbox, gate, self.held);
        assert!(held.arrives(), "{}: {:?}", self.held, held.finish());
        sandbox.sql(self.rival);
        let outcome = held.finish();
        assert_eq!(
            (outcome.status, shown(sandbox).as_str()),
            (Some(self.status), self.rows),
            "{} beside {}: {}",
            self.held,
            self.rival,
            outcome.stderr
        );
    }
}

/// Runs each race on a table of its own. A copy would not do, since manifests hold full paths.
fn run_all(setup: &str, races: &[Race]) {
    for race in races {
        let sandbox = Sandbox::new();
        sandbox.sql(setup);
        race.run_in(&sandbox, Phase::Commit);
    }
}

#[test]
fn a_partition_in_which_incoming_rows_lost_was_read() {
    run_all(
        KEYED,
        &[
            // Had both committed, the table would hold the key 2 alone, which no order gives.
            Race {
                held: "INSERT INTO t VALUES (1, 0, 'a'), (2, 0, 'c')",
                rival: "DELETE FROM t",
                status: CONFLICT,
                rows: "",
            },
            Race {
                held: "SET redeal.write.mode = insert_if_absent;
                       INSERT INTO t VALUES (1, 9, 'a'), (2, 0, 'c')",
                rival: "TRUNCATE TABLE t",
                status: CONFLICT,
                rows: "",
            },
            Race {
                held: "INSERT INTO t VALUES (1, 0, 'a'), (2, 0, 'c')",
                rival: "DELETE FROM t WHERE p = 'b'",
                status: COMMITS,
                rows: "1,5,a 2,0,c",
            },
        ],
    );
}

#[test]
fn an_upsert_that_changes_nothing_has_still_read() {
    let race = |held| Race {
        held,
        rival: "DELETE FROM t",
        status: CONFLICT,
        rows: "",
    };
    let keys = "TBLPROPERTIES ('primaryKey'='k', 'preCombineField'='seen', 'type'='mor')";
    run_all(
        &format!("CREATE TABLE t {keys} AS SELECT 1 AS k, 5 AS seen"),
        &[race("INSERT INTO t VALUES (1, 0)")],
    );
    // The tasks must spell each partition as the log does.
    run_all(
        &format!(
            "CREATE TABLE t PARTITIONED BY (p, at) {keys}
             AS SELECT 1 AS k, 5 AS seen, string(NULL) AS p, TIMESTAMP '2026-03-01 05:00:00Z' AS at"
        ),
        &[race(
            "SET TIME ZONE 'Asia/Tokyo'; INSERT INTO t VALUES (1, 0, '', '2026-03-01 14:00:00')",
        )],
    );
}

#[test]
fn the_target_is_read_under_any_name() {
    let setup = format!(
        "{PLAIN}; CREATE EXTERNAL TABLE alias USING delta LOCATION 'warehouse/t';
         GENERATE symlink_format_manifest FOR TABLE t"
    );
    let sources = [
        "alias",
        "delta.`warehouse/../warehouse/t/`",
        "manifest.`warehouse/t/_symlink_format_manifest`",
    ];
    for source in sources {
        let race = Race {
            held: &format!("INSERT INTO t SELECT count(*), 'sum' FROM {source}"),
            rival: "INSERT INTO t SELECT count(*), 'total' FROM t",
            status: CONFLICT,
            rows: "1,a 2,b 2,total",
        };
        run_all(&setup, &[race]);
    }
}

#[test]
fn a_subquery_or_a_search_that_found_nothing_was_a_read() {
    run_all(
        PLAIN,
        &[
            Race {
                held: "DELETE FROM t WHERE p = 'a' AND NOT EXISTS (SELECT 1 FROM t WHERE p = 'c')",
                rival: "INSERT INTO t VALUES (3, 'c')",
                status: CONFLICT,
                rows: "1,a 2,b 3,c",
            },
            Race {
                held: "UPDATE t SET k = 0 WHERE k = 3",
                rival: "INSERT INTO t VALUES (3, 'c')",
                status: CONFLICT,
                rows: "1,a 2,b 3,c",
            },
            Race {
                held: "UPDATE t SET k = (SELECT max(k) FROM t WHERE p = 'b') WHERE p = 'a'",
                rival: "INSERT INTO t VALUES (3, 'c')",
                status: COMMITS,
                rows: "2,a 2,b 3,c",
            },
        ],
    );
}

#[test]
fn a_join_reads_only_the_partitions_that_its_other_side_names() {
    let merge = |row: &str| {
        format!(
            "MERGE INTO t USING (VALUES {row}) AS s(k, p) ON t.p = s.p AND t.k = s.k
             WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT *"
        )
    };
    run_all(
        PLAIN,
        &[
            Race {
                held: &merge("(1, 'a')"),
                rival: &merge("(3, 'b')"),
                status: COMMITS,
                rows: "2,b 3,b",
            },
            // The partition had no file when the job read it.
            Race {
                held: &merge("(3, 'c')"),
                rival: &merge("(3, 'c')"),
                status: CONFLICT,
                rows: "1,a 2,b 3,c",
            },
            Race {
                held: "DELETE FROM t WHERE p IN (SELECT explode(array('a', 'c')))",
                rival: "INSERT INTO t VALUES (3, 'b')",
                status: COMMITS,
                rows: "2,b 3,b",
            },
            // The subquery has read every partition to find the last.
            Race {
                held: "DELETE FROM t WHERE p = (SELECT max(p) FROM t)",
                rival: "INSERT INTO t VALUES (3, 'c')",
                status: CONFLICT,
                rows: "1,a 2,b 3,c",
            },
        ],
    );
}

/// The new table has as many versions as the old, so the held job's version is free.
fn race_with_a_new_table(sandbox: &Sandbox) {
    sandbox.sql(PLAIN);
    let race = Race {
        held: "INSERT INTO t VALUES (3, 'c')",
        rival: "DROP TABLE t; CREATE TABLE t (s string); INSERT INTO t VALUES ('new')",
        status: CONFLICT,
        rows: "new",
    };
    race.run_in(sandbox, Phase::Listed);
}

#[test]
fn a_job_never_commits_to_a_table_that_took_its_targets_name() {
    race_with_a_new_table(&Sandbox::new());
}

#[test]
fn nor_in_a_bucket_where_no_staging_folder_stops_it() {
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    race_with_a_new_table(&sandbox);
}
