//! Chooses the marks in a new file's footer that decide which times Hive reads from it.
//!
//! The same INT96 value is an instant to Hive if the file's `created_by` starts with `parquet-mr`,
//! and a wall-clock time otherwise. redeal does not know Hive's zone, so it never converts between
//! the two. It keeps each value as it is, and marks the new file like the files that the value came
//! from. Every reader then sees the time that it saw before.
//!
//! The hybrid calendar is the exception. redeal rebases such values as it reads them, and does not
//! write that calendar, so a value for which it matters fails the job.

use std::collections::{BTreeMap, BTreeSet};

use parquet::basic::{LogicalType, Type};
use parquet::file::metadata::FileMetaData;
use redeal_common::{Error, Result};
use redeal_formats::{Format, footer_of, has_hybrid_calendar, orc_has_hybrid_calendar};
use redeal_proto::FooterMarks;
use redeal_storage::for_each_file;

use super::statement::{PartitionKey, Scanned};
use super::table::HiveTable;
use super::wire::Pairs;
use crate::interface::properties::{Properties, property};
use crate::interface::{Footers, Partition, ScanFile};

/// The table property that decides the marks in place of the files that a job reads.
pub(super) const TIMESTAMPS: &str = "redeal.timestamps";
/// The table property that lets old dates move from the hybrid calendar to the Gregorian one.
pub(super) const CALENDAR: &str = "redeal.calendar";
/// The keys under which Hive 3 says in which zone, and by which rules, an instant is shown.
const WRITER_ZONE: &str = "writer.time.zone";
const WRITER_RULES: &str = "writer.zone.conversion.legacy";
/// How the `created_by` of redeal's files began before they were marked.
const UNMARKED_WRITER: &str = "parquet-rs";

/// A partition whose files a statement's scan has listed.
#[derive(Clone)]
pub(super) struct ScannedPartition {
    pub values: Partition,
    pub format: Option<Format>,
    /// Whether its table has timestamps, and not only dates.
    pub has_timestamps: bool,
    pub files: Vec<ScanFile>,
}

/// What Hive takes a file's timestamps for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Clock {
    /// Instants, which it shows in its own zone. Spark, Trino and Hive 2 write these.
    Instant,
    /// Instants, which Hive 3 shows in the writer's zone that these pairs of the footer give.
    InZone(Pairs),
    /// Wall-clock times, which it shows as they are. Impala writes these.
    Local,
}

impl Clock {
    /// Reads the table property that chooses a clock, if the table has it.
    pub fn chosen_by(properties: &Properties) -> Result<Option<Self>> {
        match property(properties, TIMESTAMPS) {
            None => Ok(None),
            Some(value) if value.eq_ignore_ascii_case("instant") => Ok(Some(Self::Instant)),
            Some(value) if value.eq_ignore_ascii_case("local") => Ok(Some(Self::Local)),
            Some(value) => Err(Error::invalid(format!(
                "{TIMESTAMPS} must be instant or local, not '{value}'"
            ))),
        }
    }

    /// Returns the clock of a Parquet file, or `None` if the file has no timestamps.
    fn of(footer: &FileMetaData) -> Option<Self> {
        let leaves = footer.schema_descr().columns();
        if leaves
            .iter()
            .all(|leaf| leaf.physical_type() != Type::INT96)
        {
            return leaves
                .iter()
                .find_map(|leaf| match leaf.logical_type_ref()? {
                    LogicalType::Timestamp(time) if time.is_adjusted_to_u_t_c => {
                        Some(Self::Instant)
                    }
                    LogicalType::Timestamp(_) => Some(Self::Local),
                    _ => None,
                });
        }
        let writer = footer.created_by();
        if !writer.is_some_and(|writer| writer.starts_with("parquet-mr")) {
            return Some(Self::Local);
        }
        let pairs = footer.key_value_metadata().into_iter().flatten();
        let pairs: Pairs = pairs
            .filter(|pair| [WRITER_ZONE, WRITER_RULES].contains(&pair.key.as_str()))
            .filter_map(|pair| Some((pair.key.clone(), pair.value.clone()?)))
            .collect();
        if pairs.contains_key(WRITER_ZONE) {
            return Some(Self::InZone(pairs));
        }
        Some(Self::Instant)
    }

