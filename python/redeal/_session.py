"""A session, and the function that opens one."""

import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from redeal._engine import Engine
from redeal._errors import InvalidInput
from redeal._job import Job


def connect(
    warehouse: str | os.PathLike[str] | None = None,
    *,
    coordinator: str | Sequence[str] | None = None,
    token: str | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    metastore: str | None = None,
    database: str | None = None,
    settings: Mapping[str, object] | None = None,
    slots: int | None = None,
    memory: int | str | None = None,
    scratch: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> "Session":
    """Opens a session on a warehouse, or on the cluster of some coordinators.

    The arguments mean what the flags of `redeal sql` mean. One that is left out is taken from its `REDEAL_` variable.
    """
    if coordinator is not None and not coordinator:
        raise InvalidInput("the coordinator is empty")
    if warehouse is not None and coordinator is not None:
        raise InvalidInput("give a warehouse or a coordinator, not both", "a cluster uses its coordinator's warehouse")
    environment = dict(os.environ)
    if warehouse is not None:
        environment.pop("REDEAL_COORDINATOR", None)
    if token is not None:
        environment["REDEAL_TOKEN"] = token
    options = {
        "warehouse": warehouse,
        "coordinator": coordinator if coordinator is None or isinstance(coordinator, str) else ",".join(coordinator),
        "tls-ca": tls_ca,
        "metastore": metastore,
        "database": database,
        "slots": slots,
        "memory": memory,
        "scratch": scratch,
    }
    flags = [f"--{name}={as_text(name, value)}" for name, value in options.items() if value is not None]
    flags += [f"--set={name}={as_text(name, value)}" for name, value in (settings or {}).items()]

    engine = Engine(environment)
    try:
        engine.ask("open", flags=flags, progress=progress)
    except BaseException:
        engine.kill()
        raise
    return Session(engine)


def as_text(name: str, value: object) -> str:
    if value is None:
        raise InvalidInput(f"the value of {name} is None")
    if isinstance(value, bool):
        return str(value).lower()
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


class Session:
    """Runs scripts, one at a time. Settings, the database and temporary objects last until it is closed."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # A signal's exception arises in the main thread. There it could tear a message apart.
        self._reader = ThreadPoolExecutor(max_workers=1, thread_name_prefix="redeal")
        self._turn = threading.Lock()
        self._calls = 0
        self._finalizer = weakref.finalize(self, engine.close)

    def sql(
        self,
        script: str,
        *,
        variables: Mapping[str, object] | None = None,
        job_key: str | None = None,
        seed: int | None = None,
    ) -> Job:
        """Runs one or more statements, and returns when the last has ended.

        Each variable replaces `${name}` as text. With a `job_key`, a script that runs again commits nothing twice.
        """
        if not self._engine.is_of_this_process():
            raise InvalidInput("the session belongs to the process that this one was forked from", "connect again")
        texts = {name: as_text(name, value) for name, value in (variables or {}).items()}
        with self._turn:
            if not self._finalizer.alive or not self._engine.is_alive():
                raise InvalidInput("the session is closed", "connect again")
            self._calls += 1
            call = self._reader.submit(
                self._engine.ask,
                "run",
                number=self._calls,
                script=script,
                variables=texts,
                job_key=job_key,
                seed=seed,
                working_directory=os.getcwd(),
            )
            try:
                call.exception()
            except BaseException as interruption:
                interruption.add_note(f"redeal: {self._stop(call)}")
                raise
            return call.result()

    def _stop(self, call: Future[Job]) -> str:
        """Cancels a call, and says what has become of it. A second interruption ends the session at once."""
        try:
            self.cancel()
            error = call.exception()
        except BaseException:
            self._engine.kill()
            raise
        return str(error) if error else "the script got too far to be cancelled, and has succeeded"

    def cancel(self) -> None:
        """Cancels the running script, if there is one. Another thread or a signal handler may call this."""
        if self._finalizer.alive and self._engine.is_of_this_process():
            self._engine.send("cancel", number=self._calls)

    def close(self) -> None:
        """Waits for the running script, drops the session's temporary tables, and ends its process."""
        with self._turn:
            self._reader.shutdown()
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
