//! Replaces the files of a folder one by one.
//!
//! The commit is the creation of an *intent*, of which a folder has at most one. Whoever finds an
//! intent may carry it out, and several may do so at once. They remove `_SUCCESS`, copy the new files
//! out of the replacement, delete all others, write `_SUCCESS`, and remove the intent.
//!
//! No old file goes until all new ones are there. The folder thus always holds one of the two
//! exports whole, and the intent tells redeal's readers which files that has.

use std::collections::HashSet;

use redeal_common::{Error, Result};
use redeal_storage::{Location, Node, delete_files, files_below, for_each_file};
use serde::{Deserialize, Serialize};

use super::Replaced;
use super::exchange::hold;
use crate::files::record::{HIDDEN_MANIFEST, HIDDEN_RECEIPT, Owner, SUCCESS};
use crate::interface::JobOutput;

pub(super) const INTENT: &str = ".redeal-overwrite";
/// How many intents of other jobs a commit carries out before it gives up.
const MAX_TRIES: usize = 4;

/// Says that a folder's files are being replaced. No field is ever renamed.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Intent {
    job_id: String,
    /// The name of the replacement.
    replacement: String,
    /// The names of the new data files.
    files: Vec<String>,
}

impl Intent {
    pub fn new(replacement: &Location, output: &JobOutput) -> Self {
        Self {
            job_id: output.receipt.job_id.clone(),
            replacement: replacement.name(),
            files: output.added.iter().map(|file| file.path.clone()).collect(),
        }
    }

    pub fn read(folder: &Location) -> Result<Option<Self>> {
        let path = folder.join(INTENT);
        let Some(text) = path.read()? else {
            return Ok(None);
        };
        let is_name =
            |name: &String| !name.contains('/') && !["", ".", ".."].contains(&name.as_str());
        let intent = serde_json::from_slice::<Self>(&text).ok();
        let intent = intent
            .filter(|intent| is_name(&intent.replacement) && intent.files.iter().all(is_name));
        intent
            .map(Some)
            .ok_or_else(|| Error::data(format!("{path} is damaged")))
    }

    /// Creates the intent, and carries it out.
    pub fn commit(&self, folder: &Location) -> Result<Replaced> {
        let text = serde_json::to_vec(self).map_err(Error::internal)?;
        for _ in 0..MAX_TRIES {
            folder.join(INTENT).create(text.clone().into())?;
            match Self::read(folder)? {
                Some(intent) if intent == *self => return self.carry_out(folder),
                Some(other) => {
                    other.carry_out(folder)?;
                }
                None if self.has_its_receipt_in(folder)? => return Ok(Replaced::Done),
                None => {}
            }
        }
        Err(Error::transient(format!("{INTENT} cannot be created")))
    }

    pub fn carry_out(&self, folder: &Location) -> Result<Replaced> {
        let outcome = self.replace_files(folder);
        if matches!(outcome, Ok(Replaced::Done)) || self.is_pending(folder)? {
            return outcome;
        }
        if !self.has_its_receipt_in(folder)? {
            return Ok(Replaced::Lost);
        }
        // Another process has finished first, and this one may have removed its `_SUCCESS`.
        folder.join(SUCCESS).write("".into())?;
        Ok(Replaced::Done)
    }

    fn is_pending(&self, folder: &Location) -> Result<bool> {
        Ok(Self::read(folder)?.is_some_and(|intent| intent == *self))
    }

    fn has_its_receipt_in(&self, folder: &Location) -> Result<bool> {
        let owner = Owner::in_receipt(folder, HIDDEN_RECEIPT)?;
        Ok(owner.is_some_and(|owner| owner.job_id == self.job_id))
    }

    fn replace_files(&self, folder: &Location) -> Result<Replaced> {
        let replacement = folder.join(&self.replacement);
        let new = for_each_file(&self.files, |name| {
            let found = Node::of_file(&replacement.join(name))?;
            Ok(found.map(|(size, _)| (name.clone(), size)))
        })?;
        let new: Option<Vec<_>> = new.into_iter().collect();
        let manifest = replacement.join(HIDDEN_MANIFEST).read()?;
        let receipt = replacement.join(HIDDEN_RECEIPT).read()?;
        let old = self.old_files(folder)?;
        // What was found is of this intent's time only if the intent is still there afterwards. So
        // a process that has slept since then deletes nothing of a later export.
        if !self.is_pending(folder)? {
            return Ok(Replaced::Lost);
        }
        let (Some(new), Some(manifest), Some(receipt)) = (new, manifest, receipt) else {
            folder.join(INTENT).remove()?;
            return Ok(Replaced::Lost);
        };

        hold(0);
        folder.join(SUCCESS).remove()?;
        for_each_file(&new, |(name, size)| {
            replacement.join(name).copy_to(&folder.join(name), *size)
        })?;
        hold(1);
        if !self.is_pending(folder)? {
            return Ok(Replaced::Lost);
        }
        folder.join(HIDDEN_MANIFEST).write(manifest)?;
        folder.join(HIDDEN_RECEIPT).write(receipt)?;
        delete_files(folder, &old)?;
        folder.join(SUCCESS).write("".into())?;
        hold(2);
        if self.is_pending(folder)? {
            folder.join(INTENT).remove()?;
        }
        if let Err(error) = replacement.remove_all() {
            tracing::warn!("{error}");
        }
        Ok(Replaced::Done)
    }

    /// Lists all in the folder that is no part of the new export, nor of the way to it.
    fn old_files(&self, folder: &Location) -> Result<Vec<Location>> {
        let mut kept = HashSet::from([INTENT, HIDDEN_MANIFEST, HIDDEN_RECEIPT, SUCCESS]);
        kept.insert(&self.replacement);
        kept.extend(self.files.iter().map(String::as_str));
        let is_old = |file: &Location| {
            let names = file.below(folder).unwrap_or_default();
            names
                .first()
                .is_some_and(|name| !kept.contains(name.as_str()))
        };
        let files = files_below(folder)?.into_iter().map(|(file, _)| file);
        Ok(files.filter(is_old).collect())
    }
}

/// Takes the names in a folder. If the folder is being overwritten, returns those of the export that
/// is not whole, which a reader must leave out.
pub(in crate::files) fn names_to_leave_out(
    folder: &Location,
    names: &[String],
) -> Result<HashSet<String>> {
    if !names.iter().any(|name| name == INTENT) {
        return Ok(HashSet::new());
    }
    let Some(intent) = Intent::read(folder)? else {
        return Err(
            Error::data(format!("{folder} was overwritten while it was listed"))
                .with_hint("run the statement again"),
        );
    };
    let new: HashSet<_> = intent.files.into_iter().collect();
    let old: HashSet<_> = names
        .iter()
        .filter(|name| !new.contains(*name))
        .cloned()
        .collect();
    let is_new_whole = names.len() - old.len() == new.len();
    Ok(if is_new_whole { old } else { new })
}
