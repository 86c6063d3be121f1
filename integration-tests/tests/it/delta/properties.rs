//! Table properties and protocol features are heeded, or refused by name.

use std::fs;

use serde_json::json;

use super::{
    HOUR_MS, actions, after, edit_columns, edit_entry, now_ms, put_entry, set_features,
    set_properties, vacuumed,
};
use crate::changes::shown;

const TWO_ROWS: &str = "CREATE TABLE t AS SELECT id FROM range(2)";

#[test]
fn vacuum_and_manifests_work_under_the_values_that_other_engines_set() {
    let sandbox = after(TWO_ROWS);
    let properties = json!({
        "delta.autoOptimize.autoCompact": "auto",
        "delta.logRetentionDuration": "interval 1 day 12 hours",
        "delta.deletedFileRetentionDuration": "interval 1 day 12 hours",
        "delta.compatibility.symlinkFormatManifest.enabled": "TRUE",
    });
    set_properties(&sandbox, 1, properties);
    sandbox.sql("DELETE FROM t WHERE id = 0");
    let listed = sandbox.sql("SELECT id FROM manifest.`warehouse/t/_symlink_format_manifest`");
    assert_eq!(listed, [json!({"id": 1})]);

    let old_file = actions(&sandbox, 0, "add")[0]["path"].clone();
    let removed_hours_ago = |hours: i64| {
        let time = now_ms() - hours * HOUR_MS;
        edit_entry(&sandbox, 2, "commitInfo", |info| {
            info["timestamp"] = time.into()
        });
        edit_entry(&sandbox, 2, "remove", |file| {
            file["deletionTimestamp"] = time.into()
        });
    };
    removed_hours_ago(35);
    assert_eq!(json!(vacuumed(&sandbox, "VACUUM t")), json!([]));
    removed_hours_ago(37);
    assert_eq!(json!(vacuumed(&sandbox, "VACUUM t")), json!([old_file]));
    assert_eq!(shown(&sandbox), "1");
}

#[test]
fn a_value_that_cannot_be_parsed_stops_every_commit_but_the_one_that_mends_it() {
    for key in [
        "delta.appendOnly",
        "delta.autoOptimize.autoCompact",
        "delta.checkpoint.writeStatsAsStruct",
        "delta.checkpointInterval",
        "delta.compatibility.symlinkFormatManifest.enabled",
        "delta.deletedFileRetentionDuration",
        "delta.enableDeletionVectors",
        "delta.enableExpiredLogCleanup",
        "delta.enableTypeWidening",
        "delta.logRetentionDuration",
        "delta.setTransactionRetentionDuration",
        "delta.targetFileSize",
    ] {
        let sandbox = after(TWO_ROWS);
        set_properties(&sandbox, 1, json!({key: "1 month"}));
        sandbox.try_sql("VACUUM t RETAIN 0 HOURS").failed(2, &[key]);
        sandbox
            .try_sql("INSERT INTO t VALUES (2)")
            .failed(2, &[key]);
        let mended = sandbox.sql(&format!(
            "SELECT count(*) AS n FROM t; ALTER TABLE t UNSET TBLPROPERTIES ('{key}');
             INSERT INTO t VALUES (2); SELECT count(*) AS n FROM t"
        ));
        assert_eq!(mended, [json!({"n": 2}), json!({"n": 3})], "{key}");
    }
}

#[test]
fn a_job_key_has_a_time_and_lasts_for_the_whole_of_its_retention() {
    let sandbox = after(TWO_ROWS);
    let properties = json!({
        "delta.setTransactionRetentionDuration": "interval 1 day 12 hours",
        "delta.checkpointInterval": "2",
    });
    set_properties(&sandbox, 1, properties.clone());
    sandbox.sql("INSERT INTO t VALUES (2)");
    let load = || {
        let job = sandbox.start_sql(&["--job-key", "monday"], "INSERT INTO t VALUES (7)");
        job.wait().succeeded();
        // Without the warehouse's own record, the next run has only the log to go by.
        let records = sandbox.path("warehouse/_redeal.catalog/job-keys");
        if records.exists() {
            fs::remove_dir_all(records).unwrap();
        }
        sandbox.last_report()["state"].clone()
    };
    assert_eq!(load(), "committed");
    assert_eq!(
        actions(&sandbox, 3, "txn")[0]["lastUpdated"],
        actions(&sandbox, 3, "commitInfo")[0]["timestamp"]
    );

    // Each of these makes the checkpoint of version 4 anew, from a key of some age.
    let checkpoint_at_age = |hours: Option<i64>| {
        for name in [
            "00000000000000000004.json",
            "00000000000000000004.checkpoint.parquet",
            "_last_checkpoint",
        ] {
            let path = sandbox.path("warehouse/t/_delta_log").join(name);
            if path.exists() {
                fs::remove_file(path).unwrap();
            }
        }
        let time = hours.map(|hours| now_ms() - hours * HOUR_MS);
        edit_entry(&sandbox, 3, "txn", |key| key["lastUpdated"] = json!(time));
        assert_eq!(load(), "skipped", "before the checkpoint, at {hours:?}");
        sandbox.sql("INSERT INTO t VALUES (4)");
    };
    checkpoint_at_age(None);
    assert_eq!(load(), "skipped");
    checkpoint_at_age(Some(35));
    assert_eq!(load(), "skipped");
    checkpoint_at_age(Some(37));
    assert_eq!(load(), "committed");

    // The checkpoint keeps the properties as they were spelled.
    for row in sandbox.sql("SHOW TBLPROPERTIES t") {
        assert_eq!(row["value"], properties[row["key"].as_str().unwrap()]);
    }
}

