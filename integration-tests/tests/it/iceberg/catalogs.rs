//! Catalogs by `--catalog`: their names, their secrets, and the metastore's lock.

use std::fs;

use redeal_common::Phase;
use serde_json::json;

use super::{T, ids_in, with_table};
use crate::footers::values;
use crate::harness::{
    ACCESS_KEY, Cluster, Failover, Held, Process, RestCatalog, SECRET_KEY, Sandbox, eventually,
    read_files, spark,
};

/// The secrets of `python/rest_catalog.py`. Each token from OAuth2 starts with the token.
const TOKEN: &str = "a-token-that-must-stay-secret";
const SECRET: &str = "a-secret-that-must-stay-so";

fn demanding(demand: &str) -> (Sandbox, RestCatalog) {
    let mut sandbox = Sandbox::new();
    let warehouse = sandbox.path("lake").display().to_string();
    let catalog = RestCatalog::with(&mut sandbox, demand, &warehouse);
    (sandbox, catalog)
}

/// Runs statements that take every kind of request, and more than one token's worth of them.
fn use_every_route(sandbox: &Sandbox) {
    let inserts = "INSERT INTO u VALUES (2);".repeat(3);
    let script = format!(
        "CREATE DATABASE lake.more; USE lake.more; CREATE TABLE t AS SELECT 1 AS id;
         ALTER TABLE t RENAME TO u; {inserts} SELECT sum(id) FROM u; DROP DATABASE lake.more CASCADE"
    );
    assert_eq!(values(sandbox, &script), json!([7]));
}

#[test]
fn names_are_listed_page_by_page_and_default_to_a_catalog() {
    let (sandbox, _catalog) = with_table();
    for name in ["a", "b", "c", "d"] {
        sandbox.sql(&format!(
            "CREATE DATABASE lake.{name}; CREATE TABLE lake.db.{name} LIKE {T}"
        ));
    }
    assert_eq!(
        values(&sandbox, "SHOW DATABASES"),
        json!(["default", "lake.a", "lake.b", "lake.c", "lake.d", "lake.db"])
    );
    assert_eq!(sandbox.sql("SHOW TABLES IN lake.db").len(), 5);
    let count = "SET redeal.catalog = lake; SELECT count(*) FROM db.t";
    assert_eq!(values(&sandbox, count), json!([6]));
    for (statement, cause) in [
        ("SELECT * FROM pond.db.t", "there is no catalog pond"),
        ("SELECT * FROM lake.db.inner.t", "at most a catalog"),
        ("SELECT * FROM lake.none.t", "lake.none does not exist"),
        (
            "CREATE TABLE lake.db.e (id int) USING delta",
            "not USING iceberg",
        ),
        ("CREATE VIEW lake.db.v AS SELECT 1 AS id", "a view"),
        ("DROP DATABASE lake.db", "still holds"),
    ] {
        sandbox.try_sql(statement).failed(2, &[cause]);
    }
}

#[test]
fn a_token_is_sent_and_is_never_shown() {
    let (mut sandbox, _catalog) = demanding("token");
    let without = sandbox.try_sql("SHOW DATABASES");
    without.failed(1, &["401", "REDEAL_CATALOG_LAKE_TOKEN"]);
    sandbox.set("REDEAL_CATALOG_LAKE_TOKEN", "a-wrong-token");
    let wrong = sandbox.try_sql("SHOW DATABASES");
    wrong.failed(1, &["Bearer *** is refused"]);
    sandbox.set("REDEAL_CATALOG_LAKE_TOKEN", TOKEN);
    use_every_route(&sandbox);

    for url in [
        "http://u:hunter2@127.0.0.1:1",
        "http://127.0.0.1:1?token=hunter2",
    ] {
        let flags = ["--catalog", &format!("pond={url}")];
        let outcome = sandbox.start_sql(&flags, "SELECT 1").wait();
        outcome.failed(2, &["must hold no secret"]);
        assert!(!outcome.stderr.contains("hunter2"));
    }
}

#[test]
fn an_expired_token_is_renewed_and_no_secret_is_stored_or_logged() {
    let (mut sandbox, _catalog) = demanding("oauth");
    sandbox.set("REDEAL_CATALOG_LAKE_CREDENTIAL", "redeal:a-wrong-secret");
    let wrong = sandbox.try_sql("SHOW DATABASES");
    wrong.failed(1, &["gets no token", "client_secret=***"]);
    sandbox.set(
        "REDEAL_CATALOG_LAKE_CREDENTIAL",
        &format!("redeal:{SECRET}"),
    );
    use_every_route(&sandbox);

    sandbox.allow_gates();
    sandbox.set("REDEAL_LOG", "trace");
    let mut cluster = Failover::start(&sandbox, 1);
    sandbox.hold(Phase::Commit, 0);
    let client = cluster.start_sql(&[], "CREATE TABLE lake.db.t AS SELECT 1 AS id");
    sandbox.wait_until_held(Phase::Commit, &mut cluster.coordinators[0]);
    let mut seen = Vec::from_iter(cluster.etcd[0].contents().into_values());
    sandbox.release(Phase::Commit);
    seen.push(client.wait().succeeded().stderr.into());
    seen.push(cluster.coordinators[0].stderr().into());
    seen.push(fs::read(sandbox.path("report.jsonl")).unwrap());
    seen.push(
        values(&sandbox, "SELECT receipt FROM (DESCRIBE HISTORY lake.db.t)")
            .to_string()
            .into(),
    );
    seen.extend(read_files(&sandbox.path("lake")).into_values());
    for bytes in seen {
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains(TOKEN) && !text.contains(SECRET), "{text}");
    }
}

