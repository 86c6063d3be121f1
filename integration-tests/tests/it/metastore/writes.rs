use std::fs;

use serde_json::json;

use super::{fact, ids, run_twice_with_one_key, three_partitions};
use crate::harness::{ACCESS_KEY, Cluster, Minio, SECRET_KEY, Sandbox, read_files, spark};
use crate::verify::flip_a_bit;

const BOOKINGS: &str = "SELECT id, if(id % 7 = 0, NULL, timestamp_micros(id * 123456789012 - 1000000000000000)) AS at,
    cast(id / 100 - 50 AS decimal(5, 2)) AS small, cast(id * -1234567.891 AS decimal(18, 3)) AS middle,
    cast(id * -12345678901234567.8 AS decimal(38, 10)) AS large, date_add(DATE '1960-01-01', cast(id AS int)) AS born,
    if(id % 5 = 0, NULL, named_struct('stops', array(timestamp_micros(id), NULL), 'fare', cast(id AS decimal(9, 1)))) AS trip,
    map(concat('k', id), array(id, NULL)) AS tags, cast(id % 100 AS string) AS code,
    date_add(DATE '2026-03-01', cast(id % 2 AS int)) AS local_date, element_at(array('a/b=c:d%20 é', NULL, 'plain'), cast(id % 3 + 1 AS int)) AS brand
  FROM range(20000)";

#[test]
fn spark_reads_a_restated_table_though_a_worker_was_killed() {
    let mut sandbox = Sandbox::with_database("restated");
    spark(&format!(
        "USE restated;
         SET spark.sql.parquet.writeLegacyFormat=true;
         CREATE EXTERNAL TABLE bookings (id bigint, at timestamp, small decimal(5, 2), middle decimal(18, 3), large decimal(38, 10),
           born date, trip struct<stops: array<timestamp>, fare: decimal(9, 1)>, tags map<string, array<bigint>>, code varchar(2))
           PARTITIONED BY (local_date date, brand string) STORED AS PARQUET LOCATION '{}';
         INSERT INTO bookings {BOOKINGS} WHERE id % 2 = 0 OR (id < 12000 AND id % 3 > 0);
         CREATE TABLE arrivals USING parquet AS {BOOKINGS} WHERE id % 2 = 1 AND (id > 8000 OR id % 3 = 0)",
        sandbox.path("db/bookings").display()
    ));
    let untouched = || {
        fact(
            "restated.bookings",
            "local_date = '2026-03-01', brand = 'plain'",
            "Location",
        )
    };
    let (location, files) = (untouched(), read_files(&sandbox.path("db/bookings")));

    sandbox.hold_writers(1);
    let mut cluster = Cluster::start(&sandbox, 1);
    let client = cluster.start_sql(
        &[],
        "USE hive.restated; INSERT OVERWRITE TABLE bookings PARTITION (`local_date`, `brand`)
         SELECT * FROM bookings WHERE local_date = '2026-03-02' UNION DISTINCT SELECT * FROM arrivals
         DISTRIBUTE BY local_date, brand, cast(round(rand()*10) as INT)",
    );
    cluster.wait_for_last_stage(1, 1);
    cluster.take_busiest_worker().signal("KILL");
    sandbox.release_writers();
    cluster.add_worker();
    client
        .wait()
        .failed(0, &["10000 rows in 33 files", "run again"]);

    let text = |rows: &str| {
        format!(
            "SELECT to_json(struct(*)), unix_micros(at), unix_micros(trip.stops[0]) FROM ({rows})"
        )
    };
    // Without the conversion, it is Hive's own reader that reads the files. Spark then spells out a
    // NULL partition.
    for (by_spark, brand) in [
        (true, "brand"),
        (false, "nullif(brand, '__HIVE_DEFAULT_PARTITION__')"),
    ] {
        let found = text(&format!(
            "SELECT * EXCEPT (brand), {brand} AS brand FROM restated.bookings"
        ));
        let expected = text(BOOKINGS);
        let wrong = format!(
            "({found} EXCEPT ALL {expected}) UNION ALL ({expected} EXCEPT ALL {found}) LIMIT 3"
        );
        assert_eq!(
            spark(&format!(
                "SET spark.sql.hive.convertMetastoreParquet={by_spark};\n{wrong}"
            )),
            json!([]),
            "{by_spark}"
        );
    }
    assert_eq!(
        spark("SHOW PARTITIONS restated.bookings")
            .as_array()
            .unwrap()
            .len(),
        6
    );
    assert_eq!(untouched(), location);
    let now = read_files(&sandbox.path("db/bookings"));
    assert!(files.iter().all(|(name, bytes)| now[name] == *bytes));
    let size: usize = now
        .iter()
        .filter(|(name, _)| name.contains("_redeal/") && name.contains("=plain/"))
        .map(|(_, bytes)| bytes.len())
        .sum();
    let parameters = fact(
        "restated.bookings",
        "local_date = '2026-03-02', brand = 'plain'",
        "Partition Parameters",
    );
    assert!(
        ["numRows=3333", "numFiles=11", &format!("totalSize={size}")]
            .iter()
            .all(|part| parameters.contains(part)),
        "{parameters}"
    );

    sandbox
        .start(&["verify", "hive.restated.bookings", "--replay"])
        .wait()
        .succeeded();
    let too_long =
        "INSERT OVERWRITE hive.restated.bookings (id, code, brand) VALUES (1, 'abc', 'plain')";
    sandbox
        .try_sql(too_long)
        .failed(1, &["`code` takes 2 characters", "was not changed"]);
}

