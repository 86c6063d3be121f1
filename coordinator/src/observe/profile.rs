//! Where the tasks of one stage have spent their time, and which of its keys are hot.

use std::cmp::Reverse;

use redeal_common::StageId;
use redeal_proto::{FrequentKey, OperatorFigures, TaskOutput, sink};
use redeal_sql::{Stage, operator_text};
use redeal_storage::redact;
use serde::Serialize;

use super::shortened;

const MAX_OPERATOR_BYTES: usize = 300;
const MAX_KEYS_KEPT: usize = 64;
const MAX_HOT_VALUES: usize = 5;
/// A value is hot only if it has this many rows, and this many times those of a usual value.
const MIN_HOT_ROWS: u64 = 1000;
const HOT_FACTOR: u64 = 4;
/// The value of this rank is taken for a usual one.
const USUAL_RANK: usize = 8;

/// The sum of what the accepted attempts of a stage have measured.
#[derive(Default)]
pub(crate) struct StageProfile {
    /// The figures of each branch's operators.
    branches: Vec<Vec<OperatorFigures>>,
    sink_micros: u64,
    /// The most frequent come first.
    keys: Vec<FrequentKey>,
}

/// One operator of a stage, with its figures over all tasks.
#[derive(Clone, Serialize)]
pub(crate) struct OperatorLine {
    pub depth: u32,
    pub text: String,
    pub ms: u64,
    pub rows: u64,
}

/// A value of a shuffle's keys that has far more rows than others.
#[derive(Clone, Serialize)]
pub(crate) struct HotValue {
    /// The stage that has sent the rows.
    pub stage: StageId,
    pub value: String,
    /// This is estimated from a sample.
    pub rows: u64,
    pub percent: u64,
}

impl StageProfile {
    pub fn add(&mut self, branch: usize, output: &TaskOutput) {
        self.sink_micros += output.sink_micros;
        if self.branches.len() <= branch {
            self.branches.resize(branch + 1, Vec::new());
        }
        let sums = &mut self.branches[branch];
        let known = sums.len().max(output.operators.len());
        sums.resize(known, OperatorFigures::default());
        for (sum, figures) in sums.iter_mut().zip(&output.operators) {
            sum.micros += figures.micros;
            sum.rows += figures.rows;
        }

        for key in &output.frequent_keys {
            match self.keys.iter_mut().find(|known| known.hash == key.hash) {
                Some(known) => known.rows += key.rows,
                None => self.keys.push(key.clone()),
            }
        }
        self.keys.sort_by_key(|key| Reverse(key.rows));
        self.keys.truncate(MAX_KEYS_KEPT);
    }

    /// Lists the stage's sink, and then each operator before its inputs. The time of an operator that
    /// is not shown counts as the sink's.
    pub fn operators(&self, stage: &Stage, rows_out: u64) -> Vec<OperatorLine> {
        let mut sink_micros = self.sink_micros;
        let mut lines = Vec::new();
        for (number, branch) in stage.branches.iter().enumerate() {
            for (position, operator) in branch.operators.iter().enumerate() {
                let figures = self.branches.get(number).and_then(|own| own.get(position));
                let OperatorFigures { micros, rows } = figures.copied().unwrap_or_default();
                match operator_text(operator) {
                    Some(text) => lines.push(OperatorLine {
                        depth: operator.depth + 1,
                        text: shortened(&redact(&text), MAX_OPERATOR_BYTES),
                        ms: micros / 1000,
                        rows,
                    }),
                    None => sink_micros += micros,
                }
            }
        }
        let sink = OperatorLine {
            depth: 0,
            text: stage.sink_action().into(),
            ms: sink_micros / 1000,
            rows: rows_out,
        };
        lines.insert(0, sink);
        lines
    }

