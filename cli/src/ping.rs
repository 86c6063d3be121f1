//! `redeal ping`: a probe for a container, which unlike one over HTTP can send the token.

use redeal_common::{Error, Result};
use redeal_proto::{Security, ping};

use crate::args::PingArgs;

pub(crate) async fn run(args: PingArgs, security: &Security) -> Result<()> {
    if args.address.contains('/') {
        return Err(Error::invalid(format!(
            "{} is not of the form HOST:PORT",
            args.address
        )));
    }
    let url = format!("{}://{}", security.tls.scheme(), args.address);
    let obstacle = ping(&url, security).await?.and_then(|role| role.obstacle);
    match obstacle {
        Some(obstacle) if args.ready => Err(Error::transient(obstacle).at(url)),
        _ => Ok(()),
    }
}
