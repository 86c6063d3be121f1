//! Scenarios for the scheduler: a job, a fault at a chosen point, and exactly what is launched
//! afterwards.
#![cfg(test)]

mod cluster;

use redeal_common::{Digest, Error, ErrorKind, JobId, WorkerId};
use redeal_scheduler::{Effect, Event, RetryCause, WorkerLoss};

use crate::cluster::{BUDGET, Cluster, JOB};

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
    assert_eq!(
        cluster.runs_of(1),
        [1, 1, 1, 2],
        "the files of finished reducers outlive their worker"
    );
    assert_eq!(
        cluster.causes,
        [
            RetryCause::OutputLost,
            RetryCause::OutputLost,
            RetryCause::WorkerLost
        ]
    );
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
    assert_eq!(
        [cluster.runs_of(0), cluster.runs_of(1), cluster.runs_of(2)],
        [[1, 2], [1, 2], [1, 2]]
    );
    assert!(cluster.done());
}

#[test]
fn a_repeated_task_with_another_digest_fails_the_job() {
    let mut cluster = Cluster::new(1, &[1, 1]);
    cluster.finish(1);
    cluster.lose(0, WorkerLoss::Died);
    cluster.join(1);
    cluster.end_first(Ok(Digest([1; 32])));
    assert!(
        cluster
            .failure()
            .unwrap()
            .starts_with("stage 0 is not deterministic")
    );
    assert!(cluster.running.is_empty());
}

#[test]
fn late_and_repeated_reports_are_ignored() {
    let mut cluster = Cluster::new(1, &[1]);
    let (attempt, worker) = cluster.running.pop_first().unwrap();
    cluster.lose(0, WorkerLoss::Died);
    cluster.send(Event::AttemptEnded {
        attempt,
        worker,
        outcome: Ok(Digest([9; 32])),
    });
    assert!(cluster.accepted.is_empty());

    cluster.join(1);
    let (attempt, worker) = cluster.running.pop_first().unwrap();
    for digest in [1, 2] {
        cluster.send(Event::AttemptEnded {
            attempt,
            worker,
            outcome: Ok(Digest([digest; 32])),
        });
    }
    assert_eq!((cluster.accepted.len(), cluster.failure()), (1, None));
}

#[test]
fn a_user_error_is_not_retried() {
    let mut cluster = Cluster::new(1, &[1]);
    cluster.end_first(Err(Error::data("bad value")));
    assert_eq!(
        (cluster.failure(), cluster.launched.len()),
        (Some("bad value"), 1)
    );
}

#[test]
fn transient_failures_back_off_and_are_bounded() {
    let mut cluster = Cluster::new(1, &[1]);
    while cluster.failure().is_none() {
        cluster.end_first(Err(Error::transient("disk hiccup")));
        assert!(cluster.running.is_empty(), "retried without a pause");
        cluster.wait(2, &[0]);
    }
    assert_eq!(
        cluster.failure(),
        Some("task 0 of stage 0 failed 4 times: disk hiccup")
    );
}

#[test]
fn a_task_that_kills_its_workers_fails_and_so_does_one_of_two() {
    for (killers, deaths) in [(1, 5), (2, 10)] {
        let mut cluster = Cluster::new(100, &[killers]);
        for death in 0..deaths {
            assert_eq!(cluster.failure(), None);
            let (_, worker) = cluster
                .running
                .iter()
                .nth(death % killers as usize)
                .unwrap();
            cluster.lose(worker.0, WorkerLoss::Died);
        }
        let failure = cluster.failure().unwrap();
        assert!(
            failure.starts_with("5 workers died while running task"),
            "{failure}"
        );
    }
}

#[test]
fn no_task_is_blamed_while_workers_also_die_without_it() {
    let mut cluster = Cluster::new(40, &[1]);
    for idle in (30..40).rev() {
        for _ in 0..2 {
            let (_, worker) = cluster.running.first_key_value().unwrap();
            cluster.lose(worker.0, WorkerLoss::Died);
        }
        cluster.lose(idle, WorkerLoss::Died);
    }
    cluster.finish(1);
    assert_eq!(cluster.others, [Effect::JobDone { job: JOB }]);
}

#[test]
fn no_task_is_blamed_once_another_has_survived_the_deaths_of_its_workers() {
    let mut cluster = Cluster::new(40, &[2]);
    let kill_last = |cluster: &mut Cluster| {
        let (_, worker) = cluster.running.last_key_value().unwrap();
        cluster.lose(worker.0, WorkerLoss::Died);
    };
    let (_, first) = cluster.running.first_key_value().unwrap();
    cluster.lose(first.0, WorkerLoss::Died);
    for deaths in [4, 4] {
        for _ in 0..deaths {
            kill_last(&mut cluster);
        }
        cluster.finish(1);
    }
    assert_eq!(cluster.others, [Effect::JobDone { job: JOB }]);
}

