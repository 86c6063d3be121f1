//! Gives a write's buckets to its writers, so that files come near their target size and no writer
//! has far the most.
//!
//! The rows that should share a file if they fit, those of a partition or of one key in it, lie in
//! one *run* of buckets. A small run stays whole. A large one is cut between its lanes, and a large
//! lane is divided by the tasks that filled it, provided that this splits nothing small and parts no
//! equal rows. What cannot be cut in either way goes through another pass.

use std::collections::BTreeSet;
use std::ops::Range;

use redeal_common::StageId;
use redeal_proto::{BucketSize, MAX_KEYS_WITH_OWN_FILE, MapOutputStats, RefineSink, RowLayout};

use super::routes::plan_routes;
use super::shares::{Packer, Share, task_bytes};
use super::totals::joined;
use super::{KeptSizing, Measured};

/// Even a key that is most of its job is not split until it seems to take this many files.
const ESTIMATE_MARGIN: f64 = 1.15;
/// A writer gets up to this many files' worth of rows where that saves a pass or keeps a key whole.
const MAX_FILES_PER_WRITER: f64 = 2.0;
/// Rows are split for speed alone only if they are over this share of the job.
const LARGE_SHARE: f64 = 0.25;
/// Even then their parts have at least this many bytes, so that their files are not small.
const MIN_SHARE_BYTES: f64 = (32 << 20) as f64;
/// Three further passes can make billions of buckets.
const MAX_FURTHER_PASSES: u64 = 3;
/// A bucket of one group that has kept this share of its scope's rows holds copies of one row, and
/// no pass would divide it.
const STUCK_SHARE: f64 = 0.9;
/// A task of a further pass reads at least this much for each bucket that it fills.
const MIN_BYTES_PER_BUCKET: u64 = 32 << 10;

/// The stage that follows a pass of a write.
pub(crate) enum NextStage {
    /// Another pass. Each scope has its sink, and the shares of its tasks.
    Refine(Vec<(RefineSink, Vec<Share>)>),
    /// The writers, which [`WriteSizing::into_writers`] gives.
    Write,
}

/// What one writer reads.
pub(crate) struct Writer {
    /// The pass whose buckets it reads.
    pub stage: StageId,
    pub share: Share,
    /// About this many bytes of that pass's blocks fill a file.
    pub bytes_per_file: u64,
    /// The positions of the kept files whose rows it takes over.
    pub kept: Vec<usize>,
}

impl Writer {
    /// Returns a writer that gets no shuffled rows.
    pub fn without_buckets(stage: StageId, kept: Vec<usize>) -> Self {
        Self {
            stage,
            share: Share::default(),
            bytes_per_file: 1,
            kept,
        }
    }
}

/// The state of a write's sizing from one pass to the next.
pub(crate) struct WriteSizing {
    layout: RowLayout,
    pub file_per_key: bool,
    input_size: u64,
    rows_per_file: u64,
    /// The size of the whole write, and of a writer that has only small runs, in files.
    total_files: f64,
    packed_files: f64,
    /// The most files' worth that a writer gets of a run which no promise keeps together.
    share_files: f64,
    further_passes: u64,
    /// The figures below are those of the latest pass.
    bytes_per_file: f64,
    /// The runs that have several lanes, ascending. Any other bucket is a run by itself.
    runs: Vec<Range<u32>>,
    /// The first of the buckets into which each scope was dealt, and the scope's size.
    scopes: Vec<(u32, BucketSize)>,
    writers: Vec<Writer>,
    /// The writers of kept files, and the buckets of the first pass that they have claimed.
    keepers: Vec<Writer>,
    claimed: BTreeSet<u32>,
}

/// A pass whose buckets are being given out.
struct Pass {
    stage: StageId,
    packer: Packer,
    /// The runs and lanes that need another pass.
    scopes: Vec<(Range<u32>, BucketSize)>,
}

impl Pass {
    fn refine(&mut self, buckets: Range<u32>, size: BucketSize) {
        self.packer.close();
        self.scopes.push((buckets, size));
    }
}

