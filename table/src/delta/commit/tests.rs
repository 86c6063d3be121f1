use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use redeal_storage::{Access, Location};
use serde_json::json;
use tempfile::TempDir;

use super::Outcome::{Committed, Skipped};
use super::*;

/// A table partitioned by `d`, whose files exist only in its log.
struct Table(TempDir);

fn only(value: &'static str) -> PartitionFilter {
    Arc::new(move |partitions| {
        partitions
            .iter()
            .map(|partition| partition[0].as_deref() == Some(value))
            .collect()
    })
}

impl Table {
    fn new() -> Self {
        let table = Self(TempDir::new().unwrap());
        table.creation(0).run().unwrap();
        table
    }

    fn root(&self) -> Location {
        Location::Local(self.0.path().to_owned())
    }

    fn entry(&self, version: u64) -> String {
        log::entry_path(&self.root(), version).to_string()
    }

    fn commit(&self, job: u64, target: TableChange) -> Commit {
        let job = JobId(job);
        Staging::new(&self.root(), job).open().unwrap();
        let receipt = json!({"job_id": job.to_string()});
        Commit {
            job,
            target,
            added: Vec::new(),
            change_data: Vec::new(),
            row_changes: None,
            replaced: None,
            read: Vec::new(),
            receipt,
            operation: None,
            edit: Edit::default(),
            removed_rows: RowIdSet::default(),
            started_ms: 5000,
            transaction: None,
            resumed: false,
        }
    }

    fn creation(&self, job: u64) -> Commit {
        let columns = Fields::from(vec![
            Field::new("id", DataType::Int32, true),
            Field::new("d", DataType::Utf8, true),
        ]);
        let definition = Definition::new(self.root().resolved(), columns, &["d".into()]).unwrap();
        self.commit(
            job,
            TableChange {
                definition,
                base: None,
            },
        )
    }

    fn unchanged(&self) -> TableChange {
        let base = self.snapshot();
        TableChange {
            definition: base.definition.clone(),
            base: Some(base),
        }
    }

    fn snapshot(&self) -> Arc<Snapshot> {
        Arc::new(
            Snapshot::open(&self.root(), None, &Access::everywhere())
                .unwrap()
                .unwrap(),
        )
    }

    fn append(&self, job: u64, d: &str) -> Commit {
        let path = format!("d={d}/{job}.parquet");
        let stats = r#"{"numRecords":1}"#.into();
        let added = vec![NewFile {
            path,
            partition: vec![Some(d.into())],
            size: 1,
            rows: 1,
            stats,
        }];
        Commit {
            added,
            ..self.commit(job, self.unchanged())
        }
    }

    fn overwrite(&self, job: u64, d: &'static str) -> Commit {
        Commit {
            replaced: Some(only(d)),
            ..self.append(job, d)
        }
    }

    fn files(&self) -> Vec<String> {
        self.snapshot()
            .source
            .files
            .iter()
            .map(|file| log::logged(file).unwrap().path.clone())
            .collect()
    }
}

fn kind(result: Result<Outcome>) -> ErrorKind {
    result.unwrap_err().kind
}

#[test]
fn of_two_overwrites_of_an_empty_partition_one_commits() {
    let table = Table::new();
    let first = table.overwrite(1, "a");
    let second = table.overwrite(2, "a");
    assert_eq!(first.run(), Ok(Committed(1)));
    assert_eq!(kind(second.run()), ErrorKind::Conflict);
    assert_eq!(table.files(), ["d=a/1.parquet"]);
}

#[test]
fn appends_and_overwrites_of_other_partitions_all_commit() {
    let table = Table::new();
    let commits = [
        table.append(1, "a"),
        table.append(2, "a"),
        table.overwrite(3, "b"),
        table.overwrite(4, "c"),
    ];
    assert_eq!(
        commits.map(|commit| commit.run().unwrap()),
        [1, 2, 3, 4].map(Committed)
    );
    table.overwrite(5, "a").run().unwrap();
    assert_eq!(
        table.files(),
        ["d=a/5.parquet", "d=b/3.parquet", "d=c/4.parquet"]
    );
}

#[test]
fn a_change_to_a_partition_that_was_only_read_conflicts() {
    let table = Table::new();
    let reader = Commit {
        read: vec![only("a")],
        ..table.append(1, "b")
    };
    table.append(2, "a").run().unwrap();
    assert!(
        reader
            .run()
            .unwrap_err()
            .message
            .contains("version 1 changed d=a")
    );
}

#[test]
fn new_metadata_conflicts_even_with_an_append() {
    let table = Table::new();
    let append = table.append(1, "a");
    std::fs::copy(table.entry(0), table.entry(1)).unwrap();
    assert_eq!(kind(append.run()), ErrorKind::Conflict);
}

#[test]
fn a_table_created_twice_or_anew_conflicts() {
    let table = Table::new();
    assert_eq!(kind(table.creation(1).run()), ErrorKind::Conflict);
    let append = table.append(2, "a");
    std::fs::remove_dir_all(table.0.path().join(log::LOG_FOLDER)).unwrap();
    table.creation(3).run().unwrap();
    assert!(
        append
            .run()
            .unwrap_err()
            .message
            .contains("replaced by another table")
    );
}

