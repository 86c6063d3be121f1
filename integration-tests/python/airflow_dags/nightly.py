"""The DAG of `in_airflow.py`."""

import os
import signal
from datetime import timedelta

from airflow.sdk import DAG

from redeal.airflow import RedealOperator

WAREHOUSE = os.environ["TEST_WAREHOUSE"]


def die_on_the_first_try(context, _report):
    if context["ti"].try_number == 1:
        os.kill(os.getpid(), signal.SIGKILL)


with DAG("nightly"):
    RedealOperator(
        task_id="load",
        sql="load.sql",
        variables={"run": "{{ run_id }}"},
        warehouse=WAREHOUSE,
        retries=1,
        retry_delay=timedelta(0),
        post_execute=die_on_the_first_try,
    )
    RedealOperator.partial(task_id="mapped", warehouse=WAREHOUSE).expand(sql=["INSERT INTO copies VALUES (1)"] * 2)
    RedealOperator(task_id="endless", sql="CREATE TABLE never AS SELECT 1 AS n", conn_id="lake")
