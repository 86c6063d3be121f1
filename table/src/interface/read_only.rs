//! The refusals of the formats that redeal only reads.

use redeal_common::{Error, Result};

use super::Capability;

/// Refuses all that a statement may ask of such a table beyond its rows and its properties. `kind`
/// is the table's kind with its article, such as `a Hudi table`.
pub(crate) fn check_only_reads(capability: Capability, name: &str, kind: &str) -> Result<()> {
    match capability {
        Capability::ShowProperties | Capability::Refresh => Ok(()),
        _ => Err(only_reads(name, kind)),
    }
}

/// Returns the error for a statement that would change such a table.
pub(crate) fn only_reads(name: &str, kind: &str) -> Error {
    Error::invalid(format!("{name} is {kind}, whose rows redeal can only read")).with_hint(format!(
        "move it to a Delta table with CREATE TABLE new_name DEEP CLONE {name}"
    ))
}

/// Returns the error for a statement that asks for an earlier version of such a table.
pub(crate) fn lacks_versions(name: &str, kind: &str) -> Error {
    Error::invalid(format!(
        "{name} is {kind}, of which redeal reads only the latest state"
    ))
}
