//! The ORC files that redeal writes, as Spark and pyarrow read them.

use serde_json::json;

use super::ids;
use crate::harness::{Sandbox, spark};

#[test]
fn spark_and_pyarrow_read_random_nested_rows_in_any_zone_and_codec() {
    let zones = [
        "UTC",
        "America/Los_Angeles",
        "Asia/Kolkata",
        "Australia/Lord_Howe",
        "America/Phoenix",
        "Europe/London",
    ];
    let codecs = ["snappy", "zstd", "zlib", "none"].into_iter().cycle();
    let sandbox = Sandbox::new();
    sandbox.python("orc_files.write_random", &[&zones.len().to_string()]);
    let folder = sandbox.path(".").display().to_string();
    let mut counts = Vec::new();
    for (seed, (zone, codec)) in zones.into_iter().zip(codecs).enumerate() {
        let given = format!("parquet.`{folder}/in{seed}`");
        let written = format!("orc.`{folder}/out{seed}`");
        sandbox.sql(&format!(
            "SET redeal.timezone = {zone};
             INSERT OVERWRITE DIRECTORY 'out{seed}' USING orc OPTIONS (compression '{codec}') SELECT * FROM {given}"
        ));
        counts.push(sandbox.last_report()["rows_written"].take());
        let as_text = |table| {
            format!(
                "SELECT to_json(struct(*), map('timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSSXXXXX')) FROM {table}"
            )
        };
        let differences = format!(
            "{} EXCEPT ALL {} LIMIT 1",
            as_text(&given),
            as_text(&written)
        );
        let by_spark = spark(&format!("IN_ZONE {zone} {differences}"));
        assert_eq!(by_spark, json!([]), "Spark, with seed {seed}");
        let by_redeal = sandbox.sql(&format!("SET redeal.timezone = {zone}; {differences}"));
        assert_eq!(json!(by_redeal), json!([]), "redeal, with seed {seed}");
    }
    assert_eq!(
        sandbox.python("orc_files.count_equal", &zones),
        json!(counts)
    );
}

#[test]
fn a_time_that_readers_would_take_for_another_is_refused() {
    let sandbox = Sandbox::new();
    let export = |zone: &str, millis: &str| {
        sandbox.try_sql(&format!(
            "SET redeal.timezone = {zone}; INSERT OVERWRITE DIRECTORY 'out' USING orc
             SELECT timestamp_millis(col) AS at FROM explode(array({millis}))"
        ))
    };
    let zone = "America/Los_Angeles";
    export("UTC", "-1").failed(1, &["column `at`", "a second off"]);
    // The second of these times is shown twice, so the stripe must name its zone.
    export(zone, "1, 1699173000000").failed(1, &["column `at`", "a second off"]);
    for (zone, millis) in [("UTC", "-1001, -1000, 0, 1"), (zone, "-1, 1")] {
        export(zone, millis).succeeded();
        let file = format!("orc.`{}`", sandbox.path("out").display());
        let query = format!("SELECT sort_array(collect_list(unix_millis(at))) FROM {file}");
        let found = spark(&format!("IN_ZONE {zone} {query}"));
        assert_eq!(
            found[0][0].to_string(),
            format!("[{millis}]").replace(' ', "")
        );
    }
}

#[test]
fn spark_skips_no_row_by_the_statistics() {
    let sandbox = Sandbox::new();
    let zone = "America/Los_Angeles";
    let rows = "SELECT id, cast(id / 8 AS double) AS x, lpad(string(id), 6, '0') AS s,
           cast(id / 4 AS decimal(20, 2)) AS d, date_add(DATE '1950-01-01', int(id)) AS day,
           timestamp_micros(id * 3600000123 + 50000000000000) AS at, id > 25000 AS is_late,
           CASE WHEN id >= 20000 THEN id END AS n FROM range(30000)";
    sandbox.sql(&format!(
        "SET redeal.timezone = {zone}; INSERT OVERWRITE DIRECTORY 'out' USING orc {rows} ORDER BY id"
    ));
    // The values at the ends of the runs of 10,000 rows that each have statistics.
    let mut conditions = vec![
        "is_late".to_owned(),
        "n IS NULL".into(),
        "n IS NOT NULL".into(),
    ];
    for id in [0_i64, 9999, 10_000, 29_999] {
        conditions.extend([
            format!("id = {id}"),
            format!("x = {id} / 8"),
            format!("s = '{id:06}'"),
            format!("d = cast({id} / 4 AS decimal(20, 2))"),
            format!("day = date_add(DATE '1950-01-01', {id})"),
            format!(
                "at = timestamp_micros({})",
                id * 3_600_000_123 + 50_000_000_000_000
            ),
        ]);
    }
    let file = format!("orc.`{}`", sandbox.path("out").display());
    let count = |condition: &String| format!("(SELECT count(*) FROM {file} WHERE {condition})");
    let counts = Vec::from_iter(conditions.iter().map(count)).join(", ");
    let mut expected = vec![4999, 20_000, 10_000];
    expected.resize(conditions.len(), 1);
    let found = spark(&format!("IN_ZONE {zone} SELECT {counts}"));
    assert_eq!(found[0], json!(expected));

    let by_footers = spark(&format!(
        "SET spark.sql.sources.useV1SourceList = parquet;
         SET spark.sql.orc.aggregatePushdown = true;
         SELECT min(id), max(id), max(x), count(n), count(*) FROM {file}"
    ));
    assert_eq!(by_footers, json!([[0, 29_999, 3749.875, 10_000, 30_000]]));
}

#[test]
fn an_orc_table_is_restated_appended_to_and_created() {
    let sandbox = Sandbox::with_database("orcs");
    let folder = sandbox.path("db").display().to_string();
    spark(&format!(
        "CREATE EXTERNAL TABLE orcs.t (id bigint, s struct<a: array<string>>) PARTITIONED BY (p int)
           STORED AS ORC LOCATION '{folder}/t' TBLPROPERTIES ('orc.compress' = 'ZLIB');
         INSERT INTO orcs.t SELECT id, named_struct('a', array('x')), id % 2 FROM range(4)"
    ));
    sandbox.sql(&format!(
        "USE hive.orcs;
         INSERT OVERWRITE t SELECT id + 10, s, p FROM t WHERE p = 1;
         INSERT INTO t SELECT 20, named_struct('a', array('y')), 2;
         CREATE EXTERNAL TABLE copy STORED AS ORC LOCATION '{folder}/copy' AS SELECT * FROM t"
    ));
    for table in ["orcs.t", "orcs.copy"] {
        assert_eq!(ids(&sandbox, table), json!([0, 2, 11, 13, 20]));
    }
    let by_hives_reader = spark(
        "SET spark.sql.hive.convertMetastoreOrc = false;
         SELECT id, s.a[0] FROM orcs.t WHERE p > 0 ORDER BY id",
    );
    assert_eq!(by_hives_reader, json!([[11, "x"], [13, "x"], [20, "y"]]));
    let files = sandbox.contents("db");
    assert!(!files.keys().any(|path| path.ends_with(".parquet")));
}
