//! Deletes a table of the warehouse, so that a kill leaves nothing for good and a new table of the
//! same name loses nothing.
//!
//! A drop first makes the table vanish in one step, and leaves a trace of what is still to be
//! deleted. On a file system both are one rename to a hidden name. In a bucket the trace is a list
//! of the table's objects, and the step is the deletion of the last file of its log. Anyone may
//! then finish the drop from its trace.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use object_store::ObjectMeta;
use redeal_common::{Error, ErrorKind, Phase, Result};
use redeal_storage::store::Object;
use redeal_storage::{Access, Location};
use serde::{Deserialize, Serialize};

use crate::interface::{Notices, all_partitions};
use crate::registry::format_at;

/// A trace's name is this, the table's name, a dot and a random id.
const TRACE_PREFIX: &str = ".redeal-dropped-";
const GATE_POLL: Duration = Duration::from_millis(20);

/// The trace of a drop in a bucket.
#[derive(Serialize, Deserialize)]
struct DroppedObjects {
    /// The name of the table's folder.
    table: String,
    /// The table's id, unless its log could not be read.
    id: Option<String>,
    /// The ETag of each object, by its key.
    objects: BTreeMap<String, Option<String>>,
}

/// Returns the id of the table in a folder, unless there is none or its log is damaged.
pub(super) fn id_of(root: &Location) -> Result<Option<String>> {
    let Some(format) = format_at(root)? else {
        return Ok(None);
    };
    match format.table_id(root) {
        Err(error) if error.kind != ErrorKind::Transient => Ok(None),
        other => other,
    }
}

/// Says whether a folder holds the table that had this id, or one whose log is damaged.
pub(super) fn still_holds(root: &Location, id: Option<&str>) -> Result<bool> {
    Ok(format_at(root)?.is_some() && !holds_another(root, id)?)
}

fn holds_another(root: &Location, id: Option<&str>) -> Result<bool> {
    Ok(id_of(root)?.is_some_and(|found| Some(found.as_str()) != id))
}

pub(super) fn conflict(table: &str) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format!("another statement changed the table {table} first"),
    )
}

/// Drops a table from its database's folder. A table that has another id is left alone.
pub(super) fn drop_table(database: &Location, table: &str, id: Option<&str>) -> Result<()> {
    let root = database.join(table);
    let trace = database.join(&format!("{TRACE_PREFIX}{table}.{}", uuid::Uuid::new_v4()));
    match (&root, &trace) {
        (Location::Local(folder), Location::Local(hidden)) => {
            if holds_another(&root, id)? {
                return Err(conflict(table));
            }
            // An earlier leader may have dropped it, and a new table may be on its way there.
            if format_at(&root)?.is_some() {
                hide_folder(folder, hidden)?;
                wait_at_gate();
                trace.remove_all()?;
            }
            Ok(())
        }
        _ => drop_from_bucket(&root, &trace, table, id),
    }
}

fn hide_folder(folder: &Path, hidden: &Path) -> Result<()> {
    match fs::rename(folder, hidden) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::io(format!("remove {}", folder.display()), &error))
        }
        _ => Ok(()),
    }
}

/// No table can be created in a folder while it has a log. Whatever is listed before the log's last
/// file is seen to be unchanged therefore belongs to the old table.
///
/// That file is the latest version's. A reader thus never finds an earlier version in its place.
fn drop_from_bucket(
    root: &Location,
    trace: &Location,
    table: &str,
    id: Option<&str>,
) -> Result<()> {
    let Some(format) = format_at(root)? else {
        return Ok(());
    };
    let log = format.metadata_folder(root);
    let Some(last) = objects_below(&log)?
        .into_iter()
        .rfind(|object| format.is_version_file(object.location.filename().unwrap_or_default()))
    else {
        return Ok(());
    };
    if holds_another(root, id)? {
        return Err(conflict(table));
    }

    let listed = objects_below(root)?;
    let last_file = sibling(root, &last);
    let now = object_at(&last_file)?.head()?;
    if now.is_none_or(|now| bare_tag(&now) != bare_tag(&last)) {
        // Another drop of the table has got further.
        return Ok(());
    }
    let (in_log, data): (Vec<_>, Vec<_>) = listed
        .into_iter()
        .filter(|object| object.location != last.location)
        .partition(|object| sibling(root, object).below(&log).is_some());
    let with_tag = |object: &ObjectMeta| (object.location.to_string(), object.e_tag.clone());
    let dropped = DroppedObjects {
        table: table.to_owned(),
        id: id.map(str::to_owned),
        objects: data.iter().map(with_tag).collect(),
    };
    trace.write(
        serde_json::to_vec(&dropped)
            .map_err(Error::internal)?
            .into(),
    )?;

    object_at(root)?.delete_listed(&in_log)?;
    last_file.remove()?;
    wait_at_gate();
    object_at(root)?.delete_listed(&data)?;
    trace.remove()
}

