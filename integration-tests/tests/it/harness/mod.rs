//! What the tests share: a folder to work in, the processes that run there, and ways to wait for
//! them.
//!
//! A test starts with a [`Sandbox`]. It steers a job with gates, which hold the job at a phase, and
//! it waits for events with [`eventually`]. It never sleeps for a fixed time.

mod azurite;
mod catalogs;
mod certificates;
mod cluster;
mod containers;
mod failover;
mod files;
mod gates;
mod held;
mod hive;
mod kubernetes;
mod namespaces;
mod objects;
mod process;
mod proxy;
mod python;
mod sandbox;
mod servers;
mod tier;
mod waiting;

pub use azurite::Azurite;
pub use catalogs::{Ministack, RestCatalog, is_rest_commit};
pub use cluster::Cluster;
pub use containers::{Container, name_hosts};
pub use failover::Failover;
pub use files::{Files, added_by, read_files};
pub use gates::variable_of;
pub use held::Held;
pub use hive::spark;
pub use kubernetes::Kubernetes;
pub use namespaces::{Disks, Network};
pub use process::{Outcome, Process};
pub use proxy::{Mishap, Proxy, is_commit};
pub use sandbox::{BINARY, Sandbox};
pub use servers::{ACCESS_KEY, Etcd, Minio, SECRET_KEY, own_host, program};
pub use waiting::{eventually, within};
