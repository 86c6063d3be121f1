//! What goes wrong: with machines, with leaders, and with messages.

use redeal_common::WorkerId;
use redeal_scheduler::{Event, WorkerLoss};

use crate::world::{Happening, Weather, World};

impl World {
    pub fn strike(&mut self) {
        let at = self.random.below(self.machines.len() as u64) as usize;
        let link = self.machines[at].link;
        let lose = |world: &mut Self, loss| {
            if let Some(worker) = link {
                world.tell(worker, Event::WorkerLost { worker, loss });
            }
        };
        let kind = match self.weather {
            Weather::Gentle => self.random.below(2),
            Weather::Preempting => [0, 1, 2, 8, 9, 10][self.random.below(6) as usize],
            Weather::Rough | Weather::Bounded => self.random.below(11),
        };
        match kind {
            0 => self.change_leader(),
            1 => {
                self.machines[at].draining = true;
                if let Some(worker) = link {
                    self.tell(worker, Event::WorkerDraining { worker });
                }
            }
            2 => self.add_machine(),
            3 => self.machines[at].frozen_until = self.now + self.random.below(8000),
            4 => self.machines[at].bad_disk = true,
            5 => self.machines[at].slow = true,
            6 => {
                lose(self, WorkerLoss::Died);
                self.reconnect(at);
            }
            // It vanishes without a word, as when its host loses power.
            7 => self.bury(at),
            10 => self.damage_objects(),
            kind => {
                lose(
                    self,
                    if kind == 8 {
                        WorkerLoss::Died
                    } else {
                        WorkerLoss::Preempted
                    },
                );
                self.bury(at);
            }
        }
    }

    pub fn calm(&mut self) {
        for machine in &mut self.machines {
            machine.bad_disk = false;
            machine.slow = false;
        }
        self.add_machine();
    }

    pub fn tell(&mut self, worker: WorkerId, event: Event) {
        self.transmit(worker, Happening::ToLeader(worker, event));
    }

    /// In a storm a message may be lost, repeated, or overtaken by later ones.
    pub fn transmit(&mut self, link: WorkerId, message: Happening) {
        if !self.is_stormy() {
            return self.plan(5, message);
        }
        let copies = match self.random.below(50) {
            0 => 0,
            1 | 2 => 2,
            _ => 1,
        };
        match copies {
            0 => {
                self.note("message lost");
                self.leader
                    .links
                    .entry(link)
                    .and_modify(|link| link.lossy = true);
            }
            2 => self.note("message repeated"),
            _ => {}
        }
        for _ in 0..copies {
            let longest = if self.random.one_in(20) { 5000 } else { 30 };
            let delay = self.random.below(longest);
            self.plan(delay, message.clone());
        }
    }
}
