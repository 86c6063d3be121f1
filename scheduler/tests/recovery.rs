//! Scenarios for the scheduler: a job, a fault at a chosen point, and exactly what is launched afterwards.
#![cfg(test)]

use std::collections::{BTreeMap, VecDeque};

use redeal_common::{AttemptId, Digest, Error, ErrorKind, JobId, TaskId, WorkerId};
use redeal_scheduler::{Effect, Event, JobShape, Limits, RetryCause, Scheduler, StageShape, WorkerLoss};

const JOB: JobId = JobId(1);
const BUDGET: u64 = 100;

/// Runs one job whose stages form a chain, and whose last stage writes files.
struct Cluster {
    scheduler: Scheduler,
    now: u64,
    tasks: Vec<u32>,
    running: BTreeMap<AttemptId, WorkerId>,
    launched: Vec<(u32, u32)>,
    accepted: Vec<TaskId>,
    causes: Vec<RetryCause>,
    others: Vec<Effect>,
}

impl Cluster {
    fn new(workers: u64, tasks: &[u32]) -> Self {
        let mut cluster = Self {
            scheduler: Scheduler::new(Limits::default()),
            now: 0,
            tasks: tasks.to_vec(),
            running: BTreeMap::new(),
            launched: Vec::new(),
            accepted: Vec::new(),
            causes: Vec::new(),
            others: Vec::new(),
        };
        (0..workers).for_each(|worker| cluster.join(worker));
        cluster.submit(JOB, None);
        cluster
    }

    fn submit(&mut self, job: JobId, max_slots: Option<u32>) {
        let count = self.tasks.len() as u32;
        let stage = |id: u32| StageShape { inputs: id.checked_sub(1).into_iter().collect(), durable: id + 1 == count };
        let shape = JobShape { stages: (0..count).map(stage).collect(), task_memory: BUDGET, max_slots };
        self.send(Event::JobSubmitted { job, shape });
    }

    fn send(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in self.scheduler.step(self.now, event) {
                match effect {
                    Effect::SizeStage { job, stage } => {
                        events.push_back(Event::StageSized { job, stage, tasks: self.tasks[stage as usize] });
                    }
                    Effect::Launch { attempt, worker } => {
                        let task = attempt.task;
                        if let Some(input) = task.stage.checked_sub(1) {
                            let live = self.scheduler.outputs(task.job, input).len();
                            assert_eq!(live as u32, self.tasks[input as usize], "launched without its inputs");
                        }
                        self.launched.push((task.stage, task.index));
                        self.running.insert(attempt, worker);
                    }
                    Effect::Accept { attempt } => self.accepted.push(attempt.task),
                    Effect::Retry { cause, .. } => self.causes.push(cause),
                    other => self.others.push(other),
                }
            }
        }
    }

    fn join(&mut self, worker: u64) {
        self.send(Event::WorkerJoined { worker: WorkerId(worker), slots: 1, memory: BUDGET });
    }

    fn lose(&mut self, worker: u64, loss: WorkerLoss) {
        self.running.retain(|_, on| on.0 != worker);
        self.send(Event::WorkerLost { worker: WorkerId(worker), loss });
    }

    fn end_first(&mut self, outcome: Result<Digest, Error>) {
        let (attempt, worker) = self.running.pop_first().unwrap();
        self.send(Event::AttemptEnded { attempt, worker, outcome });
    }

    fn finish(&mut self, attempts: usize) {
        (0..attempts).for_each(|_| self.end_first(Ok(Digest([0; 32]))));
    }

    fn finish_all(&mut self) {
        while !self.running.is_empty() {
            self.finish(1);
        }
    }

    /// Lets time pass while these workers send heartbeats.
    fn wait(&mut self, seconds: u64, heard: &[u64]) {
        for _ in 0..seconds {
            self.now += 1000;
            heard.iter().for_each(|worker| self.send(Event::Heartbeat { worker: WorkerId(*worker) }));
            self.send(Event::Tick);
        }
    }

    fn runs_of(&self, stage: u32) -> Vec<usize> {
        let runs = |index| self.launched.iter().filter(|task| **task == (stage, index)).count();
        (0..self.tasks[stage as usize]).map(runs).collect()
    }

    fn done(&self) -> bool {
        self.others.contains(&Effect::JobDone { job: JOB })
    }

    fn failure(&self) -> Option<&str> {
        self.others.iter().find_map(|effect| match effect {
            Effect::JobFailed { error, .. } => Some(error.message.as_str()),
            _ => None,
        })
    }
}

