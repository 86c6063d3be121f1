//! Carries out an intent, however much of it has been done before, and by whom.
//!
//! Adding partitions is one transaction, which fails if one exists. Repointing them is another,
//! which checks nothing. So the additions go first, and each step follows a fresh look at the
//! metastore.

use std::time::Duration;

use redeal_common::{Error, ErrorKind, Phase, Result};
use redeal_storage::{Access, for_each_file};

use super::client::{Handle, PAUSES};
use super::entry::{CREATOR, FORMER_NAMES, MetastoreEntry};
use super::log::{Ending, Exchange, Intent, Log, Version};
use super::mutation::Mutation;
use super::table::HiveTable;
use super::usual_folders;

/// How long an intent is left to its own job.
const OWNER_WAIT_MS: i64 = 10_000;
pub(super) const POLL: Duration = Duration::from_millis(100);

impl Version {
    /// Says whether the version belongs to a table. Another table may have had the same name, or
    /// may share the folder.
    pub fn is_of(&self, table: &HiveTable) -> bool {
        self.is_of_entry(&table.handle, &table.entry)
    }

    fn is_of_entry(&self, handle: &Handle, entry: &MetastoreEntry) -> bool {
        let intent = &self.intent;
        let former_names = entry.parameter(FORMER_NAMES).unwrap_or_default();
        let had_the_name = former_names.split(',').any(|name| name == intent.table);
        if intent.table != handle.logged_name() && !had_the_name {
            return false;
        }
        match (&intent.create, &intent.birth) {
            (Some(_), _) => entry.parameter(CREATOR).as_deref() == Some(self.job()),
            (None, Some(birth)) => *birth == entry.birth(),
            (None, None) => intent.created == entry.created(),
        }
    }

    /// Gives the version's own job some time to finish it, and then finishes it in that job's
    /// place.
    pub fn settle(&mut self, log: &Log, handle: &Handle, access: &Access) -> Result<()> {
        for _ in 0..OWNER_WAIT_MS / POLL.as_millis() as i64 {
            if self.ending.is_some()
                || chrono::Utc::now().timestamp_millis() > self.intent.timestamp + OWNER_WAIT_MS
            {
                break;
            }
            std::thread::sleep(POLL);
            self.ending = log.ending(self.number)?;
        }
        let mut names = self.intent.table.split('.').skip(1).map(str::to_owned);
        let database = names.next().unwrap_or_default();
        let table = names.next().unwrap_or_default();
        let own_table = Handle {
            database,
            table,
            ..handle.clone()
        };
        self.finish(log, &own_table, access)
    }

    /// Carries out what is left of the intent, and ends the version. After an error the version is
    /// still to be finished.
    pub fn finish(&mut self, log: &Log, handle: &Handle, access: &Access) -> Result<()> {
        let mut failures = Vec::<Error>::new();
        let mut steps = 0;
        let mut is_in_doubt = false;
        while self.ending.is_none() {
            while Phase::Swap.is_held(steps) {
                std::thread::sleep(POLL);
            }
            let (mut so_far, next) = self.next_step(handle, access)?;
            self.ending = log.ending(self.number)?;
            match (next, failures.last()) {
                _ if self.ending.is_some() => {}
                (None, _) => {
                    self.tidy_folders(log, &mut so_far, access);
                    self.ending = Some(log.end(self.number, &so_far)?);
                }
                (Some(_), Some(failure)) if failures.len() > PAUSES.len() => {
                    if is_in_doubt {
                        return Err(failure.clone());
                    }
                    so_far.failure = Some(failure.message.clone());
                    so_far.is_conflict = false;
                    self.ending = Some(log.end(self.number, &so_far)?);
                }
                (Some(_), _) if steps > 3 => {
                    return Err(Error::transient(
                        "the metastore does not show the changes that it has taken",
                    ));
                }
                (Some(mutation), _) => match handle.mutate(failures.len(), mutation) {
                    Ok(()) => steps += 1,
                    Err(failure) => {
                        is_in_doubt |= failure.kind == ErrorKind::Transient;
                        std::thread::sleep(PAUSES.get(failures.len()).copied().unwrap_or_default());
                        failures.push(failure);
                    }
                },
            }
        }
        Ok(())
    }

