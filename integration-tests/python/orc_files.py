"""Random nested rows for redeal to write as ORC, and pyarrow as the reader of the result."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Both are half past one on the 5th of November 2023 in Los Angeles.
SHOWN_TWICE = [1_699_173_000, 1_699_176_600]


def whole(bits):
    """Runs, small steps and outliers each have an encoding of their own."""
    limit = 2 ** (bits - 1)
    return lambda rng: rng.choice([7, 7, rng.randint(-9, 99), rng.randint(-limit, limit - 1), -limit, limit - 1])


def instant(rng):
    seconds = rng.choice([rng.randint(-2 * 10**9, 2 * 10**9), rng.choice([-86_400, 86_400, *SHOWN_TWICE])])
    return EPOCH + timedelta(seconds=seconds, microseconds=rng.choice([0, 1000, rng.randrange(10**6)]))


def decimal(precision, scale):
    limit = 10**precision - 1
    return pa.decimal128(precision, scale), lambda rng: Decimal(
        f"{rng.choice([0, limit, rng.randint(-limit, limit)])}e-{scale}"
    )


FLAT = [
    (pa.bool_(), lambda rng: rng.random() < 0.5),
    *[(pa.type_for_alias(f"int{bits}"), whole(bits)) for bits in [8, 16, 32, 64]],
    *[
        (kind, lambda rng: rng.choice([rng.randint(-999, 999) / 8, float("inf"), float("nan")]))
        for kind in [pa.float32(), pa.float64()]
    ],
    (pa.string(), lambda rng: rng.choice(["", "a", "é \n", "🙂"])),
    (pa.string(), lambda rng: f"{rng.getrandbits(64):x}"),
    (pa.binary(), lambda rng: rng.randbytes(rng.randint(0, 4))),
    (pa.date32(), lambda rng: date(1970, 1, 1) + timedelta(rng.randint(-700_000, 2_000_000))),
    (pa.timestamp("us", "UTC"), instant),
    decimal(9, 2),
    decimal(18, 0),
    decimal(38, 10),
]


def new_type(rng, depth):
    """Returns an Arrow type, and the function that makes a value of it."""
    kind = rng.choice(["flat"] if depth == 0 else ["flat", "array", "map", "struct"])
    if kind == "flat":
        return nullable(*rng.choice(FLAT))
    parts = {f"f{at}": new_type(rng, depth - 1) for at in range(rng.randint(1, 3))}
    item, make = parts["f0"]
    if kind == "array":
        return nullable(pa.list_(item), lambda rng: [make(rng) for _ in range(rng.randint(0, 3))])
    if kind == "map":
        return nullable(
            pa.map_(pa.string(), item), lambda rng: [(key, make(rng)) for key in "xyz"[: rng.randint(0, 3)]]
        )
    fields = pa.struct({name: own for name, (own, _) in parts.items()})
    return nullable(fields, lambda rng: {name: own(rng) for name, (_, own) in parts.items()})


def nullable(kind, make):
    return kind, lambda rng: None if rng.random() < 0.15 else make(rng)


def write_random(seeds):
    """Each folder `in<seed>` has a column of each flat type, and some nested ones."""
    for seed in range(int(seeds)):
        rng, count = random.Random(seed), 11_000 if seed == 0 else 400
        types = [nullable(*flat) for flat in FLAT] + [new_type(rng, 3) for _ in range(6)]
        columns = {f"c{at}": pa.array([make(rng) for _ in range(count)], kind) for at, (kind, make) in enumerate(types)}
        Path(f"in{seed}").mkdir()
        pq.write_table(pa.table({"id": range(count)} | columns), f"in{seed}/0.parquet")


def on_clocks(value, zone):
    """ORC holds a time as the writer's clocks show it."""
    if isinstance(value, dict):
        return {key: on_clocks(item, zone) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [on_clocks(item, zone) for item in value]
    if isinstance(value, datetime):
        return (value.astimezone(zone) if value.tzinfo else value).replace(tzinfo=None).isoformat()
    return repr(value)


def count_equal(*zones):
    """For each seed, the rows of `out<seed>`, which must be those of `in<seed>` in the seed's zone."""
    counts = []
    for seed, zone in enumerate(map(ZoneInfo, zones)):
        written = pa.concat_tables(pyarrow.orc.read_table(file) for file in Path(f"out{seed}").glob("*.orc"))
        pairs = zip(written.sort_by("id").to_pylist(), pq.read_table(f"in{seed}").to_pylist(), strict=True)
        for found, given in pairs:
            for name, value in given.items():
                assert on_clocks(found[name], zone) == on_clocks(value, zone), (seed, found[name], value)
        counts.append(len(written))
    return counts
