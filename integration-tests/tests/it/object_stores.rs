//! Sources and tables in a bucket, on MinIO and on Azure's emulator.

mod aws;
mod azure;

use redeal_common::Phase;
use serde_json::json;

use crate::harness::{
    ACCESS_KEY, Cluster, Minio, Mishap, Proxy, SECRET_KEY, Sandbox, added_by, eventually,
    read_files,
};
use crate::restate::{SEED, exactly_right, loaded, restate};

fn on_s3() -> (Sandbox, Minio, Proxy) {
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    let proxy = Proxy::to(&minio.address);
    sandbox.use_s3(&proxy.address);
    (sandbox, minio, proxy)
}

fn upload(sandbox: &Sandbox, minio: &Minio, folder: &str) {
    minio.put(
        read_files(&sandbox.path(folder))
            .into_iter()
            .map(|(name, bytes)| (format!("{folder}/{name}"), bytes)),
    );
}

#[test]
fn the_restate_gives_the_same_bytes_as_on_a_disk_and_others_read_them() {
    let mut sandbox = loaded();
    let minio = Minio::start(&sandbox);
    ["target", "arrivals"]
        .into_iter()
        .for_each(|folder| upload(&sandbox, &minio, folder));
    sandbox.start_sql(&SEED, &restate()).wait().succeeded();

    sandbox.use_s3(&minio.address);
    let cluster = Cluster::allowing(&sandbox, 2, "s3a://lake/arrivals");
    sandbox.sql("CREATE TABLE t PARTITIONED BY (ship_year, l_returnflag) AS SELECT * FROM parquet.`s3://lake/target/`");
    cluster
        .start_sql(
            &SEED,
            &restate().replace("`arrivals`", "`s3://lake/arrivals`"),
        )
        .wait()
        .succeeded();
    assert_eq!(
        added_by(&minio.files("warehouse"), "t", 1),
        sandbox.added_files("t", 1)
    );
    assert_eq!(
        sandbox.python("compare_with_whole", &["t"]),
        exactly_right()
    );

    for outside in [
        "s3://lake/target",
        "s3://lake/arrivals/../target",
        "s3://lake/arrivals2",
        "s3://lake/*",
        "arrivals",
    ] {
        cluster
            .start_sql(&[], &format!("SELECT * FROM parquet.`{outside}`"))
            .wait()
            .failed(2, &["is outside the warehouse"]);
    }
}

#[test]
fn a_large_file_is_written_in_parts_and_read_in_ranges_while_the_store_throttles() {
    let (sandbox, minio, proxy) = on_s3();
    let mut requests = 0;
    proxy.spoil(move |_| {
        requests += 1;
        (requests % 4 == 0).then_some(Mishap::Throttle)
    });
    sandbox.sql(
        "SET redeal.parquet.compression = none;
         CREATE TABLE t AS SELECT id, concat(id, repeat('x', 10000)) AS wide FROM range(2500) DISTRIBUTE BY id % 1",
    );
    assert!(
        minio
            .files("warehouse/t")
            .values()
            .any(|file| file.len() > 24_000_000)
    );
    assert!(proxy.count(|head| head.contains("partnumber=3")) > 0 && proxy.mishaps() > 0);

    let (reads, is_read) = (
        || proxy.count(|head| head.contains("range: bytes=")),
        |head: &str| head.contains(".parquet"),
    );
    proxy.spoil(|_| None);
    assert_eq!(
        sandbox.sql("SELECT sum(id) AS total FROM t"),
        [json!({"total": 3_123_750})]
    );
    let (narrow, all_before) = (reads(), proxy.count(is_read));
    let whole =
        sandbox.sql("SELECT count(*) AS n FROM t WHERE wide = concat(id, repeat('x', 10000))");
    assert_eq!(whole, [json!({"n": 2500})]);
    assert!(
        reads() - narrow >= narrow + 2,
        "the wide column was fetched unasked, or in one piece"
    );
    assert_eq!(
        proxy.count(is_read) - all_before,
        reads() - narrow,
        "the file was fetched whole"
    );
}

