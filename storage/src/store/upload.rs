//! Uploads an object: in one request if it is small, and in parts of one size if not.

use std::collections::VecDeque;
use std::io::Read;

use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use redeal_common::{Cancellation, Error, Result};

use super::{Object, PART_BYTES, PARTS_AT_ONCE};

/// The most parts of one upload. S3 allows 10,000.
const MAX_PARTS: u64 = 9000;

impl Object {
    /// Uploads `size` bytes. `inspect` sees every byte, in order, before the object can appear, and
    /// may stop the upload with an error.
    pub fn upload(
        &self,
        mut source: impl Read,
        size: u64,
        mut inspect: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.upload_parts(size, |length| {
            let mut part = vec![0; length];
            source.read_exact(&mut part).map_err(|error| {
                Error::worker_fault(format!("cannot read a staged file back: {error}"))
            })?;
            inspect(&part)?;
            Ok(part.into())
        })
    }

    /// Uploads pieces that have `size` bytes in all, without copying them.
    pub fn upload_pieces(
        &self,
        mut pieces: impl Iterator<Item = Result<Bytes>>,
        size: u64,
    ) -> Result<()> {
        let mut at_hand = Bytes::new();
        self.upload_parts(size, |mut missing| {
            let mut part = Vec::new();
            while missing > 0 {
                if at_hand.is_empty() {
                    let piece = pieces.next();
                    at_hand = piece.ok_or_else(|| Error::internal("an upload lacks bytes"))??;
                }
                let taken = at_hand.split_to(missing.min(at_hand.len()));
                missing -= taken.len();
                part.push(taken);
            }
            Ok(PutPayload::from_iter(part))
        })
    }

    /// `next_part` is given the length of each part in turn.
    fn upload_parts(
        &self,
        size: u64,
        mut next_part: impl FnMut(usize) -> Result<PutPayload>,
    ) -> Result<()> {
        let Self { store, path, .. } = self.clone();
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        if size <= part_bytes {
            let whole = next_part(size as usize)?;
            let request = async move { store.put(&path, whole).await };
            self.call("write", request)?.wait()?;
            return Ok(());
        }
        let starts = (0..size).step_by(part_bytes as usize);
        let parts = starts.map(|start| next_part(part_bytes.min(size - start) as usize));
        // An upload whose start or abort was cancelled would stay in the bucket.
        let to_the_end = Cancellation::when(|| false);
        let start = self.call("write", async move { store.put_multipart(&path).await })?;
        let mut upload = to_the_end.run(|| start.wait())?;
        let sent = self.send_parts(&mut upload, parts);
        let complete = sent.is_ok();
        let finish = async move {
            let completed = if complete {
                upload.complete().await.map(|_| ())
            } else {
                Ok(())
            };
            if !complete || completed.is_err() {
                let _ = upload.abort().await;
            }
            completed
        };
        let finish = self.call("write", finish)?;
        sent.and(to_the_end.run(|| finish.wait()))
    }

    fn send_parts(
        &self,
        upload: &mut Box<dyn MultipartUpload>,
        parts: impl Iterator<Item = Result<PutPayload>>,
    ) -> Result<()> {
        let mut sending = VecDeque::new();
        for part in parts {
            sending.push_back(self.call("write", upload.put_part(part?))?);
            if sending.len() == PARTS_AT_ONCE
                && let Some(oldest) = sending.pop_front()
            {
                oldest.wait()?;
            }
        }
        for request in sending {
            request.wait()?;
        }
        Ok(())
    }
}
