//! The system's limit on the files that a process has open.

/// Returns how many files and sockets this process may have open at once.
pub fn open_file_limit() -> usize {
    const USUAL: u64 = 1024;
    // A limit beyond this one, or none, is as good as this one.
    const AMPLE: u64 = 1 << 24;
    let limit = rlimit::Resource::NOFILE.get_soft().unwrap_or(USUAL);
    limit.min(AMPLE) as usize
}