impl WriteSizing {
    /// Starts from the output of the write's first pass.
    pub fn new(
        layout: RowLayout,
        target_file_size: u64,
        input_size: u64,
        first: &Measured,
    ) -> Self {
        let rows = first.rows(0..u32::MAX);
        let bytes = first.bytes().max(1);
        let file_bytes = first.stats.file_bytes as f64 * distinct_share(&first.stats, rows);
        let total_files = file_bytes.max(1.0) / target_file_size as f64;
        let bytes_per_file = bytes as f64 / total_files;
        let file_per_key = layout.keyed && first.stats.keys.len() <= MAX_KEYS_WITH_OWN_FILE;

        // A distribution key lies in one bucket, and a partition in one bucket group.
        let lanes = layout.lanes;
        let groups = (0..layout.bucket_groups).map(|group| group * lanes..(group + 1) * lanes);
        let share_bytes = (bytes as f64 * LARGE_SHARE).max(MIN_SHARE_BYTES);
        Self {
            runs: groups.filter(|_| !file_per_key).collect(),
            layout,
            file_per_key,
            input_size,
            rows_per_file: (rows as f64 / total_files) as u64,
            total_files,
            packed_files: (task_bytes(bytes, input_size / 2) as f64 / bytes_per_file).min(1.0),
            share_files: (share_bytes / bytes_per_file).min(1.0),
            further_passes: 0,
            bytes_per_file,
            scopes: Vec::new(),
            writers: Vec::new(),
            keepers: Vec::new(),
            claimed: BTreeSet::new(),
        }
    }

    /// Keeps the rows that fit one file with one writer, even if they are most of the job.
    pub fn never_split_for_speed(&mut self) {
        self.share_files = 1.0;
    }

    /// Gives out the kept files, and the buckets of the first pass that go with them.
    pub fn keep(&mut self, kept: &KeptSizing, stage: StageId, first: &Measured) {
        let in_files = |size| (self.files(size) * kept.target_file_size as f64) as u64;
        let sizes = first.all_sizes();
        let new_bytes = sizes
            .map(|(bucket, size)| (bucket, in_files(size)))
            .collect();
        for own in kept.shares(&new_bytes) {
            let mut writer = Writer::without_buckets(stage, own.files);
            if let Some((start, last)) = own.buckets.first().zip(own.buckets.last()) {
                writer.share.buckets = *start..last + 1;
                writer.share.unit_ends = own.buckets.iter().map(|bucket| bucket + 1).collect();
                writer.bytes_per_file = (self.bytes_per_file as u64).max(1);
            }
            self.claimed.extend(own.buckets);
            self.keepers.push(writer);
        }
    }

    /// Gives out the buckets of the latest pass, which is `stage`, and returns what must run next.
    pub fn advance(&mut self, stage: StageId, measured: &Measured) -> NextStage {
        if !self.scopes.is_empty() {
            // The same rows take fewer bytes in larger blocks.
            let before: u64 = self.scopes.iter().map(|(_, size)| size.bytes).sum();
            self.bytes_per_file *= measured.bytes().max(1) as f64 / before as f64;
        }
        let mut pass = Pass {
            stage,
            packer: Packer::new((self.packed_files * self.bytes_per_file) as u64),
            scopes: Vec::new(),
        };
        let buckets: Vec<_> = measured.all_sizes().collect();
        let claimed = std::mem::take(&mut self.claimed);
        for run in buckets.chunk_by(|one, next| self.is_one_run(one.0, next.0)) {
            // A write that keeps files has one lane, so each of its runs is one bucket.
            if claimed.contains(&run[0].0) {
                pass.packer.close();
            } else {
                self.give_run(run, &mut pass);
            }
        }
        let bytes_per_file = (self.bytes_per_file as u64).max(1);
        let writer = |share| Writer {
            stage,
            share,
            bytes_per_file,
            kept: Vec::new(),
        };
        self.writers
            .extend(pass.packer.shares.into_iter().map(writer));
        if pass.scopes.is_empty() {
            return NextStage::Write;
        }
        NextStage::Refine(self.plan_pass(stage, measured, pass.scopes))
    }

