//! What the scheduler is told, and what it asks its caller to do.

use std::collections::BTreeMap;
use std::fmt;

use redeal_common::{AttemptId, Digest, Error, JobId, StageId, TaskId, WorkerId};

/// Milliseconds on any monotonic clock.
pub type Millis = u64;

/// The bounds on every wait and every retry.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Transient failures of one task that fail its job.
    pub failures: u32,
    /// Workers that may die under one task, with no sign of another cause, before the task is taken for
    /// the cause.
    pub worker_deaths: u32,
    /// How many times over a job may lose the cluster's workers without getting any further.
    pub turnovers: u32,
    /// Times that a live worker may fail to serve one task's output.
    pub unreadable_outputs: u32,
    /// Workers whose disks may fail under one task, while there are others to try.
    pub worker_faults: u32,
    /// The wait after a task's first transient failure. It doubles with each further one.
    pub backoff: Millis,
    /// How long a worker may be silent before it is evicted.
    pub heartbeat_timeout: Millis,
    /// How long a worker may be silent before a drain's copies go to others instead.
    pub heir_timeout: Millis,
    /// How long a worker is held to blame for a fault.
    pub blame_time: Millis,
    /// How long a new leader waits for the last one's workers before it makes their output again.
    pub rejoin_wait: Millis,
    /// Whether a repeated task's digest must match the accepted one. This is off only in the test
    /// that shows what the check prevents.
    pub check_digests: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            failures: 4,
            worker_deaths: 5,
            turnovers: 10,
            unreadable_outputs: 8,
            worker_faults: 16,
            backoff: 250,
            heartbeat_timeout: 20_000,
            heir_timeout: 2000,
            blame_time: 60_000,
            rejoin_wait: 3000,
            check_digests: true,
        }
    }
}

/// All that the scheduler knows of a job's plan and settings.
#[derive(Clone, Debug)]
pub struct JobShape {
    /// The stages, each after the ones that it reads. The last gives the job's result.
    pub stages: Vec<StageShape>,
    /// The memory budget of each task, in bytes.
    pub task_memory: u64,
    /// The most attempts that the job may run at once.
    pub max_slots: Option<u32>,
    /// How long the job waits for a worker that could run it.
    pub worker_wait: Millis,
    /// How long an attempt may go without advancing.
    pub task_timeout: Millis,
    /// How long an attempt must have run before a speculative attempt may join it. `None` turns
    /// speculation off.
    pub speculate_after: Option<Millis>,
}

/// The first attempt to finish a task, as an earlier leader stored it.
#[derive(Clone, Copy, Debug)]
pub struct Accepted {
    /// The attempt that was accepted.
    pub attempt: AttemptId,
    /// The worker that ran the attempt.
    pub worker: WorkerId,
    /// The digest that every later attempt of the task must match.
    pub digest: Digest,
    /// Whether the shuffle store was known to hold the task's output.
    pub is_stored: bool,
}

/// The place from which a task's live output is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// A worker holds the output, under the id of this attempt.
    Held(AttemptId, WorkerId),
    /// Only the shuffle store holds the output.
    Stored,
}

/// All that the scheduler knows of a stage before it is sized.
#[derive(Clone, Debug)]
pub struct StageShape {
    /// The stages whose output this one reads.
    pub inputs: Vec<StageId>,
    /// The output lies in the table's storage, and outlives the worker that wrote it.
    pub durable: bool,
}

/// The way in which a worker was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerLoss {
    /// The worker vanished, perhaps because of a task that it ran.
    Died,
    /// The worker announced that it was being stopped, so none of its tasks is to blame.
    Preempted,
}

