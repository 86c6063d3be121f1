//! Where the outputs of one stage lie: on workers, in the shuffle store, or on their way from a
//! draining worker to another.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use redeal_common::WorkerId;

use crate::stage::Placed;

/// After this many failed copies, an output stays with its draining worker.
const MAX_FAILED_COPIES: u32 = 3;
/// A worker sends or receives at most this many of a stage's outputs at once. The heirs of the
/// others are chosen later, when a replacement for the draining worker may have joined.
const COPIES_AT_ONCE: usize = 4;

/// The places of one task's output.
#[derive(Clone, Copy, Debug, Default)]
struct Places {
    held: Option<Placed>,
    /// The output outlives any worker: it is in the shuffle store or, for a writer, in the table.
    is_stored: bool,
    failed_copies: u32,
}

/// The tasks whose output one worker holds.
#[derive(Debug, Default)]
struct Holding {
    all: BTreeSet<u32>,
    /// The tasks whose output the shuffle store lacks, and which would be lost with the worker.
    sole: BTreeSet<u32>,
}

/// A copy that is due.
pub(crate) struct HandOver {
    pub task: u32,
    pub source: Placed,
    pub to: WorkerId,
}

/// The places of a stage's outputs. Tasks are named by their positions in the stage.
#[derive(Debug, Default)]
pub(crate) struct Outputs {
    places: Vec<Places>,
    holdings: BTreeMap<WorkerId, Holding>,
    /// The copies that are being made.
    copies: BTreeMap<u32, Placed>,
}

impl Outputs {
    pub fn new(tasks: u32) -> Self {
        Self {
            places: vec![Places::default(); tasks as usize],
            ..Self::default()
        }
    }

    pub fn held(&self, task: u32) -> Option<Placed> {
        self.places.get(task as usize)?.held
    }

    pub fn is_stored(&self, task: u32) -> bool {
        let places = self.places.get(task as usize);
        places.is_some_and(|places| places.is_stored)
    }

    pub fn is_live(&self, task: u32) -> bool {
        self.held(task).is_some() || self.is_stored(task)
    }

    /// Records the one worker that holds an output, or that none does. In the first case a copy
    /// that is being made is no longer wanted.
    pub fn set_held(&mut self, task: u32, held: Option<Placed>) {
        if held.is_some() {
            self.copies.remove(&task);
        }
        self.change(task, |places| places.held = held);
    }

    pub fn set_stored(&mut self, task: u32, is_stored: bool) {
        self.change(task, |places| places.is_stored = is_stored);
    }

    /// Changes the places of an output, and keeps `holdings` in step with them.
    fn change(&mut self, task: u32, change: impl FnOnce(&mut Places)) {
        let places = &mut self.places[task as usize];
        if let Some(held) = places.held
            && let Some(holding) = self.holdings.get_mut(&held.worker)
        {
            holding.all.remove(&task);
            holding.sole.remove(&task);
            if holding.all.is_empty() {
                self.holdings.remove(&held.worker);
            }
        }
        change(places);
        if let Some(held) = places.held {
            let holding = self.holdings.entry(held.worker).or_default();
            holding.all.insert(task);
            if !places.is_stored {
                holding.sole.insert(task);
            }
        }
    }

    pub fn held_by(&self, worker: WorkerId) -> Vec<u32> {
        let holding = self.holdings.get(&worker);
        holding.map_or_else(Vec::new, |holding| holding.all.iter().copied().collect())
    }

    /// Returns whether some output would be lost with the worker.
    pub fn depend_on(&self, worker: WorkerId) -> bool {
        let holding = self.holdings.get(&worker);
        holding.is_some_and(|holding| !holding.sole.is_empty())
    }

    /// Returns the next output that would be lost with a draining worker, and the heir that is to
    /// copy it now. That is the one that holds the fewest, whose own loss would cost the least.
    pub fn next_hand_over(&self, from: WorkerId, heirs: &[WorkerId]) -> Option<HandOver> {
        let sole = &self.holdings.get(&from)?.sole;
        let outgoing = self.copies.keys().filter(|task| sole.contains(task));
        if outgoing.count() >= COPIES_AT_ONCE {
            return None;
        }
        let task = *sole.iter().find(|task| {
            let failed_copies = self.places[**task as usize].failed_copies;
            !self.copies.contains_key(task) && failed_copies < MAX_FAILED_COPIES
        })?;
        let mut incoming = BTreeMap::<WorkerId, usize>::new();
        for copy in self.copies.values() {
            *incoming.entry(copy.worker).or_default() += 1;
        }
        let load = |heir: &WorkerId| {
            let incoming = incoming.get(heir).copied().unwrap_or(0);
            let held = self.holdings.get(heir).map_or(0, |own| own.all.len());
            (incoming < COPIES_AT_ONCE).then_some((held + incoming, Reverse(*heir)))
        };
        let (_, Reverse(to)) = heirs.iter().filter_map(load).min()?;
        Some(HandOver {
            task,
            source: self.held(task)?,
            to,
        })
    }

    pub fn start_copy(&mut self, task: u32, copy: Placed) {
        self.copies.insert(task, copy);
    }

    pub fn awaits_copy(&self, task: u32, copy: Placed) -> bool {
        self.copies.get(&task) == Some(&copy)
    }

    pub fn fail_copy(&mut self, task: u32) {
        self.copies.remove(&task);
        self.places[task as usize].failed_copies += 1;
    }

    /// Forgets the copies that a lost or silent worker was making.
    pub fn forget_copies_to(&mut self, worker: WorkerId) {
        self.copies.retain(|_, copy| copy.worker != worker);
    }
}