#[test]
fn requests_are_signed_as_botocore_signs_them() {
    let (mut sandbox, catalog) = demanding("signature");
    let options = "signing-name=glue&signing-region=eu-west-1&warehouse=123:a/b";
    let address = &catalog.proxy.address;
    sandbox.set(
        "REDEAL_CATALOG",
        &format!("lake=http://{address}?{options}"),
    );
    sandbox.set("AWS_ENDPOINT_URL", &format!("http://{address}"));
    sandbox.set("AWS_EC2_METADATA_DISABLED", "true");
    sandbox.set("AWS_ACCESS_KEY_ID", ACCESS_KEY);
    sandbox.set("AWS_SECRET_ACCESS_KEY", "another-secret-key");
    sandbox.try_sql("SHOW DATABASES").failed(1, &["401"]);
    sandbox.set("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
    use_every_route(&sandbox);
}

#[test]
fn a_location_that_a_catalog_names_must_be_allowed() {
    let (sandbox, _catalog) = with_table();
    let before = sandbox.contents("lake");
    let cluster = Cluster::allowing(&sandbox, 1, "elsewhere");
    for statement in [
        format!("SELECT * FROM {T}"),
        format!("INSERT INTO {T} VALUES (1, 1)"),
        format!("VACUUM {T} RETAIN 0 HOURS"),
        "CREATE TABLE lake.db.u AS SELECT 1 AS id".into(),
        "CREATE TABLE lake.db.u (id int) LOCATION 'lake/u'".into(),
        "CREATE TABLE lake.db.u LOCATION 'elsewhere/u' TBLPROPERTIES ('write.data.path'='/lake') AS SELECT 1 AS id".into(),
    ] {
        let outcome = cluster.start_sql(&[], &statement).wait();
        outcome.failed(2, &["is outside"]);
    }
    assert_eq!(sandbox.contents("lake"), before);
}

#[test]
fn a_commit_to_a_metastore_waits_for_the_lock_and_sees_what_its_holder_did() {
    let mut sandbox = Sandbox::with_database("locks");
    let location = format!("file://{}", sandbox.path("db/t").display());
    sandbox.pyiceberg("create", &["locks.t", &location]);
    let mut holder = sandbox.start_python("iceberg_peer.hold_lock", &["locks.t"]);
    holder.wait_for_line("locked");
    let insert = "INSERT INTO hive.locks.t VALUES (1, 1)";
    let impatient = sandbox.start_sql(&["--metastore-timeout", "3s"], insert);
    impatient
        .wait()
        .failed(1, &["another writer has locked", "was not changed"]);

    let mut patient = Held::start(&sandbox, Phase::Commit, insert);
    patient.arrives();
    fs::write(sandbox.path("unlock"), "").unwrap();
    holder.wait().succeeded();
    sandbox.pyiceberg("append", &["locks.t", "[[2, 2]]"]);
    patient.finish().succeeded();
    assert_eq!(
        sandbox.pyiceberg("rows", &["locks.t"]),
        json!([[1, 1], [2, 2]])
    );

    // A table's log in the metastore is the same under any name of the catalog.
    sandbox.set("REDEAL_CATALOG", "prod=thrift://127.0.0.1:9083");
    sandbox.sql(
        "CREATE TABLE prod.locks.plain AS SELECT id FROM prod.locks.t;
         INSERT INTO hive.locks.plain VALUES (3); ALTER TABLE prod.locks.t RENAME TO prod.locks.u;
         ALTER TABLE prod.locks.u ADD COLUMN note string; DELETE FROM prod.locks.u WHERE id = 1",
    );
    assert_eq!(sandbox.sql("DESCRIBE HISTORY prod.locks.plain").len(), 2);
    assert_eq!(ids_in(&sandbox, "hive.locks.u"), json!([2]));
    let entry = &spark("ENTRY locks.u")[0][0];
    assert_eq!(
        entry["columns"],
        json!(["id bigint", "p bigint", "note string"])
    );
}

#[test]
fn a_metastore_takes_a_commit_once_although_a_call_or_its_reply_is_lost() {
    let mut sandbox = Sandbox::with_database("lost_calls");
    sandbox.sql("CREATE TABLE hive.lost_calls.t (id int) USING iceberg");
    let mut proxy = sandbox.start_python("hive.proxy", &[]);
    sandbox.set("REDEAL_METASTORE", &proxy.wait_for_line("listening on "));
    sandbox.set("REDEAL_METASTORE_TIMEOUT", "3s");
    let calls =
        |proxy: &Process, method: &str| proxy.stderr().matches(&format!("called {method}")).count();
    for (id, mishap) in (1..).zip(["alter_table reply", "alter_table request", "lock reply"]) {
        let method = mishap.split(' ').next().unwrap();
        let before = calls(&proxy, method);
        fs::write(sandbox.path("mishap"), mishap).unwrap();
        let client =
            sandbox.start_sql(&[], &format!("INSERT INTO hive.lost_calls.t VALUES ({id})"));
        eventually("the call is lost", || {
            (calls(&proxy, method) > before).then_some(())
        });
        fs::remove_file(sandbox.path("mishap")).unwrap();
        client.wait().succeeded();
        assert_eq!(sandbox.last_report()["version"], id, "{mishap}");
    }
    assert_eq!(
        sandbox.pyiceberg("rows", &["lost_calls.t"]),
        json!([[1], [2], [3]])
    );
}
