//! A cancelled job, a lack of file descriptors, a full etcd or a panic harms no other job.

mod cancellation;
mod descriptors;
mod full_etcd;
mod panics;
