//! Time, chance, the jobs to run, and the messages on their way.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{AttemptId, Digest, JobId, StageId, TaskId, WorkerId};
use redeal_scheduler::{Accepted, Event, JobShape, Limits, Millis, StageShape};

use crate::leader::Leader;
use crate::machine::Machine;
use crate::shuffle::Place;

/// Faults strike until then.
pub const CALM: Millis = 12_000;
/// Far more than the longest job takes on one slot.
const DEADLINE: Millis = 900_000;
pub const BUDGET: u64 = 100;
const TICK: Millis = 500;

/// SplitMix64.
pub struct Random(u64);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    pub fn one_in(&mut self, times: u64) -> bool {
        self.below(times) == 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// Only leader changes and drains, which must cost no work.
    Gentle,
    /// Workers are also killed and objects damaged, but every message arrives and no task hangs.
    Preempting,
    /// Every fault, with no bound on retries, so that every sound job must succeed.
    Rough,
    /// Every fault, with the product's bounds.
    Bounded,
}

pub struct Job {
    pub shape: JobShape,
    pub tasks: Vec<u32>,
    /// The shape's last stage but one is unknown to a leader until it sizes the last.
    pub has_second_pass: bool,
    /// This task gives another digest on every attempt.
    pub erratic: Option<TaskId>,
    /// This task fails on bad data.
    pub poisoned: Option<TaskId>,
    pub submitted: bool,
    pub ended: bool,
    /// What etcd holds.
    pub stored: BTreeMap<TaskId, Accepted>,
}

#[derive(Clone, Debug)]
pub enum Command {
    Run(AttemptId),
    /// The places of some outputs, as of this count of the leader's messages.
    Locate(u64, Vec<(TaskId, Option<Place>)>),
    /// The first attempt's output is copied from that machine, and held as the second's.
    Copy(AttemptId, usize, AttemptId),
    Abort(AttemptId),
    Close(JobId),
    Exit,
    HangUp,
}

#[derive(Clone, Debug)]
pub enum Happening {
    Submit(JobId),
    Tick,
    Fault,
    Calm,
    /// The leader of this term has stored all that it had pending.
    Stored(u32),
    Join(usize),
    AttemptDue(usize, AttemptId),
    UploadDue(usize, AttemptId),
    /// A message is void once the link that it was sent on is gone.
    ToLeader(WorkerId, Event),
    ToWorker(usize, WorkerId, Command),
}

pub struct World {
    pub now: Millis,
    pub random: Random,
    pub weather: Weather,
    pub limits: Limits,
    pub jobs: BTreeMap<JobId, Job>,
    pub machines: Vec<Machine>,
    pub leader: Leader,
    pub last_worker: u64,
    /// What the shuffle store holds undamaged, if the cluster has one.
    pub store: Option<BTreeMap<TaskId, Digest>>,
    /// The attempts that have waited for a lost input.
    pub have_waited: BTreeSet<AttemptId>,
    pub runs: BTreeMap<TaskId, u32>,
    pub reached: BTreeMap<&'static str, u64>,
    agenda: BTreeMap<(Millis, u64), Happening>,
    pub planned: u64,
    transcript: bool,
}

pub fn true_digest(task: TaskId) -> Digest {
    Digest([(task.stage * 16 + task.index) as u8; 32])
}

impl World {
    pub fn new(seed: u64, transcript: bool) -> Self {
        let mut random = Random(seed);
        let weather = [
            Weather::Gentle,
            Weather::Preempting,
            Weather::Rough,
            Weather::Rough,
            Weather::Bounded,
        ][random.below(5) as usize];
        let mut limits = Limits {
            heartbeat_timeout: 3000,
            blame_time: 5000,
            backoff: 20,
            turnovers: 3,
            ..Limits::default()
        };
        if weather != Weather::Bounded {
            limits = Limits {
                failures: 40,
                worker_deaths: u32::MAX,
                turnovers: u32::MAX,
                unreadable_outputs: u32::MAX,
                backoff: 1,
                ..limits
            };
        }
        let mut world = Self {
            now: 0,
            random,
            weather,
            limits,
            jobs: BTreeMap::new(),
            machines: Vec::new(),
            leader: Leader::new(0, 0, limits, 0),
            last_worker: 0,
            store: None,
            have_waited: BTreeSet::new(),
            runs: BTreeMap::new(),
            reached: BTreeMap::new(),
            agenda: BTreeMap::new(),
            planned: 0,
            transcript,
        };
        world.store = world.random.one_in(2).then(BTreeMap::new);
        for _ in 0..=world.random.below(4) {
            world.add_machine();
        }
        for job in 0..=world.random.below(3) {
            world.add_job(JobId(job));
        }
        for _ in 0..world.random.below(16) {
            let at = world.random.below(CALM);
            world.plan(at, Happening::Fault);
        }
        world.plan(CALM, Happening::Calm);
        world.plan(0, Happening::Tick);
        world
    }

