//! A Delta table behind the table interface.

use std::sync::Arc;

use redeal_common::{Error, JobId, Result};
use redeal_formats::{Bound, Column, Condition, Reading};
use redeal_proto::{Deletes, StoredWrite};
use redeal_storage::{Access, Location};

use super::deletion_vector::{VectorFile, read_referred, refer_to};
use super::handle::DeltaCommit;
use super::header::Header;
use super::history::{Version, versions};
use super::listing::Listing;
use super::log::{LOG_FOLDER, LoggedFile, action_of, exists};
use super::obstacles::Activity;
use super::properties::{MANIFESTS, check_values, has_manifests, with_remedy};
use super::symlink_manifests::write_manifests;
use super::vacuum::Vacuum;
use super::{change_feed, data_skipping, partition_changes, verify, write};
use crate::interface::properties::Properties;
use crate::interface::{
    AsOf, Capability, ChangeFeed, CommitHandle, Declaration, Definition, Details, FileMetadata,
    Layers, Notices, PartitionChange, PartitionFilter, PathFormat, Repair, Revision, RowPositions,
    ScanFiles, Selection, SplitToRead, Table, TableFormat, Target, Verification,
};

/// The Delta format.
pub(crate) struct Delta;

impl TableFormat for Delta {
    fn name(&self) -> &'static str {
        super::NAME
    }

    fn restore_commit(
        &self,
        stored: &StoredWrite,
        access: &Access,
    ) -> Result<Box<dyn CommitHandle>> {
        Ok(Box::new(DeltaCommit::restore(stored, access)?))
    }

    fn read_deletes(&self, reference: &str) -> Result<RowPositions> {
        read_referred(reference)
    }

    fn open_layers(&self, reference: &str, split: &SplitToRead) -> Result<Layers> {
        change_feed::open_layers(reference, split)
    }

    fn discard(&self, folder: &Location, job: JobId) {
        if let Err(error) = folder.join(&VectorFile::new(job).name()).remove() {
            tracing::warn!("{error}");
        }
        if let Location::Local(log) = folder.join(LOG_FOLDER) {
            // This succeeds only if the table was never created.
            let _ = std::fs::remove_dir(log);
        }
    }
}

impl PathFormat for Delta {
    fn holds_table(&self, root: &Location) -> Result<bool> {
        exists(root)
    }

    fn table_id(&self, root: &Location) -> Result<Option<String>> {
        Ok(Header::identity(root)?.map(|identity| identity.id))
    }

    fn metadata_folder(&self, root: &Location) -> Location {
        root.join(LOG_FOLDER)
    }

    fn is_version_file(&self, name: &str) -> bool {
        name.starts_with(|first: char| first.is_ascii_digit())
    }

    fn open(
        &self,
        root: &Location,
        version: Option<u64>,
        access: &Access,
        notices: &Notices,
    ) -> Result<Option<Arc<dyn Table>>> {
        let header = Header::open(root, version, access)?;
        Ok(header.map(|header| DeltaTable::pinned(header, notices)))
    }

    fn begin_creation(
        &self,
        definition: Definition,
        properties: &[(String, String)],
        notices: &Notices,
    ) -> Result<Target> {
        write::begin_creation(definition, properties, notices)
    }
}

struct DeltaTable {
    header: Arc<Header>,
    files: Listing,
    notices: Notices,
}

impl DeltaTable {
    fn pinned(header: Header, notices: &Notices) -> Arc<dyn Table> {
        let header = Arc::new(header);
        Arc::new(Self {
            files: Listing::new(Arc::clone(&header)),
            header,
            notices: notices.clone(),
        })
    }

    /// Refuses a table that redeal cannot read, and warns of one that others read differently.
    fn begin_read(&self) -> Result<()> {
        self.header.check_allows(Activity::Read)?;
        let mut notices = self.notices.lock();
        for caveat in self.header.caveats() {
            let warning = format!("warning: in {}, {caveat}", self.header.root());
            if !notices.contains(&warning) {
                notices.push(warning);
            }
        }
        Ok(())
    }

    fn header_as_of(&self, as_of: &AsOf, name: &str) -> Result<Header> {
        let root = self.header.root();
        let (version, asked) = match as_of {
            AsOf::Version(number) => (number.parse().ok(), format!("version {number}")),
            AsOf::Time { text, time_ms } => (
                Version::at(root, *time_ms)?,
                format!("version from {text} or before"),
            ),
        };
        let missing = Error::invalid(format!("{name} has no {asked}"))
            .with_hint(format!("DESCRIBE HISTORY {name} lists its versions"));
        let Some(version) = version.filter(|version| *version <= self.header.version) else {
            return Err(missing);
        };
        match Header::open(root, Some(version), &self.header.access) {
            Ok(Some(header)) => Ok(header),
            Ok(None) => Err(missing),
            Err(error) => Err(error.at(missing.message)),
        }
    }

    /// Returns work that rewrites the table's manifests, and words a notice from their number.
    fn rewrite_manifests(
        &self,
        notice: impl FnOnce(usize) -> Option<String> + Send + 'static,
    ) -> Repair {
        let root = self.header.root().clone();
        let access = self.header.access.clone();
        Repair::new(move || write_manifests(&root, &access).map(notice))
    }
}

impl Table for DeltaTable {
    fn definition(&self) -> Result<&Definition> {
        Ok(&self.header.definition)
    }

    fn check_supports(&self, _: Capability, _: &str) -> Result<()> {
        Ok(())
    }

    /// Returns all files, since the ids of rows follow from the positions of files among all.
    fn scan(&self, _: &PartitionFilter) -> Result<Arc<ScanFiles>> {
        self.begin_read()?;
        Ok(Arc::clone(&self.files.whole()?.source))
    }

