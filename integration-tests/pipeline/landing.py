"""Writes a week of a web shop's landing files, which are the same on every call.

Usage: landing.py ROOT
"""

import csv
import gzip
import io
import json
import sys
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Any
from zoneinfo import ZoneInfo

from schedule import BAD_CATALOGUE_DAY, CLOCK_CHANGE_DAY, DAYS, ERASURE_DAY, NEW_COLUMN_DAY, ZONE

Record = dict[str, Any]

SEED = 43
LOCAL = ZoneInfo(ZONE)
UTC = timezone(timedelta(0))
SKUS = [f"SKU-{number:03}" for number in range(1, 25)]
CUSTOMERS = range(1001, 1061)
RATES = {"CHF": Decimal("0.9243"), "GBP": Decimal("0.8712"), "PLN": Decimal("4.2355")}
CURRENCIES = {"DE": "EUR", "AT": "EUR", "FR": "EUR", "NO": "EUR", "CH": "CHF", "GB": "GBP", "PL": "PLN"}

FIRST_NAMES = ["anna", "JÜRGEN", "Zoë", "łukasz", "Élodie", "jean-luc", " Ömer", "美咲"]
LAST_NAMES = ["Muster", "o'example", "GROß", "van der Test", '"Sample" Jr.', "Beispiel, Dr.", "Żółć "]
STREETS = ["Hauptstraße", "Rue de l'Église", "ul. Długa", 'Hof "Zur Linde"', "Mill Lane; rear"]
TITLES = ["Kaffeemühle", " Tasse  groß ", "Pfanne ½ Maß", "Lampe; weiß", "Crème-Schale", "Säge, fein"]
GROUPS = ["KÜCHE > Kochen", "küche > Tisch", "Wohnen > Licht", "garten", "Werkzeug > Holz", None]
SEARCHES = [
    "Tasse",
    " tasse ",
    "KAFFEEMÜHLE",
    "50% off",
    "l'été",
    'pan 11"',
    "🎃 deko",
    "a\\b",
    "two\nlines",
    "",
    "NULL",
]
NOTES = [None, None, None, "", "Bitte klingeln!", "Leave at no. 5,\nthanks", 'Code "1234"', "🐕 im Garten", "a\tb"]
AGENTS = ["Browser/5.0 (X11; Linux)", "Browser/5.0 (Phone) Mobile", "Browser/5.0 (Desktop)", None]
REFERRERS = [None, "", "https://search.example/?q=shop", "https://www.find.example/", "https://blog.example/a", "a b"]
QUERIES = ["", "", "?utm_medium=CPC&utm_campaign=herbst%20sale", "?utm_medium=email&utm_campaign=gr%C3%BCn+2", "#top"]


def write(path: Path, text: str, encoding: str = "utf-8") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    content = text.encode(encoding)
    path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)


def as_lines(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def as_csv(header: str, rows: Sequence[Sequence[object]], separator: str = ",", line_end: str = "\n") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end).writerows([header.split(separator), *rows])
    return text.getvalue()


def instant_on(random: Random, day: date) -> datetime:
    """An instant in UTC on a local day."""
    return datetime.combine(day, time(), LOCAL).astimezone(UTC) + timedelta(seconds=random.randrange(86_400))