    /// Any graph in which every stage but the last is read by a later one.
    fn add_job(&mut self, id: JobId) {
        let random = &mut self.random;
        let gentle = self.weather == Weather::Gentle;
        let count = 1 + random.below(4) as u32;
        let mut stages = vec![
            StageShape {
                inputs: Vec::new(),
                durable: false
            };
            count as usize
        ];
        for stage in 0..count - 1 {
            for _ in 0..=random.below(2) {
                let reader = stage + 1 + random.below((count - 1 - stage).into()) as u32;
                stages[reader as usize].inputs.push(stage);
            }
        }
        for stage in &mut stages {
            stage.inputs.dedup();
        }
        stages[count as usize - 1].durable = !random.one_in(3);
        // Such a stage reads what the last one would have, which then may or may not read that too.
        let has_second_pass = count > 1 && random.one_in(3);
        if has_second_pass {
            let mut last = stages[count as usize - 1].clone();
            stages[count as usize - 1].durable = false;
            if random.one_in(2) {
                last.inputs.clear();
            }
            last.inputs.push(count - 1);
            stages.push(last);
        }
        let count = stages.len() as StageId;
        let shape = JobShape {
            stages,
            task_memory: BUDGET * (1 + random.below(2)),
            max_slots: random.one_in(3).then(|| 1 + random.below(3) as u32),
            worker_wait: if self.weather == Weather::Bounded {
                4000
            } else {
                DEADLINE
            },
            task_timeout: 4000,
            speculate_after: (!gentle && random.one_in(2)).then_some(1000),
        };
        let tasks = (0..count).map(|_| random.below(8) as u32).collect();
        let mut rare_task = || {
            (!gentle && random.one_in(8)).then_some(TaskId {
                job: id,
                stage: 0,
                index: 0,
            })
        };
        let erratic = rare_task();
        let poisoned = rare_task();
        let job = Job {
            shape,
            tasks,
            has_second_pass,
            erratic,
            poisoned,
            submitted: false,
            ended: false,
            stored: BTreeMap::new(),
        };
        self.jobs.insert(id, job);
        let at = self.random.below(CALM / 2);
        self.plan(at, Happening::Submit(id));
    }

    pub fn plan(&mut self, delay: Millis, happening: Happening) {
        self.planned += 1;
        self.agenda
            .insert((self.now + delay, self.planned), happening);
    }

    pub fn note(&mut self, what: &'static str) {
        *self.reached.entry(what).or_default() += 1;
    }

    pub fn log(&self, line: std::fmt::Arguments) {
        if self.transcript {
            println!("{:>7} {line}", self.now);
        }
    }

    pub fn is_stormy(&self) -> bool {
        matches!(self.weather, Weather::Rough | Weather::Bounded) && self.now < CALM
    }

    /// Goes on until everything is at rest: no job is left, and no slot is held or drain unfinished
    /// on a sound link.
    pub fn run(&mut self) {
        while self.now <= CALM
            || self.jobs.values().any(|job| !job.ended)
            || !self.workers_are_at_rest()
        {
            let ((at, _), happening) = self.agenda.pop_first().unwrap();
            self.now = at;
            assert!(
                self.now < DEADLINE,
                "the cluster did not come to rest after the faults stopped"
            );
            self.log(format_args!("{happening:?}"));
            match happening {
                Happening::Submit(job) => self.submit(job),
                Happening::Tick => {
                    for machine in 0..self.machines.len() {
                        self.heartbeat(machine);
                    }
                    self.step(Event::Tick);
                    self.plan(TICK, Happening::Tick);
                }
                Happening::Fault => self.strike(),
                Happening::Calm => self.calm(),
                Happening::Stored(term) => self.stored(term),
                Happening::Join(machine) => self.join(machine),
                Happening::AttemptDue(machine, attempt) => self.end_attempt(machine, attempt),
                Happening::UploadDue(machine, attempt) => self.end_upload(machine, attempt),
                Happening::ToLeader(link, event) => self.receive(link, event),
                Happening::ToWorker(machine, link, command) => self.obey(machine, link, command),
            }
        }
    }
}