#[test]
fn a_quiet_job_runs_each_task_once() {
    let mut cluster = Cluster::new(2, &[3, 2]);
    cluster.finish_all();
    assert_eq!(cluster.launched, [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)]);
    assert!(cluster.done());
}

#[test]
fn stages_without_tasks_complete() {
    assert!(Cluster::new(0, &[0, 0]).done());
}

#[test]
fn a_killed_worker_costs_its_reducer_and_its_map_output_only() {
    let mut cluster = Cluster::new(2, &[4, 4]);
    cluster.finish(6);
    cluster.lose(1, WorkerLoss::Died);
    cluster.finish_all();
    assert_eq!(cluster.runs_of(0), [1, 2, 1, 2]);
    assert_eq!(cluster.runs_of(1), [1, 1, 1, 2], "the files of finished reducers outlive their worker");
    assert_eq!(cluster.causes, [RetryCause::OutputLost, RetryCause::OutputLost, RetryCause::WorkerLost]);
    assert_eq!(cluster.accepted.len(), 8);
    assert!(cluster.done());
}

#[test]
fn lost_output_that_nobody_needs_is_not_made_again() {
    let mut cluster = Cluster::new(2, &[2, 1, 1]);
    cluster.finish(3);
    cluster.lose(1, WorkerLoss::Died);
    cluster.finish_all();
    assert_eq!(cluster.runs_of(0), [1, 1]);
    assert!(cluster.done());
}

#[test]
fn recomputing_reaches_back_through_the_stages() {
    let mut cluster = Cluster::new(2, &[2, 2, 2]);
    cluster.finish(4);
    cluster.lose(1, WorkerLoss::Died);
    cluster.finish_all();
    assert_eq!([cluster.runs_of(0), cluster.runs_of(1), cluster.runs_of(2)], [[1, 2], [1, 2], [1, 2]]);
    assert!(cluster.done());
}

#[test]
fn a_repeated_task_with_another_digest_fails_the_job() {
    let mut cluster = Cluster::new(1, &[1, 1]);
    cluster.finish(1);
    cluster.lose(0, WorkerLoss::Died);
    cluster.join(1);
    cluster.end_first(Ok(Digest([1; 32])));
    assert!(cluster.failure().unwrap().starts_with("stage 0 is not deterministic"));
    assert!(cluster.running.is_empty());
}

#[test]
fn late_and_repeated_reports_are_ignored() {
    let mut cluster = Cluster::new(1, &[1]);
    let (attempt, worker) = cluster.running.pop_first().unwrap();
    cluster.lose(0, WorkerLoss::Died);
    cluster.send(Event::AttemptEnded { attempt, worker, outcome: Ok(Digest([9; 32])) });
    assert!(cluster.accepted.is_empty());

    cluster.join(1);
    let (attempt, worker) = cluster.running.pop_first().unwrap();
    for digest in [1, 2] {
        cluster.send(Event::AttemptEnded { attempt, worker, outcome: Ok(Digest([digest; 32])) });
    }
    assert_eq!((cluster.accepted.len(), cluster.failure()), (1, None));
}

#[test]
fn a_user_error_is_not_retried() {
    let mut cluster = Cluster::new(1, &[1]);
    cluster.end_first(Err(Error::data("bad value")));
    assert_eq!((cluster.failure(), cluster.launched.len()), (Some("bad value"), 1));
}

