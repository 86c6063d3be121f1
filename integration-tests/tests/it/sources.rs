//! Parquet and ORC files and Delta tables that other engines wrote.

use std::fs;

use serde_json::{Value, json};

use crate::harness::Sandbox;

fn with_files(files: &Value) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.python("write_files", &[&files.to_string()]);
    sandbox
}

#[test]
fn a_folder_gives_the_rows_of_its_data_files_alone() {
    let ignored = json!([{"id": 0}]);
    let sandbox = with_files(&json!({
        "In/000000_0": [{"id": 1}], "In/a.parquet": [{"id": 2}], "In/HIVE_UNION_SUBDIR_1/b": [{"id": 3}],
        "In/_tmp.parquet": ignored, "In/_temporary/c.parquet": ignored, "In/.a.parquet.crc": ignored, "In/x._COPYING_": ignored,
    }));
    for empty in ["In/_SUCCESS", "In/empty.parquet", "In/p=1_$folder$"] {
        fs::write(sandbox.path(empty), "").unwrap();
    }
    let ids = |path: &str| {
        sandbox.sql(&format!(
            "SELECT collect_list(id) AS ids FROM parquet.`{path}`"
        ))[0]["ids"]
            .clone()
    };
    assert_eq!(
        [
            ids("In"),
            ids("In/*"),
            ids("In/*.parquet"),
            ids("In/000000_0")
        ],
        [json!([1, 3, 2]), json!([1, 3, 2]), json!([2]), json!([1])]
    );
}

#[test]
fn columns_and_fields_match_by_name_in_any_case_and_order() {
    let sandbox = with_files(&json!({
        "in/1": [{"id": 1, "s": {"a": 1, "b": 2}, "list": [{"x": 1, "y": 2}]}],
        "in/2": [{"list": [{"Y": 3, "x": 4}], "extra": "e", "s": {"b": 3, "c": 9, "A": 4}, "ID": 2}],
        "twice/1": [{"id": 1, "ID": 2}],
        "clash/1": [{"id": 1}], "clash/2": [{"id": "one"}],
    }));
    let expected = [
        json!({"id": 1, "s": {"a": 1, "b": 2, "c": null}, "list": [{"x": 1, "y": 2}], "extra": null}),
        json!({"id": 2, "s": {"a": 4, "b": 3, "c": 9}, "list": [{"x": 4, "y": 3}], "extra": "e"}),
    ];
    assert_eq!(sandbox.sql("SELECT * FROM parquet.`in`"), expected);
    sandbox
        .try_sql("SELECT * FROM parquet.`twice`")
        .failed(1, &["twice/1", "name the same column"]);
    sandbox
        .try_sql("SELECT * FROM parquet.`clash`")
        .failed(1, &["clash/2", "`id` is STRING here, but BIGINT"]);
}

#[test]
fn key_value_folders_are_typed_partition_columns_that_prune() {
    let sandbox = with_files(&json!({
        "in/n=5/code=007/a": [{"id": 1}],
        "in/n=__HIVE_DEFAULT_PARTITION__/code=a%2Fb+c/a": [{"id": 2}],
        "in/n=10/code=1/a": [{"id": 3}],
        "torn/n=1/n=2/a": [{"id": 1}],
    }));
    let expected = [
        json!({"id": 1, "n": 5, "code": "007"}),
        json!({"id": 2, "n": null, "code": "a/b+c"}),
        json!({"id": 3, "n": 10, "code": "1"}),
    ];
    assert_eq!(
        sandbox.sql("SELECT * FROM parquet.`in` ORDER BY id"),
        expected
    );
    assert_eq!(
        sandbox.sql("SELECT * FROM parquet.`in` WHERE n > 6"),
        expected[2..]
    );
    assert_eq!(
        (
            &sandbox.last_report()["files_read"],
            &sandbox.last_report()["files_pruned"]
        ),
        (&json!(1), &json!(2))
    );
    sandbox
        .try_sql("SELECT * FROM parquet.`torn`")
        .failed(1, &["torn/n=1/n=2", "two different values"]);
}

