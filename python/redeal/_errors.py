"""One exception for each exit status of `redeal sql`."""

from collections.abc import Sequence
from typing import ClassVar

from redeal._job import Report


class Error(Exception):
    """A script has stopped. `reports` are those of its jobs, with the one that failed as the last."""

    exit_status: ClassVar[int]

    def __init__(self, message: str, hint: str | None = None, reports: Sequence[Report] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.reports = list(reports)

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class JobFailed(Error):
    """A job failed, and left its table unchanged."""

    exit_status = 1


class InvalidInput(Error):
    """The SQL or an argument is wrong."""

    exit_status = 2


class Conflict(Error):
    """Another writer came first, or a rerun has refused to go on."""

    exit_status = 3


class OutcomeUnknown(Error):
    """The job may have committed. It is safe to run the script again under the same job key."""

    exit_status = 4


class Cancelled(Error):
    """The job was cancelled, and left its table unchanged."""

    exit_status = 130


BY_EXIT_STATUS = {kind.exit_status: kind for kind in (JobFailed, InvalidInput, Conflict, OutcomeUnknown, Cancelled)}