#[test]
fn transient_failures_back_off_and_are_bounded() {
    let mut cluster = Cluster::new(1, &[1]);
    while cluster.failure().is_none() {
        cluster.end_first(Err(Error::transient("disk hiccup")));
        assert!(cluster.running.is_empty(), "retried without a pause");
        cluster.wait(2, &[0]);
    }
    assert_eq!(cluster.failure(), Some("task 0 of stage 0 failed 4 times: disk hiccup"));
}

#[test]
fn preemption_is_free_but_a_task_that_kills_its_workers_fails() {
    let mut cluster = Cluster::new(1, &[1]);
    for worker in 0..50 {
        cluster.lose(worker, WorkerLoss::Preempted);
        cluster.join(worker + 1);
    }
    assert_eq!(cluster.failure(), None);
    for worker in 50..55 {
        cluster.lose(worker, WorkerLoss::Died);
        cluster.join(worker + 1);
    }
    assert_eq!(cluster.failure(), Some("5 workers died while running task 0 of stage 0"));
}

#[test]
fn an_unreadable_output_is_made_again_a_bounded_number_of_times() {
    let mut cluster = Cluster::new(1, &[2, 1]);
    cluster.finish(1);
    while cluster.failure().is_none() {
        cluster.finish(1);
        let producer = cluster.scheduler.outputs(JOB, 0)[1].0;
        cluster.end_first(Err(Error::new(ErrorKind::InputLost(vec![producer]), "bad checksum")));
    }
    assert_eq!(cluster.runs_of(0), [1, 8]);
    assert!(cluster.failure().unwrap().ends_with("never could be read: bad checksum"));
}

#[test]
fn a_silent_worker_is_evicted_unless_the_scheduler_itself_slept() {
    let mut cluster = Cluster::new(2, &[2]);
    cluster.now += 3_600_000;
    cluster.send(Event::Tick);
    assert_eq!(cluster.others, []);
    cluster.wait(21, &[0]);
    assert_eq!(cluster.others, [Effect::Evict { worker: WorkerId(1) }]);
}

#[test]
fn a_job_without_a_fitting_worker_says_so_and_times_out() {
    let mut cluster = Cluster::new(0, &[1]);
    cluster.send(Event::WorkerJoined { worker: WorkerId(0), slots: 4, memory: BUDGET - 1 });
    assert_eq!(cluster.others, [Effect::Waiting { job: JOB }]);
    cluster.wait(600, &[0]);
    assert!(cluster.failure().unwrap().starts_with("no worker has room"));
}

#[test]
fn memory_and_max_slots_bound_what_runs_at_once() {
    let mut cluster = Cluster::new(0, &[9]);
    cluster.send(Event::WorkerJoined { worker: WorkerId(0), slots: 8, memory: 3 * BUDGET });
    assert_eq!(cluster.running.len(), 3);
    cluster.send(Event::JobClosed { job: JOB });
    cluster.submit(JobId(2), Some(2));
    assert_eq!(cluster.running.len(), 3, "a closed job's attempts hold their slots");
    cluster.finish(3);
    assert_eq!(cluster.running.len(), 2);
}

#[test]
fn jobs_end_under_random_preemption() {
    for seed in 1..=500_u64 {
        let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut draw = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % bound
        };
        let mut cluster = Cluster::new(3, &[5, 4, 6]);
        let mut next_worker = 3;
        while !cluster.running.is_empty() {
            let (&attempt, &worker) = cluster.running.iter().nth(draw(cluster.running.len())).unwrap();
            if next_worker < 12 && draw(5) == 0 {
                cluster.lose(worker.0, WorkerLoss::Preempted);
                cluster.join(next_worker);
                next_worker += 1;
            } else {
                cluster.running.remove(&attempt);
                cluster.send(Event::AttemptEnded { attempt, worker, outcome: Ok(Digest([0; 32])) });
            }
        }
        assert!(cluster.done(), "seed {seed}");
        assert_eq!(cluster.accepted.len(), 15, "seed {seed}");
    }
}
