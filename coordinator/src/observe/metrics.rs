//! What Prometheus scrapes. The counters start from zero with each term of a leader.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use redeal_client::{EndState, Report};
use redeal_proto::ClusterState;

type Label = [(&'static str, String); 1];

#[derive(Clone)]
pub(crate) struct Metrics {
    pub workers_lost: Counter,
    jobs_ended: Family<Label, Counter>,
    retries: Family<Label, Counter>,
    rows_written: Counter,
    shuffle_bytes: Counter,
    spill_bytes: Counter,
    job_seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let jobs_ended = Family::<Label, Counter>::default();
        // An alert on a counter's increase misses the first failure, unless it was scraped at zero.
        for state in EndState::ALL {
            drop(jobs_ended.get_or_create(&[("state", state.name().to_owned())]));
        }
        Self {
            jobs_ended,
            workers_lost: Counter::default(),
            retries: Family::default(),
            rows_written: Counter::default(),
            shuffle_bytes: Counter::default(),
            spill_bytes: Counter::default(),
            job_seconds: Histogram::new(exponential_buckets(0.25, 4.0, 9)),
        }
    }
}

impl Metrics {
    pub fn count_job(&self, report: &Report) {
        self.jobs_ended
            .get_or_create(&[("state", report.state.name().to_owned())])
            .inc();
        self.rows_written.inc_by(report.rows_written);
        self.shuffle_bytes
            .inc_by(report.stages.iter().map(|stage| stage.shuffle_bytes).sum());
        self.spill_bytes
            .inc_by(report.stages.iter().map(|stage| stage.spill_bytes).sum());
        self.job_seconds.observe(report.wall_ms as f64 / 1000.0);
    }

    /// Counts a retry by its cause. A failure's message is left out, so that the labels stay few.
    pub fn count_retry(&self, cause: &str) {
        self.retries
            .get_or_create(&[(
                "cause",
                cause.split(':').next().unwrap_or_default().to_owned(),
            )])
            .inc();
    }

    /// Returns the text of a scrape. `cluster` is `None` for a coordinator that stands by.
    pub fn into_text(self, build: &str, cluster: Option<ClusterState>) -> String {
        let mut registry = Registry::with_prefix("redeal");
        let is_leading = cluster.is_some();
        let ClusterState {
            workers,
            jobs,
            tasks_waiting,
        } = cluster.unwrap_or_default();
        let gauges = [
            (
                "leader",
                "1 if this coordinator leads",
                u32::from(is_leading),
            ),
            ("workers", "Workers that have joined", workers.len() as u32),
            (
                "slots",
                "Their slots",
                workers
                    .iter()
                    .filter_map(|worker| Some(worker.hello.as_ref()?.slots))
                    .sum(),
            ),
            (
                "tasks_running",
                "Attempts that hold a slot",
                workers.iter().map(|worker| worker.running).sum(),
            ),
            (
                "tasks_waiting",
                "Tasks that are ready and have no slot",
                tasks_waiting,
            ),
        ];
        for (name, help, value) in gauges {
            registry.register(name, help, ConstGauge::new(i64::from(value)));
        }
        let under_way = Family::<Label, Gauge>::default();
        for state in ["planning", "queued", "running", "committing"] {
            let count = jobs.iter().filter(|job| job.state == state).count();
            under_way
                .get_or_create(&[("state", state.to_owned())])
                .set(count as i64);
        }
        let build_info = Family::<Label, Gauge>::default();
        build_info
            .get_or_create(&[("build", build.to_owned())])
            .set(1);
        registry.register("jobs", "Jobs under way", under_way);
        registry.register("build_info", "The build of this coordinator", build_info);

        registry.register("jobs_ended", "Jobs that have ended", self.jobs_ended);
        registry.register(
            "job_duration_seconds",
            "How long they took",
            self.job_seconds,
        );
        registry.register(
            "rows_written",
            "Rows that they committed",
            self.rows_written,
        );
        registry.register(
            "shuffle_bytes",
            "Bytes that they shuffled",
            self.shuffle_bytes,
        );
        registry.register("spill_bytes", "Bytes that they spilled", self.spill_bytes);
        registry.register("task_retries", "Tasks that ran again", self.retries);
        registry.register(
            "workers_lost",
            "Workers that went without finishing a drain",
            self.workers_lost,
        );
        let mut text = String::new();
        // Writing to memory cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}
