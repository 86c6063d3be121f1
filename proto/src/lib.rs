//! The messages between redeal's processes, their checked conversions, and the links that carry
//! them.

#![warn(missing_docs)]

mod accept;
mod blocks;
mod constants;
mod convert;
mod leaders;
mod link;
mod pace;
mod places;
mod security;

#[allow(clippy::large_enum_variant, missing_docs)]
mod generated {
    tonic::include_proto!("redeal");
}

pub use generated::*;

pub use accept::{Acceptor, Connection};
pub use blocks::{Block, BlockServer, BlockStream, Peers};
pub use constants::{
    MAX_KEYS_WITH_OWN_FILE, MAX_MESSAGE_BYTES, SAMPLES_PER_FILE, SMALLEST_HASHES, WriterStep,
};
pub use convert::{digest_from, group_id, required};
pub use leaders::{Coordinators, LEADERLESS_WAIT, Leader, Search, call_failed, ping};
pub use link::{Authorized, ControlLink, channel, describe, listen, server};
pub use places::{PLACES_PER_TASK, Places};
pub use security::{Security, Tls, as_bearer};
