use arrow::datatypes::{Field, Schema};
use tempfile::TempDir;

use super::*;
use crate::Access;

/// A table partitioned by `d`, whose files exist only in its log.
struct Table(TempDir);

fn only(value: &'static str) -> PartitionFilter {
    Arc::new(move |partitions| partitions.iter().map(|partition| partition[0].as_deref() == Some(value)).collect())
}

impl Table {
    fn new() -> Self {
        let table = Self(TempDir::new().unwrap());
        table.creation(0).run().unwrap();
        table
    }

    fn commit(&self, job: u64, target: Target) -> Commit {
        let job = JobId(job);
        Staging::new(self.0.path(), job).open().unwrap();
        let receipt = json!({"job_id": job.to_string()});
        Commit { job, target, added: Vec::new(), replaced: None, read: Vec::new(), receipt }
    }

    fn creation(&self, job: u64) -> Commit {
        let schema = Schema::new(vec![Field::new("id", DataType::Int32, true), Field::new("d", DataType::Utf8, true)]);
        let definition = Definition {
            root: self.0.path().to_owned(),
            partitioning: Partitioning { columns: vec![Arc::clone(&schema.fields()[1])] },
            schema: Arc::new(schema),
            properties: BTreeMap::new(),
            comment: None,
        };
        self.commit(job, Target::new(definition).unwrap())
    }

    fn snapshot(&self) -> Arc<Snapshot> {
        Arc::new(Snapshot::latest(self.0.path(), &Access::everywhere()).unwrap().unwrap())
    }

    fn append(&self, job: u64, d: &str) -> Commit {
        let (path, stats) = (format!("d={d}/{job}.parquet"), r#"{"numRecords":1}"#.into());
        let added = vec![NewFile { path, partition: vec![Some(d.into())], size: 1, stats }];
        Commit { added, ..self.commit(job, Target::existing(self.snapshot()).unwrap()) }
    }

    fn overwrite(&self, job: u64, d: &'static str) -> Commit {
        Commit { replaced: Some(only(d)), ..self.append(job, d) }
    }

    fn files(&self) -> Vec<String> {
        self.snapshot().source.files.iter().map(|file| file.entry.clone().unwrap().path).collect()
    }
}

fn kind(result: Result<u64>) -> ErrorKind {
    result.unwrap_err().kind
}

#[test]
fn of_two_overwrites_of_an_empty_partition_one_commits() {
    let table = Table::new();
    let (first, second) = (table.overwrite(1, "a"), table.overwrite(2, "a"));
    assert_eq!(first.run(), Ok(1));
    assert_eq!(kind(second.run()), ErrorKind::Conflict);
    assert_eq!(table.files(), ["d=a/1.parquet"]);
}

#[test]
fn appends_and_overwrites_of_other_partitions_all_commit() {
    let table = Table::new();
    let commits = [table.append(1, "a"), table.append(2, "a"), table.overwrite(3, "b"), table.overwrite(4, "c")];
    assert_eq!(commits.map(|commit| commit.run().unwrap()), [1, 2, 3, 4]);
    table.overwrite(5, "a").run().unwrap();
    assert_eq!(table.files(), ["d=a/5.parquet", "d=b/3.parquet", "d=c/4.parquet"]);
}

#[test]
fn a_change_to_a_partition_that_was_only_read_conflicts() {
    let table = Table::new();
    let reader = Commit { read: vec![only("a")], ..table.append(1, "b") };
    table.append(2, "a").run().unwrap();
    assert!(reader.run().unwrap_err().message.contains("version 1 changed d=a"));
}

#[test]
fn new_metadata_conflicts_even_with_an_append() {
    let table = Table::new();
    let append = table.append(1, "a");
    std::fs::copy(log::entry_path(table.0.path(), 0), log::entry_path(table.0.path(), 1)).unwrap();
    assert_eq!(kind(append.run()), ErrorKind::Conflict);
}

#[test]
fn a_table_created_twice_or_anew_conflicts() {
    let table = Table::new();
    assert_eq!(kind(table.creation(1).run()), ErrorKind::Conflict);
    let append = table.append(2, "a");
    std::fs::remove_dir_all(log::log_folder(table.0.path())).unwrap();
    table.creation(3).run().unwrap();
    assert!(append.run().unwrap_err().message.contains("replaced by another table"));
}

#[test]
fn a_version_that_was_cleaned_from_the_log_is_not_taken_again() {
    let table = Table::new();
    let slow = table.overwrite(1, "a");
    assert_eq!([2, 3].map(|job| table.append(job, "a").run()), [Ok(1), Ok(2)]);
    let url = url::Url::from_directory_path(table.0.path()).unwrap();
    let engine =
        delta_kernel_default_engine::DefaultEngineBuilder::new(Arc::new(object_store::local::LocalFileSystem::new()));
    let executor =
        delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor::new_owned_runtime(None, None);
    let engine = engine.with_task_executor(Arc::new(executor.unwrap())).build();
    delta_kernel::Snapshot::builder_for(url).build(&engine).unwrap().checkpoint(&engine, None).unwrap();
    (0..2).for_each(|version| std::fs::remove_file(log::entry_path(table.0.path(), version)).unwrap());
    assert!(slow.run().unwrap_err().message.contains("version 1 has been cleaned"));
}

#[test]
fn a_put_that_lands_but_reports_failure_commits_once() {
    for reported in [io::ErrorKind::TimedOut, io::ErrorKind::AlreadyExists] {
        let table = Table::new();
        let put = |draft: &Path, root: &Path, version| log::put_draft(draft, root, version).and(Err(reported.into()));
        assert_eq!(table.append(1, "a").run_with(put), Ok(1));
        assert_eq!(table.snapshot().version, 1);
    }
}

#[test]
fn a_put_that_loses_a_race_checks_the_winner_before_it_moves_on() {
    for (partition, expected) in [("b", Ok(2)), ("a", Err(ErrorKind::Conflict))] {
        let table = Table::new();
        let mut rival = Some(table.append(2, partition));
        let put = |draft: &Path, root: &Path, version| {
            rival.take().map(|rival| rival.run().unwrap());
            log::put_draft(draft, root, version)
        };
        assert_eq!(table.overwrite(1, "a").run_with(put).map_err(|error| error.kind), expected);
    }
}

#[test]
fn a_put_that_fails_without_a_trace_has_an_unknown_outcome() {
    let error = Table::new().append(1, "a").run_with(|_, _, _| Err(io::ErrorKind::TimedOut.into())).unwrap_err();
    assert_eq!(error.kind, ErrorKind::CommitUnknown);
    assert!(error.hint.unwrap().contains("00000000000000000001.json"));
}
