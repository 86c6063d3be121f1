"""The `redeal pipe` process that runs a session. `cli/src/pipe.rs` describes its protocol."""

import itertools
import json
import logging
import os
import subprocess
import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from io import BufferedReader, BufferedWriter
from pathlib import Path
from queue import SimpleQueue
from typing import Any, cast

import pyarrow as pa  # type: ignore[import-untyped]

from redeal._errors import BY_EXIT_STATUS, Error, InvalidInput, OutcomeUnknown
from redeal._job import Job, Report

log = logging.getLogger("redeal")


def find_program() -> Path:
    """Returns the program that was installed with this package, whether it is on the PATH or not."""
    recorded = [Path(str(file.locate())) for file in metadata.files("redeal") or [] if file.name == "redeal"]
    # `pip install --target` puts it beside the package, and records another place.
    for program in [*recorded, Path(__file__).parents[1] / "bin" / "redeal"]:
        if program.is_file():
            return program
    raise FileNotFoundError("the redeal package was installed without its program")


@dataclass
class Request:
    kind: str
    number: int
    fields: Mapping[str, object]
    answer: Future[Job] = field(default_factory=Future)


class Engine:
    """Makes one request at a time, on a thread of its own. In the main thread, a signal could tear a message apart."""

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
        # A signal's handler may take this lock while its own thread holds it.
        self._lock = threading.RLock()
        self._queue: SimpleQueue[Request] = SimpleQueue()
        self._numbers = itertools.count()
        self._unanswered: dict[int, Request] = {}
        self._is_closed = False
        self._is_inherited = False
        ENGINES.add(self)
        threading.Thread(target=self._serve, name="redeal", daemon=True).start()

    def submit(self, kind: str, **fields: object) -> Request:
        if self._is_inherited:
            raise InvalidInput("the session belongs to the process that this one was forked from", "connect again")
        with self._lock:
            if self._is_closed:
                raise InvalidInput("the session is closed", "connect again")
            self._is_closed = kind == "close"
            request = Request(kind, next(self._numbers), fields)
            self._unanswered[request.number] = request
            self._queue.put(request)
        return request

    def cancel(self, request: Request) -> None:
        """Cancels a request that runs, or one that waits for its turn as soon as that comes."""
        self._send("cancel", {"number": request.number})

    def cancel_all(self) -> None:
        if not self._is_inherited:
            for request in list(self._unanswered.values()):
                self.cancel(request)

    def close(self) -> None:
        """Cancels what runs, has the session drop its temporary tables, and waits until its process has ended."""
        self.cancel_all()
        with suppress(Error):
            self.submit("close").answer.result()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def disown(self) -> None:
        """Lets go of the pipes in a forked process, so that the engine notices when the parent dies."""
        self._is_inherited = True
        with open(os.devnull, "r+b") as nothing:
            for pipe in [self._requests, self._events]:
                with suppress(ValueError):
                    os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)

    def _serve(self) -> None:
        while (request := self._queue.get()).kind != "close":
            self._answer(request)
            # Its result may be large.
            del request
        self._answer(request)
        with self._lock, suppress(BrokenPipeError):
            self._requests.close()
        self._events.close()

    def _answer(self, request: Request) -> None:
        try:
            if self._process.poll() is not None:
                raise InvalidInput("the session is closed, since its process has ended", "connect again")
            self._send(request.kind, {"number": request.number, **request.fields})
            job = self._read_events()
            if request.kind == "close":
                self._process.wait()
            request.answer.set_result(job)
        except Error as error:
            request.answer.set_exception(error)
        except BaseException as error:
            # The rest of this answer would be taken for that of the next request.
            self.kill()
            request.answer.set_exception(error)
        del self._unanswered[request.number]

    def _send(self, kind: str, fields: Mapping[str, Any]) -> None:
        line = json.dumps({kind: fields}).encode() + b"\n"
        # If the process has ended, the reader of its events finds that out.
        with self._lock, suppress(BrokenPipeError):
            if not self._requests.closed:
                self._requests.write(line)
                self._requests.flush()

    def _read_events(self) -> Job:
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


ENGINES: weakref.WeakSet[Engine] = weakref.WeakSet()


def disown_engines() -> None:
    for engine in ENGINES:
        engine.disown()


os.register_at_fork(after_in_child=disown_engines)
