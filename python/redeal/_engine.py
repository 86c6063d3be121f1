"""The `redeal pipe` process that runs a session. `cli/src/pipe.rs` describes its protocol."""

import json
import logging
import os
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from io import BufferedReader, BufferedWriter
from typing import Any, cast

import pyarrow as pa

from redeal._errors import BY_EXIT_STATUS, Error, OutcomeUnknown
from redeal._job import Job, Report

log = logging.getLogger("redeal")


def find_program() -> str:
    """Returns the program that was installed with this package, whether it is on the PATH or not."""
    for file in metadata.files("redeal") or []:
        if file.name == "redeal":
            return str(file.locate())
    raise FileNotFoundError("the redeal package was installed without its program")


class Engine:
    def __init__(self, environment: Mapping[str, str]) -> None:
        # In a session of its own, the process gets no Ctrl-C that was meant for other work.
        self._process = subprocess.Popen(
            [find_program(), "pipe"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        self._requests = cast(BufferedWriter, self._process.stdin)
        self._events = cast(BufferedReader, self._process.stdout)
        # A signal's handler may send while its own thread does.
        self._sending = threading.RLock()
        self._owner = os.getpid()

    def is_of_this_process(self) -> bool:
        """A fork shares the pipes, and must leave them to its parent."""
        return os.getpid() == self._owner

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, kind: str, **fields: Any) -> None:
        line = json.dumps({kind: fields}).encode() + b"\n"
        # If the process has ended, the reader of its events finds that out.
        with self._sending, suppress(BrokenPipeError):
            self._requests.write(line)
            self._requests.flush()

    def ask(self, kind: str, **fields: Any) -> Job:
        """Sends a request, and takes in its events up to the last."""
        self.send(kind, **fields)
        try:
            return self._read_answer()
        except Error:
            raise
        except BaseException:
            # The rest of this answer would be taken for that of the next request.
            self.kill()
            raise

    def _read_answer(self) -> Job:
        reports: list[Report] = []
        parts: list[pa.Table] = []
        while (line := self._events.readline()).endswith(b"\n"):
            match json.loads(line):
                case {"event": "notice", "text": text}:
                    log.warning("%s", text)
                case {"event": "news", "text": text}:
                    log.info("%s", text)
                case {"event": "report", "text": text}:
                    reports.append(Report(**json.loads(text)))
                case {"event": "rows", "bytes": size, "starts_result": starts_result}:
                    stream = self._events.read(size)
                    if len(stream) < size:
                        break
                    if starts_result:
                        parts.clear()
                    parts.append(pa.ipc.open_stream(stream).read_all())
                case {"event": "done", "failure": None}:
                    return Job(reports, pa.concat_tables(parts) if parts else pa.table({}))
                case {"event": "done", "failure": failure}:
                    raise BY_EXIT_STATUS[failure["exit_status"]](failure["message"], failure["hint"], reports)
        raise OutcomeUnknown(
            f"the session's redeal process has ended with status {self._process.wait()}",
            "a write may have committed; look in DESCRIBE HISTORY, or connect and run it again with its job key",
            reports,
        )

    def close(self) -> None:
        """Has the session drop its temporary tables, and waits until its process has ended."""
        if not self.is_of_this_process():
            return
        if self.is_alive():
            with suppress(OutcomeUnknown):
                self.ask("close")
        with suppress(BrokenPipeError):
            self._requests.close()
        self._events.close()
        self._process.wait()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
