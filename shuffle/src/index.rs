//! The list of one task's blocks, which is the same wherever their bodies lie.

use std::collections::BTreeMap;
use std::ops::Range;

use redeal_common::{Digest, Hasher};
use redeal_proto::{BlockHeader, BlockRequest, BucketSize};

/// One block. `P` says where its body is.
pub(crate) struct Entry<P> {
    pub header: BlockHeader,
    pub size: u64,
    pub place: P,
}

/// The blocks of one task, by bucket and then in the order in which they were made.
pub(crate) struct Index<P>(pub Vec<Entry<P>>);

impl<P> Index<P> {
    /// Returns a digest of which rows went to which bucket, and in what order.
    pub fn digest(&self) -> Digest {
        let mut digest = Hasher::default();
        for Entry { header, .. } in &self.0 {
            digest
                .number(header.bucket.into())
                .number(header.rows)
                .number(header.checksum);
        }
        digest.finish()
    }

    /// Returns the size of each bucket that has rows.
    pub fn sizes(&self) -> BTreeMap<u32, BucketSize> {
        let mut sizes = BTreeMap::<u32, BucketSize>::new();
        for block in &self.0 {
            let size = sizes.entry(block.header.bucket).or_default();
            size.rows += block.header.rows;
            size.bytes += block.size;
        }
        sizes
    }

    /// Returns the positions of the blocks that a request asks for. `task` is their task's index.
    pub fn positions(&self, request: &BlockRequest, task: u32) -> Range<usize> {
        let first_of = |bucket| self.0.partition_point(|block| block.header.bucket < bucket);
        let first = first_of(request.first_bucket);
        let count = first_of(request.end_bucket).saturating_sub(first);
        let wanted = request.places().among(task, count);
        let end = first + wanted.end;
        let start = (first + wanted.start)
            .saturating_add(request.skip_blocks as usize)
            .min(end);
        let mut bytes = 0;
        let last = self.0[start..end].iter().position(|block| {
            bytes += block.size;
            request.max_bytes > 0 && bytes >= request.max_bytes
        });
        start..last.map_or(end, |last| start + last + 1)
    }
}
