//! A Hudi table as one statement sees it.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};
use redeal_common::{Error, Result};
use redeal_formats::columns::position_of;
use redeal_formats::{Columns, Format, Options, Reading};
use redeal_proto::Overlay;
use redeal_storage::{Access, Location, Node, Tree};

use super::cloning::cloning;
use super::config::Config;
use super::log_blocks::{Log, Logs};
use super::merge::Reference;
use super::merge_rules::MergeRules;
use super::partitions::{Folders, Layout, find_folders, partition_fields};
use super::slices::{DataFile, Slice, latest_slices};
use super::timeline::Timeline;
use super::{NAME, history, schema};
use crate::interface::properties::Properties;
use crate::interface::{
    AsOf, Capability, Cloning, Declaration, Definition, Details, PartitionFilter, ScanFile,
    ScanFiles, Table, check_only_reads, lacks_versions,
};

const KIND: &str = "a Hudi table";

/// Which of a table's files are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    /// Base files are merged with their logs.
    Snapshot,
    /// Logs are left out, so the rows are as of each group's last compaction.
    ReadOptimized,
}

pub(crate) struct HudiTable {
    config: Config,
    view: View,
    timeline: Timeline,
    tree: Tree,
    folders: Folders,
    layout: Layout,
    /// The columns in the types of the table's Avro schema.
    written: Fields,
    /// The table without any files.
    source: ScanFiles,
    definition: Definition,
    access: Access,
}

impl HudiTable {
    /// Pins the table at a location. Returns `None` if there is none.
    pub fn open(root: &Location, view: View, access: &Access) -> Result<Option<Self>> {
        access.check(root)?;
        let Some(config) = Config::read(root)? else {
            return Ok(None);
        };
        // The files of a write are there before it is complete, so the listing must come second.
        let timeline = Timeline::read(root, &config, access)?;
        let tree = Tree::at(root)?;
        let folders = find_folders(root, &tree, &timeline, access)?;

        let in_table = |error: Error| error.at(root);
        schema::check_names_are_stable(root, &timeline).map_err(in_table)?;
        let written = schema::written_columns(&config, &timeline).map_err(in_table)?;
        let columns = schema::as_queried(&written).map_err(in_table)?;
        check_has_partition_fields(&config, &columns).map_err(in_table)?;
        let layout = Layout::of(&config, &columns, &folders).map_err(in_table)?;
        let source = ScanFiles {
            location: root.clone(),
            version: None,
            schema: Arc::new(Schema::new(columns.clone())),
            partitioning: layout.partitioning.clone(),
            reading: Reading {
                format: config.base_format,
                options: Options::default(),
                columns: Columns::Promoted,
                fields: columns,
            },
            files: Vec::new(),
        };
        Ok(Some(Self {
            definition: Definition::of_files(&source),
            config,
            view,
            timeline,
            tree,
            folders,
            layout,
            written,
            source,
            access: access.clone(),
        }))
    }

    /// Returns the latest slices of the partitions that pass a filter, each with its folder's path.
    fn slices_in(&self, filter: &PartitionFilter) -> Result<Vec<(&str, Slice<'_>)>> {
        let root = &self.source.location;
        let archive = &self.timeline.archive;
        let partitions = Vec::from_iter(self.layout.values.values().cloned());
        let mut slices = Vec::new();
        for ((path, names), is_wanted) in self.folders.iter().zip(filter(&partitions)) {
            if is_wanted {
                let records = self.timeline.groups.get(path);
                let own = latest_slices(&root.join(path), names, records, archive)?;
                slices.extend(own.into_iter().map(|slice| (path.as_str(), slice)));
            }
        }
        let mut archived = None;
        if self.config.has_completion_times() {
            let in_doubt = slices
                .iter()
                .flat_map(|(_, own)| own.instants_in_doubt(archive));
            let folder = self.config.history_folder(root);
            archived = Some(history::completion_times(
                &folder,
                in_doubt.collect(),
                &self.access,
            )?);
        }
        for (_, slice) in &mut slices {
            if self.view == View::ReadOptimized {
                slice.logs.clear();
            }
            slice.keep_current_logs(archive, archived.as_ref());
        }
        Ok(slices)
    }

