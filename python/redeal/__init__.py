"""Runs SQL on redeal, in a process of its own or on a cluster. Start with `connect`."""

from redeal._errors import Cancelled, Conflict, Error, InvalidInput, JobFailed, OutcomeUnknown
from redeal._job import Job, Report
from redeal._session import Session, connect

__all__ = [
    "Cancelled",
    "Conflict",
    "Error",
    "InvalidInput",
    "Job",
    "JobFailed",
    "OutcomeUnknown",
    "Report",
    "Session",
    "connect",
]
