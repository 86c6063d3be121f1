//! Decides when the rows that an encoder holds make a row group or a stripe, and when its file is
//! full.

use redeal_shuffle::packed::Packed;

/// The sizes at which a file and a group of its rows end.
pub(crate) struct Limits {
    /// The file is full once it has this many bytes.
    pub file_bytes: u64,
    /// The most that the rows of an unfinished group take in memory.
    pub held_bytes: u64,
}

/// How far one file has come. Its methods take the number of bytes that have been written to it.
pub(super) struct Fill {
    limits: Limits,
    max_rows: usize,
    held_rows: usize,
    held_bytes: u64,
    /// What the rows of the finished groups took in memory.
    encoded_bytes: u64,
    /// What the groups that were copied without being decoded take in the file.
    pub copied_bytes: u64,
}

impl Fill {
    pub fn new(limits: Limits, max_rows: usize) -> Self {
        Self {
            limits,
            max_rows,
            held_rows: 0,
            held_bytes: 0,
            encoded_bytes: 0,
            copied_bytes: 0,
        }
    }

    pub fn hold(&mut self, batch: &Packed) {
        self.held_rows += batch.rows;
        self.held_bytes += batch.logical_bytes() as u64;
    }

    pub fn note_encoded(&mut self) {
        self.encoded_bytes += std::mem::take(&mut self.held_bytes);
        self.held_rows = 0;
    }

    pub fn is_time_to_encode(&self, written: u64) -> bool {
        self.held_rows >= self.max_rows
            || self.held_bytes >= self.limits.held_bytes
            || self.held_would_fill_file(written)
    }

    /// Judges by how much the rows so far have shrunk. No group is made tiny just to hit the size
    /// exactly.
    fn held_would_fill_file(&self, written: u64) -> bool {
        let target = self.limits.file_bytes;
        let expected = (u128::from(self.held_bytes) * u128::from(written - self.copied_bytes))
            .checked_div(self.encoded_bytes.into());
        expected.unwrap_or(self.held_bytes.into())
            >= target.saturating_sub(written).max(target / 16).into()
    }

    pub fn is_full(&self, written: u64) -> bool {
        self.encoded_bytes + self.copied_bytes > 0 && written >= self.limits.file_bytes
    }
}
