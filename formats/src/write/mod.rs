//! Turns text into the bytes of a file: first by an encoding, and then by a compression.

mod charset;
mod compression;

pub use charset::Charset;
pub use compression::{Compressor, TextCodec};
