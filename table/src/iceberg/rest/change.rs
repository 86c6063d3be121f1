//! A change to the names in a REST catalog, as data that a leader stores and then acts on.
//!
//! Each request follows a fresh look, which tells whether it is still needed. Making a change again
//! therefore changes nothing more.

use std::fmt;
use std::time::Duration;

use redeal_common::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::endpoint::escaped;
use super::{RestEndpoint, RestTable};

const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(500);

/// A change to the namespaces or the tables that a REST catalog lists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestChange(Action);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Action {
    CreateNamespace {
        endpoint: RestEndpoint,
        name: String,
        location: Option<String>,
    },
    DropNamespace {
        endpoint: RestEndpoint,
        name: String,
    },
    /// A table with another id is left alone.
    DropTable { table: RestTable, id: String },
    Rename {
        from: RestTable,
        to: RestTable,
        id: String,
    },
}

impl RestChange {
    pub(crate) fn create_namespace(
        at: &RestEndpoint,
        name: &str,
        location: Option<String>,
    ) -> Self {
        Self(Action::CreateNamespace {
            endpoint: at.clone(),
            name: name.into(),
            location,
        })
    }

    pub(crate) fn drop_namespace(at: &RestEndpoint, name: &str) -> Self {
        Self(Action::DropNamespace {
            endpoint: at.clone(),
            name: name.into(),
        })
    }

    pub(crate) fn drop_table(table: RestTable, id: String) -> Self {
        Self(Action::DropTable { table, id })
    }

    pub(crate) fn rename(from: RestTable, to: RestTable, id: String) -> Self {
        Self(Action::Rename { from, to, id })
    }

    /// Says whether the catalog is as the change would leave it.
    pub(crate) fn is_made(&self) -> Result<bool> {
        Ok(match &self.0 {
            Action::CreateNamespace { endpoint, name, .. } => endpoint.has_namespace(name)?,
            Action::DropNamespace { endpoint, name } => !endpoint.has_namespace(name)?,
            Action::DropTable { table, id } => table.id()?.as_ref() != Some(id),
            Action::Rename { to, id, .. } => to.id()?.as_ref() == Some(id),
        })
    }

    /// Makes the change. After an error of the kind `Invalid` or `Conflict`, no request is in flight.
    pub(crate) fn make(&self) -> Result<()> {
        let mut failure: Option<Error> = None;
        let mut is_in_doubt = false;
        for tries in 0.. {
            if self.is_made()? {
                break;
            }
            if let Some(mut failure) = failure {
                if failure.kind != ErrorKind::Transient || tries == TRIES {
                    failure.kind = match failure.kind {
                        _ if is_in_doubt => ErrorKind::Transient,
                        ErrorKind::Conflict => ErrorKind::Conflict,
                        _ => ErrorKind::Invalid,
                    };
                    return Err(failure);
                }
                std::thread::sleep(PAUSE);
            }
            let unseen = || Error::transient("the catalog does not show the change");
            let outcome = self.send().err().unwrap_or_else(unseen);
            is_in_doubt |= outcome.kind == ErrorKind::Transient;
            failure = Some(outcome);
        }
        Ok(())
    }

    fn send(&self) -> Result<()> {
        let (endpoint, method, path, body) = match &self.0 {
            Action::CreateNamespace {
                endpoint,
                name,
                location,
            } => {
                let mut body = json!({"namespace": [name], "properties": {}});
                if let Some(location) = location {
                    body["properties"]["location"] = json!(location);
                }
                (endpoint, "POST", "namespaces".into(), Some(body))
            }
            Action::DropNamespace { endpoint, name } => {
                let path = format!("namespaces/{}", escaped(name));
                (endpoint, "DELETE", path, None)
            }
            Action::DropTable { table, .. } => (&table.endpoint, "DELETE", table.path(), None),
            Action::Rename { from, to, id } => {
                if from.id()?.as_ref() != Some(id) {
                    let cause = format!("{from} was dropped or replaced meanwhile");
                    return Err(Error::new(ErrorKind::Conflict, cause));
                }
                let body = json!({"source": from.identifier(), "destination": to.identifier()});
                (&from.endpoint, "POST", "tables/rename".into(), Some(body))
            }
        };
        let reply = endpoint.change(method, &path, body.as_ref())?;
        if !reply.is_success() {
            return Err(endpoint.refusal(&reply));
        }
        Ok(())
    }
}

impl fmt::Display for RestChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Action::CreateNamespace { endpoint, name, .. } => {
                write!(f, "create the database {}.{name}", endpoint.name)
            }
            Action::DropNamespace { endpoint, name } => {
                write!(f, "drop the database {}.{name}", endpoint.name)
            }
            Action::DropTable { table, .. } => {
                write!(f, "drop the name {table}, and delete no files")
            }
            Action::Rename { from, to, .. } => write!(f, "rename {from} to {to}"),
        }
    }
}