    fn marks(&self) -> FooterMarks {
        // The name goes on after `parquet-mr`, so that no reader takes redeal for a version of
        // that library whose statistics are known to be wrong.
        let writer = match self {
            Self::Instant | Self::InZone(_) => "parquet-mr-redeal",
            Self::Local => "redeal",
        };
        FooterMarks {
            created_by: format!("{writer} version {}", env!("CARGO_PKG_VERSION")),
            pairs: match self {
                Self::InZone(pairs) => pairs.clone(),
                Self::Instant | Self::Local => Pairs::new(),
            },
        }
    }
}

/// Says whether a table's properties accept that old dates are written in the Gregorian calendar.
pub(super) fn allows_gregorian(properties: &Properties) -> Result<bool> {
    match property(properties, CALENDAR) {
        None => Ok(false),
        Some(value) if value.eq_ignore_ascii_case("gregorian") => Ok(true),
        Some(value) => Err(Error::invalid(format!(
            "{CALENDAR} must be gregorian, not '{value}'"
        ))),
    }
}

/// The clocks of some files.
#[derive(Default)]
struct Clocks {
    /// The clocks that the files' writers stated.
    stated: BTreeSet<Clock>,
    /// Whether some files keep their times only if they are marked as local, though no writer said
    /// so. That counts only where no clock is stated.
    leans_to_local: bool,
    has_hybrid_calendar: bool,
}

impl Clocks {
    fn add(&mut self, other: &Self) {
        self.stated.extend(other.stated.iter().cloned());
        self.leans_to_local |= other.leans_to_local;
        self.has_hybrid_calendar |= other.has_hybrid_calendar;
    }

    /// Says whether no one clock keeps the times of all the files. Plain instants go with those of
    /// one writer's zone, since that is the zone in which the table's Hive runs.
    fn disagree(&self) -> bool {
        let zone_of = |clock: &'_ Clock| match clock {
            Clock::InZone(pairs) => pairs.get(WRITER_ZONE).cloned(),
            Clock::Instant | Clock::Local => None,
        };
        let zones: BTreeSet<_> = self.stated.iter().filter_map(zone_of).collect();
        zones.len() > 1 || (self.stated.len() > 1 && self.stated.contains(&Clock::Local))
    }

    /// Returns the clock that keeps the times of all the files, if they have one.
    fn common(&self) -> Option<Clock> {
        if self.disagree() {
            return None;
        }
        let stated = self.stated.last().cloned();
        stated.or(self.leans_to_local.then_some(Clock::Local))
    }

    fn of_file(file: &ScanFile, partition: &ScannedPartition, session_zone: &str) -> Result<Self> {
        let mut clocks = Self::default();
        if partition.format != Some(Format::Parquet) {
            // Text and ORC hold wall-clock times, which were read in the session's zone.
            // Avro holds instants.
            clocks.leans_to_local = partition.has_timestamps
                && session_zone == "UTC"
                && partition.format != Some(Format::Avro);
            return Ok(clocks);
        }
        let footer = footer_of(&file.path, file.size)?;
        let footer = footer.file_metadata();
        clocks.has_hybrid_calendar =
            has_hybrid_calendar(footer).map_err(|error| error.at(&file.path))?;
        let is_unmarked = |writer: &str| file.has_digest() && writer.starts_with(UNMARKED_WRITER);
        match Clock::of(footer) {
            Some(Clock::Local) if footer.created_by().is_some_and(is_unmarked) => {
                clocks.leans_to_local = true
            }
            clock => clocks.stated.extend(clock),
        }
        Ok(clocks)
    }
}

