//! Writes one ORC file, and decides where its stripes end.

use std::io::Write;

use arrow::datatypes::Schema;
use redeal_common::{Error, Result};
use redeal_formats::{OrcBytes, OrcCodec, OrcEncoder, Zone};
use redeal_proto::{Compression, OrcFiles};
use redeal_shuffle::packed::Packed;
use redeal_storage::Staging;

use super::sizes::{Fill, Limits};

/// A stripe's columns are encoded whole, and Arrow holds at most 2 GB of text in one.
const MAX_STRIPE_BYTES: u64 = 256 << 20;
/// Encoding a column takes some bytes for each of its values, however small those are.
const MAX_STRIPE_ROWS: usize = 500_000;

pub(super) struct StripeWriter<W: Write> {
    output: W,
    encoder: OrcEncoder,
    staging: Staging,
    fill: Fill,
    written: u64,
}

impl<W: Write> StripeWriter<W> {
    /// Starts a file. `staging` classes the errors of `output`.
    pub fn new(
        output: W,
        schema: &Schema,
        style: &OrcFiles,
        compression: Compression,
        mut limits: Limits,
        staging: &Staging,
    ) -> Result<Self> {
        let codec = match compression {
            Compression::Snappy => OrcCodec::Snappy,
            Compression::Zstd => OrcCodec::Zstd,
            Compression::Gzip => OrcCodec::Zlib,
            Compression::None => OrcCodec::None,
        };
        limits.held_bytes = limits.held_bytes.min(MAX_STRIPE_BYTES);
        let (encoder, header) = OrcEncoder::start(schema.fields(), codec, Zone::new(&style.zone)?)?;
        let mut writer = Self {
            output,
            encoder,
            staging: staging.clone(),
            fill: Fill::new(limits, MAX_STRIPE_ROWS),
            written: 0,
        };
        writer.written = put(&header, &mut writer.output, staging)?;
        Ok(writer)
    }

    pub fn write(&mut self, batch: &Packed) -> Result<()> {
        self.encoder.hold(&batch.unpack().map_err(Error::internal)?);
        self.fill.hold(batch);
        if self.fill.is_time_to_encode(self.written) {
            self.fill.note_encoded();
            self.written += put(&self.encoder.end_stripe()?, &mut self.output, &self.staging)?;
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.fill.is_full(self.written)
    }

    pub fn output(&self) -> &W {
        &self.output
    }

    pub fn finish(mut self) -> Result<W> {
        put(&self.encoder.finish()?, &mut self.output, &self.staging)?;
        Ok(self.output)
    }
}

/// Returns the number of bytes that it has written.
fn put(bytes: &OrcBytes, output: &mut impl Write, staging: &Staging) -> Result<u64> {
    let written = bytes.write_to(output);
    written.map_err(|error| staging.failed("write a file", &error))
}