#[test]
fn no_deletion_vector_is_written_unless_its_property_allows_it() {
    let create = "CREATE TABLE t TBLPROPERTIES ('type'='mor') AS SELECT id FROM range(2)";
    for properties in [
        json!({"type": "mor", "delta.enableDeletionVectors": "false"}),
        json!({"type": "mor"}),
    ] {
        let sandbox = after(create);
        set_properties(&sandbox, 1, properties);
        sandbox.sql("DELETE FROM t WHERE id = 0");
        assert_eq!(actions(&sandbox, 2, "add")[0].get("deletionVector"), None);
        assert_eq!(shown(&sandbox), "1");
    }
    let sandbox = after(
        "CREATE TABLE t TBLPROPERTIES ('delta.enableDeletionVectors'='false', 'type'='mor')
         AS SELECT id FROM range(2); DELETE FROM t WHERE id = 0",
    );
    assert_eq!(actions(&sandbox, 1, "add")[0].get("deletionVector"), None);
}

#[test]
fn append_only_brings_its_feature_into_the_protocol() {
    let sandbox = after(TWO_ROWS);
    set_features(&sandbox, &[], &[]);
    sandbox.sql("ALTER TABLE t SET TBLPROPERTIES ('delta.appendOnly'='true')");
    let protocol = actions(&sandbox, 1, "protocol").remove(0);
    assert_eq!(protocol["writerFeatures"], json!(["appendOnly"]));
    assert_eq!(protocol["readerFeatures"], json!([]));
}

#[test]
fn a_writer_feature_or_a_property_that_binds_writers_is_refused_by_name() {
    let sandbox = after(TWO_ROWS);
    let is_only_read = |name: &str| {
        let outcome = sandbox.try_sql("SELECT max(id) AS id FROM t; INSERT INTO t VALUES (2)");
        outcome.failed(2, &["cannot write to", name]);
        assert_eq!(outcome.stdout.trim(), r#"{"id":1}"#);
    };
    for (key, value) in [
        ("delta.enableChangeDataCapture", "TRUE"),
        ("delta.universalFormat.enabledFormats", "hudi"),
    ] {
        set_properties(&sandbox, 1, json!({key: value}));
        is_only_read(key);
    }
    set_properties(&sandbox, 1, json!({}));
    for feature in [
        "checkpointProtection",
        "collations",
        "materializePartitionColumns",
    ] {
        set_features(&sandbox, &[], &[feature, "domainMetadata"]);
        is_only_read(feature);
    }
}

#[test]
fn a_table_that_would_be_misread_is_refused_by_name() {
    let sandbox = after(TWO_ROWS);
    let query = || sandbox.try_sql("SELECT * FROM t");
    for (key, value) in [
        ("delta.columnMapping.mode", "position"),
        (
            "delta.coordinatedCommits.commitCoordinator-preview",
            "dynamodb",
        ),
    ] {
        set_properties(&sandbox, 1, json!({key: value}));
        query().failed(2, &["cannot read", key]);
    }
    let mut metadata = actions(&sandbox, 0, "metaData").remove(0);
    metadata["format"]["provider"] = "orc".into();
    put_entry(&sandbox, 1, &[json!({"metaData": metadata})]);
    query().failed(2, &["cannot read", "the format orc"]);

    set_properties(
        &sandbox,
        1,
        json!({"delta.enableInCommitTimestamps": "true"}),
    );
    set_features(
        &sandbox,
        &["catalogManaged"],
        &["catalogManaged", "inCommitTimestamp"],
    );
    query().failed(1, &["atalog-managed"]);
    set_features(&sandbox, &["fromTheFuture"], &["fromTheFuture"]);
    query().failed(1, &["fromTheFuture"]);
}

#[test]
fn the_mode_of_column_mapping_is_read_in_any_letter_case() {
    let sandbox = after(TWO_ROWS);
    set_features(&sandbox, &["columnMapping"], &["columnMapping"]);
    edit_columns(&sandbox, |columns| {
        columns[0]["name"] = "renamed".into();
        columns[0]["metadata"] =
            json!({"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "id"});
    });
    set_properties(&sandbox, 1, json!({"delta.columnMapping.mode": "Name"}));
    assert_eq!(shown(&sandbox), "0 1");
}
