//! Glue and its REST endpoint, on an emulator.

use serde_json::json;

use super::{OWN_NAME, T, assert_ids, ids_in};
use crate::footers::values;
use crate::harness::{Ministack, Mishap, Sandbox};

#[test]
fn glue_serves_hive_and_delta_tables_and_keeps_what_redeal_does_not_know() {
    let mut sandbox = Sandbox::new();
    let glue = Ministack::start(&mut sandbox);
    sandbox.python("glue_peer.create_hive_table", &[]);
    sandbox.sql(
        "USE lake.db;
         INSERT OVERWRITE plain SELECT id + 1, p FROM plain UNION ALL SELECT id, string(id) FROM range(130);
         ALTER TABLE plain DROP PARTITION (p > '1' AND p < 'a'); INSERT INTO plain VALUES (3, NULL);
         ALTER TABLE plain ADD COLUMNS (note string);
         CREATE TABLE lakehouse USING delta AS SELECT id FROM plain; DELETE FROM lakehouse WHERE id = 0;
         CREATE VIEW both AS SELECT id FROM plain INTERSECT SELECT id FROM lake.db.lakehouse",
    );
    assert_eq!(
        glue.proxy
            .count(|head| head.contains("batchcreatepartition")),
        3
    );
    assert_eq!(
        sandbox.python("glue_peer.ids_by_partition", &["plain"]),
        json!({"0": [0], "1": [1], "a/b": [2], "__HIVE_DEFAULT_PARTITION__": [3]})
    );
    assert_eq!(ids_in(&sandbox, "lake.db.both"), json!([1, 2, 3]));
    let entry = sandbox.python("glue_peer.entry", &["plain"]);
    let storage = &entry["StorageDescriptor"];
    assert_eq!(entry["Description"], "Orders");
    assert_eq!(storage["Compressed"], true);
    assert_eq!(storage["Columns"][0]["Parameters"]["owner"], "sales");
    assert_eq!(storage["Columns"][1]["Name"], "note");

    let rename = sandbox.try_sql("ALTER TABLE lake.db.plain RENAME TO lake.db.other");
    rename.failed(2, &["renaming in Glue"]);
    sandbox.sql("DROP DATABASE lake.db CASCADE");
    assert_eq!(values(&sandbox, "SHOW DATABASES"), json!(["default"]));
}

#[test]
fn glue_takes_a_commit_once_although_a_request_or_its_reply_is_lost() {
    let mut sandbox = Sandbox::new();
    let glue = Ministack::start(&mut sandbox);
    sandbox.sql("CREATE DATABASE lake.db");
    let location = format!("file://{}", sandbox.path("t").display());
    sandbox.pyiceberg("create", &[OWN_NAME, &location]);
    for (id, mishap) in (1..).zip([
        Mishap::ResetAfterwards,
        Mishap::ServerError,
        Mishap::FalseSuccess,
    ]) {
        let mut mishap = Some(mishap);
        glue.proxy
            .spoil(move |head| mishap.take_if(|_| head.contains("updatetable")));
        sandbox.sql(&format!("INSERT INTO {T} VALUES ({id}, 0)"));
        assert_eq!(sandbox.last_report()["version"], id);
    }
    assert_eq!(glue.proxy.mishaps(), 3);

    let writers = Vec::from_iter(
        (4..8).map(|id| sandbox.start_sql(&[], &format!("INSERT INTO {T} VALUES ({id}, 1)"))),
    );
    for writer in writers {
        writer.wait().succeeded();
    }
    assert_ids(&sandbox, &[1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn glues_rest_endpoint_takes_every_kind_of_commit() {
    let mut sandbox = Sandbox::new();
    let glue = Ministack::start(&mut sandbox);
    let url = format!(
        "http://{}/iceberg?warehouse=000000000000",
        glue.proxy.address
    );
    sandbox.set("REDEAL_CATALOG", &format!("lake={url}"));
    let location = sandbox.path("t");
    sandbox.sql(&format!(
        "CREATE DATABASE lake.db;
         CREATE TABLE {T} PARTITIONED BY (bucket(2, id)) LOCATION '{}' AS SELECT id FROM range(4);
         DELETE FROM {T} WHERE id = 0; ALTER TABLE {T} ADD COLUMN note string;
         INSERT INTO {T} VALUES (9, 'late'); RESTORE {T} TO VERSION AS OF 3",
        location.display()
    ));
    sandbox.pyiceberg("append", &[OWN_NAME, r#"[[4, "new"]]"#]);
    // The emulator keeps the snapshots that it is told to remove, so their files must stay.
    sandbox.sql(&format!("OPTIMIZE {T}; VACUUM {T} RETAIN 0 HOURS"));
    assert_ids(&sandbox, &[1, 2, 3, 4]);
    assert_eq!(
        ids_in(&sandbox, &format!("{T} VERSION AS OF 1")),
        json!([0, 1, 2, 3])
    );
}
