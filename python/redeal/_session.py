"""A session, and the function that opens one."""

import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Self

from redeal._engine import Engine, Request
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
        "warehouse": None if warehouse is None else os.path.expanduser(warehouse),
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
        engine.submit("open", flags=flags, progress=bool(progress)).answer.result()
    except BaseException:
        engine.kill()
        engine.close()
        raise
    return Session(engine)


def as_text(name: str, value: object) -> str:
    if value is None:
        raise InvalidInput(f"the value of {name} is None")
    if isinstance(value, bool):
        return str(value).lower()
    return os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)


class Session:
    """Runs scripts, one at a time. Settings, the database and temporary objects last until it is closed."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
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
        if not isinstance(script, str):
            raise InvalidInput("the script must be the text of its statements")
        if not isinstance(job_key, str | None) or job_key == "":
            raise InvalidInput("job_key must be a text that is not empty")
        if seed is not None and (type(seed) is not int or not 0 <= seed < 1 << 64):
            raise InvalidInput("seed must be a whole number from 0 to 2**64 - 1")
        request = self._engine.submit(
            "run",
            script=script,
            variables={name: as_text(name, value) for name, value in (variables or {}).items()},
            job_key=job_key,
            seed=seed,
            working_directory=os.getcwd(),
        )
        try:
            request.answer.exception()
        except BaseException as interruption:
            interruption.add_note(f"redeal: {self._stop(request)}")
            raise
        return request.answer.result()

    def _stop(self, request: Request) -> str:
        """Cancels a script, and says what has become of it. A second interruption ends the session at once."""
        try:
            self._engine.cancel(request)
            error = request.answer.exception()
        except BaseException:
            self._engine.kill()
            raise
        return str(error) if error else "the script got too far to be cancelled, and has succeeded"

    def cancel(self) -> None:
        """Cancels the scripts that run or wait. Another thread or a signal handler may call this."""
        self._engine.cancel_all()

    def close(self) -> None:
        """Cancels any script, drops the session's temporary tables, and ends its process."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