#[test]
fn a_task_that_has_finished_once_is_never_blamed() {
    let mut cluster = Cluster::new(1, &[1, 1]);
    cluster.finish(1);
    for worker in 0..9 {
        cluster.lose(worker, WorkerLoss::Died);
        cluster.join(worker + 1);
    }
    cluster.finish_all();
    assert_eq!(cluster.failure(), None);
}

#[test]
fn preemption_is_free_for_as_long_as_the_job_gets_further() {
    let mut cluster = Cluster::new(1, &[20]);
    for worker in 0..180 {
        cluster.lose(worker, WorkerLoss::Preempted);
        cluster.join(worker + 1);
        if worker % 9 == 8 {
            cluster.finish(1);
        }
    }
    assert_eq!(cluster.others.last(), Some(&Effect::JobDone { job: JOB }));
}

#[test]
fn a_job_whose_work_is_undone_as_fast_as_it_is_done_says_so_and_ends() {
    for loss in [WorkerLoss::Died, WorkerLoss::Preempted] {
        let mut cluster = Cluster::new(4, &[17, 4]);
        // A worker lasts for four tasks, so the stage's output is never whole.
        for oldest in 0..200 {
            for (attempt, worker) in std::mem::take(&mut cluster.running) {
                let outcome = Ok(Digest([0; 32]));
                cluster.send(Event::AttemptEnded {
                    attempt,
                    worker,
                    outcome,
                });
            }
            cluster.lose(oldest, loss);
            cluster.join(oldest + 4);
        }
        assert_eq!(
            cluster.failure(),
            Some("the job makes no progress: it has lost 40 workers since it last got further")
        );
        assert!(cluster.others.contains(&Effect::Stalled { job: JOB }));
    }
}

#[test]
fn an_unreadable_output_is_made_again_a_bounded_number_of_times() {
    let mut cluster = Cluster::new(1, &[2, 1]);
    cluster.finish(1);
    while cluster.failure().is_none() {
        cluster.finish(1);
        let producer = cluster.held()[1].0;
        cluster.end_first(Err(Error::new(
            ErrorKind::InputLost(vec![producer]),
            "bad checksum",
        )));
    }
    assert_eq!(cluster.runs_of(0), [1, 8]);
    assert!(
        cluster
            .failure()
            .unwrap()
            .ends_with("never could be read: bad checksum")
    );
}

#[test]
fn a_silent_worker_is_evicted_unless_the_scheduler_itself_slept() {
    let mut cluster = Cluster::new(2, &[2]);
    cluster.now += 3_600_000;
    cluster.send(Event::Tick);
    assert_eq!(cluster.others, []);
    cluster.wait(21, &[0]);
    assert_eq!(
        cluster.others,
        [Effect::Evict {
            worker: WorkerId(1)
        }]
    );
}

#[test]
fn a_job_without_a_fitting_worker_says_so_and_times_out() {
    let mut cluster = Cluster::new(0, &[1]);
    cluster.join_with(0, 4, BUDGET - 1);
    assert_eq!(cluster.others, [Effect::Waiting { job: JOB }]);
    cluster.wait(600, &[0]);
    assert!(cluster.failure().unwrap().starts_with("no worker has room"));
}

#[test]
fn memory_and_max_slots_bound_what_runs_at_once() {
    let mut cluster = Cluster::new(0, &[9]);
    cluster.join_with(0, 8, 3 * BUDGET);
    assert_eq!(cluster.running.len(), 3);
    cluster.send(Event::JobClosed { job: JOB });
    cluster.submit(JobId(2), Some(2), BUDGET);
    assert_eq!(
        cluster.running.len(),
        3,
        "a closed job's attempts hold their slots"
    );
    cluster.finish(3);
    assert_eq!(cluster.running.len(), 2);
}

#[test]
fn jobs_share_slots_evenly_and_take_turns_at_a_single_one() {
    let mut cluster = Cluster::new(4, &[40]);
    cluster.submit(JobId(2), None, BUDGET);
    cluster.finish(4);
    assert_eq!(
        [JOB, JobId(2)].map(|job| cluster.scheduler.progress(job)[0].running),
        [2, 2]
    );

    let mut cluster = Cluster::new(1, &[40]);
    cluster.submit(JobId(2), None, BUDGET);
    cluster.finish(10);
    assert_eq!(
        [JOB, JobId(2)].map(|job| cluster.scheduler.progress(job)[0].done),
        [5, 5]
    );
}

