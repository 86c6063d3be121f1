//! `OPTIMIZE`, `VACUUM`, `RESTORE` and `verify` on Iceberg tables.

use std::fs;

use redeal_common::Phase;
use serde_json::{Value, json};

use super::{OWN_NAME, T, assert_ids, ids_in, with_table};
use crate::footers::values;
use crate::harness::{Held, Sandbox};

fn data_files(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let names = sandbox.contents(folder).into_keys();
    names.filter(|name| name.ends_with(".parquet")).collect()
}

/// Makes a table of `write_with_deletes` one without a catalog, and returns its name.
fn with_deletes(sandbox: &Sandbox, kind: &str) -> String {
    let written = sandbox.python("iceberg_tables.write_with_deletes", &[kind]);
    let json = fs::read(written[0].as_str().unwrap()).unwrap();
    let folder = format!("lake/db/{kind}/metadata");
    for name in sandbox.contents(&folder).into_keys() {
        if name.ends_with(".json") {
            fs::remove_file(sandbox.path(&folder).join(name)).unwrap();
        }
    }
    // The deletes claim sequence numbers beyond those of the two commits.
    let mut metadata: Value = serde_json::from_slice(&json).unwrap();
    metadata["last-sequence-number"] = json!(4);
    let file = sandbox.path(&folder).join("v1.metadata.json");
    fs::write(file, metadata.to_string()).unwrap();
    format!("iceberg.`lake/db/{kind}`")
}

#[test]
fn rewrites_apply_the_deletes_of_other_writers_and_drop_those_that_are_spent() {
    for kind in ["positions", "keys"] {
        let sandbox = Sandbox::new();
        let table = with_deletes(&sandbox, kind);
        let rows = format!("SELECT concat(p, id) AS name FROM {table} ORDER BY name");
        let mut expected = values(&sandbox, &rows);
        let delete_files = || {
            let query = format!(
                "SELECT operationMetrics['total-delete-files'] FROM (DESCRIBE HISTORY {table} LIMIT 1)"
            );
            values(&sandbox, &query)
        };

        sandbox.sql(&format!(
            "ALTER TABLE {table} SET TBLPROPERTIES ('version'='5');
             DELETE FROM {table} WHERE p = 'a' AND id = 3"
        ));
        expected.as_array_mut().unwrap().retain(|own| own != "a3");
        assert_eq!(values(&sandbox, &rows), expected, "{kind}");
        assert_eq!(delete_files(), json!(["1"]), "{kind}");

        let differences = format!("DIFF TABLE {table} VERSION AS OF 5 WITH {table}");
        assert_eq!(sandbox.sql(&differences).len(), 1, "{kind}");
        let guarded = format!(
            "SET redeal.rowCountGuard = true;
             INSERT OVERWRITE {table} SELECT * FROM {table} WHERE p = 'b' AND id > 0"
        );
        let counts = if kind == "keys" { "7 to 6" } else { "9 to 8" };
        let outcome = sandbox.try_sql(&guarded);
        outcome.failed(1, &[&format!("p=b from {counts}")]);

        sandbox.sql(&format!("OPTIMIZE {table}; VACUUM {table} RETAIN 0 HOURS"));
        assert_eq!(values(&sandbox, &rows), expected, "{kind}");
        assert_eq!(delete_files(), json!(["0"]), "{kind}");
        assert_eq!(data_files(&sandbox, "lake").len(), 2, "{kind}");
    }
}

#[test]
fn optimize_takes_a_condition_on_any_column() {
    let sandbox = Sandbox::new();
    let t = "iceberg.`./t`";
    let rows = "SELECT id, timestamp_seconds(id * 43200) AS ts FROM range(6)";
    sandbox.sql(&format!(
        "CREATE TABLE {t} PARTITIONED BY (days(ts)) AS {rows}; INSERT INTO {t} {rows};
         OPTIMIZE {t} WHERE ts >= '1970-01-02' AND ts < '1970-01-03'"
    ));
    let report = sandbox.last_report();
    assert_eq!(report["rows_written"], 4);
    assert_eq!(report["files_written"], 1);
}

#[test]
fn vacuum_keeps_what_a_tag_or_a_recent_reader_needs_and_deletes_the_rest() {
    let (sandbox, _catalog) = with_table();
    sandbox.sql(&format!("DELETE FROM {T} WHERE id = 0"));
    sandbox.pyiceberg("tag", &[OWN_NAME, "kept"]);
    sandbox.sql(&format!(
        "DELETE FROM {T} WHERE id = 2; DELETE FROM {T} WHERE id = 4"
    ));
    let mut killed = Held::start(
        &sandbox,
        Phase::Commit,
        &format!("INSERT INTO {T} VALUES (9, 1)"),
    );
    killed.arrives();
    drop(killed);
    fs::write(sandbox.path("lake/db/t/data/foreign.parquet"), "").unwrap();
    assert_eq!(sandbox.sql(&format!("VACUUM {T}")), [] as [Value; 0]);
    assert_eq!(data_files(&sandbox, "lake").len(), 6);

    let announced = sandbox.sql(&format!("VACUUM {T} RETAIN 0 HOURS DRY RUN"));
    let deleted = sandbox.sql(&format!("VACUUM {T} RETAIN 0 HOURS"));
    assert_eq!(deleted, announced);
    // They are the foreign file, that of partition 1, and the tag's file of partition 0.
    assert_eq!(data_files(&sandbox, "lake").len(), 3);
    assert_ids(&sandbox, &[1, 3, 5]);
    let tagged = ids_in(&sandbox, &format!("{T} VERSION AS OF 'kept'"));
    assert_eq!(tagged, json!([1, 2, 3, 4, 5]));
    let expired = sandbox.try_sql(&format!("SELECT * FROM {T} VERSION AS OF 1"));
    expired.failed(2, &["has no version"]);

    sandbox.sql(&format!(
        "ALTER TABLE {T} SET TBLPROPERTIES ('gc.enabled'='false')"
    ));
    let refused = sandbox.try_sql(&format!("VACUUM {T}"));
    refused.failed(2, &["gc.enabled"]);
}