def event_time(random: Random, instant: datetime, app_version: str | None) -> str:
    """The time as a client writes it. The old app sends local time, which is ambiguous when the clocks go back."""
    if random.random() < 0.015:
        return random.choice(["", "undefined", "2025-13-01T00:00:00Z", "2031-01-01T00:00:00Z"])
    if app_version == "3.9.1":
        return f"{instant.astimezone(LOCAL):%Y-%m-%d %H:%M:%S}"
    if app_version:
        return str(round(instant.timestamp() * 1000))
    if random.random() < 0.5:
        return instant.astimezone(LOCAL).isoformat(timespec="seconds")
    return instant.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def visit(random: Random, instant: datetime) -> list[tuple[date, Record]]:
    """The events of one visit, each with the local day on which it happened."""
    visitor = random.randrange(90)
    app_version = [None, None, None, "3.9.1", "4.12.0"][visitor % 5]
    agent = "ExampleBot/2.1" if random.random() < 0.03 else random.choice(AGENTS)
    events = []
    for step in range(random.choice([1, 1, 3, 5, 7, 10])):
        kind = random.choice(["page_view", "page_view", "Page-View ", "search", "add_to_cart", "add_to_cart"])
        if step > 3 and random.random() < 0.2:
            kind = "purchase"
        path = random.choice(["/", "/sale/", "/cart", f"/p/{random.choice(SKUS)}"])
        event: Record = {
            "event_id": f"{random.getrandbits(48):012x}" if random.random() > 0.005 else None,
            "ts": event_time(random, instant, app_version),
            "anonymous_id": f"v{visitor:03}" if random.random() > 0.01 else None,
            "customer_id": CUSTOMERS[visitor] if visitor < len(CUSTOMERS) and random.random() < 0.8 else None,
            "type": kind,
            "url": f"https://shop.example{path}{random.choice(QUERIES) if step == 0 else ''}",
            "referrer": random.choice(REFERRERS) if step == 0 else "https://shop.example/",
            "user_agent": agent,
        }
        if app_version:
            event["device"] = {"os": "iOS" if visitor % 2 else "Android", "app_version": app_version}
        if kind == "search":
            event["props"] = {"q": random.choice(SEARCHES), "results": random.choice([0, 3, 12]), "sort": None}
        elif kind == "add_to_cart":
            skus = random.sample(SKUS, random.randrange(3))
            event["items"] = [{"sku": sku, "qty": random.choice([0, 1, 1, 2, 3, None])} for sku in skus]
        elif kind == "purchase":
            event["props"] = {"email": f"c{visitor}@mail.example", "express": random.random() < 0.5}
        events.append((instant.astimezone(LOCAL).date(), event))
        pause = random.choice([0, 4, 20, 45, 90, 300, 900, 1800, 1801])
        instant += timedelta(seconds=pause, milliseconds=random.choice([0, 0, 125]))
    return events


def write_events(random: Random, folder: Path) -> None:
    starts = [instant_on(random, day) for day in DAYS for _ in range(65)]
    # These visits run through the hour that comes twice.
    midnight = datetime.combine(CLOCK_CHANGE_DAY, time(), UTC)
    starts += [midnight + timedelta(minutes=minutes) for minutes in range(-20, 120, 10)]
    arrivals: dict[date, list[str]] = {day: [] for day in DAYS}
    for start in starts:
        delay = random.choice([0] * 20 + [1, 1, 2, 4])
        for day, event in visit(random, start):
            line = json.dumps(event, ensure_ascii=random.random() < 0.5)
            if random.random() < 0.006:
                line = line[: random.randrange(10, 60)]
            delays = [delay, delay + random.randrange(2)] if random.random() < 0.06 else [delay]
            for days in delays:
                arrivals.get(day + timedelta(days=days), []).append(line)
    for day, lines in arrivals.items():
        random.shuffle(lines)
        write(folder / f"dt={day}" / "part-0.json", as_lines(lines[::2]))
        write(folder / f"dt={day}" / "part-1.json.gz", as_lines(lines[1::2]))
        write(folder / f"dt={day}" / "_SUCCESS", "")


