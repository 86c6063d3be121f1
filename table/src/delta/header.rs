//! One version of a Delta table without its files, which are listed from the log on demand.

use std::sync::Arc;

use arrow::datatypes::Schema;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{Engine, SnapshotRef};
use redeal_common::{Error, Result};
use redeal_formats::columns::position_of;
use redeal_formats::{Columns, Format, Options, Reading};
use redeal_storage::{Access, Location};
use serde::Deserialize;

use super::confined::Confined;
use super::executor::cancellation_token;
use super::kernel::{Failure, engine_for, explain, for_reading, store_of};
use super::live_files::{LiveFiles, in_order};
use super::log::{self, LOG_FOLDER};
use super::obstacles::{Activity, Obstacles};
use super::properties::{COMMIT_TIMESTAMPS, ROW_TRACKING_SUSPENDED};
use super::protocol::{IN_COMMIT_TIMESTAMP, Protocol, ROW_TRACKING};
use super::tombstones::{self, Tombstone};
use crate::interface::properties::Properties;
use crate::interface::{Definition, Partitioning, ScanFile, ScanFiles};

/// A version's metadata and protocol, and the part of the log that holds its files.
pub(crate) struct Header {
    /// What a scan needs to know of the version, with an empty list of files.
    pub without_files: ScanFiles,
    pub definition: Definition,
    pub version: u64,
    /// Tells the table from an earlier or later one in the same folder.
    pub id: String,
    /// The whole `metaData` action. A change to the table keeps the parts that it does not touch.
    pub metadata: serde_json::Value,
    pub protocol: Protocol,
    pub access: Access,
    obstacles: Obstacles,
    pub engine: Arc<dyn Engine>,
    log: SnapshotRef,
}

/// A table's id and its latest version.
pub(crate) struct Identity {
    pub id: String,
    pub version: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    id: String,
    description: Option<String>,
    format: FileFormat,
    schema_string: String,
    partition_columns: Vec<String>,
    configuration: Properties,
}

#[derive(Deserialize)]
struct FileFormat {
    provider: String,
}

impl Metadata {
    fn of(snapshot: &SnapshotRef) -> Result<Self, Failure> {
        Ok(serde_json::from_value(serde_json::to_value(
            snapshot.table_configuration().metadata(),
        )?)?)
    }
}

/// Opens the log, if there is one, at a version or else at its latest.
fn with_log<T>(
    root: &Location,
    version: Option<u64>,
    access: &Access,
    read: impl FnOnce(SnapshotRef, Arc<dyn Engine>) -> Result<T, Failure>,
) -> Result<Option<T>> {
    access.check_all_in(&root.join(LOG_FOLDER))?;
    if !log::exists(root)? {
        return Ok(None);
    }
    let store = store_of(root)?;
    let open = || {
        let engine = Arc::new(engine_for(store)?);
        let engine: Arc<dyn Engine> = Arc::new(Confined {
            engine,
            access: access.clone(),
        });
        let mut builder = delta_kernel::Snapshot::builder_for(root.folder_url()?.as_str())
            .with_cancellation_token(cancellation_token());
        if let Some(version) = version {
            builder = builder.at_version(version);
        }
        read(builder.build(engine.as_ref())?, engine)
    };
    open()
        .map(Some)
        .map_err(|failure| explain(format!("read the Delta log of {root}"), failure))
}

impl Header {
    /// Opens the table at `root`, at a version or else at its latest. Returns `None` if nothing has
    /// been committed there.
    pub fn open(root: &Location, version: Option<u64>, access: &Access) -> Result<Option<Self>> {
        let root = root.resolved();
        with_log(&root, version, access, |snapshot, engine| {
            Self::read(&root, access, snapshot, engine)
        })
    }

    /// Identifies the table at `root`.
    pub fn identity(root: &Location) -> Result<Option<Identity>> {
        with_log(root, None, &Access::everywhere(), |snapshot, _| {
            Ok(Identity {
                id: Metadata::of(&snapshot)?.id,
                version: snapshot.version(),
            })
        })
    }

    fn read(
        root: &Location,
        access: &Access,
        snapshot: SnapshotRef,
        engine: Arc<dyn Engine>,
    ) -> Result<Self, Failure> {
        let metadata = Metadata::of(&snapshot)?;
        let metadata_action = serde_json::to_value(snapshot.table_configuration().metadata())?;
        let snapshot = for_reading(snapshot)?;
        let configuration = snapshot.table_configuration();
        let protocol: Protocol =
            serde_json::from_value(serde_json::to_value(configuration.protocol())?)?;
        let columns = match configuration.column_mapping_mode() {
            ColumnMappingMode::None => Columns::Logged,
            ColumnMappingMode::Name => Columns::MappedByName,
            ColumnMappingMode::Id => Columns::MappedById,
        };

        let schema: Schema = snapshot.schema().as_ref().try_into_arrow()?;
        let column = |name: &String| {
            position_of(schema.fields(), name).map(|at| Arc::clone(&schema.fields()[at]))
        };
        let keys = metadata
            .partition_columns
            .iter()
            .map(column)
            .collect::<Option<_>>();
        let partitioning = Partitioning {
            columns: keys.ok_or("a partition column is not in the schema")?,
        };

        let source = ScanFiles {
            files: Vec::new(),
            location: root.to_owned(),
            version: Some(snapshot.version()),
            reading: Reading {
                format: Some(Format::Parquet),
                options: Options::default(),
                columns,
                fields: schema.fields().clone(),
            },
            schema: Arc::new(schema),
            partitioning,
        };
        let definition = Definition {
            properties: metadata.configuration,
            comment: metadata.description,
            ..Definition::of_files(&source)
        };
        Ok(Self {
            obstacles: Obstacles::of(
                &protocol,
                &definition,
                &metadata.format.provider,
                &serde_json::from_str(&metadata.schema_string)?,
            ),
            definition,
            without_files: source,
            version: snapshot.version(),
            id: metadata.id,
            metadata: metadata_action,
            protocol,
            access: access.clone(),
            engine,
            log: snapshot,
        })
    }

