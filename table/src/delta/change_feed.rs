//! Reads a table's change data feed.
//!
//! A version that has files of change data is told by those alone. In any other version, the rows of
//! the files that it adds are inserts, and those of the files that it removes are deletes. Where it
//! only gives a file another deletion vector, the difference of the two vectors counts.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use chrono::DateTime;
use redeal_common::{Error, Result, unsupported};
use redeal_formats::{Format, Options, Reading};
use redeal_proto::Overlay;
use redeal_storage::{CHANGE_DATA_FOLDER, Node, for_each_file};
use serde::{Deserialize, Serialize};

use super::column_mapping::{is_mapped, logged_partitioning, mode_of};
use super::deletion_vector::{read_referred, refer_to};
use super::edit::check_files_fit;
use super::header::Header;
use super::history::{Version, versions};
use super::live_files::in_order;
use super::log::{Action, DeletionVector, FileAction, uri_to_path};
use super::obstacles::Activity;
use super::properties::{CHANGE_DATA_FEED, FEED_COLUMNS};
use crate::interface::{
    AsOf, ChangeFeed, Definition, Layer, Layers, RowPositions, ScanFile, ScanFiles, SplitToRead,
};

/// Which rows of a data file have changed. Each part is a reference to a deletion vector.
#[derive(Serialize, Deserialize)]
struct ChangedRows {
    /// No other rows than these have changed.
    only: Option<String>,
    /// These rows have not changed.
    except: Option<String>,
}

/// Returns a feed without any change. Its first part is for the files of change data, and its
/// second for the table's own files, each of which holds one kind of change.
pub(crate) fn empty_feed(table: &Definition) -> ChangeFeed {
    let instant = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let types = [DataType::Utf8, DataType::Int64, instant];
    let further: Vec<FieldRef> = (FEED_COLUMNS.into_iter().zip(types))
        .map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)))
        .collect();
    let own = table.schema.fields().iter();
    let columns: Fields = own.chain(&further).cloned().collect();
    let part = |constants: &[FieldRef]| {
        let mut partitioning = table.partitioning.clone();
        partitioning.columns.extend_from_slice(constants);
        ScanFiles {
            // A feed has other partitions than its table, so it counts as files inside the table.
            location: table.root.join(CHANGE_DATA_FOLDER),
            version: None,
            schema: Arc::new(Schema::new(columns.clone())),
            partitioning,
            reading: Reading {
                format: Some(Format::Parquet),
                options: Options::default(),
                columns: mode_of(&table.properties),
                fields: columns.clone(),
            },
            files: Vec::new(),
        }
    };
    ChangeFeed {
        parts: vec![part(&further[1..]), part(&further)],
        columns,
    }
}

/// Returns the changes of the versions from `first` up to the header's, in the header's columns.
pub(super) fn read(last: &Header, first: u64, name: &str) -> Result<ChangeFeed> {
    let root = last.root();
    let logged = versions(root)?;
    let numbers: Vec<_> = (first..=last.version).collect();
    if let Some(gone) = numbers
        .iter()
        .rfind(|own| logged.binary_search(own).is_err())
    {
        return Err(Error::invalid(format!(
            "version {gone} of {name} has been cleaned from its log, and its changes with it"
        )));
    }
    let entries = for_each_file(&numbers, |number| Version::read(root, *number))?;
    check_definitions(last, &entries, name)?;

    let mut feed = empty_feed(&last.definition);
    for entry in &entries {
        let actions = entry.actions.iter();
        let change_data: Vec<_> = actions.filter_map(|action| action.cdc.as_ref()).collect();
        let (part, changes) = if change_data.is_empty() {
            (&mut feed.parts[1], changes_of_data_files(entry))
        } else {
            let changes = change_data.into_iter().map(Change::of_change_data);
            (&mut feed.parts[0], changes.collect())
        };
        let files = changes.iter().map(|change| change.file(last, entry, part));
        let files = in_order(files.collect::<Result<_>>()?);
        part.files.extend(files);
    }
    Ok(feed)
}

/// Refuses versions whose changes were not recorded, or would be misread in the last one's columns.
fn check_definitions(last: &Header, entries: &[Version], name: &str) -> Result<()> {
    let open = |version| {
        let header = Header::open(last.root(), Some(version), &last.access)?;
        header.ok_or_else(|| Error::data(format!("{name} has been dropped")))
    };
    let check_fits = |old: &Header| {
        old.check_allows(Activity::Read)?;
        if old.is_mapped() != is_mapped(&old.definition) {
            return Err(unsupported(
                "a feed with column mapping that its protocol lacks",
            ));
        }
        check_files_fit(&old.definition, &last.definition).map_err(|cause| {
            Error::invalid(format!(
                "the changes of version {} of {name} cannot be read in the columns of version {}: \
                 {cause}",
                old.version, last.version
            ))
            .with_hint("end before the version that changed the columns, or start after it")
        })
    };
    for (at, entry) in entries.iter().enumerate() {
        let actions = &entry.actions;
        let redefines = actions.iter().any(|action| action.meta_data.is_some());
        if at > 0 && !redefines {
            continue;
        }
        let header = open(entry.number)?;
        if !header.definition.is_set(CHANGE_DATA_FEED) {
            return Err(Error::invalid(format!(
                "{name} has no change data feed in version {}",
                entry.number
            ))
            .with_hint(format!(
                "a feed starts with the version that sets the property {CHANGE_DATA_FEED}"
            )));
        }
        check_fits(&header)?;
        // The files that a version removes have the columns of the version before it.
        if at == 0 && redefines && actions.iter().any(|action| action.remove.is_some()) {
            check_fits(&open(entry.number.saturating_sub(1))?)?;
        }
    }
    Ok(())
}

