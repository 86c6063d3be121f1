//! `INSERT OVERWRITE DIRECTORY`, and `COPY … TO` in other formats than Parquet.

mod external;
mod faults;
mod guards;
mod layout;
mod text;

use crate::harness::{Files, Sandbox, read_files};

/// Leaves out the files that readers take for hidden.
fn data_in(mut files: Files) -> Files {
    files.retain(|path, _| !path.split('/').any(|name| name.starts_with(['.', '_'])));
    files
}

/// The data files below a folder of the sandbox.
fn data_files(sandbox: &Sandbox, folder: &str) -> Files {
    data_in(read_files(&sandbox.path(folder)))
}

/// The text of some files, in the order of their names.
fn joined(files: Files) -> String {
    String::from_utf8(files.into_values().flatten().collect()).unwrap()
}

fn text_of(sandbox: &Sandbox, folder: &str) -> String {
    joined(data_files(sandbox, folder))
}

/// The numbers of a range, one a line.
fn lines(numbers: impl Iterator<Item = u32>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

pub fn put(sandbox: &Sandbox, path: &str, text: impl AsRef<[u8]>) {
    let path = sandbox.path(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}