    /// Lists the values that have far more rows than a usual one. They must also have the rows of
    /// several buckets, unless the stage that reads them has a slow task, as when a join multiplies
    /// them.
    pub fn hot_values(
        &self,
        id: StageId,
        stage: &Stage,
        rows_out: u64,
        is_reader_skewed: bool,
    ) -> Vec<HotValue> {
        let buckets = match &stage.sink {
            sink::Kind::Hash(hash) => hash.buckets,
            sink::Kind::Range(range) => range.buckets,
            sink::Kind::Route(route) if let Some(layout) = &route.layout => layout.buckets(),
            _ => return Vec::new(),
        };
        let is_write = matches!(stage.sink, sink::Kind::Route(_));
        let mut least = (HOT_FACTOR * self.usual_rows(rows_out, is_write)).max(MIN_HOT_ROWS);
        if !is_reader_skewed {
            least = least.max(2 * rows_out / u64::from(buckets).max(HOT_FACTOR));
        }
        let hot = self.keys.iter().take_while(|key| key.rows >= least);
        let describe = |key: &FrequentKey| HotValue {
            stage: id,
            value: redact(&key.text),
            rows: key.rows,
            percent: (100.0 * key.rows as f64 / rows_out as f64)
                .round()
                .clamp(1.0, 100.0) as u64,
        };
        hot.take(MAX_HOT_VALUES).map(describe).collect()
    }

    /// Returns the rows of a usual value, or 0 if most values are too rare to have been counted.
    fn usual_rows(&self, rows_out: u64, is_write: bool) -> u64 {
        let counted: u64 = self.keys.iter().map(|key| key.rows).sum();
        // It is usual for a write to have a single partition, but not for a join to have one key.
        let are_comparable = self.keys.len() > 1 || is_write;
        let has_all = counted >= rows_out - rows_out / 20;
        let rarest = self.keys.last().filter(|_| has_all && are_comparable);
        let usual = self.keys.get(USUAL_RANK).or(rarest);
        usual.map_or(0, |key| key.rows)
    }
}

#[cfg(test)]
mod tests {
    use redeal_proto::{HashSink, RouteSink, RowLayout};

    use super::*;

    #[test]
    fn only_a_value_that_stands_out_is_hot() {
        let hash = sink::Kind::Hash(HashSink {
            buckets: 64,
            ..HashSink::default()
        });
        let route = sink::Kind::Route(RouteSink {
            layout: Some(RowLayout {
                bucket_groups: 64,
                lanes: 4,
                ..RowLayout::default()
            }),
            ..RouteSink::default()
        });
        // Each case has the percentages of the frequent values. The other rows have unique keys.
        let cases: [(&str, _, &[u64], &[u64]); 9] = [
            ("one among unique keys", &hash, &[90], &[90]),
            ("three among unique keys", &hash, &[20; 3], &[20; 3]),
            ("less than two buckets", &hash, &[3], &[]),
            ("a slow reader", &hash, &[3], &[3]),
            ("a join's only key", &hash, &[100], &[100]),
            ("a write's only partition", &route, &[100], &[]),
            ("four even partitions", &route, &[25; 4], &[]),
            ("fifty even partitions", &route, &[2; 16], &[]),
            ("two uneven partitions", &route, &[90, 10], &[90]),
        ];
        for (case, sink, percents, expected) in cases {
            let key = |(hash, percent): (u64, &u64)| FrequentKey {
                hash,
                text: String::new(),
                rows: percent * 10_000,
            };
            let output = TaskOutput {
                frequent_keys: (0..).zip(percents).map(key).collect(),
                ..TaskOutput::default()
            };
            let mut profile = StageProfile::default();
            profile.add(0, &output);
            let stage = Stage::without_plan(Vec::new(), sink.clone());
            let hot = profile.hot_values(0, &stage, 1_000_000, case == "a slow reader");
            let found: Vec<_> = hot.iter().map(|value| value.percent).collect();
            assert_eq!(found, expected, "{case}");
        }
    }
}
