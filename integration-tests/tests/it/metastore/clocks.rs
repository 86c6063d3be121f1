//! Hive's reader, which runs in Los Angeles, sees the same times before and after a restate.

use serde_json::{Value, json};

use crate::harness::{Sandbox, spark};

const NOON: &str = "2024-01-15 12:00:00";

/// The table `t` has a partition from each of these writers, with one row that is at noon for Hive.
fn written_by(database: &str, writers: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with_database(database);
    let folder = sandbox.path("db/t");
    let folder = folder.display();
    let mut script = vec![format!(
        "CREATE EXTERNAL TABLE {database}.t (at timestamp) PARTITIONED BY (writer string)
         STORED AS PARQUET LOCATION '{folder}'"
    )];
    for writer in writers {
        let partition = format!("PARTITION (writer = '{writer}')");
        if *writer == "spark" {
            script.push(format!(
                "INSERT INTO {database}.t {partition} VALUES (TIMESTAMP '{NOON}')"
            ));
        } else {
            script.push(format!("ALTER TABLE {database}.t ADD {partition}"));
            script.push(format!("IMITATE {writer} {folder}/writer={writer}"));
        }
    }
    spark(&script.join(";\n"));
    sandbox
}

/// The times in a table as Hive's own reader gives them, or Spark's.
fn times(table: &str, by_hive: bool) -> Value {
    spark(&format!(
        "SET spark.sql.hive.convertMetastoreParquet={};
         SELECT writer, cast(at AS string) FROM {table} ORDER BY writer",
        !by_hive
    ))
}

#[test]
fn a_restate_keeps_the_times_of_spark_impala_and_hive_3() {
    let sandbox = written_by("clocks", &["hive3", "impala", "spark"]);
    let by_hive = json!([["hive3", NOON], ["impala", NOON], ["spark", NOON]]);
    // Spark takes Impala's wall-clock time for an instant.
    let early = "2024-01-15 04:00:00";
    let by_spark = json!([["hive3", NOON], ["impala", early], ["spark", NOON]]);
    let read = || (times("clocks.t", true), times("clocks.t", false));
    assert_eq!(read(), (by_hive.clone(), by_spark.clone()));

    // The second restate reads redeal's own files, and has another zone.
    let restate = "INSERT OVERWRITE t SELECT DISTINCT * FROM t";
    sandbox
        .try_sql(&format!(
            "USE hive.clocks; {restate}; SET TIME ZONE 'Asia/Tokyo'; {restate}"
        ))
        .failed(0, &["by different clocks", "in UTC and not in Asia/Tokyo"]);
    assert_eq!(read(), (by_hive, by_spark));
    // Hive 3 itself is not among the jars. It shows the instants in the zone that the footer names.
    assert_eq!(
        spark(&format!("ZONES {}", sandbox.path("db/t/_redeal").display())),
        json!([["writer=hive3", "America/Los_Angeles"]])
    );
    sandbox
        .start(&["verify", "hive.clocks.t", "--replay"])
        .wait()
        .succeeded();
}

#[test]
fn new_files_follow_their_source_and_a_partition_of_two_clocks_is_refused() {
    let sandbox = written_by("follow", &["impala", "spark"]);
    sandbox.sql(&format!(
        "USE hive.follow; SET TIME ZONE 'America/Los_Angeles';
         CREATE TABLE copy PARTITIONED BY (writer) AS SELECT * FROM t WHERE writer = 'impala';
         INSERT OVERWRITE copy VALUES (TIMESTAMP '{NOON}', 'literal')"
    ));
    assert_eq!(
        times("follow.copy", true),
        json!([["impala", NOON], ["literal", NOON]])
    );

    spark(&format!(
        "IMITATE impala {}",
        sandbox.path("db/t/writer=spark").display()
    ));
    let restate = "USE hive.follow; INSERT OVERWRITE t SELECT * FROM t WHERE writer = 'spark'";
    sandbox.try_sql(restate).failed(
        2,
        &["partition writer=spark", "'redeal.timestamps'='instant'"],
    );
    spark("MARK follow.t redeal.timestamps instant");
    sandbox.sql(restate);
    let count = "SELECT count(*) AS n FROM hive.follow.t WHERE writer = 'spark'";
    assert_eq!(sandbox.sql(count), [json!({"n": 2})]);
}

#[test]
fn an_old_date_in_javas_old_calendar_is_restated_only_on_request() {
    let sandbox = Sandbox::with_database("julian");
    spark(&format!(
        "CREATE EXTERNAL TABLE julian.t (d date, times array<timestamp>) PARTITIONED BY (p int)
         STORED AS PARQUET LOCATION '{}';
         SET spark.sql.hive.convertMetastoreParquet=true;
         SET spark.sql.parquet.datetimeRebaseModeInWrite=LEGACY;
         SET spark.sql.parquet.int96RebaseModeInWrite=LEGACY;
         INSERT INTO julian.t PARTITION (p = 1) VALUES (DATE '0001-01-01', NULL);
         INSERT INTO julian.t PARTITION (p = 2) VALUES (NULL, array(TIMESTAMP '1850-06-01 12:00:00'));
         INSERT INTO julian.t PARTITION (p = 3) VALUES (DATE '1582-10-15', array(TIMESTAMP '{NOON}'));
         RESET spark.sql.parquet.datetimeRebaseModeInWrite;
         RESET spark.sql.parquet.int96RebaseModeInWrite",
        sandbox.path("db/t").display()
    ));
    let read = |by_hive: bool| {
        spark(&format!(
            "SET spark.sql.hive.convertMetastoreParquet={};
             SELECT cast(d AS string), cast(times AS string) FROM julian.t ORDER BY p",
            !by_hive
        ))
    };
    let before = (read(true), read(false));
    let restate = |p| format!("USE hive.julian; INSERT OVERWRITE t SELECT * FROM t WHERE p = {p}");
    for (p, column) in [(1, "`d`"), (2, "`times`")] {
        let outcome = sandbox.try_sql(&restate(p));
        outcome.failed(1, &[column, "'redeal.calendar'='gregorian'"]);
    }
    sandbox.sql(&restate(3));
    assert_eq!((read(true), read(false)), before);

    spark("MARK julian.t redeal.calendar gregorian");
    sandbox.sql(&format!("{}; {}", restate(1), restate(2)));
    assert_eq!(read(false), before.1);
}
