//! The places that say which metadata of a table is the current one. Each takes a commit in one
//! step, and only on top of the metadata that the writer saw.

use std::fmt;

use redeal_common::{Error, ErrorKind, JobId, Result};
use redeal_storage::{Access, Location};
use serde::{Deserialize, Serialize};

use super::metadata::{
    EarlierFile, FOLDER, Metadata, PLAIN_SUFFIX, current_metadata_file, location_of, number_of,
};
use super::properties::{deletes_earlier_files, earlier_files_to_list, uses_lock};
use super::rest::RestTable;
use super::updates::Update;
use crate::hive::{Handle, Repointing};
use crate::interface::Offer;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Pointer {
    /// The folder of a table without a catalog. The highest number among its metadata files counts.
    Folder(String),
    /// The entry in a Hive Metastore or in Glue.
    Metastore(Handle),
    Rest(RestTable),
}

/// What a pointer leads to.
pub(super) struct Current {
    pub metadata: Metadata,
    /// The path of the metadata file. A REST catalog need not have one.
    pub file: Option<String>,
}

/// A commit, as it is offered to a pointer.
pub(super) struct Proposal<'a> {
    pub job: JobId,
    /// The table as it was last seen, or as it is before the updates if it `is_new`.
    pub base: &'a Current,
    pub is_new: bool,
    pub updates: &'a [Update],
}

impl Pointer {
    /// Returns `None` if there is no such table.
    pub(super) fn load(&self, access: &Access) -> Result<Option<Current>> {
        let file = match self {
            Self::Rest(table) => return table.load(),
            Self::Metastore(handle) => handle.metadata_location()?,
            Self::Folder(folder) => {
                let file = current_metadata_file(&Location::from_text(folder)?, access)?;
                file.map(|file| file.text()).transpose()?
            }
        };
        let Some(file) = file else {
            return Ok(None);
        };
        Ok(Some(Current {
            metadata: Metadata::read(&location_of(&file)?, access)?,
            file: Some(file),
        }))
    }

    pub(super) fn offer(&self, proposal: &Proposal, access: &Access) -> Offer {
        let offer = match self {
            Self::Rest(table) => return table.offer(proposal),
            Self::Metastore(handle) => offer_to_metastore(handle, proposal, access),
            Self::Folder(folder) => offer_to_folder(folder, proposal),
        };
        offer.unwrap_or_else(Offer::Refused)
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.fmt(f),
            Self::Metastore(handle) => handle.fmt(f),
            Self::Rest(table) => table.fmt(f),
        }
    }
}

impl Proposal<'_> {
    /// Returns the next metadata, and the earlier files that its log no longer lists.
    fn applied(&self) -> Result<(Metadata, Vec<EarlierFile>)> {
        let base = &self.base.metadata;
        let mut next = base.updated(self.updates);
        let log = &mut next.metadata_log;
        log.extend(self.base.file.clone().map(|metadata_file| EarlierFile {
            metadata_file,
            timestamp_ms: base.last_updated_ms,
        }));
        let most = earlier_files_to_list(&next.properties)?.max(1);
        let unlisted = log.drain(..log.len().saturating_sub(most)).collect();
        Ok((next, unlisted))
    }

    fn base_name(&self) -> Option<&str> {
        self.base.file.as_deref()?.rsplit('/').next()
    }
}

fn to_json(metadata: &Metadata) -> Result<Vec<u8>> {
    serde_json::to_vec(metadata).map_err(Error::internal)
}

/// An error means that nothing was sent.
fn offer_to_metastore(handle: &Handle, proposal: &Proposal, access: &Access) -> Result<Offer> {
    let (next, unlisted) = proposal.applied()?;
    let last = proposal.base_name().and_then(|name| name.split('-').next());
    let number = (last.and_then(|own| own.parse::<u64>().ok())).map_or(0, |last| last + 1);
    let id = uuid::Uuid::new_v4();
    let file = format!("{}/{number:05}-{id}{PLAIN_SUFFIX}", next.metadata_folder());
    let offer = handle.repoint(&Repointing {
        job: proposal.job,
        old: proposal.base.file.as_deref(),
        new: &file,
        write_new: &|| location_of(&file)?.write(to_json(&next)?.into()),
        folder: &next.location,
        columns: &next.schema(None)?.declared()?,
        uses_lock: uses_lock(&proposal.base.metadata.properties),
    });
    if matches!(offer, Offer::Accepted) && deletes_earlier_files(&next.properties) {
        for EarlierFile { metadata_file, .. } in unlisted {
            let remove = |file: Location| access.check(&file).and_then(|()| file.remove());
            if let Err(error) = location_of(&metadata_file).and_then(remove) {
                tracing::warn!("{error}");
            }
        }
    }
    Ok(offer)
}

/// An error means that nothing was sent. No earlier file is ever deleted, since a slow writer could
/// then create it again and take that for a commit.
fn offer_to_folder(folder: &str, proposal: &Proposal) -> Result<Offer> {
    let (next, _) = proposal.applied()?;
    let number = proposal.base_name().and_then(number_of).unwrap_or(0) + 1;
    let folder = Location::from_text(folder)?.join(FOLDER);
    let file = folder.join(&format!("v{number}{PLAIN_SUFFIX}"));
    let taken = Error::new(ErrorKind::Conflict, format!("{file} was refused"));
    Ok(match file.create(to_json(&next)?.into()) {
        Ok(true) => {
            // Other readers start from this hint.
            let hint = folder.join("version-hint.text");
            if let Err(error) = hint.write(number.to_string().into()) {
                tracing::warn!("{error}");
            }
            // Hadoop refuses a file that does not match the checksum beside it.
            if let Location::Local(_) = folder
                && let Err(error) = folder.join(".version-hint.text.crc").remove()
            {
                tracing::warn!("{error}");
            }
            Offer::Accepted
        }
        // S3 also refuses a put while another is merely under way, which may be this one's retry.
        Ok(false) if matches!(file.read(), Ok(Some(_))) => Offer::Refused(taken),
        Ok(false) => Offer::Unanswered(taken),
        Err(error) => Offer::Unanswered(error),
    })
}
