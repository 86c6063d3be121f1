//! Makes the client that a command's flags ask for.

use std::time::Duration;

use redeal_client::Client;
use redeal_common::Result;
use redeal_coordinator::Config;
use redeal_proto::Security;

use crate::args::{Engine, TlsArgs, absolute};
use crate::output::notice;
use crate::version::build;

/// Returns a client of the cluster that `--coordinator` names, or else of one in this process.
/// `on_notice` is told when the client has to wait for a leader.
pub(crate) async fn to_engine(
    engine: Engine,
    tls: &TlsArgs,
    on_notice: fn(&str),
) -> Result<Client> {
    if !engine.coordinator.is_empty() {
        return Client::remote(&engine.coordinator, tls.security()?, on_notice);
    }
    let leader = Config {
        catalogs: engine.catalogs.servers()?,
        ..Config::private(absolute(&engine.warehouse)?, build())
    };
    let worker =
        engine
            .resources
            .worker("this process".into(), Security::default(), Duration::ZERO);
    redeal_embedded::start(leader, worker).await
}

/// Returns a client of these coordinators, whose notices go to stderr.
pub(crate) fn to_cluster(urls: &[String], security: Security) -> Result<Client> {
    Client::remote(urls, security, |text| notice(text))
}
