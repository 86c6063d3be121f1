//! The Python package and its Airflow operator. Most assertions are in `python/package.py` and
//! `python/in_airflow.py`.

use redeal_common::{Fault, Phase};
use serde_json::json;

use crate::harness::{Cluster, Failover, Network, Process, Sandbox, eventually, variable_of};

fn with_package() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.install_package();
    sandbox.allow_gates();
    sandbox
}

#[test]
fn a_session_restates_a_table_and_gives_its_rows_to_other_libraries() {
    with_package().python("package.results", &[]);
}

#[test]
fn settings_and_temporary_objects_last_and_a_calls_variables_do_not() {
    with_package().python("package.sessions", &[]);
}

#[test]
fn a_call_with_a_key_commits_once_whatever_its_session_has_run() {
    with_package().python("package.keys", &[]);
}

#[test]
fn a_loop_under_one_key_is_refused_where_it_would_skip_a_statement() {
    with_package().python("package.loops", &[]);
}

#[test]
fn a_program_ends_cleanly_whatever_its_threads_do() {
    with_package().python("package.ending", &[]);
}

#[test]
fn each_exit_status_has_its_exception() {
    with_package().python("package.errors", &[]);
}

#[test]
fn ctrl_c_cancels_a_job_whose_progress_is_drawn_and_the_session_goes_on() {
    with_package().python("package.interrupt", &[]);
}

#[test]
fn an_embedded_job_ends_with_its_program() {
    let sandbox = with_package();
    sandbox.hold(Phase::Write, 0);
    let program = sandbox.start_python("package.write", &[""]);
    sandbox.wait_for_staged_file("t");
    program.kill();
    let has_cleaned_up = || sandbox.contents("scratch").is_empty();
    eventually("the engine has ended", || has_cleaned_up().then_some(()));
    assert!(sandbox.sql("SHOW TABLES").is_empty());
}

#[test]
fn a_job_on_a_cluster_outlives_its_program_and_its_leader() {
    let sandbox = with_package();
    sandbox.hold(Phase::Write, 0);
    let mut cluster = Failover::start(&sandbox, 1);
    let urls = cluster.urls.join(",");
    let first = sandbox.start_python("package.write", &[&urls]);
    sandbox.wait_until_held(Phase::Write, &mut cluster.workers[0]);
    first.kill();

    let mut second = sandbox.start_python("package.write", &[&urls]);
    second.wait_for_line("has the same key and is still running");
    cluster.coordinators.remove(0).kill();
    sandbox.release_writers();
    assert_eq!(
        second.wait().rows(),
        [json!({"state": "committed", "leader_changes": 1, "rows": 1000})]
    );
}

#[test]
fn in_airflow_a_retry_doubles_nothing_a_cleared_task_runs_afresh_and_a_kill_cancels() {
    // Airflow's ports are fixed, and it is to reach nothing else.
    let mut sandbox = with_package();
    let network = Network::new(1);
    sandbox.wrapper = network.hosts[0].wrapper();
    sandbox.set("REDEAL_TOKEN", "test secret");
    sandbox.hold(Phase::Write, 0);
    let mut cluster = Cluster::start(&sandbox, 1);
    let pages = cluster.coordinator.wait_for_line("pages at ");
    // Only the cluster's writers are held.
    let mut command = sandbox.python_command("in_airflow.run", &[&cluster.url, &pages]);
    command.env_remove(variable_of(Fault::Gates));
    Process::start(&mut command).wait().succeeded();
}