/// A file that holds changed rows.
struct Change<'a> {
    action: &'a FileAction,
    /// The `_change_type` of the rows, unless the file holds it.
    kind: Option<&'static str>,
    /// No other rows than these have changed.
    only: Option<&'a DeletionVector>,
    /// These rows have not changed.
    except: Option<&'a DeletionVector>,
}

fn changes_of_data_files(entry: &Version) -> Vec<Change<'_>> {
    let by_path = |of: fn(&Action) -> Option<&FileAction>| -> HashMap<_, _> {
        let files = entry.actions.iter().filter_map(of);
        let files = files.filter(|file| file.data_change);
        files.map(|file| (file.path.as_str(), file)).collect()
    };
    let added = by_path(|action| action.add.as_ref());
    let removed = by_path(|action| action.remove.as_ref());
    let mut changes = Vec::new();
    for (kind, own, other) in [("insert", &added, &removed), ("delete", &removed, &added)] {
        for (path, action) in own {
            // If the file is there before and after, only rows that the other side lacks can count.
            let only = match other.get(path).map(|other| &other.deletion_vector) {
                Some(None) => continue,
                Some(Some(vector)) => Some(vector),
                None => None,
            };
            changes.push(Change {
                action,
                kind: Some(kind),
                only,
                except: action.deletion_vector.as_ref(),
            });
        }
    }
    changes
}

impl<'a> Change<'a> {
    fn of_change_data(action: &'a FileAction) -> Self {
        Self {
            action,
            kind: None,
            only: None,
            except: None,
        }
    }

    /// Returns the file as one of a part of the feed.
    fn file(&self, table: &Header, entry: &Version, part: &ScanFiles) -> Result<ScanFile> {
        let root = table.root();
        let location = uri_to_path(root, &self.action.path)?;
        table.access.check(&location)?;
        let path = location.text()?;
        let size = match self.action.size {
            Some(size) => size,
            None => match Node::of_file(&location)? {
                Some((size, _)) => size,
                None => return Err(Error::data(format!("{path} has been vacuumed"))),
            },
        };
        let keys = logged_partitioning(&table.definition);
        if self.action.partition_values.is_none() && !keys.columns.is_empty() {
            return Err(Error::data(format!(
                "version {} removes {path} without stating its partition",
                entry.number
            )));
        }
        let mut partition = keys.respell(|name| self.action.partition_value(name))?;
        let version = entry.number.to_string();
        let time = DateTime::from_timestamp_millis(entry.time).map(|time| time.to_rfc3339());
        let [kind_column, version_column, _] = FEED_COLUMNS;
        let mut further = part.partitioning.clone();
        further.columns.drain(..keys.columns.len());
        partition.extend(further.respell(|name| match name {
            _ if name == kind_column => self.kind,
            _ if name == version_column => Some(&version),
            _ => time.as_deref(),
        })?);
        Ok(ScanFile {
            partition,
            overlay: self.overlay(table, &path)?.map(Arc::new),
            ..ScanFile::plain(path, size, None)
        })
    }

    fn overlay(&self, table: &Header, path: &str) -> Result<Option<Overlay>> {
        if self.only.is_none() && self.except.is_none() {
            return Ok(None);
        }
        let refer = |vector: &DeletionVector| {
            vector.check_access(table.root(), &table.access)?;
            refer_to(vector, path, table.root()).map(|deletes| deletes.reference)
        };
        let rows = ChangedRows {
            only: self.only.map(refer).transpose()?,
            except: self.except.map(refer).transpose()?,
        };
        Ok(Some(Overlay {
            format: super::NAME.into(),
            reference: serde_json::to_string(&rows).map_err(Error::internal)?,
            added_bytes: 0,
        }))
    }
}

/// Opens the changed rows of a split of a data file.
pub(super) fn open_layers(reference: &str, split: &SplitToRead) -> Result<Layers> {
    let changed: ChangedRows = serde_json::from_str(reference).map_err(Error::internal)?;
    let rows = split.rows(split.wanted)?;
    let mut left_out = RowPositions::default();
    if let Some(only) = &changed.only {
        left_out = RowPositions::first(rows.span.as_ref().map_or(0, |span| span.rows_in_file));
        left_out.0 -= read_referred(only)?.0;
    }
    if let Some(except) = &changed.except {
        left_out.add(read_referred(except)?);
    }
    let layer = Layer {
        rows,
        deleted: left_out,
    };
    Ok(Box::new(std::iter::once(Ok(layer))))
}

/// Returns the first version of a feed that starts at a version or at a time.
pub(super) fn first_version(latest: &Header, start: &AsOf, name: &str) -> Result<u64> {
    let (first, asked) = match start {
        AsOf::Version(number) => (number.parse().ok(), format!("version {number}")),
        AsOf::Time { text, time_ms } => {
            // Without an earlier version in the log, one that has been cleaned may be the first.
            let before = Version::at(latest.root(), time_ms.saturating_sub(1))?;
            let first = before.map_or(0, |version| version + 1);
            (Some(first), format!("version from {text} or later"))
        }
    };
    first
        .filter(|first| *first <= latest.version)
        .ok_or_else(|| {
            Error::invalid(format!("{name} has no {asked}"))
                .with_hint(format!("DESCRIBE HISTORY {name} lists its versions"))
        })
}