def write_products(random: Random, folder: Path) -> None:
    costs = {sku: Decimal(random.randrange(150, 1500)) / 100 for sku in SKUS}
    for night, day in enumerate(DAYS):
        costs[random.choice(SKUS)] += Decimal("0.35")
        rows = []
        # The catalogue grows, and some products are sold before they are in it.
        for index, sku in enumerate(SKUS[: 20 + night // 2]):
            cost = costs[sku] * (100 if day == BAD_CATALOGUE_DAY and index % 2 else 1)
            rows.append(
                [
                    sku if index % 7 else f"{sku.lower()} ",
                    TITLES[index % 6],
                    GROUPS[index * 5 // 3 % 6],
                    f"{cost:,.2f}".translate(str.maketrans(",.", ".,")) if index != 10 else None,
                    ["Neu, Sale", None, "bio,Öko, Sale"][index % 3],
                    "J" if index % 9 else "N",
                ]
            )
        text = as_csv("Artikel-Nr;Bezeichnung;Warengruppe;EK Preis;Tags;Aktiv", rows, ";", "\r\n")
        write(folder / f"{day}.csv", text, "iso-8859-1")


def write_rates(random: Random, folder: Path) -> None:
    for day in DAYS:
        rows = [
            [day, currency, rate + Decimal(random.randrange(-90, 90)) / 10_000]
            if (day, currency) != (DAYS[5], "PLN")
            else [day, currency, "N/A"]
            for currency, rate in RATES.items()
            if day.weekday() < 5
        ]
        write(folder / f"{day}.csv", "# Units for one euro\n" + as_csv("date,currency,rate", rows))


def new_customer(random: Random, customer_id: int) -> Record:
    born = date(1950, 1, 1) + timedelta(days=random.randrange(20_000))
    return {
        "customer_id": customer_id,
        "full_name": f"{random.choice(FIRST_NAMES)} {random.choice(LAST_NAMES)}",
        "email": random.choice([f"c{customer_id}@mail.example"] * 4 + [f" C{customer_id}@Mail.Example", "n/a", None]),
        "address": f"{random.choice(STREETS)} {random.randrange(1, 99)}\n{random.randrange(10_000, 99_999)} Town",
        "country": random.choice(["DE", "DE", "de", "D", "AT", "CH", "FR", "UK", "PL", None]),
        "segment": random.choice(["consumer", "business", "vip", None]),
        "birth_date": random.choice([str(born), str(born), f"{born:%d.%m.%Y}", "0000-00-00", None]),
        "newsletter": random.choice(["yes", "Y", "1", "true", "no", "0", "maybe", None]),
    }


def write_customers(random: Random, folder: Path) -> None:
    customers = {customer_id: new_customer(random, customer_id) for customer_id in CUSTOMERS}
    for day in DAYS:
        changed = list(CUSTOMERS[:48]) if day == DAYS[0] else random.choices(CUSTOMERS, k=16)
        start = datetime.combine(day, time()) - timedelta(days=200 if day == DAYS[0] else 0)
        # No two changes have the same time, and none is in the repeated hour.
        seconds = sorted(random.sample(range(4 * 3600, 86_400), len(changed)))
        rows = []
        for customer_id, second in zip(changed, seconds, strict=True):
            field = random.choice(["segment", "address", "newsletter", "customer_id"])
            customers[customer_id][field] = new_customer(random, customer_id)[field]
            rows.append([*customers[customer_id].values(), start + timedelta(seconds=second)])
        rows += random.sample(rows, 2)
        random.shuffle(rows)
        write(folder / f"{day}.csv", as_csv(",".join([*customers[CUSTOMERS[0]], "updated_at"]), rows))


def new_order(random: Random, order_id: int, day: date) -> Record:
    country = random.choice(["DE", "DE", *CURRENCIES])
    rate = RATES.get(CURRENCIES[country], Decimal(1))
    order: Record = {
        "order_id": order_id,
        "customer_id": random.choice(CUSTOMERS) if random.random() < 0.85 else None,
        "status": random.choice(["pending", "confirmed", "confirmed"]),
        "currency": CURRENCIES[country],
        "ship_country": country,
        "delivery_note": random.choice(NOTES),
        "placed_at": f"{instant_on(random, day):%Y-%m-%dT%H:%M:%SZ}",
        "discount": random.choice([None, None, "5.00", "2.5"]),
        "order_lines": [
            {
                "sku": sku if random.random() < 0.9 else sku.lower(),
                "qty": random.randint(1, 4),
                "unit_price": f"{rate * random.randrange(1500, 9000) / 100:.2f}",
            }
            for sku in random.sample(SKUS, random.randint(1, 3))
        ],
    }
    if day >= NEW_COLUMN_DAY:
        order["coupon_code"] = random.choice([None, "HERBST10", "GRÜN5"])
    return order


def payment(random: Random, order: Record, kind: str, day: date) -> str:
    due = sum(line["qty"] * Decimal(line["unit_price"]) for line in order["order_lines"])
    cents = int((due - Decimal(order["discount"] or 0)) * 100)
    method = random.choice(["card", "CARD ", "Wallet", "invoice", "\\N"])
    card = {"card": {"last4": f"{random.randrange(2000):04}"}} if "card" in method.lower() else {}
    fields = [
        f"pay_{random.getrandbits(32):08x}",
        order["order_id"],
        kind,
        method,
        random.choice([cents] * 12 + [cents // 2, "", "ERR"]),
        f"{instant_on(random, day):%d.%m.%Y %H:%M:%S}",
        random.choice([json.dumps(card | {"risk": random.randrange(100)})] * 6 + ["\\N", "timeout"]),
    ]
    return "|".join(map(str, fields))


def write_orders_and_payments(random: Random, folder: Path) -> None:
    orders: dict[int, Record] = {}
    log: list[str] = []
    settled: list[str] = []
    for night, day in enumerate(DAYS):
        # Each feed repeats a few of the lines that it has delivered before.
        changes = random.sample(log, min(len(log), 4))
        payments = random.sample(settled, min(len(settled), 2))
        created = [new_order(random, 50_000 + night * 100 + number, day) for number in range(35)]
        orders |= {order["order_id"]: order for order in created}
        touched = [orders[order_id] for order_id in random.sample(sorted(orders), 24)]
        operations = [("c", order) for order in created] + [(random.choice("uuuuuuud"), order) for order in touched]
        for op, order in operations:
            if op == "u":
                order["status"] = random.choice(["confirmed", "shipped", "shipped", "shipped", "cancelled"])
            if op == "d":
                del orders[order["order_id"]]
            body = {"order_id": order["order_id"]} if op == "d" else order
            log.append(json.dumps({"op": op, "lsn": 7_000_000_000 + len(log), **body}, ensure_ascii=False))
            changes.append(log[-1])
            if op == "c" and order["status"] == "confirmed" and random.random() < 0.9:
                payments.append(payment(random, order, "CAPTURE", day))
            elif op == "u" and order["status"] == "cancelled":
                payments.append(payment(random, order, "REFUND", day))
        changes += random.sample(changes, 3)
        random.shuffle(changes)
        settled += payments
        write(folder / "orders" / str(day) / "0001.json", as_lines(changes[::2]))
        write(folder / "orders" / str(day) / "0002.json", as_lines(changes[1::2]))
        write(folder / "payments" / f"dt={day}" / "settlement.txt", as_lines([*payments, payments[-1]]))


def generate(root: Path) -> None:
    """Writes all the files of the week under `root/landing`."""
    random = Random(SEED)
    folder = root / "landing"
    write_events(random, folder / "events")
    write_products(random, folder / "products")
    write_rates(random, folder / "fx")
    write_customers(random, folder / "customers")
    write_orders_and_payments(random, folder)
    requests = [
        ["T-01", 1004, "true"],
        ["T-02", 1017, "TRUE"],
        ["T-03", 1017, "true"],
        ["T-04", 1022, "false"],
        ["T-05", 1033, "true"],
        ["T-06", 1040, None],
        ["T-07", 9999, "true"],
    ]
    write(folder / "erasure" / f"{ERASURE_DAY}.csv", as_csv("ticket,customer_id,verified", requests))


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