/// Azure quotes an object's ETag in a header, but not in a listing.
fn bare_tag(object: &ObjectMeta) -> Option<&str> {
    object.e_tag.as_deref().map(|tag| tag.trim_matches('"'))
}

fn wait_at_gate() {
    while Phase::Drop.is_held(0) {
        std::thread::sleep(GATE_POLL);
    }
}

/// Says whether a drop of this table has left a trace in its database's folder.
pub(super) fn has_trace(database: &Location, table: &str) -> Result<bool> {
    let prefix = format!("{TRACE_PREFIX}{table}.");
    let names = database.names()?;
    Ok(names.iter().any(|name| name.starts_with(&prefix)))
}

/// Finishes the drops whose traces are in a database's folder. Returns how many it has finished.
pub(super) fn finish_drops(database: &Location, access: &Access) -> Result<usize> {
    let mut finished = 0;
    for name in database.names()? {
        if !name.starts_with(TRACE_PREFIX) {
            continue;
        }
        let trace = database.join(&name);
        if matches!(trace, Location::Local(_)) {
            trace.remove_all()?;
            finished += 1;
        } else if finish_in_bucket(database, &trace, access)? {
            finished += 1;
        }
    }
    Ok(finished)
}

/// Returns false if the drop has not taken effect, so that its table may still be in use.
fn finish_in_bucket(database: &Location, trace: &Location, access: &Access) -> Result<bool> {
    let Some(text) = trace.read()? else {
        return Ok(false);
    };
    let dropped: DroppedObjects = serde_json::from_slice(&text)
        .map_err(|error| Error::data(format!("{trace} is damaged: {error}")))?;
    let root = database.join(&dropped.table);
    access.check(&root)?;
    if still_holds(&root, dropped.id.as_deref())? {
        return Ok(false);
    }
    // Somebody may have converted what was left into a new table.
    let in_use = files_of_table_at(&root, access)?;
    let mut due = objects_below(&root)?;
    due.retain(|object| {
        dropped.objects.get(object.location.as_ref()) == Some(&object.e_tag)
            && !in_use.contains(&sibling(&root, object).to_string())
    });
    object_at(&root)?.delete_listed(&due)?;
    trace.remove()?;
    Ok(true)
}

fn files_of_table_at(root: &Location, access: &Access) -> Result<HashSet<String>> {
    let table = match format_at(root)? {
        Some(format) => format.open(root, None, access, &Notices::default())?,
        None => None,
    };
    let Some(table) = table else {
        return Ok(HashSet::new());
    };
    let scanned = table.scan(&all_partitions())?;
    Ok(scanned.files.iter().map(|file| file.path.clone()).collect())
}

/// Lists the objects inside a folder, in the order of their keys.
fn objects_below(folder: &Location) -> Result<Vec<ObjectMeta>> {
    let mut objects = object_at(folder)?.list(usize::MAX)?;
    // A folder's marker is listed under the folder's own key, which may be another object's.
    objects.retain(|object| sibling(folder, object) != *folder);
    objects.sort_by(|a, b| a.location.cmp(&b.location));
    Ok(objects)
}

fn object_at(location: &Location) -> Result<Object> {
    match location {
        Location::Object { bucket, key } => Object::new(bucket, key),
        Location::Local(_) => Err(Error::internal(format!("{location} is in no bucket"))),
    }
}

/// Returns where a listed object is, given any location in its bucket.
fn sibling(known: &Location, object: &ObjectMeta) -> Location {
    let bucket = known.ancestors().last().unwrap_or_else(|| known.clone());
    bucket.join(object.location.as_ref())
}
