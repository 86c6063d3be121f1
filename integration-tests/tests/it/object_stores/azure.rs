//! Sources and tables in an Azure container, on Microsoft's emulator.

use redeal_common::Phase;
use serde_json::{Value, json};

use crate::harness::{Azurite, Files, Sandbox, added_by, eventually};

const ABFSS: &str = "abfss://lake@testaccount.dfs.core.windows.net";
const WASBS: &str = "wasbs://lake@testaccount.blob.core.windows.net";

fn ids(sandbox: &Sandbox, source: &str) -> Value {
    let rows = sandbox.sql(&format!("SELECT id FROM {source} ORDER BY id"));
    rows.iter().map(|row| row["id"].clone()).collect()
}

#[test]
fn a_table_is_written_changed_and_dropped_under_each_scheme_and_shared_with_delta_rs() {
    let mut sandbox = Sandbox::new();
    let azurite = Azurite::start(&mut sandbox);
    sandbox.sql(&format!(
        "CREATE TABLE t (id int) PARTITIONED BY (p string);
         INSERT INTO t VALUES (1, 'a/b'), (2, '50% + é#?'), (3, NULL);
         INSERT INTO delta.`{ABFSS}/warehouse/t` VALUES (4, 'a/b');
         UPDATE delta.`{WASBS}/warehouse/t` SET id = 5 WHERE id = 1;
         DELETE FROM delta.`abfs://lake/warehouse/t` WHERE id = 3"
    ));
    let url = format!("{ABFSS}/warehouse/t");
    assert_eq!(
        sandbox.python("stores.append_and_read_on_azure", &[&url]),
        json!([2, 4, 5, 100])
    );
    assert_eq!(ids(&sandbox, "t"), json!([2, 4, 5, 100]));

    // A log may name a file by another spelling than that of its table.
    let files = azurite.files("warehouse/t");
    let name = files.keys().find(|name| name.starts_with("p=other/"));
    let name = name.unwrap();
    let file = |path: &str| {
        let size = files[name].len();
        json!({"path": path, "partitionValues": {"p": "other"}, "size": size,
               "modificationTime": 0, "deletionTimestamp": 0, "dataChange": true})
    };
    let respelled = format!("{WASBS}/warehouse/t/{name}");
    let entry = [
        json!({"remove": file(name)}),
        json!({"add": file(&respelled)}),
    ];
    azurite.put(
        &format!("warehouse/t/_delta_log/{:020}.json", 6),
        &format!("{}\n{}\n", entry[0], entry[1]),
    );
    sandbox.sql("VACUUM t RETAIN 0 HOURS");
    let data_files = |files: &Files| files.keys().filter(|name| name.starts_with("p=")).count();
    assert!(data_files(&azurite.files("warehouse/t")) < data_files(&files));
    assert_eq!(ids(&sandbox, "t"), json!([2, 4, 5, 100]));

    sandbox.sql("DROP TABLE t");
    let left = azurite.files("warehouse/t");
    assert!(left.is_empty(), "{:#?}", left.keys());
}

#[test]
fn a_large_file_has_the_same_bytes_as_on_a_disk_and_racing_appends_all_commit() {
    let create = "SET redeal.parquet.compression = none;
        CREATE TABLE t AS
        SELECT id, concat(id, repeat('x', 10000)) AS wide FROM range(1000) DISTRIBUTE BY id % 1";
    let run = |sandbox: &Sandbox| sandbox.start_sql(&["--seed", "1"], create).wait();
    let mut sandbox = Sandbox::new();
    run(&sandbox).succeeded();
    let azurite = Azurite::start(&mut sandbox);
    run(&sandbox).succeeded();
    let files = azurite.files("warehouse");
    assert!(files.values().any(|file| file.len() > 8 << 20));
    assert_eq!(added_by(&files, "t", 0), sandbox.added_files("t", 0));

    let append = |id| format!("INSERT INTO t VALUES ({id}, concat({id}, repeat('x', 10000)))");
    let appends = [1000, 1001, 1002, 1003].map(|id| sandbox.start_sql(&[], &append(id)));
    for process in appends {
        process.wait().succeeded();
    }
    assert_eq!(
        sandbox.sql(
            "SELECT count(*) AS n, count(DISTINCT id) AS ids FROM t
             WHERE wide = concat(id, repeat('x', 10000))"
        ),
        [json!({"n": 1004, "ids": 1004})]
    );
}

#[test]
fn sources_are_listed_beside_odd_keys_and_pinned_and_kept_to_their_account() {
    let mut sandbox = Sandbox::new();
    let azurite = Azurite::start(&mut sandbox);
    for (key, text) in [
        ("in/d=1/a.json", r#"{"id": 1}"#),
        ("in/d=2/b.json", r#"{"id": 2}"#),
        ("in/d=2//", ""),
        ("in/other//c.json", r#"{"id": 3}"#),
    ] {
        azurite.put(key, text);
    }
    for root in ["az://lake", ABFSS, WASBS] {
        assert_eq!(
            ids(&sandbox, &format!("json.`{root}/in/d=*`")),
            json!([1, 2])
        );
    }
    sandbox
        .try_sql("SELECT * FROM json.`az://lake/in/other`")
        .failed(1, &["az://lake/in/other//c.json", "its key has `//`"]);

    sandbox.allow_gates();
    sandbox.hold(Phase::Map, 0);
    let job = sandbox.start_sql(
        &[],
        "CREATE TABLE t AS SELECT * FROM json.`az://lake/in/d=1`",
    );
    eventually("it is planned", || {
        sandbox.has_reached(Phase::Map, &job).then_some(())
    });
    azurite.put("in/d=1/a.json", r#"{"id": 7}"#);
    sandbox.release(Phase::Map);
    job.wait()
        .failed(1, &["a.json", "changed while the job was reading it"]);
    assert!(azurite.files("warehouse").is_empty());

    // With an endpoint in place of the emulator's switch, requests are made as for Azure itself.
    sandbox.set("AZURE_STORAGE_USE_EMULATOR", "false");
    sandbox.set("AZURE_STORAGE_ENDPOINT", &azurite.endpoint());
    sandbox.set("AZURE_ALLOW_HTTP", "true");
    assert_eq!(
        ids(&sandbox, &format!("json.`{ABFSS}/in/d=*`")),
        json!([2, 7])
    );
    sandbox
        .try_sql("SELECT * FROM json.`abfss://lake@another.dfs.core.windows.net/in/d=*`")
        .failed(2, &["is in the account another", "AZURE_STORAGE_ENDPOINT"]);
}