    /// Returns the passes of which writers read some bucket, ascending.
    pub fn passes_read(&self) -> Vec<StageId> {
        let writers = self.keepers.iter().chain(&self.writers);
        let mut stages: Vec<_> = writers.map(|writer| writer.stage).collect();
        stages.dedup();
        stages
    }

    /// Returns the writers, the largest first. One that started last would leave other slots idle.
    ///
    /// The parts of a divided bucket are equally large, and keep their order. An export relies on
    /// that, since the names of its files must follow the order of its rows.
    pub fn into_writers(mut self) -> Vec<Writer> {
        let files = |writer: &Writer| writer.share.bytes as f64 / writer.bytes_per_file as f64;
        // The names of sorted files follow their ranges.
        if !self.layout.is_ranged {
            self.writers
                .sort_by(|one, other| files(other).total_cmp(&files(one)));
        }
        self.keepers.extend(self.writers);
        self.keepers
    }

    fn is_one_run(&self, bucket: u32, next: u32) -> bool {
        let at = self.runs.partition_point(|run| run.end <= bucket);
        let run = self.runs.get(at);
        run.is_some_and(|run| run.contains(&bucket) && run.contains(&next))
    }

    fn files(&self, size: BucketSize) -> f64 {
        size.bytes as f64 / self.bytes_per_file
    }

    /// Returns how many files' worth of these rows one writer should get at most.
    fn limit(&self, size: BucketSize) -> f64 {
        let is_one_key = self.layout.keyed && size.partition.is_some() && size.key.is_some();
        if self.file_per_key || is_one_key {
            self.most_files()
        } else {
            self.share_files
        }
    }

    /// Returns how many files' worth a writer gets before rows that belong together are parted, or
    /// go through another pass. Sizes in files are estimates, and may be too high.
    fn most_files(&self) -> f64 {
        (self.total_files * LARGE_SHARE).clamp(ESTIMATE_MARGIN, MAX_FILES_PER_WRITER)
    }

    /// Returns the number of writers that so many rows should be cut among.
    fn writers_for(&self, size: BucketSize, limit: f64) -> u32 {
        (self.files(size) / limit.min(1.0)).ceil() as u32
    }

    fn give_run(&self, run: &[(u32, BucketSize)], pass: &mut Pass) {
        let (buckets, size) = sum(run);
        let limit = self.limit(size);
        if self.files(size) <= limit {
            return pass.packer.add(buckets, size.bytes);
        }
        // The ranges of a sort may be cut apart, but none may be divided or dealt anew.
        if self.layout.is_ranged {
            return self.cut(run, limit, pass);
        }
        // Cutting a run that has several partitions or keys might split a small one.
        if size.partition.is_none() || (self.file_per_key && size.key.is_none()) {
            if self.needs_pass(buckets.start, size) {
                return pass.refine(buckets, size);
            }
            return pass.packer.add_alone(buckets, size.bytes);
        }
        let mut start = 0;
        for (at, &(bucket, size)) in run.iter().enumerate() {
            let own_limit = self.limit(size);
            let is_divisible = !self.layout.distinct && size.key.is_some();
            if is_divisible && self.files(size) > own_limit {
                self.cut(&run[start..at], limit, pass);
                let count = self.writers_for(size, own_limit);
                pass.packer.divide(pass.stage, bucket, size.bytes, count);
                start = at + 1;
            } else if self.needs_pass(bucket, size) {
                self.cut(&run[start..at], limit, pass);
                pass.refine(bucket..bucket + 1, size);
                start = at + 1;
            }
        }
        self.cut(&run[start..], limit, pass);
    }

    /// Cuts lanes into even parts, each going to the part that its middle byte falls in.
    fn cut(&self, lanes: &[(u32, BucketSize)], limit: f64, pass: &mut Pass) {
        if lanes.is_empty() {
            return;
        }
        let (_, size) = sum(lanes);
        let part_bytes = size.bytes.div_ceil(self.writers_for(size, limit).into());
        let mut before = 0;
        let mut start = 0;
        let mut current = 0;
        for (at, (_, lane)) in lanes.iter().enumerate() {
            let part = (before + lane.bytes / 2) / part_bytes;
            if part != current && at > start {
                let (buckets, size) = sum(&lanes[start..at]);
                pass.packer.add_alone(buckets, size.bytes);
                start = at;
            }
            before += lane.bytes;
            current = part;
        }
        let (buckets, size) = sum(&lanes[start..]);
        pass.packer.add_alone(buckets, size.bytes);
    }

