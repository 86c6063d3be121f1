//! The worked example, `examples/merge_partitions.sql`.

use redeal_common::Phase;

use super::lines;
use crate::harness::{Process, Sandbox};

const SCRIPT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../examples/merge_partitions.sql"
);
/// The position of the script's overwrite among its jobs.
const OVERWRITE: u32 = 8;

/// Each night brings 100 new bookings for two days, and repeats 50 of the night before.
fn deliver(sandbox: &Sandbox, night: u32) {
    sandbox.sql(&format!(
        "CREATE TABLE IF NOT EXISTS arrivals
           (booking_id bigint, guest string, price decimal(8, 2), local_date date, brand string) PARTITIONED BY (arrived date);
         INSERT INTO arrivals PARTITION (arrived = DATE '2026-03-01' + {night})
         SELECT id, concat('guest-', id), id / 4, DATE '2026-03-01' + int(id DIV 50), elt(int(1 + id % 2), 'hotels', 'cars')
         FROM range(greatest(100 * {night} - 50, 0), 100 * {night} + 100)"
    ));
}

fn start(sandbox: &Sandbox, key: &str) -> Process {
    sandbox.start(&[
        "sql",
        "-f",
        SCRIPT,
        "--job-key",
        key,
        "--report",
        "report.jsonl",
    ])
}

fn totals(sandbox: &Sandbox) -> Vec<String> {
    let counts = "SELECT count(*), count(DISTINCT booking_id), (SELECT count(*) FROM merged_arrivals) FROM bookings";
    lines(sandbox, counts)
}

#[test]
fn each_night_merges_its_new_partitions_once() {
    let mut sandbox = Sandbox::new();
    deliver(&sandbox, 0);
    deliver(&sandbox, 1);
    sandbox.start(&["check", "-f", SCRIPT]).wait().succeeded();
    start(&sandbox, "first").wait().succeeded();
    assert_eq!(totals(&sandbox), ["200,200,2"]);

    deliver(&sandbox, 2);
    sandbox.allow_gates();
    sandbox.hold(Phase::Record, OVERWRITE);
    let mut killed = start(&sandbox, "second");
    sandbox.wait_until_held(Phase::Record, &mut killed);
    killed.kill();
    sandbox.release(Phase::Record);
    assert_eq!(totals(&sandbox), ["300,300,2"]);
    deliver(&sandbox, 3);
    start(&sandbox, "second").wait().succeeded();
    assert_eq!(totals(&sandbox), ["300,300,3"]);

    let before = sandbox.reports().len();
    start(&sandbox, "third").wait().succeeded();
    assert_eq!(
        sandbox.reports()[before + OVERWRITE as usize]["rows_written"],
        150
    );
    start(&sandbox, "nothing is new").wait().succeeded();
    assert_eq!(totals(&sandbox), ["400,400,4"]);
}

#[test]
fn rows_without_a_brand_or_a_day_are_kept() {
    let sandbox = Sandbox::new();
    deliver(&sandbox, 0);
    for night in [1, 2] {
        sandbox.sql(&format!(
            "INSERT INTO arrivals VALUES (-{night}, 'a', 1, DATE '2026-01-01', '', DATE '2026-03-01' + {night}),
               (-1{night}, 'b', 1, NULL, NULL, NULL)"
        ));
        start(&sandbox, &format!("night {night}"))
            .wait()
            .succeeded();
    }
    let odd = "SELECT booking_id FROM bookings WHERE booking_id < 0 ORDER BY 1";
    assert_eq!(lines(&sandbox, odd), ["-12", "-11", "-2", "-1"]);
}
