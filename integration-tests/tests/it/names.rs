//! Databases, external tables, the statements that describe them, and exports.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Cluster, Minio, Sandbox, read_files};

fn column(rows: &[Value], name: &str) -> Vec<Value> {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn an_external_table_lasts_reads_its_folder_by_name_and_leaves_it_alone() {
    let sandbox = Sandbox::new();
    let files = json!({
        "in/p=__HIVE_DEFAULT_PARTITION__/a": [{"user_id": 1, "server_name": "s"}],
        "in/p=5/p=5/a": [{"Server_Name": "t", "experiment_name": "e", "user_id": 2, "unasked": 0}],
    });
    sandbox.python("write_files", &[&files.to_string()]);
    fs::write(sandbox.path("in/p=5/b"), "{\"user_id\": 3}").unwrap();
    let before = sandbox.contents("in");
    sandbox.sql("CREATE EXTERNAL TABLE e (user_id int, experiment_name string, server_name string) PARTITIONED BY (p int) LOCATION 'in'");

    let read = sandbox.try_sql("SELECT * FROM e ORDER BY user_id");
    read.failed(0, &["warning", "p=5/p=5 repeats the folder"]);
    let expected = [
        json!({"user_id": 1, "experiment_name": null, "server_name": "s", "p": null}),
        json!({"user_id": 2, "experiment_name": "e", "server_name": "t", "p": 5}),
        json!({"user_id": 3, "experiment_name": null, "server_name": null, "p": 5}),
    ];
    assert_eq!(read.rows(), expected);
    sandbox.sql("CREATE TABLE t PARTITIONED BY (p) AS SELECT * FROM e");
    assert_eq!(
        Vec::from_iter(sandbox.added_files("t", 0).into_keys()),
        ["p=5", "p=__HIVE_DEFAULT_PARTITION__"]
    );
    assert_eq!(
        sandbox.sql("ALTER TABLE e ADD COLUMNS (unasked int); SELECT sum(unasked) AS n FROM e"),
        [json!({"n": 0})]
    );

    for write in [
        "INSERT OVERWRITE e SELECT * FROM e",
        "TRUNCATE TABLE e PARTITION (p = 5)",
    ] {
        sandbox
            .try_sql(write)
            .failed(2, &["cannot be changed atomically", "hint: convert"]);
    }
    sandbox
        .try_sql("CREATE TABLE e (id int)")
        .failed(2, &["already exists"]);
    sandbox.sql("CREATE EXTERNAL TABLE wrong (id int) STORED AS PARQUET LOCATION 'in/p=5/p=5'");
    sandbox
        .try_sql("SELECT * FROM wrong")
        .failed(1, &["none of its columns"]);
    sandbox.sql("CREATE EXTERNAL TABLE flat (user_id int) PARTITIONED BY (day date) LOCATION 'in'");
    sandbox
        .try_sql("SELECT * FROM flat")
        .failed(1, &["lies in no folder day="]);
    sandbox
        .try_sql("DROP TABLE e; SELECT * FROM e")
        .failed(2, &["e does not exist"]);
    assert_eq!(sandbox.contents("in"), before);
}

fn names_come_and_go(sandbox: &Sandbox, elsewhere: &str) {
    let cluster = Cluster::allowing(sandbox, 1, elsewhere);
    let sql = |sql: &str| cluster.start_sql(&[], sql).wait();
    let made = sql(&format!(
        "CREATE DATABASE Sales; CREATE TABLE t AS SELECT 0 AS id; USE sales; CREATE TABLE t AS SELECT 1 AS id;
         CREATE TABLE placed LOCATION '{elsewhere}/placed' AS SELECT 2 AS id; INSERT INTO placed VALUES (3);
         COPY (SELECT 4 AS id) TO '{elsewhere}/out'; CREATE EXTERNAL TABLE plain LOCATION '{elsewhere}/out';
         SELECT id FROM default.t UNION SELECT * FROM t UNION SELECT * FROM placed UNION SELECT * FROM plain ORDER BY id"
    ));
    assert_eq!(column(&made.rows(), "id"), [0, 1, 2, 3, 4]);
    assert_eq!(
        column(&sql("SHOW DATABASES").rows(), "namespace"),
        ["default", "sales"]
    );
    assert_eq!(
        column(
            &sql("SHOW TABLES; SHOW TABLES IN sales LIKE 'PL*'").rows(),
            "tableName"
        ),
        ["t", "placed", "plain"]
    );
    sql("USE nowhere").failed(2, &["nowhere does not exist"]);
    sql("CREATE TABLE nowhere.t (id int)").failed(2, &["CREATE DATABASE nowhere"]);
    sql("CREATE EXTERNAL TABLE outside (id int) LOCATION '/etc'")
        .failed(2, &["outside the warehouse"]);
    sql("COPY (SELECT 1 AS id) TO '/nowhere'").failed(2, &["outside the warehouse"]);
    sql("DROP DATABASE sales").failed(2, &["still holds"]);

    sql("EXPLAIN DROP TABLE t; USE sales; DROP TABLE t; DROP TABLE placed; DROP TABLE plain; DROP DATABASE sales")
        .succeeded();
    let left = sql(&format!(
        "SHOW DATABASES; CREATE TABLE again LOCATION '{elsewhere}/placed'; SELECT sum(id) AS n FROM again, (SELECT 1 FROM t) one"
    ));
    assert_eq!(
        left.rows(),
        [json!({"namespace": "default"}), json!({"n": 5})]
    );
}

#[test]
fn databases_and_tables_are_made_listed_and_dropped() {
    let sandbox = Sandbox::new();
    names_come_and_go(&sandbox, "elsewhere");
    assert!(
        sandbox
            .contents("warehouse")
            .keys()
            .all(|path| !path.contains("sales") && !path.contains("dropped"))
    );
}

#[test]
fn the_same_holds_in_a_bucket() {
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    names_come_and_go(&sandbox, "s3://lake/elsewhere");
    assert!(
        minio
            .files("warehouse")
            .keys()
            .all(|path| !path.contains("sales"))
    );

    let rows: String = (0..200_000).map(|id| format!("{id},\"a\nb\"\n")).collect();
    minio.put([
        ("in/a.csv".into(), format!("id,text\n{rows}").into()),
        ("in/_list".into(), "a.csv".into()),
    ]);
    let read = sandbox.sql("SELECT sum(id) AS total FROM manifest.`s3://lake/in/_list`");
    assert_eq!(read, [json!({"total": 19_999_900_000_u64})]);
    assert!(sandbox.last_report()["stages"][0]["tasks"].as_u64() > Some(4));
}

#[test]
fn a_table_is_described_without_reading_a_file() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t (Id bigint NOT NULL COMMENT 'it\\'s', `a b` map<string, struct<X: decimal(9,2)>>) PARTITIONED BY (day date)
         COMMENT 'sales' TBLPROPERTIES ('owner' = 'me');
         INSERT INTO t (id, day) VALUES (1, '2026-01-02'), (2, '2026-01-02'), (3, NULL)",
    );
    let files = read_files(&sandbox.path("warehouse/t"));
    let data: Vec<_> = files
        .iter()
        .filter(|(path, _)| path.ends_with(".parquet"))
        .collect();
    data.iter()
        .for_each(|(path, _)| fs::remove_file(sandbox.path("warehouse/t").join(path)).unwrap());

    let columns = sandbox.sql("DESCRIBE t");
    assert_eq!(
        columns[0],
        json!({"col_name": "Id", "data_type": "bigint", "comment": "it's", "is_partition": false})
    );
    assert_eq!(
        column(&columns, "data_type")[1..],
        ["map<string,struct<X:decimal(9,2)>>", "date"]
    );
    assert_eq!(
        column(&sandbox.sql("SHOW PARTITIONS t"), "partition"),
        ["day=__HIVE_DEFAULT_PARTITION__", "day=2026-01-02"]
    );
    let statistics = sandbox
        .sql("ANALYZE TABLE t COMPUTE STATISTICS; ANALYZE TABLE t PARTITION (day = '2026-1-2') COMPUTE STATISTICS");
    let expected = [
        json!({"partition": null, "numFiles": 2, "numRows": 3, "totalSize": data[0].1.len() + data[1].1.len()}),
        json!({"partition": "day=2026-01-02", "numFiles": 1, "numRows": 2, "totalSize": data[0].1.len()}),
    ];
    assert_eq!(statistics, expected);

    sandbox.sql("CREATE EXTERNAL TABLE e (id int) ROW FORMAT DELIMITED FIELDS TERMINATED BY '\\t' LOCATION 'in' TBLPROPERTIES ('skip.header.line.count'='1')");
    for table in ["t", "e"] {
        let statement = || {
            sandbox.sql(&format!("SHOW CREATE TABLE {table}"))[0]["createtab_stmt"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let first = statement();
        assert!(
            first.contains(if table == "t" {
                "'owner' = 'me'"
            } else {
                "'skipRows' = '1'"
            }),
            "{first}"
        );
        sandbox.sql(&format!("DROP TABLE {table}; {first}"));
        assert_eq!(statement(), first);
    }
}

#[test]
fn a_rerun_with_the_same_key_neither_drops_nor_defines_again() {
    let sandbox = Sandbox::new();
    let script = "CREATE DATABASE d; DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE t ADD COLUMNS (n int);
                  COPY (SELECT * FROM t) TO 'out'; CREATE EXTERNAL TABLE e LOCATION 'out'; CREATE TABLE p LOCATION 'p' AS SELECT 1 AS id";
    sandbox
        .start_sql(&["--job-key", "night"], script)
        .wait()
        .succeeded();
    sandbox.sql("INSERT INTO t VALUES (2, 2)");
    sandbox
        .start_sql(&["--job-key", "night"], script)
        .wait()
        .succeeded();
    assert_eq!(column(&sandbox.reports()[8..], "state"), ["skipped"; 7]);
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n FROM t"),
        [json!({"n": 2})]
    );
}

#[test]
fn an_export_is_a_hive_folder_with_a_manifest_or_nothing() {
    let sandbox = Sandbox::new();
    let copy = |value: &str| {
        sandbox.try_sql(&format!(
            "COPY (SELECT id, {value} AS P FROM range(4)) TO 'out' PARTITIONED BY (p)"
        ))
    };
    copy("6 DIV id").failed(1, &["zero"]);
    assert!(!sandbox.path("out").exists());
    copy("concat('a/', id % 2)").failed(0, &["exported to out: 4 rows in 2 files"]);
    let files = read_files(&sandbox.path("out"));
    let listed: Vec<_> = str::from_utf8(&files["_manifest"])
        .unwrap()
        .lines()
        .collect();
    assert!(
        listed
            .iter()
            .copied()
            .chain(["_SUCCESS", "_manifest", "_receipt.json"])
            .eq(files.keys()),
        "{:?}",
        files.keys()
    );
    assert!(listed[0].starts_with("P=a%2F0/"));
    copy("1").failed(2, &["not empty"]);

    fs::write(sandbox.path("out/P=a%2F0/stray"), &files[listed[0]]).unwrap();
    let totals =
        sandbox.sql("SELECT p, sum(id) AS ids FROM manifest.`out/_manifest` GROUP BY p ORDER BY p");
    assert_eq!(
        totals,
        [json!({"P": "a/0", "ids": 2}), json!({"P": "a/1", "ids": 4})]
    );
    let first = sandbox.path("out").join(listed[0]).display().to_string();
    for (lines, cause) in [
        (format!("{first}\n\ngone\n"), "line 3: there is no file"),
        (format!("{first}\nout/{}", listed[0]), "listed twice"),
    ] {
        fs::write(sandbox.path("list"), lines).unwrap();
        sandbox
            .try_sql("SELECT * FROM manifest.`list`")
            .failed(1, &[cause]);
    }
}
