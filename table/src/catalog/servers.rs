//! The catalogs that a process is given by name.

use std::collections::BTreeMap;
use std::time::Duration;

use redeal_common::{Error, Result};

use super::name::{WAREHOUSE_PREFIX, check_name};
use crate::hive::{DEFAULT_NAME, Metastore};
use crate::iceberg::RestEndpoint;

/// The addresses of Hive Metastores, of Glue and of REST catalogs, by the names that statements use.
#[derive(Clone, Debug, Default)]
pub struct CatalogServers(pub(super) BTreeMap<String, Server>);

#[derive(Clone, Debug)]
pub(super) enum Server {
    Metastore(Metastore),
    Rest(RestEndpoint),
}

impl CatalogServers {
    /// Reads the values of `--catalog` and of `--metastore`, without connecting to anything. The
    /// timeout holds for each call.
    pub fn new(catalogs: &[String], metastore: &[String], timeout: Duration) -> Result<Self> {
        let mut servers = BTreeMap::new();
        if !metastore.is_empty() {
            let metastore = Metastore::new(DEFAULT_NAME, metastore, timeout)?;
            servers.insert(DEFAULT_NAME.to_owned(), Server::Metastore(metastore));
        }
        for given in catalogs {
            // The text is not repeated, since it may hold a secret.
            let parts = given.split_once('=');
            let Some((name, url)) = parts.filter(|(name, _)| check_name(name).is_ok()) else {
                return Err(Error::invalid("--catalog takes NAME=URL"));
            };
            let name = name.to_lowercase();
            let server = Server::new(&name, url, timeout);
            let server = server.map_err(|error| error.at(format!("the catalog {name}")))?;
            if servers.insert(name.clone(), server).is_some() {
                return Err(Error::invalid(format!("the catalog {name} is given twice")));
            }
        }
        Ok(Self(servers))
    }
}

impl Server {
    fn new(name: &str, url: &str, timeout: Duration) -> Result<Self> {
        if format!("{name}.") == WAREHOUSE_PREFIX || name == "spark_catalog" {
            return Err(Error::invalid("its name has another meaning"));
        }
        match url.split_once("://") {
            Some(("http" | "https", _)) => RestEndpoint::new(name, url, timeout).map(Self::Rest),
            Some(("thrift" | "glue", _)) => {
                let urls = Vec::from_iter(url.split(',').map(str::to_owned));
                Metastore::new(name, &urls, timeout).map(Self::Metastore)
            }
            _ => Err(Error::invalid(
                "its URL must start with thrift://, glue://, http:// or https://",
            )),
        }
    }
}

/// Returns the error for a catalog that the process was not given.
pub(super) fn no_such_catalog(name: &str) -> Error {
    if name == DEFAULT_NAME {
        return Error::invalid("a name that starts with hive. needs a metastore")
            .with_hint("pass --metastore thrift://HOST:PORT; on a cluster, to the coordinator");
    }
    Error::invalid(format!("there is no catalog {name}")).with_hint(format!(
        "pass --catalog {name}=URL; on a cluster, to the coordinator"
    ))
}