#[test]
fn a_version_that_was_cleaned_from_the_log_is_not_taken_again() {
    let table = Table::new();
    let slow = table.overwrite(1, "a");
    assert_eq!(
        [2, 3].map(|job| table.append(job, "a").run()),
        [Ok(Committed(1)), Ok(Committed(2))]
    );
    let url = url::Url::from_directory_path(table.0.path()).unwrap();
    let engine = delta_kernel_default_engine::DefaultEngineBuilder::new(Arc::new(
        object_store::local::LocalFileSystem::new(),
    ));
    let executor =
        delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor::new_owned_runtime(
            None, None,
        );
    let engine = engine
        .with_task_executor(Arc::new(executor.unwrap()))
        .build();
    delta_kernel::Snapshot::builder_for(url)
        .build(&engine)
        .unwrap()
        .checkpoint(&engine, None)
        .unwrap();
    for version in 0..2 {
        std::fs::remove_file(table.entry(version)).unwrap();
    }
    assert!(
        slow.run()
            .unwrap_err()
            .message
            .contains("version 1 has been cleaned")
    );
}

#[test]
fn a_put_that_lands_but_reports_failure_commits_once() {
    for reported in [Err(Error::transient("timed out")), Ok(false)] {
        let table = Table::new();
        let put = |draft: &Draft, version| draft.put(version).and(reported.clone());
        assert_eq!(table.append(1, "a").run_with(put), Ok(Committed(1)));
        assert_eq!(table.snapshot().version, 1);
    }
}

#[test]
fn a_put_that_loses_a_race_checks_the_winner_before_it_moves_on() {
    for (partition, expected) in [("b", Ok(Committed(2))), ("a", Err(ErrorKind::Conflict))] {
        let table = Table::new();
        let mut rival = Some(table.append(2, partition));
        let put = |draft: &Draft, version| {
            if let Some(rival) = rival.take() {
                rival.run().unwrap();
            }
            draft.put(version)
        };
        assert_eq!(
            table
                .overwrite(1, "a")
                .run_with(put)
                .map_err(|error| error.kind),
            expected
        );
    }
}

#[test]
fn a_put_that_fails_without_a_trace_has_an_unknown_outcome() {
    let error = Table::new()
        .append(1, "a")
        .run_with(|_, _| Err(Error::transient("timed out")))
        .unwrap_err();
    assert_eq!(error.kind, ErrorKind::CommitUnknown);
    assert!(error.hint.unwrap().contains("00000000000000000001.json"));
}

#[test]
fn a_refusal_with_no_entry_behind_it_is_followed_by_the_same_version() {
    let mut versions = Vec::new();
    let put = |draft: &Draft, version| {
        versions.push(version);
        if versions.len() == 1 {
            Ok(false)
        } else {
            draft.put(version)
        }
    };
    assert_eq!(Table::new().append(1, "a").run_with(put), Ok(Committed(1)));
    assert_eq!(versions, [1, 1]);
}

#[test]
fn two_leaders_commit_one_job_once() {
    let table = Table::new();
    let old = table.append(1, "a");
    let new = Commit {
        resumed: true,
        ..table.append(1, "a")
    };
    table.append(2, "b").run().unwrap();
    assert_eq!([new.run(), old.run()], [Ok(Committed(2)), Ok(Committed(2))]);
    assert_eq!(table.snapshot().version, 2);
}

#[test]
fn only_an_entry_proves_that_a_resumed_commit_lost() {
    let table = Table::new();
    let resumed = Commit {
        resumed: true,
        ..table.overwrite(1, "a")
    };
    std::fs::remove_dir(Staging::new(&table.root(), JobId(1)).folder().unwrap()).unwrap();
    assert_eq!(kind(resumed.run()), ErrorKind::CommitUnknown);
    table.append(2, "a").run().unwrap();
    assert_eq!(kind(resumed.run()), ErrorKind::Conflict);
}

#[test]
fn a_transaction_commits_once_even_if_its_rival_lands_just_before_the_put() {
    let table = Table::new();
    let keyed = |job| Commit {
        transaction: Some("nightly".into()),
        ..table.append(job, "a")
    };
    let mut rival = Some(keyed(2));
    let put = |draft: &Draft, version| {
        if let Some(rival) = rival.take() {
            rival.run().unwrap();
        }
        draft.put(version)
    };
    assert_eq!(keyed(1).run_with(put), Ok(Skipped(1)));
    assert_eq!(
        ["nightly", "other"].map(|id| table.snapshot().version_of_transaction(id)),
        [Ok(Some(1)), Ok(None)]
    );
}

#[test]
fn a_vacuum_conflicts_only_if_its_cutoff_is_after_the_jobs_start() {
    for (retention, expected) in [
        ("4001", Ok(Committed(2))),
        ("4000", Err(ErrorKind::Conflict)),
    ] {
        let table = Table::new();
        let append = table.append(1, "a");
        let parameters =
            json!({"specifiedRetentionMillis": retention, "defaultRetentionMillis": "604800000"});
        let info = json!({
            "operation": "VACUUM START",
            "timestamp": 9000,
            "operationParameters": parameters,
        });
        std::fs::write(table.entry(1), json!({"commitInfo": info}).to_string()).unwrap();
        assert_eq!(append.run().map_err(|error| error.kind), expected);
    }
}
