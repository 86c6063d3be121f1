//! A progress bar on stderr. It is drawn only on a terminal, and only for a job that takes a while.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use redeal_proto::Progress;

const QUIET_START: Duration = Duration::from_millis(150);

pub(crate) struct Bar {
    started: Instant,
    bar: Option<ProgressBar>,
}

impl Bar {
    pub fn new() -> Self {
        Self { started: Instant::now(), bar: None }
    }

    /// Shows the first stage that has work left.
    pub fn show(&mut self, progress: &Progress) {
        let unfinished = (0..)
            .zip(&progress.stages)
            .find_map(|(id, stage)| Some((id, stage.done, stage.tasks.filter(|all| stage.done < *all)?)));
        let Some((stage, done, tasks)) = unfinished.filter(|_| self.started.elapsed() >= QUIET_START) else { return };
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{prefix} [{bar:30}] {pos}/{len} tasks, {elapsed}{msg}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
            let bar = ProgressBar::new(0).with_style(style).with_elapsed(self.started.elapsed());
            bar.enable_steady_tick(Duration::from_millis(500));
            bar
        });
        bar.set_prefix(format!("step {} of {}", stage + 1, progress.stages.len()));
        bar.set_length(tasks.into());
        bar.set_position(done.into());
        bar.set_message(if progress.retries > 0 { format!(", {} run again", progress.retries) } else { String::new() });
    }

    /// Makes way for other output. The next progress draws the bar again.
    pub fn clear(&mut self) {
        self.bar.take().inspect(ProgressBar::finish_and_clear);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.clear();
    }
}