#[test]
fn tables_are_created_and_those_without_partitions_are_swapped_whole() {
    let sandbox = Sandbox::with_database("made");
    spark(&format!(
        "CREATE TABLE made.theirs USING parquet LOCATION '{}' AS SELECT 1L AS id",
        sandbox.path("theirs").display()
    ));
    let script = "USE hive.made; CREATE TABLE whole COMMENT 'c' AS SELECT * FROM range(2);
        CREATE TABLE parts PARTITIONED BY (at) AS SELECT TIMESTAMP '2026-03-01 10:00:00' AS at, id FROM whole;
        CREATE EXTERNAL TABLE empty (id int, Tags map<string, struct<A: int>>) PARTITIONED BY (p string) LOCATION 'else where';
        INSERT OVERWRITE empty PARTITION (p = 'none') (id) SELECT 1 WHERE false;
        INSERT OVERWRITE theirs SELECT id + 1 FROM theirs; INSERT OVERWRITE theirs SELECT id + 1 FROM theirs";
    run_twice_with_one_key(&sandbox, script);
    assert_eq!(
        json!(
            ["whole", "parts", "empty", "theirs"]
                .map(|table| ids(&sandbox, &format!("made.{table}")))
        ),
        json!([[0, 1], [0, 1], [], [3]])
    );
    assert_eq!(
        spark("SHOW PARTITIONS made.parts"),
        json!([["at=2026-03-01 10%3A00%3A00"]])
    );
    assert_eq!(spark("SHOW PARTITIONS made.empty"), json!([["p=none"]]));
    sandbox
        .start(&["verify", "hive.made.parts", "--replay"])
        .wait()
        .succeeded();
    sandbox
        .try_sql("CREATE TABLE hive.made.whole (id int)")
        .failed(2, &["already exists"]);

    assert_eq!(
        sandbox.sql("VACUUM hive.made.theirs RETAIN 0 HOURS").len(),
        1
    );
    sandbox.sql("RESTORE hive.made.theirs TO VERSION AS OF 0");
    assert_eq!(ids(&sandbox, "made.theirs"), json!([1]));
    spark("INSERT INTO made.whole VALUES (7);\nDROP TABLE made.parts");
    assert_eq!(ids(&sandbox, "made.whole"), json!([0, 1, 7]));
    sandbox
        .start(&["verify", "hive.made.whole"])
        .wait()
        .failed(1, &["added"]);
    assert_eq!(
        sandbox
            .sql("CREATE TABLE hive.made.parts (id int); DESCRIBE HISTORY hive.made.parts")
            .len(),
        1
    );
}