#[test]
fn vacuum_spares_another_table_in_the_same_folder_and_fails_a_job_whose_files_it_took() {
    let (sandbox, _catalog) = with_table();
    sandbox.sql(&format!(
        "ALTER TABLE {T} RENAME TO lake.db.old; CREATE TABLE {T} AS SELECT 7L AS id"
    ));
    let mut slow = Held::start(
        &sandbox,
        Phase::Commit,
        &format!("INSERT INTO {T} VALUES (8)"),
    );
    slow.arrives();
    sandbox.sql(&format!("VACUUM {T} RETAIN 0 HOURS"));
    slow.finish().failed(3, &["VACUUM"]);
    assert_ids(&sandbox, &[7]);
    assert_eq!(ids_in(&sandbox, "lake.db.old"), json!([0, 1, 2, 3, 4, 5]));
}

#[test]
fn vacuum_does_not_count_its_own_snapshots_among_those_to_keep() {
    let (sandbox, _catalog) = with_table();
    let vacuums = format!("VACUUM {T} RETAIN 0 HOURS;").repeat(3);
    sandbox.sql(&format!(
        "DELETE FROM {T} WHERE id = 0; DELETE FROM {T} WHERE id < 3;
         ALTER TABLE {T} SET TBLPROPERTIES ('history.expire.min-snapshots-to-keep'='2'); {vacuums}"
    ));
    let expired = sandbox.try_sql(&format!("RESTORE {T} TO VERSION AS OF 1"));
    expired.failed(2, &["has no version"]);
    sandbox.sql(&format!("RESTORE {T} TO VERSION AS OF 2"));
    let report = sandbox.last_report();
    assert_eq!(report["rows_written"], 5);
    assert_eq!(report["rows_removed"], 3);
    assert_ids(&sandbox, &[1, 2, 3, 4, 5]);
}

#[test]
fn vacuum_deletes_the_statistics_of_an_expired_snapshot() {
    let (sandbox, _catalog) = with_table();
    let file = sandbox.pyiceberg("add_statistics", &[OWN_NAME]);
    let file = sandbox.path(file.as_str().unwrap());
    sandbox.sql(&format!("DELETE FROM {T} WHERE id = 0; VACUUM {T}"));
    assert!(file.exists());
    sandbox.sql(&format!("VACUUM {T} RETAIN 0 HOURS"));
    assert!(!file.exists());
}

#[test]
fn a_job_key_outlives_its_snapshot() {
    let (sandbox, _catalog) = with_table();
    let insert = format!("INSERT INTO {T} VALUES (6, 0)");
    for (warehouse, state) in [("one", "committed"), ("another", "skipped")] {
        let flags = ["--job-key", "night", "--warehouse", warehouse];
        sandbox.start_sql(&flags, &insert).wait().succeeded();
        assert_eq!(sandbox.last_report()["state"], state);
        sandbox.sql(&format!(
            "OPTIMIZE {T}; VACUUM {T} RETAIN 0 HOURS; VACUUM {T} RETAIN 0 HOURS"
        ));
    }
    assert_ids(&sandbox, &[0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn many_small_manifests_are_joined() {
    let (sandbox, _catalog) = with_table();
    let inserts = format!("INSERT INTO {T} VALUES (6, 0);").repeat(3);
    sandbox.sql(&format!(
        "ALTER TABLE {T} SET TBLPROPERTIES ('commit.manifest.min-count-to-merge'='3'); {inserts}"
    ));
    assert_eq!(sandbox.pyiceberg("describe", &[OWN_NAME])["manifests"], 1);
    assert_ids(&sandbox, &[0, 1, 2, 3, 4, 5, 6, 6, 6]);
}

#[test]
fn verify_replays_each_version_and_finds_a_changed_file() {
    let (sandbox, _catalog) = with_table();
    sandbox.pyiceberg("add_column", &[OWN_NAME, "note"]);
    sandbox.sql(&format!(
        "INSERT OVERWRITE {T} SELECT id, p, string(rand()) FROM {T} DISTRIBUTE BY p, int(rand() * 2);
         UPDATE {T} SET id = id + 1; OPTIMIZE {T} ZORDER BY (id)"
    ));
    for version in ["1", "2", "3", "4"] {
        let verified = sandbox
            .start(&["verify", T, "--version", version, "--replay"])
            .wait();
        let stdout = verified.succeeded().stdout;
        assert!(
            stdout.contains("replay | ok"),
            "version {version}: {stdout}"
        );
    }
    let described = sandbox.pyiceberg("describe", &[OWN_NAME]);
    let file = described["files"][0].as_str().unwrap();
    let file = file.trim_start_matches("file://");
    let mut bytes = fs::read(file).unwrap();
    bytes[10] ^= 1;
    fs::write(file, bytes).unwrap();
    let outcome = sandbox.start(&["verify", T]).wait();
    outcome.failed(1, &["damaged", file]);
}
