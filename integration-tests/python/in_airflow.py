"""Runs the operator's DAG under Airflow's own scheduler and API server."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import deltalake
import web

import redeal

API = "http://127.0.0.1:8080/api/v2"
TASKS = "/dags/nightly/dagRuns/first/taskInstances"


def configure(coordinator):
    connection = {"conn_type": "generic", "host": coordinator, "password": os.environ.pop("REDEAL_TOKEN")}
    os.environ.update(
        AIRFLOW_HOME=str(Path("airflow").resolve()),
        AIRFLOW_CONN_LAKE=json.dumps(connection),
        AIRFLOW__API__HOST="127.0.0.1",
        AIRFLOW__API__BASE_URL="http://127.0.0.1:8080",
        AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION="false",
        AIRFLOW__CORE__DAGS_FOLDER=str(Path(__file__).with_name("airflow_dags")),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        AIRFLOW__CORE__PARALLELISM="2",
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS="true",
        TEST_WAREHOUSE=str(Path("lake").resolve()),
    )


@contextmanager
def server(*command):
    with subprocess.Popen(["airflow", *command], stdout=sys.stderr, process_group=0) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def until(probe):
    while not (found := probe()):
        time.sleep(0.3)
    return found


class Api:
    def __init__(self):
        web.wait_for(f"{API}/version")
        self.authorization = "Bearer " + web.get("http://127.0.0.1:8080/auth/token")[1]["access_token"]

    def __call__(self, route, method="GET", **body):
        status, answer = web.ask(API + route, self.authorization, method, json.dumps(body) if body else None)
        assert status == 200, answer
        return answer

    def report_of_success(self, task, try_number):
        def has_succeeded():
            instance = self(f"{TASKS}/{task}")
            assert instance["state"] != "failed", log_of(task.partition("/")[0])
            return (instance["state"], instance["try_number"]) == ("success", try_number)

        until(has_succeeded)
        name, _, index = task.partition("/")
        return self(f"{TASKS}/{name}/xcomEntries/return_value?map_index={index or -1}")["value"]


def log_of(task):
    return "".join(path.read_text() for path in Path("airflow/logs").glob(f"**/task_id={task}/**/*.log"))


def stored(table):
    return deltalake.DeltaTable(f"lake/{table}").to_pyarrow_table().to_pydict()


def run(coordinator, pages):
    token = "Bearer " + os.environ["REDEAL_TOKEN"]
    configure(coordinator)
    with redeal.connect("lake") as lake:
        lake.sql("CREATE TABLE t (id bigint, run string); CREATE TABLE copies (n int)")
    for command in [["db", "migrate"], ["dags", "reserialize"]]:
        subprocess.run(["airflow", *command], stdout=sys.stderr, check=True)

    with server("api-server"), server("scheduler", "--skip-serve-logs"):
        api = Api()
        api("/dags/nightly/dagRuns", "POST", dag_run_id="first", logical_date=None)
        assert api.report_of_success("load", 2).items() >= {"state": "skipped", "version": 1}.items()
        assert stored("t")["run"] == ["first"] * 100
        assert {api.report_of_success(f"mapped/{index}", 1)["version"] for index in range(2)} == {1, 2}

        [job] = until(lambda: web.get(f"{pages}/api/jobs?filter=running+airflow/nightly/endless/first/", token)[1])
        until(lambda: f"{pages}/jobs/{job['job_id']}" in log_of("endless"))
        api(f"{TASKS}/endless", "PATCH", new_state="failed")
        until(lambda: web.get(f"{pages}/api/jobs/{job['job_id']}", token)[1]["state"] == "cancelled")

        clearing = {"dag_run_id": "first", "task_ids": ["load"], "only_failed": False, "dry_run": False}
        api("/dags/nightly/clearTaskInstances", "POST", **clearing)
        assert api.report_of_success("load", 3).items() >= {"state": "committed", "rows_written": 100}.items()
        assert len(stored("t")["id"]) == 200
