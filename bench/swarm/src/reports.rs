//! The reports of a restate whose map tasks each fill every bucket, with rows of 100 partitions and 11
//! keys. They balance the ledger, so the job commits.

use redeal_common::{Error, Hasher, Result, TaskCounts, TaskId};
use redeal_proto::sink::Kind;
use redeal_proto::{
    BucketSize, MapOutputStats, PLACES_PER_TASK, PartitionValue, RefineSink, SAMPLES_PER_FILE,
    SampledRow, TaskOutput, TaskSpec, WrittenFile, required,
};

const PARTITIONS: u64 = 100;
const KEYS: u64 = 11;
const GROUPS_PER_BUCKET: u64 = 4;
const ROWS_PER_MAP: u64 = 1 << 21;
/// A row takes as much in a block and in a file as one of TPC-H's `lineitem` does.
const BLOCK_BYTES_PER_ROW: u64 = 60;
const FILE_BYTES_PER_ROW: u64 = 32;
/// A file's statistics are as long as those of sixteen columns.
const STATS_BYTES: usize = 1000;

pub fn output_of(task: TaskId, spec: &TaskSpec) -> Result<TaskOutput> {
    let digest = Hasher::default()
        .number(task.stage.into())
        .number(task.index.into())
        .finish();
    let mut output = TaskOutput {
        digest: digest.0.to_vec().into(),
        blocks_digest: digest.prefix(),
        ..TaskOutput::default()
    };
    let sink = spec.sink.as_ref().and_then(|sink| sink.kind.as_ref());
    let counts = match required(sink, "sink")? {
        Kind::Route(route) => {
            let buckets = required(route.layout.as_ref(), "layout")?.buckets();
            route_rows(task, buckets, route.target_file_size, &mut output)
        }
        Kind::Refine(refine) => refine_rows(spec, refine, &mut output)?,
        Kind::Write(_) => write_rows(task, spec, &mut output),
        _ => return Err(Error::invalid("only a plain write is simulated")),
    };
    output.counts = Some(counts.into());
    output.blocks = output.buckets.len() as u64;
    Ok(output)
}

fn size_of(rows: u64, group: Option<u64>) -> BucketSize {
    BucketSize {
        rows,
        bytes: rows * BLOCK_BYTES_PER_ROW,
        partition: group,
        key: group,
    }
}

fn route_rows(task: TaskId, buckets: u32, file_size: u64, output: &mut TaskOutput) -> TaskCounts {
    let size = size_of(ROWS_PER_MAP / u64::from(buckets), None);
    output.buckets = (0..buckets).map(|bucket| (bucket, size)).collect();
    let rows_per_sample = file_size / FILE_BYTES_PER_ROW / SAMPLES_PER_FILE;
    let samples = ROWS_PER_MAP / rows_per_sample;
    let sampled = |at: u64| {
        let group =
            (u64::from(task.index) * samples + at) % (u64::from(buckets) * GROUPS_PER_BUCKET);
        SampledRow {
            bucket: (group / GROUPS_PER_BUCKET) as u32,
            partition: group / KEYS,
            key: (group % KEYS) << 32,
            rows: rows_per_sample,
        }
    };
    output.stats = Some(MapOutputStats {
        file_bytes: ROWS_PER_MAP * FILE_BYTES_PER_ROW,
        keys: (0..KEYS).collect(),
        sample: (0..samples).map(sampled).collect(),
        ..MapOutputStats::default()
    });
    TaskCounts {
        rows_in_splits: ROWS_PER_MAP,
        rows_read: ROWS_PER_MAP,
        rows_sent: ROWS_PER_MAP,
        ..TaskCounts::default()
    }
}

fn refine_rows(spec: &TaskSpec, sink: &RefineSink, output: &mut TaskOutput) -> Result<TaskCounts> {
    // Every map task has sent each bucket the same number of rows.
    let per_map = ROWS_PER_MAP / u64::from(required(sink.layout.as_ref(), "layout")?.buckets());
    let before = |place: u64| place * per_map / PLACES_PER_TASK;
    let pieces = spec.inputs.iter().flat_map(|input| &input.pieces);
    let rows: u64 = pieces
        .map(|piece| before(piece.to) - before(piece.from))
        .sum();

    let lanes: u64 = sink.groups.iter().map(|lanes| u64::from(lanes.count)).sum();
    let mut filled = 0;
    for group in &sink.groups {
        for bucket in group.first_bucket..group.first_bucket + group.count {
            let own = rows * (filled + 1) / lanes - rows * filled / lanes;
            output.buckets.insert(bucket, size_of(own, Some(group.id)));
            filled += 1;
        }
    }
    Ok(TaskCounts {
        rows_addressed: rows,
        rows_received: rows,
        rows_sent: rows,
        ..TaskCounts::default()
    })
}

fn write_rows(task: TaskId, spec: &TaskSpec, output: &mut TaskOutput) -> TaskCounts {
    let buckets = spec.inputs.iter().flat_map(|input| &input.buckets);
    let rows = buckets.map(|bucket| bucket.rows).sum();
    let partition = u64::from(task.index) % PARTITIONS;
    let padding = "x".repeat(STATS_BYTES);
    output.files.push(WrittenFile {
        path: format!(
            "p={partition}/part-{}-{:0100}.parquet",
            task.job, task.index
        ),
        partition: vec![PartitionValue {
            column: "p".into(),
            value: Some(partition.to_string()),
        }],
        size: rows * FILE_BYTES_PER_ROW,
        rows,
        digest: output.digest.clone(),
        stats: format!(r#"{{"numRecords":{rows},"padding":"{padding}"}}"#),
    });
    TaskCounts {
        rows_addressed: rows,
        rows_received: rows,
        rows_written: rows,
        rows_in_footers: rows,
        ..TaskCounts::default()
    }
}