#[test]
fn a_table_format_is_not_read_as_plain_files() {
    let rows = json!([{"id": 1}]);
    let sandbox = with_files(
        &json!({"acid/delta_0000001_0000001/bucket_0": rows, "hudi/.hoodie/a": rows, "ice/metadata/v1.metadata.json": rows}),
    );
    sandbox.sql("CREATE TABLE t PARTITIONED BY (p) AS SELECT 1 AS id, 'a' AS p");
    let cases = [
        ("acid", "Hive ACID"),
        ("hudi", "Hudi"),
        ("ice", "Iceberg"),
        ("warehouse/t", "Delta"),
        ("warehouse/t/*/*", "Delta"),
        ("warehouse/t/p=a", "Delta"),
    ];
    for (path, format) in cases {
        sandbox
            .try_sql(&format!("SELECT * FROM parquet.`{path}`"))
            .failed(2, &[format, "not a folder of plain files"]);
    }
    sandbox
        .try_sql("CREATE TABLE delta.`acid` (id int)")
        .failed(2, &["holds other files"]);
}

#[test]
fn types_that_delta_lacks_are_widened_or_refused() {
    let sandbox = Sandbox::new();
    sandbox.python("write_odd_types", &[]);
    sandbox.sql("CREATE TABLE wide AS SELECT * FROM parquet.`wide.parquet`; CREATE TABLE old AS SELECT * FROM parquet.`int96.parquet`");
    let wide = json!([{"id": 255, "big": "18446744073709551615", "text": "a", "whole_micros": "1970-01-01 00:00:00.000002+00:00"}]);
    assert_eq!(sandbox.python("read", &["wide"]), wide);
    assert_eq!(
        sandbox.python("read", &["old"])[0]["t"],
        "9999-12-31 00:00:00+00:00"
    );
    let nanos = sandbox.try_sql("CREATE TABLE lossy AS SELECT * FROM parquet.`nanos.parquet`");
    nanos.failed(
        1,
        &[
            "`t`",
            "would lose the nanoseconds",
            "CAST(`t` AS TIMESTAMP)",
        ],
    );
    sandbox
        .sql("CREATE TABLE cut AS SELECT CAST(`t` AS TIMESTAMP) AS t FROM parquet.`nanos.parquet`");
}

#[test]
fn orc_is_matched_by_name_or_by_hives_positions_and_split_by_stripes() {
    let sandbox = Sandbox::new();
    sandbox.python("inputs.orc", &[]);
    let rows = sandbox.sql(
        "CREATE EXTERNAL TABLE t (id bigint, m map<string, struct<a: int, b: int>>, at timestamp) STORED AS ORC LOCATION 'orc';
         SET redeal.timezone = Asia/Tokyo; SELECT * FROM t",
    );
    let first =
        json!({"id": 1, "m": {"k": {"a": 2, "b": 1}}, "at": "9999-12-31T01:02:03.000004+09:00"});
    assert_eq!(rows, [first, json!({"id": 2, "m": null, "at": null})]);
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n FROM orc.`many.orc`"),
        [json!({"n": 200_000})]
    );
    assert!(sandbox.last_report()["stages"][0]["tasks"].as_u64() > Some(1));

    sandbox
        .try_sql("SELECT * FROM orc.`nanos.orc`")
        .failed(1, &["nanos.orc", "OPTIONS (nanoseconds true)"]);
    let cut =
        sandbox.sql("SELECT unix_micros(CAST(at AS TIMESTAMP)) AS at FROM orc.`nanos.orc` OPTIONS (nanoseconds true)");
    assert_eq!(cut, [json!({"at": 1})]);
    let whole = fs::read(sandbox.path("many.orc")).unwrap();
    fs::write(sandbox.path("many.orc"), &whole[..whole.len() / 2]).unwrap();
    sandbox
        .try_sql("SELECT * FROM orc.`many.orc`")
        .failed(1, &["many.orc is truncated, damaged or not an ORC file"]);
}

#[test]
fn column_mapping_finds_renamed_columns_and_not_dropped_ones() {
    let sandbox = Sandbox::new();
    for mode in ["name", "id"] {
        sandbox.python("inputs.with_column_mapping", &[mode]);
        let rows = sandbox.sql(&format!(
            "SELECT * FROM {mode} WHERE a IS NULL AND c = 2 AND p = 'x'"
        ));
        assert_eq!(
            rows,
            [json!({"a": null, "c": 2, "s": [{"new": 3}], "p": "x"})]
        );
        sandbox.sql(&format!("INSERT INTO {mode} (a, c, p) VALUES (1, 7, 'y')"));
        let query = "SELECT a, c, p FROM t WHERE c = 7";
        let added = sandbox.python("delta_tables.query", &[mode, query]);
        assert_eq!(added, json!([[1, 7, "y"]]), "{mode}");
    }
}

