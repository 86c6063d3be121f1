"""An operator for Apache Airflow 3. Install the package's extra `airflow` to use it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from airflow.sdk import BaseOperator, Connection, Context

import redeal

__all__ = ["RedealOperator"]


class RedealOperator(BaseOperator):
    """Runs a script so that a retry commits nothing twice, while a task that is cleared runs afresh.

    The task's value is the report of the script's last job.

    :param sql: The statements, or the path of a `.sql` file.
    :param variables: The values of `${name}` in the statements.
    :param conn_id: A connection whose host lists the coordinators' URLs, and whose password is the token. Its extra
        fields are further arguments of `redeal.connect`.
    :param warehouse: The warehouse, if the job is to run on the task's own machine.
    :param coordinator: The coordinators' URLs, if the job is to run on a cluster.
    :param settings: The settings that the script starts with.
    """

    template_fields: Sequence[str] = ("sql", "variables", "warehouse", "coordinator", "settings")
    template_ext: Sequence[str] = (".sql",)
    template_fields_renderers = {"sql": "sql"}

    def __init__(
        self,
        *,
        sql: str,
        variables: Mapping[str, object] | None = None,
        conn_id: str | None = None,
        warehouse: str | None = None,
        coordinator: str | Sequence[str] | None = None,
        settings: Mapping[str, object] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sql = sql
        self.variables = variables
        self.conn_id = conn_id
        self.warehouse = warehouse
        self.coordinator = coordinator
        self.settings = settings
        self._session: redeal.Session | None = None
        self._is_killed = False

    def execute(self, context: Context) -> dict[str, Any] | None:
        job_key = _job_key(context)
        self.log.info("job key: %s", job_key)
        with redeal.connect(**self._connect_arguments(), progress=False) as session:
            self._session = session
            if self._is_killed:
                raise redeal.Cancelled("the task was killed before its script started")
            job = session.sql(self.sql, variables=self.variables, job_key=job_key)
        return vars(job.report) if job.reports else None

    def on_kill(self) -> None:
        self._is_killed = True
        if self._session is not None:
            self._session.cancel()

    def _connect_arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        if self.conn_id is not None:
            connection = Connection.get(self.conn_id)
            arguments |= connection.extra_dejson
            arguments |= _given(coordinator=connection.host or None, token=connection.password or None)
        settings = {**arguments.get("settings", {}), **(self.settings or {})}
        arguments |= _given(warehouse=self.warehouse, coordinator=self.coordinator, settings=settings)
        # The default, `./warehouse`, would be wherever Airflow's worker was started.
        if not any(arguments.get(name) or os.getenv(f"REDEAL_{name.upper()}") for name in ["warehouse", "coordinator"]):
            raise redeal.InvalidInput("the task has no warehouse and no coordinator", "give it one, or a conn_id")
        return arguments


def _given(**arguments: object) -> dict[str, object]:
    return {name: value for name, value in arguments.items() if value is not None}


def _job_key(context: Context) -> str:
    """Names one run of a task, from its first try to its last retry.

    `max_tries` stays the same over retries, and Airflow raises it when the task is cleared. The run's `clear_number`
    would not do, since clearing any other task raises that. `run_after` tells apart two triggered runs with one id.

    A release that changed this text would double the writes of a task that is retried across the upgrade.
    """
    instance = context["ti"]
    run = context["dag_run"]
    task = instance.task_id
    if instance.map_index is not None and instance.map_index >= 0:
        task += f"[{instance.map_index}]"
    return f"airflow/{run.dag_id}/{task}/{run.run_id}/{int(run.run_after.timestamp())}/{instance.max_tries}"
