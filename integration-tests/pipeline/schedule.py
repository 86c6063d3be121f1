"""The week's runs in order, and the tables, views and exports that are compared after the last one."""

from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

SCRIPTS = Path(__file__).resolve().with_name("scripts")
ZONE = "Europe/Berlin"

# The clocks go back on Sunday 26 October, which has 25 hours.
DAYS = [date(2025, 10, 23) + timedelta(days=offset) for offset in range(7)]
CLOCK_CHANGE_DAY = DAYS[3]
# From this day on, the change log of the orders has one more column.
NEW_COLUMN_DAY = DAYS[2]
# On this day, the catalogue gives some costs in cents.
BAD_CATALOGUE_DAY = DAYS[4]
ERASURE_DAY = DAYS[5]


@dataclass(frozen=True)
class Run:
    """One call of `spark-sql -f`. Its name is unique in the week."""

    name: str
    script: Path
    variables: dict[str, str]


@dataclass(frozen=True)
class Export:
    """A folder of text files under the root. The order of its lines counts only if its query sorts them."""

    folder: str
    ordered: bool


def runs(root: Path) -> list[Run]:
    """The runs of the week, for landing files and exports under `root`."""
    week: list[Run] = []

    def add(script: str, **variables: object) -> None:
        values = {name: str(value) for name, value in variables.items()}
        week.append(Run(f"{len(week):02}-{script}", SCRIPTS / f"{script}.sql", values))

    add("00_setup", root=root)
    for day in DAYS:
        # The last night looks further back, to pick up the events that came too late for the other nights.
        lookback = 5 if day == DAYS[-1] else 2
        add("10_land", root=root, dt=day)
        add("20_clean_events", dt=day, lookback=lookback)
        add("30_sessions", dt=day, lookback=lookback)
        add("40_dim_customer", root=root, dt=day)
        add("50_orders_cdc", root=root, dt=day)
        add("60_marts", dt=day)
        add("70_exports", root=root, dt=day)
        add("80_checks", dt=day)
        if day == BAD_CATALOGUE_DAY:
            # The first night wrote version 0 of the catalogue, and each later night wrote one more.
            add("90_backfill", good_version=DAYS.index(day) - 1, from_dt=day - timedelta(days=2), to_dt=day)
        if day == ERASURE_DAY:
            add("91_erasure", root=root, dt=day)
    add("92_maintenance", dt=DAYS[-1], expired_dt=DAYS[0])
    return week


TABLES = [
    "raw.events",
    "raw.payments",
    "dw.countries",
    "dw.dim_customer",
    "dw.events",
    "dw.fx_rates",
    "dw.orders",
    "dw.payments",
    "dw.products",
    "dw.sessions",
    "mart.customer_360",
    "mart.customer_360_old",
    "mart.daily_sales",
    "mart.funnel",
    "mart.search_terms",
    "mart.traffic_hourly",
    "mart.weekly_regions",
    "ops.check_results",
    "ops.erased_customers",
    "ops.rejected_events",
    "ops.restatements",
    "ops.unpaid_orders",
]
VIEWS = ["dw.v_fx_daily", "mart.v_sales_lines", "mart.v_segment_trend"]
EXPORTS = [
    Export("exports/audience", ordered=False),
    *[Export(f"exports/finance/{day}", ordered=True) for day in DAYS],
    *[Export(f"exports/top_products/{day}", ordered=True) for day in DAYS],
]
