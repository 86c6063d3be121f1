use serde_json::json;

use super::{ids, three_partitions};
use crate::harness::{Sandbox, spark};

#[test]
fn each_partition_is_read_by_its_own_location_format_and_columns() {
    let sandbox = Sandbox::with_database("mixed");
    spark(&format!(
        r"USE mixed;
          CREATE TABLE t (id int, http struct<method: string, uri: string>) PARTITIONED BY (p string)
            ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' COLLECTION ITEMS TERMINATED BY ',' NULL DEFINED AS 'none';
          INSERT INTO t PARTITION (p = 'text') VALUES (1, struct('GET', NULL));
          ALTER TABLE t ADD PARTITION (p = 'orc') LOCATION '{0}/far [1]' PARTITION (p = 'parquet') LOCATION '{0}/b' PARTITION (p = 'empty');
          INSERT OVERWRITE DIRECTORY '{0}/far [1]' USING orc SELECT 2 AS id, named_struct('method', 'PUT', 'uri', '/2') AS http;
          INSERT OVERWRITE DIRECTORY '{0}/b' USING parquet SELECT 3 AS ID, named_struct('uri', '/3', 'Method', 'POST') AS http;
          STORE t p=orc orc;
          STORE t p=parquet parquet;
          RETYPE t id:bigint http:struct<method:string,uri:string,agent:string> n:int",
        sandbox.path(".").display()
    ));
    let row = |id, method, uri: Option<&str>, p| json!({"id": id, "http": {"method": method, "uri": uri, "agent": null}, "n": null, "p": p});
    assert_eq!(
        sandbox.sql(
            "USE hive.mixed; SELECT t.* FROM t JOIN mixed.t u USING (id) WHERE t.http.agent IS NULL ORDER BY t.id"
        ),
        [row(1, "GET", None, "text"), row(2, "PUT", Some("/2"), "orc"), row(3, "POST", Some("/3"), "parquet")]
    );
    let answers = sandbox.sql(
        "SHOW TABLES IN hive.mixed; SHOW DATABASES LIKE '*mixed'; SHOW PARTITIONS hive.mixed.t PARTITION (p < 'f')",
    );
    assert_eq!(
        json!(answers),
        json!([{"namespace": "hive.mixed", "tableName": "t"}, {"namespace": "hive.mixed"}, {"partition": "p=empty"}])
    );
    assert_eq!(
        sandbox.sql("ANALYZE TABLE hive.mixed.t PARTITION (p = 'orc') COMPUTE STATISTICS")[0]["numRows"],
        1
    );

    std::fs::remove_dir_all(sandbox.path("b")).unwrap();
    sandbox
        .try_sql("SELECT * FROM hive.mixed.t")
        .failed(1, &["partition p=parquet of hive.mixed.t", "cannot read"]);
    spark("RETYPE mixed.t key:bigint http:struct<method:string,uri:string>");
    sandbox
        .try_sql("SELECT * FROM hive.mixed.t WHERE p = 'orc'")
        .failed(1, &["the column `id` where its table has `key`"]);
}

