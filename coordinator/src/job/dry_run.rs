//! The end of a job that commits nothing: `EXPLAIN ANALYZE`, or the replay of a receipt.

use redeal_client::StageReport;
use redeal_common::Result;
use redeal_sql::{DryRun, Settings};

use super::delivery::{Delivery, Rows};
use super::driver::{Driver, Work};
use super::output::{Provenance, digest_of};
use crate::observe::StageNode;

/// Returns the settings that a job runs with. A replay must spill where its job did, but how it is
/// scheduled is up to whoever asks for it.
pub(crate) fn settings_for(purpose: Option<&DryRun>, own: &Settings) -> Result<Settings> {
    let mut settings = own.clone();
    if let Some(DryRun::Replay(replay)) = purpose {
        let recorded = Settings::of(&replay.settings)?;
        settings.task_memory = recorded.task_memory;
        settings.input_size = recorded.input_size;
        settings.timezone = recorded.timezone;
    }
    Ok(settings)
}

impl Driver {
    /// Waits for the job's tasks, and delivers their figures or the replay's verdict.
    pub async fn finish_dry_run(
        &mut self,
        purpose: DryRun,
        work: Work,
        provenance: &Provenance,
    ) -> Result<()> {
        let execution = match work {
            Work::Running(signals) => self.finish_tasks(signals, None, provenance).await,
            Work::Committing(execution) => Ok(*execution),
        };
        let answer = match purpose {
            DryRun::Analysis(plan) => {
                let graph = execution?.detail().graph;
                let stages = graph.iter().zip(&self.report.stages).enumerate();
                plan.with_figures(stages.map(|(id, (node, stage))| analysis(id, node, stage)))?
            }
            DryRun::Replay(replay) => {
                let execution = execution.map_err(|error| replay.explain(error))?;
                let digest = self
                    .report
                    .output_digest
                    .insert(digest_of(&execution.files)?);
                replay.verdict(
                    digest,
                    execution.removed_rows.count(),
                    &self.admission.build,
                )?
            }
        };
        Delivery::new(&self.context, &self.job, Rows::Answer(answer))
            .run()
            .await
    }
}

/// Returns the lines of `EXPLAIN ANALYZE` for one stage.
fn analysis(id: usize, node: &StageNode, stage: &StageReport) -> Vec<String> {
    let mut lines = vec![
        format!("Stage {id}: {}", node.purpose),
        format!("  ran: {}", figures(stage)),
    ];
    for hot in &node.hot_values {
        let share = format!(
            "about {}% of the rows from stage {}",
            hot.percent, hot.stage
        );
        lines.push(format!("  hot: {share} have {}", hot.value));
    }
    for line in &node.operators {
        let figures = format!("{:>7} ms {:>11} rows", line.ms, line.rows);
        let indent = "  ".repeat(line.depth as usize);
        lines.push(format!("  {figures}  {indent}{}", line.text));
    }
    lines
}

fn figures(stage: &StageReport) -> String {
    let StageReport {
        tasks,
        attempts,
        rows_in,
        rows_out,
        shuffle_bytes,
        spill_bytes,
        wall_ms,
        ..
    } = stage;
    format!(
        "{tasks} tasks, {attempts} attempts, {rows_in} rows in, {rows_out} rows out, \
         {shuffle_bytes} bytes shuffled, {spill_bytes} spilled, {wall_ms} ms \
         (median task {} ms, slowest {} ms)",
        stage.median_task_ms, stage.slowest_task_ms
    )
}
