"""What a script that has succeeded gives."""

from collections.abc import Sequence
from typing import Any, Literal

import pyarrow as pa  # type: ignore[import-untyped]


class Report:
    """The report of one job. `vars(report)` gives its fields as a dictionary.

    If no leader could be reached, it has only `job_id`, `state` and `error`.
    """

    job_id: str
    state: Literal["committed", "succeeded", "skipped", "failed", "cancelled", "unknown"]
    error: str | None
    seed: int
    table: str | None
    version: int | None
    rows_written: int
    rows_removed: int
    rows_affected: int
    files_written: int
    output_digest: str | None
    started_ms: int
    queued_ms: int
    wall_ms: int
    files_read: int
    files_pruned: int
    stages: list[dict[str, Any]]
    retries: list[dict[str, Any]]
    leader_changes: int
    ledger: list[dict[str, int]]
    bad_records: int
    follow_up: str | None = None

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __repr__(self) -> str:
        return f"Report(**{vars(self)!r})"


class Job:
    """The reports of a script's statements, and the rows of the last one that gave any."""

    def __init__(self, reports: Sequence[Report], rows: pa.Table) -> None:
        self.reports = list(reports)
        self._rows = rows

    @property
    def report(self) -> Report:
        """The report of the last statement that ran as a job, which `SET` and `RESET` do not."""
        if not self.reports:
            raise ValueError("the script ran no job, so it has no report")
        return self.reports[-1]

    def to_arrow(self) -> pa.Table:
        """Returns the rows. The table has no columns if no statement gave rows."""
        return self._rows

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._rows.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        states = ", ".join(f"{report.job_id} {report.state}" for report in self.reports)
        result = f"; a result of {self._rows.num_rows} rows" if self._rows.num_columns else ""
        return f"<redeal.Job {states or 'without a report'}{result}>"
