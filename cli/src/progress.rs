//! What is shown while a job runs: notices, and on a terminal a progress bar.

use std::time::Duration;

use arrow::array::RecordBatch;
use indicatif::{ProgressBar, ProgressStyle};
use redeal_client::JobUpdate;
use redeal_common::Result;
use redeal_proto::Progress;

use crate::output::notice;

/// Returns a callback that shows a job's notices and progress, and gives its rows to `take`.
pub(crate) fn watcher(
    mut take: impl FnMut(RecordBatch) -> Result<()>,
) -> impl FnMut(JobUpdate) -> Result<()> {
    let mut bar = Bar::default();
    move |update| {
        match update {
            JobUpdate::Started(_) => {}
            JobUpdate::Progress(progress) => bar.show(&progress),
            JobUpdate::Notice(text) => {
                bar.clear();
                notice(text);
            }
            JobUpdate::Rows(batch) => {
                bar.clear();
                take(batch)?;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Bar(Option<ProgressBar>);

impl Bar {
    /// Shows the first stage that has work left.
    pub fn show(&mut self, progress: &Progress) {
        let mut stages = (1..).zip(&progress.stages);
        let unfinished = stages.find_map(|(step, stage)| {
            Some((
                step,
                stage.done,
                stage.tasks.filter(|all| stage.done < *all)?,
            ))
        });
        let Some((step, done, tasks)) = unfinished else {
            return;
        };
        let bar = self.0.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(
                "{prefix} [{bar:30}] {pos}/{len} tasks, {elapsed}{msg}",
            );
            let bar = ProgressBar::new(tasks.into()).with_style(
                style
                    .unwrap_or_else(|_| ProgressStyle::default_bar())
                    .progress_chars("=> "),
            );
            if !bar.is_hidden() {
                bar.enable_steady_tick(Duration::from_millis(250));
            }
            bar
        });
        bar.set_prefix(format!("step {step} of {}", progress.stages.len()));
        bar.set_length(tasks.into());
        bar.set_position(done.into());
        bar.set_message(if progress.retries > 0 {
            format!(", {} run again", progress.retries)
        } else {
            String::new()
        });
    }

    /// Makes way for other output. The next progress draws the bar again.
    pub fn clear(&mut self) {
        if let Some(bar) = self.0.take() {
            bar.finish_and_clear();
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.clear();
    }
}