#[test]
fn a_large_avro_file_is_read_whole_and_in_parts() {
    let (sandbox, minio, _proxy) = on_s3();
    sandbox.python("avro_files.write_large", &[]);
    upload(&sandbox, &minio, "large");
    for size in ["1GB", "1MB"] {
        let rows = sandbox.sql(&format!(
            "SET redeal.task.inputSize = {size};
             SELECT sum(id) AS ids, sum(length(text)) AS bytes FROM avro.`s3://lake/large`"
        ));
        assert_eq!(
            rows,
            [json!({"ids": 199_990_000, "bytes": 20_000_000})],
            "{size}"
        );
    }
}

#[test]
fn folders_globs_and_odd_names_mean_what_they_do_on_a_disk() {
    let (sandbox, minio, _proxy) = on_s3();
    let files = json!({
        "in/d=1/a": [{"id": 1}], "in/d=2/b.parquet": [{"id": 2}], "in/d=2/_temporary/c": [{"id": 9}],
        "in-too/d=3/a": [{"id": 9}], "odd [x] 100%/a": [{"id": 3}], "hudi/.hoodie/a": [{"id": 9}],
    });
    sandbox.python("write_files", &[&files.to_string()]);
    ["in", "in-too", "odd [x] 100%", "hudi"]
        .into_iter()
        .for_each(|folder| upload(&sandbox, &minio, folder));
    minio.put([("in/_SUCCESS".into(), Vec::new())]);
    for (path, ids) in [
        ("in", "[1,2]"),
        ("in/*/b*", "[2]"),
        ("in/d=?", "[1,2]"),
        ("in/d=1/a", "[1]"),
        ("odd [x] 100%", "[3]"),
    ] {
        let read =
            |root: &str| sandbox.sql(&format!("SELECT * FROM parquet.`{root}{path}` ORDER BY id"));
        assert_eq!(read("s3://lake/"), read(""), "{path}");
        assert_eq!(
            json!(
                read("s3://lake/")
                    .iter()
                    .map(|row| &row["id"])
                    .collect::<Vec<_>>()
            )
            .to_string(),
            ids
        );
    }
    assert_eq!(
        sandbox.sql("SELECT id FROM parquet.`s3n://lake/in/d=1` UNION ALL SELECT id FROM parquet.`s3a://lake/in/d=2` ORDER BY id"),
        [json!({"id": 1}), json!({"id": 2})]
    );
    sandbox
        .try_sql("SELECT * FROM parquet.`s3://lake/hudi`")
        .failed(2, &["is a Hudi table"]);
    sandbox
        .try_sql("SELECT * FROM parquet.`s3://lake/absent`")
        .failed(1, &["s3://lake/absent", "not found"]);
    sandbox
        .try_sql("SELECT * FROM parquet.`s3://no-bucket/a`")
        .failed(1, &["s3://no-bucket/a", "NoSuchBucket"]);
    sandbox
        .try_sql("CREATE TABLE delta.`s3://lake/in` (id int)")
        .failed(2, &["holds other files"]);

    let values = "VALUES (1, 'a/b'), (2, '50% + é#?'), (3, '..'), (4, NULL)";
    for table in ["t", "delta.`s3://lake/odd [x] 100%/table`"] {
        sandbox.sql(&format!(
            "CREATE TABLE {table} (id int) PARTITIONED BY (p string); INSERT INTO {table} {values}"
        ));
        sandbox.sql(&format!("INSERT OVERWRITE {table} SELECT * FROM {table}"));
        assert_eq!(
            json!(sandbox.sql(&format!("SELECT * FROM {table} ORDER BY id"))),
            sandbox.python("read", &["t"])
        );
    }
    assert_eq!(
        sandbox.python("read", &["t"])[1],
        json!({"id": 2, "p": "50% + é#?"})
    );
}

#[test]
fn a_source_that_is_replaced_under_a_job_fails_it() {
    for replacement in [json!([{"id": 2}]), json!([{"id": 2}, {"id": 3}])] {
        let (mut sandbox, minio, _proxy) = on_s3();
        let write = |sandbox: &Sandbox, rows| {
            sandbox.python("write_files", &[&json!({"in/a": rows}).to_string()]);
            upload(sandbox, &minio, "in");
        };
        write(&sandbox, json!([{"id": 1}]));
        sandbox.allow_gates();
        sandbox.hold(Phase::Map, 0);
        let job = sandbox.start_sql(
            &[],
            "CREATE TABLE t AS SELECT * FROM parquet.`s3://lake/in`",
        );
        eventually("it is planned", || {
            sandbox.has_reached(Phase::Map, &job).then_some(())
        });
        write(&sandbox, replacement);
        sandbox.release(Phase::Map);
        job.wait().failed(
            1,
            &["s3://lake/in/a", "changed while the job was reading it"],
        );
        assert!(minio.files("warehouse").is_empty());
    }
}