#[test]
fn redeal_and_delta_rs_write_one_table_by_turns() {
    let sandbox = Sandbox::new();
    let row = |id, p| json!({"id": id, "p": p});
    sandbox.python(
        "write_delta",
        &[
            "t",
            &json!([row(1, "a b"), row(2, "x:y"), row(2, "x:y")]).to_string(),
        ],
    );
    sandbox.sql("INSERT OVERWRITE t SELECT DISTINCT * FROM t WHERE p = 'x:y'");
    sandbox.python("write_delta", &["t", &json!([row(3, "a b")]).to_string()]);
    sandbox.sql("INSERT OVERWRITE delta.`warehouse/t` SELECT id + 10, p FROM t WHERE p = 'a b'");
    assert_eq!(
        sandbox.python("read", &["t"]),
        json!([row(2, "x:y"), row(11, "a b"), row(13, "a b")])
    );
}

#[test]
fn a_table_whose_rules_a_write_would_break_is_read_but_not_written() {
    let sandbox = Sandbox::new();
    let row = r#"[{"id": 1, "p": "a"}]"#;
    sandbox.python(
        "write_delta",
        &["journal", row, r#"{"delta.appendOnly": "true"}"#],
    );
    assert_eq!(sandbox.sql("SELECT id FROM journal"), [json!({"id": 1})]);
    sandbox
        .try_sql("INSERT OVERWRITE journal VALUES (2, 'a')")
        .failed(2, &["delta.appendOnly"]);
}

/// An inline deletion vector, in the portable Roaring form with one container of 16-bit positions
/// for each 65,536 rows.
fn deletion_vector(rows: &[u32]) -> Value {
    let mut bytes = [
        &1_681_511_377_u32.to_le_bytes()[..],
        &1_u64.to_le_bytes(),
        &[0; 4],
        &12_346_u32.to_le_bytes(),
    ]
    .concat();
    bytes.extend((rows.len() as u32).to_le_bytes());
    bytes.extend(rows.iter().flat_map(|row| (row >> 16).to_le_bytes()));
    bytes.extend(
        (0..rows.len()).flat_map(|at| ((8 + 8 * rows.len() + 2 * at) as u32).to_le_bytes()),
    );
    bytes.extend(rows.iter().flat_map(|row| (*row as u16).to_le_bytes()));
    let z85 =
        b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
    let digits = |word: &[u8; 4]| {
        [4, 3, 2, 1, 0]
            .map(|place| z85[(u32::from_be_bytes(*word) / 85_u32.pow(place) % 85) as usize] as char)
    };
    let text: String = bytes.as_chunks().0.iter().flat_map(digits).collect();
    json!({"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": bytes.len(), "cardinality": rows.len()})
}

#[test]
fn deleted_rows_stay_deleted_across_splits_and_through_an_overwrite() {
    let sandbox = Sandbox::new();
    // The small budget makes several row groups, and so several splits.
    sandbox.sql("SET redeal.task.memory=16MB; CREATE TABLE t AS SELECT id, repeat(md5(cast(id AS string)), 8) AS text FROM range(100000)");
    let mut add = sandbox.log_entry("t", 0)[3].clone();
    let remove = json!({"remove": {"path": add["add"]["path"], "dataChange": true}});
    add["add"]["deletionVector"] = deletion_vector(&[5, 90_000]);
    let features = json!(["deletionVectors"]);
    let protocol = json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}});
    fs::write(
        sandbox.path("warehouse/t/_delta_log/00000000000000000001.json"),
        format!("{protocol}\n{remove}\n{add}\n"),
    )
    .unwrap();

    let left = || sandbox.sql("SELECT count(*) AS n, 4999950000 - sum(id) AS missing FROM t");
    assert_eq!(left(), [json!({"n": 99998, "missing": 90005})]);
    assert!(sandbox.last_report()["stages"][0]["tasks"].as_u64() > Some(1));
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n FROM t WHERE id >= 50000"),
        [json!({"n": 49999})]
    );
    assert!(sandbox.last_report()["stages"][0]["rows_in"].as_u64() < Some(99_998));
    sandbox.sql("SET redeal.rowCountGuard=true; INSERT OVERWRITE t SELECT id, '' FROM t");
    assert_eq!(left(), [json!({"n": 99998, "missing": 90005})]);
}