#[test]
fn small_tasks_do_not_starve_a_large_one() {
    let mut cluster = Cluster::new(0, &[40]);
    cluster.join_with(0, 3, 3 * BUDGET);
    cluster.submit(JobId(2), None, 3 * BUDGET);
    cluster.finish(3);
    assert_eq!(cluster.scheduler.progress(JobId(2))[0].running, 1);
}

#[test]
fn a_straggler_gets_one_speculative_attempt_elsewhere_and_the_loser_is_stopped() {
    let mut cluster = Cluster::new(3, &[3]);
    let (slow, worker) = cluster.running.pop_first().unwrap();
    cluster.finish(2);
    cluster.wait(30, &[0, 1, 2]);
    assert!(cluster.running.is_empty());
    cluster.wait(5, &[0, 1, 2]);
    assert_eq!(
        (cluster.runs_of(0), &cluster.causes[..]),
        (vec![2, 1, 1], &[RetryCause::Slow][..])
    );
    cluster.finish(1);
    assert_eq!(
        cluster.others,
        [
            Effect::Abort {
                attempt: slow,
                worker
            },
            Effect::JobDone { job: JOB }
        ]
    );

    cluster.send(Event::AttemptEnded {
        attempt: slow,
        worker,
        outcome: Ok(Digest([1; 32])),
    });
    assert!(cluster.failure().unwrap().contains("not deterministic"));
}

#[test]
fn a_stuck_attempt_is_replaced_and_one_that_advances_is_not() {
    let mut cluster = Cluster::new(2, &[1]);
    let (attempt, worker) = cluster.running.pop_first().unwrap();
    for _ in 0..3 {
        cluster.wait(90, &[0, 1]);
        cluster.send(Event::Heartbeat {
            worker,
            advanced: vec![attempt],
        });
    }
    assert_eq!(cluster.others, []);
    cluster.wait(102, &[0, 1]);
    assert_eq!(cluster.others, [Effect::Abort { attempt, worker }]);
    assert_eq!(
        cluster.causes,
        [RetryCause::Failed("it was stuck for 100 s".into())]
    );
}

#[test]
fn a_draining_worker_whose_output_is_not_copied_stays_until_that_has_been_read() {
    let mut cluster = Cluster::new(2, &[2, 3]);
    cluster.send(Event::WorkerDraining {
        worker: WorkerId(0),
    });
    cluster.finish(4);
    assert_eq!(
        (&cluster.others[..], cluster.running.values().next()),
        (&[][..], Some(&WorkerId(1)))
    );
    cluster.finish(1);
    assert_eq!(
        cluster.others,
        [
            Effect::JobDone { job: JOB },
            Effect::Drained {
                worker: WorkerId(0)
            }
        ]
    );
    assert_eq!(cluster.causes, []);
}

#[test]
fn a_worker_with_a_bad_disk_is_avoided_for_a_while_unless_it_is_the_only_one() {
    let mut cluster = Cluster::new(2, &[9]);
    cluster.end_first(Err(Error::worker_fault("disk full")));
    cluster.finish(3);
    assert_eq!(cluster.running.values().collect::<Vec<_>>(), [&WorkerId(1)]);
    cluster.wait(61, &[0, 1]);
    assert_eq!(cluster.running.len(), 2);

    let mut cluster = Cluster::new(1, &[1]);
    while cluster.failure().is_none() {
        cluster.end_first(Err(Error::worker_fault("disk full")));
        cluster.wait(2, &[0]);
    }
    assert_eq!(
        cluster.failure(),
        Some("task 0 of stage 0 failed 4 times: disk full")
    );
}

#[test]
fn a_worker_that_is_cut_off_from_its_peers_alone_does_not_fail_the_job() {
    for cut_off in (0..3).map(WorkerId) {
        let mut cluster = Cluster::new(3, &[6, 30]);
        while let Some((&attempt, &worker)) = cluster.running.first_key_value() {
            let outputs = cluster.held().into_iter();
            let unreachable =
                outputs.filter(|(_, holder)| (*holder == cut_off) != (worker == cut_off));
            let lost: Vec<_> = unreachable.take(2).map(|(producer, _)| producer).collect();
            if attempt.task.stage == 1 && !lost.is_empty() {
                cluster.end_first(Err(Error::new(ErrorKind::InputLost(lost), "unreachable")));
            } else {
                cluster.finish(1);
            }
        }
        assert!(cluster.done(), "{:?}", cluster.failure());
    }
}