#[test]
fn a_store_that_ignores_create_only_puts_is_refused_before_anything_is_written() {
    let (sandbox, minio, proxy) = on_s3();
    proxy.spoil(|head| {
        head.contains("if-none-match")
            .then_some(Mishap::FalseSuccess)
    });
    sandbox
        .try_sql("CREATE TABLE t AS SELECT 1 AS id")
        .failed(1, &["s3://lake ignores create-only puts"]);
    assert!(minio.files("warehouse").is_empty());
}

#[test]
fn credentials_reach_no_log_receipt_or_report() {
    const TOKEN: &str = "test-session-token";
    let (mut sandbox, minio, proxy) = on_s3();
    sandbox.set("REDEAL_LOG", "trace");
    let mut said = String::new();
    {
        let cluster = Cluster::start(&sandbox, 1);
        let script = format!(
            "SET spark.hadoop.fs.s3a.secret.key={SECRET_KEY}; CREATE TABLE t AS SELECT 1 AS id"
        );
        let written = cluster.start_sql(&[], &script).wait().succeeded();
        let in_url = cluster
            .start_sql(
                &[],
                "SELECT * FROM parquet.`s3a://someone:test-pass/word@lake/a`",
            )
            .wait();
        in_url.failed(2, &["never in a URL"]);
        let listed = cluster.ask(&["jobs", "--all"]).wait().stdout;
        said += &[
            written.stderr,
            in_url.stderr,
            listed,
            cluster.coordinator.stderr(),
            cluster.workers[0].stderr(),
        ]
        .concat();
    }
    sandbox.set("AWS_SESSION_TOKEN", TOKEN);
    proxy.spoil(|_| Some(Mishap::Echo));
    let refused = sandbox.try_sql("SELECT * FROM t");
    refused.failed(1, &["SignatureDoesNotMatch", "check the credentials"]);

    said += &(refused.stderr + &json!(sandbox.reports()).to_string());
    said.extend(
        minio
            .files("warehouse")
            .values()
            .map(|file| String::from_utf8_lossy(file)),
    );
    for secret in [ACCESS_KEY, SECRET_KEY, TOKEN, "test-pass"] {
        assert_eq!(said.lines().find(|line| line.contains(secret)), None);
    }
}

/// This shows only that their variables are used and their errors passed on. There is no emulator of
/// Google's store to show more.
#[test]
fn google_and_azure_requests_go_to_the_endpoints_that_their_variables_name() {
    let (mut sandbox, _minio, proxy) = on_s3();
    proxy.spoil(|_| Some(Mishap::Echo));
    let endpoint = format!("http://{}", proxy.address);
    let account = json!({"gcs_base_url": endpoint, "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""});
    sandbox.set("GOOGLE_SERVICE_ACCOUNT_KEY", &account.to_string());
    sandbox.set("AZURE_STORAGE_ACCOUNT_NAME", "account");
    sandbox.set("AZURE_STORAGE_SAS_KEY", "sv=2024&sig=test-signature");
    sandbox.set("AZURE_STORAGE_ENDPOINT", &endpoint);
    sandbox.set("AZURE_ALLOW_HTTP", "true");
    for scheme in ["gs", "az"] {
        let refused = sandbox.try_sql(&format!(
            "SELECT * FROM parquet.`{scheme}://{scheme}-bucket/a`"
        ));
        refused.failed(
            1,
            &[&format!("{scheme}://{scheme}-bucket/a"), "403 Forbidden"],
        );
        assert!(
            !refused.stderr.contains("test-signature"),
            "{}",
            refused.stderr
        );
        assert_eq!(
            proxy.count(|head| head
                .replace("%2d", "-")
                .starts_with(&format!("get /{scheme}-bucket"))),
            1
        );
    }
}