/// Something that has happened, which the caller passes to [`crate::Scheduler::step`].
#[derive(Clone, Debug)]
pub enum Event {
    /// A worker has opened a link.
    WorkerJoined {
        /// The id of the new link.
        worker: WorkerId,
        /// How many tasks the worker runs at once.
        slots: u32,
        /// What the worker can give to tasks, in bytes.
        memory: u64,
        /// The attempts that the worker runs or holds from an earlier link. Those that have
        /// finished come with their digests.
        attempts: BTreeMap<AttemptId, Option<Digest>>,
        /// Whether the worker was already told to stop.
        draining: bool,
    },
    /// A worker has shown that it is alive.
    Heartbeat {
        /// The worker that was heard.
        worker: WorkerId,
        /// The attempts that got further since the last heartbeat.
        advanced: Vec<AttemptId>,
    },
    /// A worker has said which of its attempts wait for a lost input. This replaces its last word.
    AttemptsWaiting {
        /// The worker that runs the attempts.
        worker: WorkerId,
        /// All of the worker's attempts that wait.
        attempts: Vec<AttemptId>,
    },
    /// A worker could not read some outputs, and waits to be told of other places for them.
    InputsUnreadable {
        /// The worker that tried to read.
        worker: WorkerId,
        /// The outputs that their workers did not serve.
        held: Vec<AttemptId>,
        /// The outputs that the shuffle store did not serve.
        stored: Vec<TaskId>,
        /// The text of the failure.
        cause: String,
    },
    /// A worker has put an attempt's output into the shuffle store.
    OutputStored {
        /// The attempt whose output was uploaded.
        attempt: AttemptId,
        /// The worker that holds the output.
        worker: WorkerId,
    },
    /// The answer to [`Effect::HandOver`].
    CopyEnded {
        /// The id that the copy was given.
        copy: AttemptId,
        /// The worker that was to make the copy.
        worker: WorkerId,
        /// Whether the worker now holds the whole output.
        is_whole: bool,
    },
    /// The worker is to get no more tasks.
    WorkerDraining {
        /// The worker that is draining.
        worker: WorkerId,
    },
    /// A worker's link has ended.
    WorkerLost {
        /// The worker that is gone.
        worker: WorkerId,
        /// Whether the worker's tasks may be to blame.
        loss: WorkerLoss,
    },
    /// A job has been planned, or taken over from an earlier leader.
    JobSubmitted {
        /// The job's id.
        job: JobId,
        /// The job's stages and settings.
        shape: JobShape,
        /// The attempts that an earlier leader accepted, if the job is resumed.
        accepted: Vec<Accepted>,
    },
    /// The answer to [`Effect::SizeStage`].
    StageSized {
        /// The job that the stage belongs to.
        job: JobId,
        /// The stage that was sized.
        stage: StageId,
        /// The number of the stage's tasks.
        tasks: u32,
    },
    /// Another answer to [`Effect::SizeStage`], for a job's last stage alone: a new stage takes its
    /// position, and it moves back by one. Its size is asked for again once its inputs are known.
    StageInserted {
        /// The job that gets another stage.
        job: JobId,
        /// The stages that the new one reads.
        inputs: Vec<StageId>,
        /// The number of the new stage's tasks.
        tasks: u32,
        /// The stages that the last one now reads, the new one among them.
        last_inputs: Vec<StageId>,
    },
    /// A worker has reported the end of an attempt.
    AttemptEnded {
        /// The attempt that has ended.
        attempt: AttemptId,
        /// The worker that ran the attempt.
        worker: WorkerId,
        /// The digest of the attempt's output, or its failure.
        outcome: Result<Digest, Error>,
    },
    /// A reader outside the job could not fetch this output of its last stage.
    ResultUnreadable {
        /// The attempt whose output could not be fetched.
        attempt: AttemptId,
    },
    /// Forgets a job, done or not. Its running attempts hold their slots until they end.
    JobClosed {
        /// The job to forget.
        job: JobId,
    },
    /// Time has passed. Timeouts and slow attempts are looked for only on this event.
    Tick,
}

