//! The small JSON files in which the warehouse keeps what it knows of a name.

use redeal_common::{Error, Result};
use redeal_storage::Location;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::dropping::conflict;
use super::external::ENTRY_VERSION;

pub(super) fn read<T: DeserializeOwned>(path: &Location) -> Result<Option<T>> {
    let Some(text) = path.read()? else {
        return Ok(None);
    };
    let damaged = |error| Error::data(format!("{path} is damaged: {error}"));
    let json: Value = serde_json::from_slice(&text).map_err(damaged)?;
    if json["version"].as_u64() > Some(ENTRY_VERSION.into()) {
        return Err(Error::data(format!("{path} was written by a later redeal")));
    }
    serde_json::from_value(json).map(Some).map_err(damaged)
}

/// Creates, replaces or removes the entry of a name, unless it is no longer the `old` one.
pub(super) fn replace<T: Serialize + DeserializeOwned + PartialEq>(
    path: &Location,
    name: &str,
    old: Option<&T>,
    new: Option<&T>,
) -> Result<()> {
    match new {
        Some(new) if old.is_none() => {
            path.create(text_of(new)?)?;
        }
        _ if read(path)?.as_ref() != old => {}
        Some(new) => path.write(text_of(new)?)?,
        None => path.remove()?,
    }
    // What is there now decides, since an earlier leader may have made the change.
    if read(path)?.as_ref() != new {
        return Err(conflict(name));
    }
    Ok(())
}

fn text_of(entry: &impl Serialize) -> Result<bytes::Bytes> {
    let mut json = serde_json::to_value(entry).map_err(Error::internal)?;
    json["version"] = ENTRY_VERSION.into();
    let text = serde_json::to_vec_pretty(&json).map_err(Error::internal)?;
    Ok(text.into())
}
