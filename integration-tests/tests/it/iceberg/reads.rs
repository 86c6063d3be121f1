//! Iceberg tables that pyiceberg has written.

use std::fs;

use serde_json::{Value, json};

use crate::footers::values;
use crate::harness::{BINARY, Sandbox, spark};

fn table_at(path: &Value) -> String {
    format!("iceberg.`{}`", path.as_str().unwrap())
}

/// Returns each row of a table of `write_with_deletes` as its partition and its id.
fn rows_left(sandbox: &Sandbox, settings: &str, path: &Value) -> String {
    let rows = format!("SELECT concat(p, id) AS name FROM {}", table_at(path));
    let joined =
        format!("{settings} SELECT array_join(sort_array(collect_list(name)), ' ') FROM ({rows})");
    values(sandbox, &joined)[0].as_str().unwrap().into()
}

#[test]
fn tables_whose_specs_and_columns_have_evolved_read_as_pyiceberg_reads_them() {
    let sandbox = Sandbox::new();
    for seed in ["0", "1", "2", "3"] {
        let rows = sandbox.python("iceberg_tables.check_random", &[BINARY, seed]);
        assert_eq!(rows, 195, "seed {seed}");
    }
}

#[test]
fn position_deletes_apply_from_their_own_commit_back() {
    let sandbox = Sandbox::new();
    let written = sandbox.python("iceberg_tables.write_with_deletes", &["positions"]);
    let rows = rows_left(&sandbox, "", &written[0]);
    assert_eq!(
        rows,
        "a1 a10 a11 a12 a13 a14 a3 b0 b1 b10 b12 b13 b14 b2 b3 b4"
    );
    assert_eq!(json!(Vec::from_iter(rows.split(' '))), written[1]);
    let count = format!("SELECT count(*) FROM {}", table_at(&written[0]));
    assert_eq!(values(&sandbox, &count), json!([16]));
}

#[test]
fn a_deletion_vector_applies_and_a_damaged_one_is_named() {
    let sandbox = Sandbox::new();
    let written = sandbox.python("iceberg_tables.write_with_deletes", &["vector"]);
    let rows = rows_left(&sandbox, "", &written[0]);
    assert_eq!(rows, "a1 a10 a11 a12 a13 a14 a3 b0 b1 b10 b12 b14 b2 b3 b4");

    let file = sandbox.path("lake/db/vector/metadata/vector.puffin");
    let mut bytes = fs::read(&file).unwrap();
    bytes[30] ^= 1;
    fs::write(file, bytes).unwrap();
    let outcome = sandbox.try_sql(&format!("SELECT * FROM {}", table_at(&written[0])));
    outcome.failed(1, &["vector.puffin is damaged"]);
}

#[test]
fn equality_deletes_apply_to_earlier_commits_of_their_partition_in_any_memory() {
    let sandbox = Sandbox::new();
    let written = sandbox.python("iceberg_tables.write_with_deletes", &["keys"]);
    for settings in ["", "SET redeal.task.memory = 16MB;"] {
        assert_eq!(
            rows_left(&sandbox, settings, &written[0]),
            "a1 a10 a11 a12 a13 a14 a2 a3 a4 b0 b10 b11 b12 b2 b3 b4",
            "{settings}"
        );
    }
}

#[test]
fn an_imported_file_is_read_by_its_old_names_its_partition_and_the_defaults() {
    let sandbox = Sandbox::new();
    let table = table_at(&sandbox.python("iceberg_tables.write_imported", &[]));
    assert_eq!(
        json!(sandbox.sql(&format!("SELECT * FROM {table} ORDER BY w"))),
        json!([
            {"w": 1, "p": "a", "d": "2024-02-29", "u": null},
            {"w": 2, "p": "b", "d": null, "u": "00000000-0000-0000-0000-0000000000ff"},
        ])
    );
    let filtered = format!(
        "SELECT w FROM {table} WHERE p = 'a' AND d IS NOT NULL; SELECT w FROM {table} WHERE u LIKE '0%'"
    );
    assert_eq!(values(&sandbox, &filtered), json!([1, 2]));
}

#[test]
fn an_earlier_snapshot_has_its_own_columns_and_a_branch_the_current_ones() {
    let sandbox = Sandbox::new();
    let days = sandbox.python("iceberg_tables.write_days", &[]);
    let table = table_at(&days["path"]);
    for (column, as_of) in [
        ("id", format!("VERSION AS OF {}", days["first"])),
        ("id", "VERSION AS OF 'first'".into()),
        (
            "id",
            format!("TIMESTAMP AS OF timestamp_millis({})", days["time"]),
        ),
        ("key", "VERSION AS OF 'side'".into()),
    ] {
        let query = format!("SELECT {column} FROM {table} {as_of}");
        assert_eq!(values(&sandbox, &query), json!([0]), "{as_of}");
    }
    let history = sandbox.sql(&format!("DESCRIBE HISTORY {table}"));
    assert_eq!((history.len(), &history[2]["version"]), (3, &json!(1)));
    let first = format!("SELECT id FROM {table} VERSION AS OF 1");
    assert_eq!(values(&sandbox, &first), json!([0]));
    let too_early = format!("SELECT * FROM {table} TIMESTAMP AS OF '2000-01-01'");
    sandbox.try_sql(&too_early).failed(2, &["has no snapshot"]);
}