    /// Returns a file of a slice. Fails if it is not as its write has left it.
    fn pin(&self, folder: &Location, file: &DataFile, slice: &Slice) -> Result<ScanFile> {
        let location = folder.join(&file.name);
        self.access.check(&location)?;
        let Node::File { size, version } = self.tree.node(&location)? else {
            return Err(Error::data(format!("{location} is not a file")));
        };
        let is_log = file.parsed.log_number.is_some();
        match slice.record.files.get(&file.name) {
            Some(written) if is_log && size < *written => Err(Error::data(format!(
                "{location} is truncated: it has {size} bytes, not {written}"
            ))),
            _ => Ok(ScanFile::plain(location.text()?, size, version)),
        }
    }

    /// Returns the file through which a task reads a slice, unless the slice is empty.
    fn scan_file(&self, folder: &Location, slice: &Slice) -> Result<Option<ScanFile>> {
        let archive = &self.timeline.archive;
        let mut logs = Vec::new();
        for log in &slice.logs {
            let ScanFile { path, size, .. } = self.pin(folder, log, slice)?;
            let may_be_committed =
                slice.record.files.contains_key(&log.name) || archive.holds(&log.parsed.instant);
            logs.push(Log {
                path,
                size,
                may_be_committed,
            });
        }
        logs.retain(|log| log.size > 0);
        let mut file = match (&slice.base, logs.first()) {
            (None, None) => return Ok(None),
            (Some(base), None) => return self.pin(folder, base, slice).map(Some),
            (Some(base), Some(_)) => self.pin(folder, base, slice)?,
            // The planner looks for no footer in a file of Avro records.
            (None, Some(log)) => ScanFile {
                reading: Some(Arc::new(Reading {
                    format: Some(Format::Avro),
                    ..self.source.reading.clone()
                })),
                ..ScanFile::plain(log.path.clone(), log.size, None)
            },
        };
        let added_bytes = logs.iter().map(|log| log.size).sum();
        let rules = MergeRules::of(&self.config, &self.written);
        let reference = Reference {
            has_base: slice.base.is_some(),
            logs: Logs {
                files: logs,
                complete: slice.record.completions.keys().cloned().collect(),
                archive: archive.clone(),
            },
            rules: rules.map_err(|error| error.at(&self.source.location))?,
        };
        file.overlay = Some(Arc::new(Overlay {
            format: NAME.into(),
            reference: serde_json::to_string(&reference).map_err(Error::internal)?,
            added_bytes,
        }));
        Ok(Some(file))
    }
}

/// Refuses a table whose schema lacks a partition field, since nothing then tells its type.
fn check_has_partition_fields(config: &Config, columns: &Fields) -> Result<()> {
    if !config.is_set("hoodie.datasource.write.drop.partition.columns") {
        return Ok(());
    }
    for field in partition_fields(config) {
        let name = field.split(':').next().unwrap_or_default();
        if position_of(columns, name).is_none() {
            return Err(Error::data(format!(
                "the schema lacks the partition column `{name}`"
            )));
        }
    }
    Ok(())
}

impl Table for HudiTable {
    fn definition(&self) -> Result<&Definition> {
        Ok(&self.definition)
    }

    fn check_supports(&self, capability: Capability, name: &str) -> Result<()> {
        check_only_reads(capability, name, KIND)
    }

    fn scan(&self, filter: &PartitionFilter) -> Result<Arc<ScanFiles>> {
        let mut files = Vec::new();
        for (path, slice) in self.slices_in(filter)? {
            if let Some(file) = self.scan_file(&self.source.location.join(path), &slice)? {
                let partition = self.layout.values[path].clone();
                files.push(ScanFile { partition, ..file });
            }
        }
        Ok(Arc::new(ScanFiles {
            files,
            ..self.source.clone()
        }))
    }

    fn version(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn as_of(&self, _: &AsOf, name: &str) -> Result<Arc<dyn Table>> {
        Err(lacks_versions(name, KIND))
    }

    fn properties(&self) -> Properties {
        self.config.properties.clone()
    }

    fn declaration(&self) -> Result<Declaration> {
        Ok(self.definition.declaration())
    }

    fn details(&self) -> Result<Details> {
        Ok(Details {
            format: Some(NAME.into()),
            ..Details::default()
        })
    }

    fn cloning(&self) -> Result<Option<Cloning>> {
        let is_partitioned = !self.layout.partitioning.columns.is_empty();
        cloning(&self.config, &self.written, is_partitioned).map(Some)
    }
}
