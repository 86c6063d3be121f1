//! The cases that need delta-rs, Polars or a bucket.

use serde_json::json;

use super::{actions, after, vacuumed};
use crate::changes::shown;
use crate::harness::{Minio, Sandbox};

#[test]
fn other_readers_find_the_same_instants_in_partition_values() {
    let sandbox = after(
        "SET redeal.timezone = America/Los_Angeles;
         CREATE TABLE t (id int) PARTITIONED BY (p timestamp)
           TBLPROPERTIES ('delta.checkpointInterval'='1');
         INSERT INTO t VALUES (1, '2024-07-01 12:00:00.000001'), (2, NULL)",
    );
    assert_eq!(
        sandbox.python("read", &["t"]),
        json!([{"id": 1, "p": "2024-07-01 19:00:00.000001+00:00"}, {"id": 2, "p": null}])
    );
}

#[test]
fn vacuum_erases_a_row_from_the_change_data_that_delta_rs_wrote() {
    let sandbox = Sandbox::new();
    sandbox.python("delta_tables.with_past_change_feed", &["t"]);
    let change_data = actions(&sandbox, 1, "cdc")[0]["path"].clone();
    let removed = actions(&sandbox, 1, "remove")[0]["path"].clone();
    assert_eq!(json!(vacuumed(&sandbox, "VACUUM t")), json!([]));
    assert_eq!(
        json!(vacuumed(&sandbox, "VACUUM t RETAIN 0 HOURS")),
        json!([change_data, removed])
    );
    assert_eq!(shown(&sandbox), "2");
}

#[test]
fn in_a_bucket_folder_markers_and_checksum_files_hide_and_harm_nothing() {
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    sandbox.sql("CREATE TABLE t PARTITIONED BY (d) AS SELECT 1 AS id, 'a' AS d");
    let folders = ["warehouse/t", "warehouse/t/d=a", "warehouse/t/empty"];
    sandbox.python("delta_tables.mark_folders", &folders);
    let checksum = |version: u32| {
        let key = format!("warehouse/t/_delta_log/.{version:020}.json.crc");
        (key, Vec::new())
    };
    minio.put((0..1000).map(checksum));
    minio.put([("warehouse/t/orphan".to_owned(), Vec::new())]);
    assert_eq!(shown(&sandbox), "1,a");

    // The listing is what VACUUM deletes. MinIO cannot hold an object `t` beside the folder `t/`
    // and still list that folder, so no such object is put.
    assert_eq!(
        sandbox.sql("VACUUM t RETAIN 0 HOURS"),
        [json!({"path": "s3://lake/warehouse/t/orphan"})]
    );
    assert_eq!(shown(&sandbox), "1,a");
}