#[test]
fn an_overwrite_is_guarded_listed_verified_undone_and_vacuumed() {
    let sandbox = three_partitions("kept");
    let (theirs, run) = (read_files(&sandbox.path("db/t")), |sql: &str| {
        sandbox.try_sql(&format!("USE hive.kept; {sql}"))
    });
    run("SET redeal.rowCountGuard=true; INSERT OVERWRITE t PARTITION (p = 1) SELECT 1 WHERE false")
        .failed(1, &["p=1 from 1 to 0"]);
    assert_eq!(read_files(&sandbox.path("db/t")), theirs);
    run("INSERT OVERWRITE t VALUES (11, 1), (12, 2); INSERT OVERWRITE t SELECT id + 10, p + 1 FROM t WHERE p > 0")
        .succeeded();
    assert_eq!(ids(&sandbox, "kept.t"), json!([0, 11, 21, 22]));
    let history = run("DESCRIBE HISTORY t").rows();
    assert_eq!(
        (history.len(), &history[0]["job_id"]),
        (2, &sandbox.reports()[4]["job_id"])
    );
    assert_eq!(
        run("SELECT sum(id) AS ids FROM t VERSION AS OF 1").rows(),
        [json!({"ids": 23})]
    );
    sandbox
        .start(&["verify", "hive.kept.t", "--replay"])
        .wait()
        .succeeded();

    run("RESTORE t TO VERSION AS OF 1").succeeded();
    assert_eq!(ids(&sandbox, "kept.t"), json!([0, 11, 12]));
    assert!(fact("kept.t", "p = 2", "Partition Parameters").contains("numRows=1"));
    spark(&format!(
        "ALTER TABLE kept.t PARTITION (p = 2) SET LOCATION '{}'",
        sandbox.path("db/t/p=2").display()
    ));
    run("RESTORE t TO VERSION AS OF 0")
        .failed(1, &["another writer has since changed partition p=2"]);
    assert_eq!(run("VACUUM t; VACUUM t DRY RUN").rows().len(), 0);
    let own = || {
        Vec::from_iter(
            read_files(&sandbox.path("db/t/_redeal"))
                .into_keys()
                .filter(|name| name.ends_with(".parquet")),
        )
    };
    let foreign = sandbox
        .path("db/t/_redeal")
        .join(own().iter().find(|name| name.contains("p=3")).unwrap())
        .with_file_name("foreign");
    fs::write(&foreign, "x").unwrap();
    assert_eq!(
        (
            run("VACUUM t RETAIN 0 HOURS").rows().len(),
            own().len(),
            foreign.exists()
        ),
        (3, 1, true)
    );
    assert!(
        theirs
            .keys()
            .all(|name| sandbox.path("db/t").join(name).exists())
    );
    assert_eq!(ids(&sandbox, "kept.t"), json!([0, 2, 11]));
    run("SELECT * FROM t VERSION AS OF 2").failed(1, &["partition p=2"]);

    flip_a_bit(&sandbox.path("db/t/_redeal").join(&own()[0]));
    sandbox
        .start(&["verify", "hive.kept.t"])
        .wait()
        .failed(1, &["damaged"]);
}

#[test]
fn a_table_in_a_bucket_is_restated_undone_and_vacuumed() {
    let mut sandbox = Sandbox::with_database("bucket");
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    let run = |sql: &str| {
        let rows = sandbox.sql(&format!("USE hive.bucket; {sql}"));
        spark(&format!(
            "MIRROR {} {ACCESS_KEY} {SECRET_KEY}",
            minio.address
        ));
        assert_eq!(spark("SYNC bucket.t"), json!([]), "{sql}");
        (rows.len(), ids(&sandbox, "bucket.t"))
    };
    let create = "CREATE TABLE t PARTITIONED BY (p) LOCATION 's3a://lake/t' AS SELECT * FROM VALUES (1, 'a/b %20é'), (2, NULL), (3, 'c') AS v(id, p)";
    assert_eq!(run(create), (0, json!([1, 2, 3])));
    let restate = "INSERT OVERWRITE t SELECT id + 10, p FROM t WHERE id < 3; INSERT OVERWRITE t PARTITION (p = 'c') SELECT 1 WHERE false";
    assert_eq!(run(restate), (0, json!([11, 12])));
    assert!(fact("bucket.t", "p = 'c'", "Location").starts_with("s3a://lake/t/_redeal/"));
    sandbox
        .start(&["verify", "hive.bucket.t", "--version", "2", "--replay"])
        .wait()
        .succeeded();
    assert_eq!(
        run("RESTORE t TO VERSION AS OF 2; VACUUM t RETAIN 0 HOURS"),
        (3, json!([3, 11, 12]))
    );
    let appends = "INSERT INTO t VALUES (4, 'a/b %20é'), (5, 'c'); INSERT INTO t VALUES (6, 'c');
        ALTER TABLE t DROP PARTITION (p = 'c'); MSCK REPAIR TABLE t SYNC PARTITIONS";
    assert_eq!(run(appends), (0, json!([3, 4, 5, 6, 11, 12])));
    sandbox
        .start(&["verify", "hive.bucket.t"])
        .wait()
        .succeeded();
}