    fn needs_pass(&self, bucket: u32, size: BucketSize) -> bool {
        let scopes_before = self.scopes.partition_point(|(first, _)| *first <= bucket);
        let is_most_of_scope = self.scopes[..scopes_before]
            .last()
            .is_some_and(|(_, scope)| size.rows as f64 > scope.rows as f64 * STUCK_SHARE);
        // Several groups may have stayed together only because the sample missed them.
        let is_stuck = is_most_of_scope && size.partition.is_some() && size.key.is_some();
        self.files(size) > self.most_files()
            && self.further_passes < MAX_FURTHER_PASSES
            && !is_stuck
    }

    /// Plans the pass that deals these scopes of a stage, and makes it the latest.
    fn plan_pass(
        &mut self,
        stage: StageId,
        measured: &Measured,
        scopes: Vec<(Range<u32>, BucketSize)>,
    ) -> Vec<(RefineSink, Vec<Share>)> {
        self.further_passes += 1;
        self.runs.clear();
        self.scopes.clear();
        let total = scopes.iter().map(|(_, size)| size.bytes).sum();
        // Such a task only copies, so it takes several times the bytes of any other.
        let usual_bytes = task_bytes(total, self.input_size.saturating_mul(4));
        let mut first_bucket = 0;
        let mut planned = Vec::new();
        for (buckets, size) in scopes {
            let mut sink = RefineSink {
                layout: Some(self.layout.clone()),
                salt: self.further_passes,
                file_per_key: self.file_per_key,
                rows_per_file: self.rows_per_file,
                first_bucket,
                ..RefineSink::default()
            };
            plan_routes(
                &mut sink,
                size,
                measured.sample(&buckets),
                self.bytes_per_file,
            );
            let lanes = sink.groups.iter().chain(&sink.partitions);
            let runs = lanes.filter(|lanes| lanes.count > 1);
            self.runs
                .extend(runs.map(|lanes| lanes.first_bucket..lanes.first_bucket + lanes.count));
            self.scopes.push((first_bucket, size));

            let others = sink.others.unwrap_or_default();
            let fan_out = others.first_bucket + others.count - first_bucket;
            first_bucket += fan_out;
            let target = usual_bytes.max(u64::from(fan_out) * MIN_BYTES_PER_BUCKET);
            let mut packer = Packer::new(target);
            for (bucket, BucketSize { bytes, .. }) in measured.sizes(buckets) {
                match bytes.div_ceil(target) {
                    ..=1 => packer.add(bucket..bucket + 1, bytes),
                    count => packer.divide(stage, bucket, bytes, count as u32),
                }
            }
            planned.push((sink, packer.shares));
        }
        self.runs.sort_by_key(|run| run.start);
        planned
    }
}

/// Returns the range and the size of some buckets, of which there must be at least one.
fn sum(buckets: &[(u32, BucketSize)]) -> (Range<u32>, BucketSize) {
    let range = buckets[0].0..buckets[buckets.len() - 1].0 + 1;
    let sizes = buckets.iter().map(|(_, size)| *size);
    (range, sizes.reduce(joined).unwrap_or_default())
}

/// Estimates the share of the rows that are no duplicates. Hashes are spread evenly, so the number
/// of those below a bound tells how many there are.
fn distinct_share(stats: &MapOutputStats, rows: u64) -> f64 {
    if stats.smallest_hashes.is_empty() {
        return 1.0;
    }
    let share_seen = stats.hash_bound.unwrap_or(u64::MAX) as f64 / u64::MAX as f64;
    (stats.smallest_hashes.len() as f64 / share_seen / rows as f64).min(1.0)
}