    /// Replays the log, and gives its live files to `visit` a few at a time, in the log's order.
    pub fn list(&self, mut visit: impl FnMut(Vec<ScanFile>)) -> Result<()> {
        let mut replay = || -> Result<(), Failure> {
            let ScanFiles {
                partitioning,
                reading,
                ..
            } = &self.without_files;
            let mut files =
                LiveFiles::new(self.root(), &self.access, partitioning, reading.columns);
            // Without transforms the kernel leaves partition values alone. It would refuse a
            // decimal that has fewer places than its column.
            let scan = Arc::clone(&self.log)
                .scan_builder()
                .without_row_transforms()
                .with_cancellation_token(cancellation_token())
                .build()?;
            for listed in scan.scan_metadata(self.engine.as_ref())? {
                let rows = ArrowEngineData::try_from_engine_data(
                    listed?.scan_files.apply_selection_vector()?,
                )?;
                visit(files.read(rows.record_batch())?);
            }
            Ok(())
        };
        replay().map_err(|failure| self.unreadable(failure))
    }

    /// Puts some or all of the version's files in order, for a scan.
    pub fn with_files(&self, files: Vec<ScanFile>) -> Arc<ScanFiles> {
        Arc::new(ScanFiles {
            files: in_order(files),
            ..self.without_files.clone()
        })
    }

    pub fn root(&self) -> &Location {
        &self.definition.root
    }

    /// Returns the version that committed this transaction, if one has.
    pub fn version_of_transaction(&self, id: &str) -> Result<Option<u64>> {
        match self.log.get_app_id_version(id, self.engine.as_ref()) {
            Ok(found) => Ok(found.map(|version| version as u64)),
            Err(cause) => Err(self.unreadable(cause.into())),
        }
    }

    /// Returns the tombstones that the version's checkpoint holds. Their entries may be gone.
    pub(super) fn tombstones_in_checkpoint(&self) -> Result<Vec<Tombstone>> {
        tombstones::in_checkpoint(&self.log, self.engine.as_ref())
            .map_err(|failure| self.unreadable(failure))
    }

    fn unreadable(&self, failure: Failure) -> Error {
        explain(format!("read the Delta log of {}", self.root()), failure)
    }

    pub fn allows_vectors(&self) -> bool {
        self.protocol.has("deletionVectors")
    }

    /// Says whether each commit must state a time that is later than that of the one before.
    pub fn has_commit_timestamps(&self) -> bool {
        self.protocol.has(IN_COMMIT_TIMESTAMP) && self.definition.is_set(COMMIT_TIMESTAMPS)
    }

    /// Says whether each new file must get row ids.
    pub fn assigns_row_ids(&self) -> bool {
        self.protocol.has(ROW_TRACKING) && !self.definition.is_set(ROW_TRACKING_SUSPENDED)
    }

    /// Says whether the protocol has a feature that properties of the log configure.
    pub fn has_log_features(&self) -> bool {
        self.protocol.has(IN_COMMIT_TIMESTAMP) || self.protocol.has(ROW_TRACKING)
    }

    /// Returns the highest row id that has been given out, if any has.
    pub fn highest_row_id(&self) -> Result<Option<i64>> {
        let highest = self
            .log
            .get_row_tracking_high_water_mark(self.engine.as_ref());
        highest.map_err(|cause| self.unreadable(cause.into()))
    }

    pub fn is_mapped(&self) -> bool {
        self.without_files.reading.columns != Columns::Logged
    }

    /// Refuses a table that has a feature which a commit by redeal would not uphold.
    pub fn check_writable(&self) -> Result<()> {
        self.check_allows(Activity::Commit)
    }

    /// Refuses an activity in which redeal would not uphold a feature of the table.
    pub(super) fn check_allows(&self, activity: Activity) -> Result<()> {
        let Some(obstacle) = self.obstacles.to(activity) else {
            return Ok(());
        };
        let verb = match activity {
            Activity::Read => "read",
            _ => "write to",
        };
        Err(Error::invalid(format!(
            "cannot {verb} {}: it uses {obstacle}, which is not supported",
            self.root()
        )))
    }

    /// Says how the rows that redeal reads differ from those of an engine that knows more.
    pub fn caveats(&self) -> &[String] {
        &self.obstacles.caveats
    }
}
