//! Work on many files at once.

use redeal_common::{Cancellation, Error, Result, check_cancelled, open_file_limit};

/// Files are opened this many at a time, since each may cost a round trip to a store.
const FILES_AT_ONCE: usize = 16;
/// A footer takes little memory, so more of those are read at once.
const MAX_FOOTERS_AT_ONCE: usize = 64;
/// The footers that one call has open take at most one in this many of the process's descriptors.
const DESCRIPTORS_PER_FOOTER: usize = 64;

/// Returns how many files [`for_each_footer`] opens at once, under a limit on open files.
pub fn footers_at_once(limit: usize) -> usize {
    (limit / DESCRIPTORS_PER_FOOTER).clamp(FILES_AT_ONCE, MAX_FOOTERS_AT_ONCE)
}

/// Calls `read` for each file, on several threads. The results are in the order of the files. If
/// several calls fail, the error is that of the first such file.
pub fn for_each_file<F: Sync, T: Send>(
    files: &[F],
    read: impl Fn(&F) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    on_threads(FILES_AT_ONCE, files, read)
}

/// Does what [`for_each_file`] does on more threads, for calls that read only a little of each file.
pub fn for_each_footer<F: Sync, T: Send>(
    files: &[F],
    read: impl Fn(&F) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    on_threads(footers_at_once(open_file_limit()), files, read)
}

fn on_threads<F: Sync, T: Send>(
    most_threads: usize,
    files: &[F],
    read: impl Fn(&F) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let cancellation = Cancellation::current();
    let read_one = |file: &F| check_cancelled().and_then(|()| read(file));
    let read = |files: &[F]| -> Result<Vec<T>> {
        cancellation.run(|| files.iter().map(read_one).collect())
    };
    std::thread::scope(|scope| {
        let start = |share| {
            std::thread::Builder::new()
                .name("planner".into())
                .spawn_scoped(scope, move || read(share))
        };
        let files_per_thread = files.len().div_ceil(most_threads).max(1);
        let threads = files
            .chunks(files_per_thread)
            .map(start)
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| Error::io("start a thread", &error))?;
        let mut results = Vec::new();
        for thread in threads {
            match thread.join() {
                Ok(share) => results.extend(share?),
                Err(panic) => return Err(Error::from_panic(panic.as_ref())),
            }
        }
        Ok(results)
    })
}