impl HiveTable {
    /// Returns what the footers of the files that the statement writes to this table say.
    pub(super) fn footers(&self, session_zone: &str) -> Result<Footers> {
        if !self.has_dates() && !self.has_timestamps() {
            return Ok(Footers::default());
        }
        let scanned = self.statement.with_times().clone();
        let mut files = Vec::new();
        for (key, partition) in &scanned {
            files.extend(partition.files.iter().map(|file| (key, partition, file)));
        }
        let found = for_each_file(&files, |(key, partition, file)| {
            Ok((*key, Clocks::of_file(file, partition, session_zone)?))
        })?;

        let properties = self.entry.parameters();
        let reads_hybrid = found.iter().any(|(_, clocks)| clocks.has_hybrid_calendar);
        if self.entry.is_orc() {
            let is_local = |(_, clocks): &(_, Clocks)| clocks.stated.contains(&Clock::Local);
            if session_zone != "UTC" && self.has_timestamps() && found.iter().any(is_local) {
                self.statement.notices.push(format!(
                    "warning: Hive shows the timestamps of some files that this job reads as they \
                     are stored, which is in UTC, but the new ORC files get the times in \
                     {session_zone}; to keep them, run the job in UTC"
                ));
            }
            let of_orc =
                for_each_file(&files, |(_, partition, file)| {
                    Ok(partition.format == Some(Format::Orc)
                        && orc_has_hybrid_calendar(file.pinned())?)
                })?;
            return Ok(Footers {
                marks: BTreeMap::new(),
                drop_a_calendar: !allows_gregorian(&properties)?
                    && (reads_hybrid || of_orc.contains(&true)),
            });
        }
        let marks = match Clock::chosen_by(&properties)? {
            _ if !self.has_timestamps() => BTreeMap::new(),
            Some(chosen) => [(String::new(), chosen.marks())].into(),
            None => self.marks_following(&scanned, &found)?,
        };
        if session_zone != "UTC" && marks.values().any(|own| *own == Clock::Local.marks()) {
            self.statement.notices.push(format!(
                "warning: Hive shows the timestamps of this job's files as they are stored, which is \
                 in UTC and not in {session_zone}; if the job writes literals or text, run it in UTC"
            ));
        }
        Ok(Footers {
            marks,
            drop_a_calendar: !allows_gregorian(&properties)? && reads_hybrid,
        })
    }

    /// Returns the marks that keep the times of the scanned files, by the folders of partitions.
    fn marks_following(
        &self,
        scanned: &Scanned,
        found: &[(&PartitionKey, Clocks)],
    ) -> Result<BTreeMap<String, FooterMarks>> {
        let own_name = self.handle.to_string();
        let mut by_partition = BTreeMap::<_, Clocks>::new();
        let mut of_this_table = Clocks::default();
        let mut of_other_tables = Clocks::default();
        let mut of_all = Clocks::default();
        for (key @ (table, _), clocks) in found {
            of_all.add(clocks);
            if *table == own_name {
                of_this_table.add(clocks);
                by_partition.entry(*key).or_default().add(clocks);
            } else {
                of_other_tables.add(clocks);
            }
        }

        let usual = of_other_tables.common().or(of_this_table.common());
        let usual = usual.unwrap_or(Clock::Instant);
        let mut marks = BTreeMap::from([(String::new(), usual.marks())]);
        for (key @ (_, name), clocks) in by_partition {
            if clocks.disagree() {
                return Err(self.disagreement(name));
            }
            if let Some(own) = clocks.common().filter(|own| *own != usual) {
                let folder = self.source.partitioning.folder(&scanned[key].values);
                marks.insert(folder, own.marks());
            }
        }
        if of_all.disagree() {
            self.statement.notices.push(format!(
                "warning: Hive reads timestamps by different clocks from the files that this job \
                 reads; unless Hive runs in UTC, it may show another time for a row that moves to \
                 another partition of {own_name}, or comes from another table"
            ));
        }
        Ok(marks)
    }

    fn disagreement(&self, partition: &str) -> Error {
        Error::invalid(format!(
            "{} has files from which Hive reads timestamps by different clocks, \
             such as Impala's and Spark's, and one new file cannot keep both",
            self.describe(partition)
        ))
        .with_hint(format!(
            "if Hive runs in UTC, give the table the property '{TIMESTAMPS}'='instant'; \
             otherwise rewrite those files with Hive first"
        ))
    }
}
