//! Public files from other writers.
//!
//! The files are not part of the project, so these tests are ignored. To run them, set
//! `REDEAL_CASES` to the folder that holds the files, and pass `--ignored`.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::harness::Sandbox;

/// A folder of files in one format. Its `expected.tsv` has a header, and then a line for each file.
struct Collection {
    folder: &'static str,
    format: &'static str,
    /// The column of `expected.tsv` that holds the row count. Column 0 holds the file's name.
    count_column: usize,
}

const COLLECTIONS: [Collection; 3] = [
    Collection {
        folder: "parquet-testing",
        format: "parquet",
        count_column: 1,
    },
    Collection {
        folder: "orc",
        format: "orc",
        count_column: 1,
    },
    Collection {
        folder: "delta-tables",
        format: "delta",
        count_column: 3,
    },
];

/// A file that a library's defect blocks. docs/files.md lists these files.
struct Blocked {
    name: &'static str,
    /// Words of the error that reading the whole file gives.
    cause: &'static str,
    /// A select list that can be copied all the same.
    readable_columns: Option<&'static str>,
}

const BLOCKED: [Blocked; 2] = [
    Blocked {
        name: "orc_split_elim.orc",
        cause: "decimal without a precision",
        readable_columns: Some("* EXCEPT (decimal1)"),
    },
    Blocked {
        name: "dict-page-offset-zero.parquet",
        cause: "a footer that the Parquet library cannot read",
        readable_columns: None,
    },
];

fn cases() -> PathBuf {
    let folder = std::env::var_os("REDEAL_CASES")
        .expect("set REDEAL_CASES to the folder of public files, as docs/testing.md describes");
    let folder = PathBuf::from(folder);
    assert!(
        folder.is_absolute() && folder.is_dir(),
        "REDEAL_CASES must be the absolute path of a folder, but is {}",
        folder.display()
    );
    folder
}

#[test]
#[ignore = "needs the public files in the folder that REDEAL_CASES names"]
fn every_public_file_copies_into_a_table_with_its_values() {
    let cases = cases();
    let sandbox = Sandbox::new();
    // A table, a format and a path for each file that was copied.
    let mut copies = Vec::new();
    let mut failures = Vec::new();
    for collection in COLLECTIONS {
        let folder = cases.join(collection.folder);
        let format = collection.format;
        let expected = fs::read_to_string(folder.join("expected.tsv")).unwrap();
        let lines: Vec<_> = expected.lines().skip(1).collect();
        assert!(!lines.is_empty(), "{} lists no files", folder.display());
        for line in lines {
            let cells: Vec<_> = line.split('\t').collect();
            let name = cells[0];
            let table = format!("t{}", copies.len());
            let path = folder.join(name).display().to_string();
            let copy = |columns| {
                sandbox.try_sql(&format!(
                    "CREATE TABLE {table} AS SELECT {columns} FROM {format}.`{path}`"
                ))
            };
            let readable_columns = match BLOCKED.iter().find(|blocked| blocked.name == name) {
                Some(blocked) => {
                    copy("*").failed(1, &[blocked.cause, name]);
                    blocked.readable_columns
                }
                None => Some("*"),
            };
            let Some(columns) = readable_columns else {
                continue;
            };
            let outcome = copy(columns);
            if outcome.status != Some(0) {
                failures.push(format!("{path}: {}", outcome.stderr));
                continue;
            }
            let rows_written = sandbox.last_report()["rows_written"].to_string();
            assert_eq!(rows_written, cells[collection.count_column], "{path}");
            copies.extend([table, format.to_owned(), path]);
        }
    }
    let arguments: Vec<_> = copies.iter().map(String::as_str).collect();
    let differences = sandbox.python("public.differences", &arguments);
    assert_eq!((failures, differences), (Vec::new(), json!({})));
}

#[test]
#[ignore = "needs the public files in the folder that REDEAL_CASES names"]
fn public_files_with_known_traps_read_rightly() {
    let cases = cases().display().to_string();
    let rows = Sandbox::new().sql(&format!(
        "SELECT year(a) AS year FROM parquet.`{cases}/parquet-testing/int96_from_spark.parquet` LIMIT 1 OFFSET 2;
         SELECT sort_array(collect_list(id)) AS ids FROM delta.`{cases}/delta-tables/timestamp-truncation-stats`
         WHERE ts_col > TIMESTAMP '1970-01-01 00:00:04.0004';
         CREATE EXTERNAL TABLE bloom (t tinyint, si smallint, i int) STORED AS ORC LOCATION '{cases}/orc/over1k_bloom.orc';
         SELECT * FROM bloom LIMIT 1"
    ));
    assert_eq!(
        rows,
        [
            json!({"year": 9999}),
            json!({"ids": [4, 5, 6]}),
            json!({"t": 124, "si": 336, "i": 65664})
        ]
    );
}

#[test]
#[ignore = "needs the public files in the folder that REDEAL_CASES names"]
fn every_public_hudi_table_reads_as_the_hudi_package_reads_it() {
    let sandbox = Sandbox::new();
    let samples = cases().join("hudi-tables").display().to_string();
    let folders = sandbox.python("hudi_tables.unpack_samples", &[&samples]);
    let folders = folders.as_array().unwrap().iter();
    let folders: Vec<_> = folders.map(|folder| folder.as_str().unwrap()).collect();
    assert!(!folders.is_empty(), "{samples} holds no table");
    for (number, folder) in folders.iter().enumerate() {
        sandbox.sql(&format!(
            "CREATE TABLE t{number} AS SELECT * FROM hudi.`{folder}`;
             CREATE TABLE clone{number} DEEP CLONE hudi.`{folder}`"
        ));
    }
    assert_eq!(
        sandbox.python("hudi_tables.differences", &folders),
        json!([])
    );
}