#[test]
fn a_draining_worker_leaves_once_its_peers_have_its_output() {
    let mut cluster = Cluster::new(3, &[6, 2]);
    cluster.finish(6);
    let worker = WorkerId(2);
    cluster.send(Event::WorkerDraining { worker });
    let heirs: Vec<_> = cluster.copies.iter().map(|(_, to)| to.0).collect();
    assert_eq!(heirs, [1, 0]);
    for (copy, worker) in cluster.copies.clone() {
        assert_eq!(cluster.others, []);
        cluster.send(Event::CopyEnded {
            copy,
            worker,
            is_whole: true,
        });
    }
    assert_eq!(cluster.others, [Effect::Drained { worker }]);
    cluster.finish_all();
    assert_eq!((cluster.done(), &cluster.causes[..]), (true, &[][..]));
}

#[test]
fn waiting_readers_keep_their_work_while_a_free_slot_makes_their_input() {
    let mut cluster = Cluster::new(3, &[3, 2]);
    cluster.finish(3);
    cluster.join(3);
    cluster.lose(2, WorkerLoss::Died);
    cluster.block_readers();
    let (map, worker) = cluster.running.pop_first().unwrap();
    // This is far longer than a task may go without advancing.
    for _ in 0..3 {
        cluster.wait(90, &[0, 1, 3]);
        let advanced = vec![map];
        cluster.send(Event::Heartbeat { worker, advanced });
    }
    assert_eq!(cluster.others, []);
    assert_eq!(cluster.runs_of(1), [1, 1]);
}

#[test]
fn the_youngest_reader_gives_up_its_slot_if_there_is_no_other() {
    let mut cluster = Cluster::new(3, &[3, 4]);
    cluster.finish(3);
    cluster.wait(5, &[0, 1, 2]);
    cluster.finish(1);
    cluster.lose(2, WorkerLoss::Died);
    cluster.block_readers();
    cluster.wait(3, &[0, 1]);
    let (attempt, worker) = cluster.running.pop_last().unwrap();
    assert_eq!(attempt.task.index, 3);
    assert_eq!(cluster.others, [Effect::Abort { attempt, worker }]);
    cluster.send(Event::AttemptEnded {
        attempt,
        worker,
        outcome: Err(Error::cancelled()),
    });
    cluster.finish_all();
    assert_eq!(cluster.runs_of(1), [1, 1, 2, 2]);
}

#[test]
fn stored_output_outlives_its_worker() {
    let mut cluster = Cluster::new(2, &[4, 4]);
    cluster.finish(4);
    cluster.upload_all();
    cluster.lose(1, WorkerLoss::Died);
    cluster.finish_all();
    assert_eq!(cluster.causes, [RetryCause::WorkerLost]);
    assert!(cluster.done());
}

#[test]
fn an_output_that_the_store_does_not_serve_is_made_again() {
    let mut cluster = Cluster::new(2, &[2, 1]);
    cluster.finish(2);
    cluster.upload_all();
    let (output, holder) = cluster.held()[1];
    cluster.join(2);
    cluster.lose(holder.0, WorkerLoss::Died);
    assert_eq!(cluster.runs_of(0), [1, 1]);
    cluster.send(Event::InputsUnreadable {
        worker: WorkerId(0),
        held: Vec::new(),
        stored: vec![output.task],
        cause: "it is away".into(),
    });
    cluster.finish_all();
    assert_eq!(
        [cluster.runs_of(0), cluster.runs_of(1)],
        [&[1, 2][..], &[1]]
    );
}

#[test]
fn a_reader_is_not_avoided_for_finding_dead_workers_first() {
    let mut cluster = Cluster::new(4, &[4, 9]);
    cluster.finish(4);
    let reader = WorkerId(0);
    for (output, holder) in cluster.held().split_off(2) {
        cluster.send(Event::InputsUnreadable {
            worker: reader,
            held: vec![output],
            stored: Vec::new(),
            cause: "connection reset".into(),
        });
        cluster.lose(holder.0, WorkerLoss::Died);
    }
    cluster.finish(5);
    assert!(cluster.running.values().any(|worker| *worker == reader));
}

#[test]
fn a_silent_heir_is_passed_over_long_before_it_is_evicted() {
    let mut cluster = Cluster::new(3, &[6, 1]);
    cluster.finish(6);
    let worker = WorkerId(2);
    cluster.send(Event::WorkerDraining { worker });
    cluster.wait(3, &[0, 2]);
    let heirs: Vec<_> = cluster.copies.iter().map(|(_, to)| to.0).collect();
    assert_eq!(heirs, [1, 0, 0]);
}