#[test]
fn a_manifest_that_a_filter_rules_out_is_not_opened() {
    let sandbox = Sandbox::new();
    let days = sandbox.python("iceberg_tables.write_days", &[]);
    let table = table_at(&days["path"]);
    let manifest = days["newest_manifest"].as_str().unwrap();
    fs::remove_file(manifest).unwrap();
    let query = format!("SELECT key FROM {table} WHERE at < TIMESTAMP '1970-01-13' ORDER BY key");
    assert_eq!(values(&sandbox, &query), json!([0, 1]));
    let whole = sandbox.try_sql(&format!("SELECT key FROM {table}"));
    whole.failed(1, &[manifest]);
}

#[test]
fn neither_the_data_files_alone_nor_a_manifest_list_that_is_cut_give_rows() {
    let sandbox = Sandbox::new();
    let days = sandbox.python("iceberg_tables.write_days", &[]);
    for files in ["data", "data/*/*.parquet", "data/at_day=1970-01-11"] {
        let outcome = sandbox.try_sql(&format!("SELECT * FROM parquet.`lake/db/days/{files}`"));
        outcome.failed(2, &["part of an Iceberg table"]);
    }
    let folder = sandbox.path("lake/db/days/metadata");
    let names = sandbox.contents("lake/db/days/metadata").into_keys();
    for name in names.filter(|name| name.starts_with("snap-")) {
        // The header ends with the same 16 bytes as each block.
        let bytes = fs::read(folder.join(&name)).unwrap();
        let marker = &bytes[bytes.len() - 16..];
        let start = bytes.windows(16).position(|own| own == marker).unwrap();
        fs::write(folder.join(name), &bytes[..start + 16]).unwrap();
    }
    let outcome = sandbox.try_sql(&format!("SELECT * FROM {}", table_at(&days["path"])));
    outcome.failed(1, &["snap-", "may be truncated"]);
}

#[test]
fn a_folder_is_read_only_if_its_files_tell_the_current_metadata() {
    let sandbox = Sandbox::new();
    let days = sandbox.python("iceberg_tables.write_days", &[]);
    let query = "SELECT count(*) FROM iceberg.`lake/db/days`";
    let newest = days["path"].as_str().unwrap();
    sandbox
        .try_sql(query)
        .failed(2, &["only its catalog", newest]);

    let folder = sandbox.path("lake/db/days/metadata");
    let names = sandbox.contents("lake/db/days/metadata").into_keys();
    for (number, name) in names.filter(|name| name.ends_with(".json")).enumerate() {
        let numbered = format!("v{}.metadata.json", number + 7);
        fs::rename(folder.join(name), folder.join(numbered)).unwrap();
    }
    assert_eq!(values(&sandbox, query), json!([3]));
    let by_file = "iceberg.`lake/db/days/metadata/v7.metadata.json`";
    for statement in ["DELETE FROM", "OPTIMIZE", "VACUUM"] {
        let outcome = sandbox.try_sql(&format!("{statement} {by_file}"));
        outcome.failed(2, &["can only be read by this path"]);
    }
    let conversion = sandbox.try_sql("CONVERT TO DELTA iceberg.`lake/db/days`");
    conversion.failed(2, &["converting an Iceberg table"]);
}

#[test]
fn a_metastore_names_the_metadata_and_no_file_may_lie_outside_the_allowed_paths() {
    let sandbox = Sandbox::with_database("bergs");
    let path = sandbox.python("iceberg_tables.write_imported", &[]);
    spark(&format!(
        "CREATE TABLE bergs.t (w bigint) STORED AS PARQUET;
         MARK bergs.t metadata_location file:{};
         MARK bergs.t table_type ICEBERG",
        path.as_str().unwrap()
    ));
    let query = "SELECT p FROM hive.bergs.t ORDER BY p";
    assert_eq!(values(&sandbox, query), json!(["a", "b"]));
    let write = sandbox.try_sql("INSERT OVERWRITE hive.bergs.t SELECT * FROM hive.bergs.t");
    write.failed(2, &["writing an Iceberg table of version 3"]);

    let cluster = crate::harness::Cluster::allowing(&sandbox, 0, "lake");
    let confined = cluster.start_sql(&[], query).wait();
    confined.failed(2, &["imported.parquet", "is outside"]);
}