    /// Looks at the metastore. Returns the ending that the version would have now, and the next
    /// mutation unless none is left.
    fn next_step(&self, handle: &Handle, access: &Access) -> Result<(Ending, Option<Mutation>)> {
        let Intent {
            create, exchanges, ..
        } = &self.intent;
        let mut ending = Ending {
            is_conflict: true,
            ..Ending::default()
        };
        let entry = match (handle.entry()?, create) {
            (None, Some(table)) => return Ok((ending, Some(Mutation::Create(table.clone())))),
            (found, _) => found,
        };
        let Some(entry) = entry.filter(|entry| self.is_of_entry(handle, entry)) else {
            ending.failure = Some(format!(
                "{handle} was created, dropped or replaced meanwhile"
            ));
            return Ok((ending, None));
        };
        let table = HiveTable::of(handle.clone(), entry, access)?;
        let names = Vec::from_iter(exchanges.iter().map(|exchange| exchange.name.as_str()));
        let now = table.entries(&names)?;
        let place = |entry: Option<&MetastoreEntry>| entry.map(|entry| entry.location().ok());
        let is_made = |exchange: &&Exchange| {
            place(now.get(&exchange.name)) == place(exchange.new.as_ref().map(|new| &new.entry))
        };
        let open: Vec<_> = exchanges
            .iter()
            .filter(|exchange| !is_made(exchange))
            .collect();
        let is_untouched = for_each_file(&open, |exchange| {
            match (now.get(&exchange.name), &exchange.old) {
                (Some(entry), Some(old)) if place(Some(entry)) == place(Some(&old.entry)) => {
                    Ok(table.fingerprint(&exchange.name, entry)? == old.fingerprint())
                }
                (entry, old) => Ok(entry.is_none() && old.is_none()),
            }
        })?;
        ending.has_changed_table =
            create.is_some() || open.len() < exchanges.len() || exchanges.is_empty();
        ending.left = open.iter().map(|exchange| exchange.name.clone()).collect();
        let overtaken = open
            .iter()
            .zip(&is_untouched)
            .find(|(_, is_untouched)| !**is_untouched);
        ending.failure = overtaken.map(|(exchange, _)| {
            format!("another writer changed {}", table.describe(&exchange.name))
        });
        if ending.failure.is_some() && !ending.has_changed_table {
            return Ok((ending, None));
        }

        let mut added = Vec::new();
        let mut altered = Vec::new();
        let mut dropped = Vec::new();
        for (exchange, is_untouched) in open.iter().zip(is_untouched) {
            if !is_untouched {
                continue;
            }
            match (now.get(&exchange.name), &exchange.new) {
                (None, Some(new)) => added.push(new.entry.clone()),
                (Some(entry), Some(new)) => altered.push(entry.clone().pointing_as(&new.entry)),
                (_, None) => dropped.push(exchange.name.clone()),
            }
        }
        let next = if !added.is_empty() {
            Some(Mutation::Add(added))
        } else if !table.is_partitioned() {
            altered.pop().map(Mutation::AlterTable)
        } else if !altered.is_empty() {
            Some(Mutation::Alter(altered))
        } else if !dropped.is_empty() {
            Some(Mutation::Drop(dropped))
        } else {
            None
        };
        Ok((ending, next))
    }

    /// Deletes the files and the usual folders that the exchanges made so far have freed. A failure
    /// is only noted, since an unfinished version would hold up every later write.
    fn tidy_folders(&self, log: &Log, ending: &mut Ending, access: &Access) {
        if !ending.has_changed_table {
            return;
        }
        let intent = &self.intent;
        let root = log.table_folder();
        let mut emptied = Vec::new();
        let mut gone = Vec::new();
        for Exchange { name, new, .. } in &intent.exchanges {
            if ending.left.contains(name) {
                continue;
            }
            for deletion in intent.deletions.get(name).into_iter().flatten() {
                if let Err(error) = deletion.carry_out(&root, access) {
                    ending.deletion_failure = Some(error.message);
                }
            }
            match new {
                Some(_) if intent.deletions.contains_key(name) => emptied.push(name.as_str()),
                None if !intent.keeps_files_of(name) => gone.push(name.as_str()),
                _ => {}
            }
        }
        // A folder that is left can at worst become an empty partition.
        let kept = usual_folders::keep(&root, &emptied, access);
        if let Err(error) = kept.and_then(|()| usual_folders::release(&root, &gone, access)) {
            tracing::warn!("cannot update the usual folders of partitions: {error}");
        }
    }
}
