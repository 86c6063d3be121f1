//! The faults. Each strikes while the job is held, lets the job go on, and waits for proof that it
//! took effect.

use redeal_common::Phase;

use super::Trouble::*;
use super::scene::{Expected, Scene};
use crate::harness::{Mishap, eventually, is_commit, read_files};

impl Scene<'_> {
    pub(super) fn strike(&mut self) -> Expected {
        match self.case.trouble {
            KillWorker | FreezeWorker | CutOffWorker => self.lose_worker(),
            PreemptWorker => self.preempt_worker(),
            KillLeader | FreezeLeader | CutOffLeader => self.lose_leader(),
            RestartEtcd => self.restart_etcd(),
            FullDisk => self.fill_disk(),
            FlippedBit => self.flip_bit(),
            S3Errors | LostAcknowledgement => self.spoil_some_requests(),
            S3Outage => {
                self.proxy.unwrap().spoil(|_| Some(Mishap::Throttle));
                self.release();
                Expected::Failure(
                    if self.case.phase == Phase::Commit {
                        4
                    } else {
                        1
                    },
                    "SlowDown",
                )
            }
        }
    }

    /// One that is frozen or cut off comes back once it has been replaced, with its task still
    /// running.
    fn lose_worker(&mut self) -> Expected {
        let (trouble, host) = (self.case.trouble, 3 + self.victim);
        let worker = &mut self.cluster.workers[self.victim];
        match trouble {
            CutOffWorker => self.network.unwrap().cut(host),
            FreezeWorker => worker.signal("STOP"),
            _ => worker.signal("KILL"),
        }
        self.sandbox.release(self.case.phase);
        let news = if trouble == KillWorker {
            "was lost"
        } else {
            "stopped sending heartbeats"
        };
        self.cluster.coordinators[0].wait_for_line(news);
        if self.case.phase != Phase::Commit {
            self.cluster.coordinators[0].wait_for_line("again: worker lost");
        }
        match trouble {
            CutOffWorker => self.network.unwrap().heal(host),
            FreezeWorker => worker.signal("CONT"),
            _ => {}
        }
        if self.case.phase == Phase::Commit {
            Expected::Undisturbed
        } else {
            Expected::Retries(&["worker lost", "output lost"])
        }
    }

    fn preempt_worker(&mut self) -> Expected {
        let worker = self.cluster.workers.remove(self.victim);
        worker.signal("TERM");
        self.cluster.coordinators[0].wait_for_line("is draining");
        self.release();
        assert!(worker.wait().succeeded().stderr.contains("drained"));
        Expected::Undisturbed
    }

    /// One that is frozen or cut off comes back, either while the job goes on or after it.
    fn lose_leader(&mut self) -> Expected {
        let (trouble, committing) = (self.case.trouble, self.case.phase == Phase::Commit);
        let [old, new] = &mut self.cluster.coordinators[..] else {
            unreachable!()
        };
        match trouble {
            CutOffLeader => self.network.unwrap().cut(1),
            FreezeLeader => old.signal("STOP"),
            _ => old.signal("KILL"),
        }
        assert!(
            new.wait_for_line("leading in term 2")
                .ends_with("jobs to resume: 1")
        );
        if committing {
            eventually("both leaders are about to put", || {
                self.sandbox.has_reached(Phase::Commit, new).then_some(())
            });
        }
        self.sandbox.release(self.case.phase);
        if self.case.pick(4, 2) == 0 {
            self.client.wait_for_line("committed t");
        }
        match trouble {
            CutOffLeader => self.network.unwrap().heal(1),
            FreezeLeader => old.signal("CONT"),
            _ => {}
        }
        if trouble != KillLeader {
            old.wait_for_line("no longer leading");
        }
        if trouble == FreezeLeader && committing {
            eventually("the old leader has put the entry too", || {
                (self.proxy.unwrap().count(is_commit) == 2).then_some(())
            });
        }
        self.client.wait_for_line("committed t");
        Expected::Undisturbed
    }

    /// It is away for a moment, or for so long that the leader steps down.
    fn restart_etcd(&mut self) -> Expected {
        self.cluster.etcd[0].kill();
        self.release();
        self.cluster.coordinators[0].wait_for_line("jobs are paused");
        if self.case.pick(4, 2) == 0 {
            self.cluster.coordinators[0].wait_for_line("no longer leading");
        }
        assert!(
            !self.client.stderr().contains("committed"),
            "the job went on without etcd"
        );
        self.cluster.etcd[0].restart();
        Expected::Undisturbed
    }

    /// A worker's scratch, where it puts blocks and stages files for a bucket, or else the table's
    /// own disk.
    fn fill_disk(&mut self) -> Expected {
        let is_scratch = matches!(self.case.phase, Phase::Map | Phase::Fetch);
        let folder = if is_scratch {
            format!("scratch/{}", self.victim)
        } else {
            "warehouse".into()
        };
        self.disks.unwrap().fill(&self.sandbox.path(&folder));
        self.release();
        if is_scratch {
            Expected::Retries(&["No space left"])
        } else {
            Expected::Failure(1, "No space left")
        }
    }

    /// One every few kilobytes of the largest map's file, wherever that is. Any single block may
    /// have been fetched already.
    fn flip_bit(&mut self) -> Expected {
        let scratch = self.sandbox.path("scratch");
        let blocks = read_files(&scratch)
            .into_iter()
            .filter(|(_, bytes)| !bytes.starts_with(b"PAR1"));
        let (name, mut bytes) = blocks.max_by_key(|(_, bytes)| bytes.len()).unwrap();
        let (first, bit) = (self.case.pick(4, 500), self.case.pick(5, 8));
        bytes
            .iter_mut()
            .skip(first)
            .step_by(4096)
            .for_each(|byte| *byte ^= 1 << bit);
        std::fs::write(scratch.join(name), bytes).unwrap();
        self.release();
        Expected::Retries(&["output lost"])
    }

    fn spoil_some_requests(&mut self) -> Expected {
        let (proxy, commit_only) = (
            self.proxy.unwrap(),
            self.case.trouble == LostAcknowledgement,
        );
        let mut mishaps = match commit_only {
            true => vec![[Mishap::ErrorAfterwards, Mishap::ResetAfterwards][self.case.pick(4, 2)]],
            false => vec![Mishap::Throttle, Mishap::ServerError, Mishap::Reset],
        };
        let count = mishaps.len();
        mishaps.rotate_left(self.case.pick(5, count as u64));
        proxy.spoil(move |request| mishaps.pop_if(|_| !commit_only || is_commit(request)));
        self.release();
        eventually("the requests are spoiled", || {
            (proxy.mishaps() == count).then_some(())
        });
        Expected::Retries(&[])
    }
}