/// The reason why a task is launched again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RetryCause {
    /// The attempt's worker died.
    WorkerLost,
    /// The attempt was stopped through no fault of its own.
    Preempted,
    /// The attempt had finished, but its output went with its worker or could not be read.
    OutputLost,
    /// The attempt could not fetch a map output, or gave its slot to the task that makes one.
    InputLost,
    /// The attempt took much longer than the others of its stage, so a speculative attempt joins
    /// it.
    Slow,
    /// The attempt failed with this message.
    Failed(String),
}

impl fmt::Display for RetryCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WorkerLost => f.write_str("worker lost"),
            Self::Preempted => f.write_str("preempted"),
            Self::OutputLost => f.write_str("output lost"),
            Self::InputLost => f.write_str("input lost"),
            Self::Slow => f.write_str("slow"),
            Self::Failed(message) => write!(f, "failed: {message}"),
        }
    }
}

/// Something that the caller must do, in the order in which the effects are returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Every task of the stage's inputs is accepted: decide its tasks from their sizes. Asked once
    /// for a stage.
    SizeStage {
        /// The job that the stage belongs to.
        job: JobId,
        /// The stage to size.
        stage: StageId,
    },
    /// Send a task to a worker.
    Launch {
        /// The attempt to start.
        attempt: AttemptId,
        /// The worker that is to run the attempt.
        worker: WorkerId,
    },
    /// The attempt is no longer wanted: stop it, or drop its output. If it runs, it holds its slot
    /// until it ends.
    Abort {
        /// The attempt to stop.
        attempt: AttemptId,
        /// The worker that runs the attempt or holds its output.
        worker: WorkerId,
    },
    /// An attempt just reported is the first to finish its task, so its counts and files are the
    /// task's. Where jobs outlive their leader, store this before carrying out any later effect.
    Accept {
        /// The attempt that is accepted.
        attempt: AttemptId,
    },
    /// The shuffle store now holds the task's output. A later leader will want to know.
    Stored {
        /// The task whose output is stored.
        task: TaskId,
    },
    /// The outputs of these tasks are now elsewhere, or nowhere: tell those who read the stage. This
    /// is given only once every task of the stage is accepted.
    Relocated {
        /// The job that the stage belongs to.
        job: JobId,
        /// The stage whose outputs have moved.
        stage: StageId,
        /// The positions of the tasks in the stage.
        tasks: Vec<u32>,
    },
    /// Have a worker copy an output from one that is draining. Making the copy takes no slot.
    HandOver {
        /// The attempt whose output is copied.
        source: AttemptId,
        /// The draining worker.
        from: WorkerId,
        /// The id under which the copy is to be held.
        copy: AttemptId,
        /// The worker that is to make the copy.
        to: WorkerId,
    },
    /// The task of this earlier attempt is about to be launched again.
    Retry {
        /// The earlier attempt.
        attempt: AttemptId,
        /// The worker that the earlier attempt was given to.
        worker: WorkerId,
        /// Why the earlier attempt is not enough.
        cause: RetryCause,
    },
    /// The worker fell silent and is treated as lost: close its connection.
    Evict {
        /// The silent worker.
        worker: WorkerId,
    },
    /// The draining worker runs nothing and holds nothing that is needed. The scheduler has
    /// forgotten it.
    Drained {
        /// The worker to dismiss.
        worker: WorkerId,
    },
    /// No worker that has joined could run the job's tasks.
    Waiting {
        /// The job that waits.
        job: JobId,
    },
    /// Lost workers keep undoing the job's work. Given once for a job.
    Stalled {
        /// The job that gets no further.
        job: JobId,
    },
    /// The last stage's output is complete. Given again if a part of it was lost and has been made
    /// anew.
    JobDone {
        /// The job that is done.
        job: JobId,
    },
    /// The job has failed, and the scheduler has forgotten it.
    JobFailed {
        /// The job that has failed.
        job: JobId,
        /// The cause of the failure.
        error: Error,
    },
}
