//! What is recorded about jobs for people to read. No job's result depends on any of it.

mod detail;
mod metrics;
mod profile;
mod report;
mod timeline;

pub(crate) use detail::{JobDetail, MAX_ENDED_SQL_BYTES, StageNode, shortened};
pub(crate) use metrics::Metrics;
pub(crate) use profile::{HotValue, OperatorLine, StageProfile};
pub(crate) use report::{finish_report, state_in};
pub(crate) use timeline::Timeline;
