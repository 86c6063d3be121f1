//! The invariants. Each effect is checked against what the leader has been told, never against the
//! scheduler's word.

use redeal_common::{AttemptId, Digest, JobId, StageId, TaskId, WorkerId};
use redeal_scheduler::{Effect, Output, RetryCause};

use crate::leader::Link;
use crate::shuffle::Place;
use crate::world::{Weather, World};

impl World {
    pub fn check(&mut self, effect: &Effect) {
        match *effect {
            Effect::Launch { attempt, worker } => {
                self.check_room(attempt, worker);
                self.check_launch(attempt);
            }
            Effect::Accept { attempt } => {
                assert!(
                    !self.leader.accepted.contains_key(&attempt.task),
                    "{} was accepted twice",
                    attempt.task
                );
            }
            Effect::SizeStage { job, stage } => {
                let inputs = &self.jobs[&job].shape.stages[stage as usize].inputs;
                for input in inputs {
                    self.check_accepted(job, *input);
                }
            }
            Effect::Drained { worker } => {
                let link = &self.leader.links[&worker];
                assert!(
                    link.draining && link.running.is_empty(),
                    "{worker} was sent away too early"
                );
            }
            // A timeout would also end a wait, and so hide that nothing else does.
            Effect::Retry {
                cause: RetryCause::Failed(ref message),
                ..
            } if self.weather == Weather::Preempting => panic!("a sound task failed: {message}"),
            Effect::Stored { task } => assert!(
                self.leader.uploaded.contains(&task),
                "{task} was never uploaded"
            ),
            Effect::HandOver {
                source, from, to, ..
            } => {
                let holder = &self.leader.links[&from];
                assert!(holder.draining, "{from} is not draining");
                assert!(holder.finished.contains_key(&source), "nothing to copy");
                assert!(!self.leader.links[&to].draining, "{to} is draining too");
            }
            Effect::JobDone { job } => self.check_done(job),
            Effect::JobFailed { job, ref error } => {
                let job = &self.jobs[&job];
                let message = &error.message;
                let erratic = job.erratic.is_some() && message.contains("not deterministic");
                let poisoned = job.poisoned.is_some() && message == "bad data";
                let bound = ["times", "workers died", "no progress", "after a wait"]
                    .iter()
                    .any(|bound| message.contains(bound));
                assert!(
                    erratic || poisoned || (bound && self.weather == Weather::Bounded),
                    "a sound job failed: {message}"
                );
                self.note(if erratic {
                    "not deterministic"
                } else {
                    "job failed"
                });
            }
            _ => {}
        }
    }

    fn check_room(&self, attempt: AttemptId, worker: WorkerId) {
        let link = self
            .leader
            .links
            .get(&worker)
            .expect("launched on a worker that is gone");
        assert!(!link.draining, "launched on a draining worker");
        assert!(
            link.running.len() < link.slots as usize,
            "launched without a free slot"
        );
        let open = link
            .running
            .iter()
            .chain([&attempt])
            .filter(|id| self.leader.open_jobs.contains(&id.task.job));
        assert!(
            open.map(|id| self.jobs[&id.task.job].shape.task_memory)
                .sum::<u64>()
                <= link.memory,
            "no memory"
        );
        let known = link.running.contains(&attempt) || link.finished.contains_key(&attempt);
        assert!(!known, "{worker} has had an attempt of this number");
        assert!(
            wanted(link).all(|other| other.task != attempt.task),
            "a speculative attempt was launched beside the slow attempt"
        );
    }

    fn check_launch(&self, attempt: AttemptId) {
        let TaskId { job, stage, .. } = attempt.task;
        let shape = &self.jobs[&job].shape;
        assert!(
            self.leader.open_jobs.contains(&job),
            "launched for a job that has ended"
        );
        let running = || self.leader.links.values().flat_map(wanted);
        let of_job = running().filter(|other| other.task.job == job).count() as u32;
        assert!(
            of_job < shape.max_slots.unwrap_or(u32::MAX),
            "over the job's most slots"
        );
        assert!(
            running().filter(|other| other.task == attempt.task).count() < 2,
            "a third attempt at once"
        );

        let stage = &shape.stages[stage as usize];
        assert!(
            !stage.durable || !self.leader.accepted.contains_key(&attempt.task),
            "files are written again"
        );
        let live = self.leader.scheduler.output(attempt.task);
        assert_eq!(live, None, "its output is still there");
        for input in &stage.inputs {
            self.check_readable(job, *input);
        }
    }

    pub fn tasks(&self, job: JobId, stage: StageId) -> impl Iterator<Item = TaskId> + use<> {
        (0..self.jobs[&job].tasks[stage as usize]).map(move |index| TaskId { job, stage, index })
    }

    fn check_accepted(&self, job: JobId, stage: StageId) {
        assert!(
            self.tasks(job, stage)
                .all(|task| self.leader.accepted.contains_key(&task)),
            "a task is missing"
        );
    }

    /// Whatever a reader gets, from any place and under any leader, has the accepted bytes.
    pub fn check_read(&mut self, input: TaskId, digest: Digest, place: Place) {
        if place == Place::Store {
            self.note("read from the store");
        }
        let accepted = self.jobs[&input.job].stored[&input].digest;
        assert_eq!(digest, accepted, "{input} was read with other bytes");
    }

    /// Each task's output is in the store, or on a live worker and with the accepted bytes.
    fn check_readable(&self, job: JobId, stage: StageId) {
        for task in self.tasks(job, stage) {
            let output = self.leader.scheduler.output(task);
            let Output::Held(output, holder) = output.expect("an input is incomplete") else {
                let is_uploaded = self.leader.uploaded.contains(&task);
                assert!(is_uploaded, "an input was never uploaded");
                continue;
            };
            let link = self
                .leader
                .links
                .get(&holder)
                .expect("an input is on a worker that is gone");
            assert!(!link.aborted.contains(&output), "an input has been dropped");
            assert_eq!(
                link.finished.get(&output),
                Some(&self.leader.accepted[&output.task]),
                "an input has changed"
            );
        }
    }

    fn check_done(&self, id: JobId) {
        let stages = &self.jobs[&id].shape.stages;
        let last = stages.len() as StageId - 1;
        for stage in 0..=last {
            self.check_accepted(id, stage);
        }
        if !stages[last as usize].durable {
            self.check_readable(id, last);
        }
        if self.weather == Weather::Gentle {
            let again = self
                .runs
                .iter()
                .find(|(task, runs)| task.job == id && **runs > 1);
            assert_eq!(again, None, "a drain or a new leader cost work");
        }
    }

    pub fn check_books(&self) {
        for (worker, link) in &self.leader.links {
            assert_eq!(
                self.leader.scheduler.running_on(*worker),
                link.running.len(),
                "the slots of {worker}"
            );
        }
    }

    pub fn workers_are_at_rest(&self) -> bool {
        let rests = |link: &Link| {
            !self.machines[link.machine].dead && link.running.is_empty() && !link.draining
        };
        self.leader
            .links
            .values()
            .all(|link| link.lossy || rests(link))
    }
}

fn wanted(link: &Link) -> impl Iterator<Item = &AttemptId> {
    link.running.difference(&link.aborted)
}
