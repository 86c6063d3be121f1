//! Runs the key queries for which the optimizer asks.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::Schema;
use redeal_common::{Error, ErrorKind, Result};
use redeal_proto::{GatherSink, sink};

use super::stage_list::StageList;
use crate::context::Context;
use crate::input::ScanRecord;
use crate::logical::Query;
use crate::optimize::{Estimator, KeyReader, optimize_key_query};

pub(super) struct KeyQueries<'a> {
    pub context: &'a Context<'a>,
    pub estimator: &'a Estimator,
    /// The scans of the queries so far. The plan depends on what those have read.
    pub scans: &'a mut Vec<Arc<ScanRecord>>,
}

impl KeyReader for KeyQueries<'_> {
    fn read(&mut self, query: Query, purpose: String) -> Result<Option<RecordBatch>> {
        let context = self.context;
        let note = |text| {
            let mut notes = context.key_queries.borrow_mut();
            if !notes.contains(&text) {
                notes.push(text);
            }
        };
        let runner = context.request.runner.as_ref();
        let Some(runner) = runner.filter(|_| context.runs_key_queries.get()) else {
            note(format!("{purpose}, by which the job will prune further"));
            return Ok(None);
        };
        let schema = Arc::new(Schema::new(context.fields_of(&query.columns)));
        let optimized = optimize_key_query(&context.builder, self.estimator, query)?;
        let mut list = StageList::default();
        let operators = list.lower(context, self.estimator, &optimized)?;
        list.add(
            context,
            &operators,
            sink::Kind::Gather(GatherSink { plain: true }),
        )?;

        let batches = match runner.run(list.stages, &context.request.settings) {
            Ok(batches) => batches,
            // The query may see rows that the job never does. If the job sees them, it reports this.
            Err(error) if matches!(error.kind, ErrorKind::Data | ErrorKind::Invalid) => {
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        self.scans.extend(list.scans);
        note(purpose);
        concat_batches(&schema, &batches)
            .map(Some)
            .map_err(Error::internal)
    }
}