    fn select(&self, filter: &PartitionFilter, condition: &Condition) -> Result<Selection> {
        self.begin_read()?;
        self.files.select(filter, condition)
    }

    fn version(&self) -> Result<Option<u64>> {
        Ok(Some(self.header.version))
    }

    fn as_of(&self, as_of: &AsOf, name: &str) -> Result<Arc<dyn Table>> {
        Ok(Self::pinned(self.header_as_of(as_of, name)?, &self.notices))
    }

    fn change_feed(&self, start: &AsOf, end: Option<&AsOf>, name: &str) -> Result<ChangeFeed> {
        self.begin_read()?;
        let first = change_feed::first_version(&self.header, start, name)?;
        let is_in_future = |end: &&AsOf| {
            matches!(end, AsOf::Version(number)
                if number.parse().is_ok_and(|number: u64| number > self.header.version))
        };
        let Some(end) = end.filter(|end| !is_in_future(end)) else {
            return change_feed::read(&self.header, first, name);
        };
        let last = self.header_as_of(end, name)?;
        if last.version < first {
            return Err(Error::invalid(format!(
                "the changes of {name} would start with version {first}, and end with version {}",
                last.version
            )));
        }
        change_feed::read(&last, first, name)
    }

    fn properties(&self) -> Properties {
        self.header.definition.properties.clone()
    }

    fn declaration(&self) -> Result<Declaration> {
        Ok(Declaration {
            format_clause: Some("USING delta".into()),
            ..self.header.definition.declaration()
        })
    }

    fn details(&self) -> Result<Details> {
        let header = &self.header;
        let inside = header.root().uri()?;
        let mut actions = Vec::new();
        for file in &self.files.whole()?.source.files {
            actions.push(action_of(file, &header.definition)?);
        }
        let is_absolute = |path: &str| {
            path.starts_with('/') || path.starts_with(&inside) || path.starts_with("file:")
        };
        Ok(Details {
            format: Some(super::NAME.into()),
            id: Some(header.id.clone()),
            created_ms: header.metadata["createdTime"].as_i64(),
            protocol: Some(header.protocol.versions()),
            features: header.protocol.features(),
            knows_its_location: header.definition.is_set(MANIFESTS)
                || actions.iter().any(|action| is_absolute(&action.path)),
        })
    }

    fn history(&self, limit: usize) -> Result<Vec<Revision>> {
        let root = self.header.root();
        versions(root)?
            .into_iter()
            .rev()
            .filter(|number| *number <= self.header.version)
            .take(limit)
            .map(|number| Ok(Version::read(root, number)?.revision()))
            .collect()
    }

    fn revision(&self) -> Result<Revision> {
        Ok(Version::read(self.header.root(), self.header.version)?.revision())
    }

    fn verify(&self) -> Result<Verification> {
        let snapshot = self.files.whole()?;
        Ok(Verification {
            files: Arc::clone(&snapshot.source),
            findings: verify::verify(snapshot)?,
        })
    }

    fn due_for_vacuum(&self, retention_ms: i64) -> Result<Vec<Location>> {
        check_values(&self.header.definition.properties).map_err(with_remedy)?;
        let now = chrono::Utc::now().timestamp_millis();
        Vacuum::for_dry_run(self.header.root(), now, retention_ms)?.due(&self.header.access)
    }

    fn regenerate_manifests(&self, name: &str) -> Result<Repair> {
        let name = name.to_owned();
        Ok(self.rewrite_manifests(move |count| Some(format!("{name} has {count} manifests"))))
    }

    fn version_of_transaction(&self, id: &str) -> Result<Option<u64>> {
        self.header.version_of_transaction(id)
    }

    fn changes_from(&self, version: u64) -> Result<Vec<PartitionChange>> {
        partition_changes::from_version(&self.header, version)
    }

    /// The run that committed may have died before it wrote the manifests.
    fn pending_repair(&self, is_rerun: bool, _: &str) -> Result<Option<Repair>> {
        let may_be_stale = is_rerun && has_manifests(&self.header.definition.properties)?;
        Ok(may_be_stale.then(|| self.rewrite_manifests(|_| None)))
    }

    fn begin_write(self: Arc<Self>, _: JobId) -> Result<Target> {
        let snapshot = Arc::clone(self.files.whole()?);
        let notices = self.notices.clone();
        write::begin_change(self, snapshot, notices)
    }

    fn begin_replacement(
        &self,
        new: Definition,
        properties: &[(String, String)],
    ) -> Result<Target> {
        let old = Arc::clone(self.files.whole()?);
        write::begin_replacement(old, new, properties, &self.notices)
    }
}

impl FileMetadata for LoggedFile {
    fn has_bounds(&self) -> bool {
        self.stats
            .as_ref()
            .is_some_and(|stats| stats.contains("minValues"))
    }

    fn may_meet(&self, condition: &Condition, reading: &Reading, rows: Option<u64>) -> bool {
        self.stats
            .as_ref()
            .is_none_or(|stats| data_skipping::may_meet(stats, condition, reading, rows))
    }

    fn ranges(&self, columns: &[Column], reading: &Reading) -> Vec<Option<(Bound, Bound)>> {
        data_skipping::ranges(self.stats.as_deref().unwrap_or_default(), columns, reading)
    }

    fn deleted_rows(&self) -> Option<u64> {
        self.deletion_vector
            .as_ref()
            .map(|vector| vector.cardinality as u64)
    }

    fn deletes(&self, path: &str, root: &Location, access: &Access) -> Result<Option<Deletes>> {
        let Some(vector) = &self.deletion_vector else {
            return Ok(None);
        };
        vector.check_access(root, access)?;
        refer_to(vector, path, root).map(Some)
    }
}