#[test]
fn a_delta_table_is_read_as_one_and_other_kinds_are_refused_by_name() {
    let sandbox = three_partitions("kinds");
    sandbox.sql("CREATE TABLE d AS SELECT * FROM range(2); DELETE FROM d WHERE id = 0");
    spark(&format!(
        "USE kinds;
         CREATE EXTERNAL TABLE d (col string) STORED AS SEQUENCEFILE LOCATION '{0}/warehouse/d';
         CREATE VIEW v AS SELECT * FROM t;
         CREATE TABLE acid (id int) CLUSTERED BY (id) INTO 2 BUCKETS STORED AS ORC TBLPROPERTIES ('transactional'='true');
         CREATE TABLE ice (id int) STORED AS PARQUET;
         MARK ice table_type ICEBERG;
         CREATE TABLE hudi (id int) STORED AS PARQUET;
         CREATE TABLE seq (id int) STORED AS SEQUENCEFILE;
         CREATE TABLE text (id int) STORED AS TEXTFILE;
         CREATE TABLE managed (id int) STORED AS PARQUET;
         CREATE EXTERNAL TABLE orc (id int) STORED AS ORC LOCATION '{0}/orc';
         CREATE EXTERNAL TABLE buckets (id int) CLUSTERED BY (id) INTO 2 BUCKETS STORED AS PARQUET LOCATION '{0}/buckets'",
        sandbox.path(".").display()
    ));
    std::fs::create_dir_all(sandbox.path("db/hudi/.hoodie")).unwrap();
    assert_eq!(
        sandbox.sql("INSERT INTO hive.kinds.d VALUES (5); SELECT sum(id) AS ids FROM hive.kinds.d"),
        [json!({"ids": 6})]
    );
    for (statement, cause) in [
        ("INSERT INTO v VALUES (1, 1)", "is a view"),
        ("SELECT * FROM acid", "a Hive ACID table"),
        ("SELECT * FROM ice", "an Iceberg table"),
        ("SELECT * FROM hudi", "a Hudi table"),
        ("SELECT * FROM seq", "SequenceFileInputFormat"),
        ("SELECT * FROM manged", "did you mean managed?"),
        ("USE hive.absent", "the database hive.absent does not exist"),
        ("INSERT OVERWRITE text VALUES (1)", "not stored as Parquet"),
        ("INSERT OVERWRITE buckets VALUES (1)", "it is bucketed"),
        ("INSERT INTO text VALUES (1)", "not stored as Parquet"),
        ("DELETE FROM t", "hint: use INSERT OVERWRITE"),
        ("TRUNCATE TABLE buckets", "it is bucketed"),
        ("CONVERT TO DELTA orc", "not stored as Parquet"),
        ("DROP TABLE acid", "drop it with Hive"),
        ("DROP TABLE v", "use DROP VIEW"),
        (
            "CREATE TABLE k (id int) TBLPROPERTIES ('primaryKey'='id')",
            "'primaryKey'",
        ),
    ] {
        sandbox
            .try_sql(&format!("USE hive.kinds; {statement}"))
            .failed(2, &[cause]);
    }
    assert_eq!(ids(&sandbox, "kinds.t"), json!([0, 1, 2]));
    Sandbox::new()
        .try_sql("SELECT * FROM hive.kinds.t")
        .failed(2, &["--metastore"]);
    let cluster = crate::harness::Cluster::allowing(&sandbox, 0, "other");
    cluster
        .start_sql(&[], "SELECT * FROM hive.kinds.t")
        .wait()
        .failed(2, &["is outside the warehouse"]);
}

#[test]
fn a_job_for_one_day_fetches_one_of_10000_partitions() {
    let mut sandbox = three_partitions("many");
    spark("MULTIPLY many.t 10000");
    let mut proxy = sandbox.start_python("hive.proxy", &[]);
    sandbox.set("REDEAL_METASTORE", &proxy.wait_for_line("listening on "));
    assert_eq!(sandbox.sql("SHOW PARTITIONS hive.many.t").len(), 10_000);
    sandbox.sql("INSERT OVERWRITE hive.many.t SELECT id + 10, p FROM hive.many.t WHERE p = 1");
    assert_eq!(
        spark("SELECT id FROM many.t WHERE p IN (1, 2) ORDER BY id"),
        json!([[2], [11]])
    );
    let log = proxy.stderr();
    let fetched = log.lines().filter_map(|line| {
        line.strip_prefix("replied get_partitions_by_names ")?
            .parse::<usize>()
            .ok()
    });
    assert!((1..10_000).contains(&fetched.sum::<usize>()), "{log}");
}

#[test]
fn a_hudi_table_is_read_by_its_entry_and_its_read_optimized_twin_without_the_logs() {
    let sandbox = Sandbox::with_database("hoodies");
    let by_commit = json!({"record.merge.mode": "COMMIT_TIME_ORDERING"}).to_string();
    sandbox.python("hudi_tables.write_with_log", &["h", "late", &by_commit]);
    for (table, is_read_optimized) in [("h_rt", false), ("h_ro", true)] {
        spark(&format!(
            "CREATE EXTERNAL TABLE hoodies.{table} (id bigint) STORED AS PARQUET LOCATION '{}';
             MARK hoodies.{table} spark.sql.sources.provider hudi;
             MARK hoodies.{table} hoodie.query.as.ro.table {is_read_optimized}",
            sandbox.path("h").display()
        ));
    }
    let rows = sandbox
        .sql("USE hive.hoodies; SELECT v FROM h_rt WHERE id = 1; SELECT v FROM h_ro WHERE id = 1");
    assert_eq!(json!(rows), json!([{"v": "late"}, {"v": "old"}]));
    let write = sandbox.try_sql("INSERT OVERWRITE hive.hoodies.h_rt VALUES (1)");
    write.failed(2, &["DEEP CLONE hive.hoodies.h_rt"]);
}
