//! The marks in Parquet and ORC footers that change what the values mean. `fixtures/files/SOURCE.txt`
//! says where the files are from.

use std::fs;

use serde_json::{Value, json};

use crate::harness::Sandbox;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/files");

/// A fixture as a statement names it.
fn file(name: &str) -> String {
    let (_, format) = name.rsplit_once('.').unwrap();
    format!("{format}.`{FIXTURES}/{name}`")
}

/// The one value of each row that the statements give.
pub fn values(sandbox: &Sandbox, sql: &str) -> Value {
    let only = |row: &Value| row.as_object().unwrap().values().next().unwrap().clone();
    sandbox.sql(sql).iter().map(only).collect()
}

#[test]
fn old_dates_and_times_are_what_spark_reads_in_the_same_zone() {
    let answers = fs::read(format!("{FIXTURES}/made/answers.json")).unwrap();
    let answers: Vec<Value> = serde_json::from_slice(&answers).unwrap();
    assert_eq!(answers.len(), 16);
    let sandbox = Sandbox::new();
    for answer in answers {
        let name = answer["file"].as_str().unwrap();
        let zone = answer["zone"].as_str().unwrap();
        let rows = sandbox.sql(&format!(
            "SET redeal.timezone={zone};
             SELECT CAST(d AS STRING) d, unix_micros(ts) micros, CAST(s AS STRING) s, CAST(m AS STRING) m
             FROM {} ORDER BY id",
            file(&format!("made/{name}"))
        ));
        assert_eq!(json!(rows), answer["rows"], "{name} in {zone}");
    }
}

#[test]
fn sparks_default_orc_keeps_its_dates_through_a_copy() {
    let sandbox = Sandbox::new();
    let copied = values(
        &sandbox,
        &format!(
            "SET redeal.timezone=Asia/Tokyo; CREATE TABLE t AS SELECT * FROM {};
             SELECT concat(d, ' / ', ts) FROM t ORDER BY id",
            file("spark_old_dates.orc")
        ),
    );
    let days = [
        "0001-01-01",
        "1500-06-15",
        "1899-12-30",
        "2024-02-29",
        "9999-12-31",
    ];
    assert_eq!(
        copied,
        json!(days.map(|day| format!("{day} / {day} 00:00:00")))
    );
}

#[test]
fn statistics_in_the_julian_calendar_hide_no_row() {
    let sandbox = Sandbox::new();
    // 1500-06-15 is stored as the number of 1500-06-25, and 0001-01-01 as that of 0000-12-30.
    let cases = [
        ("made/hive_julian.parquet", "d = DATE '1500-06-15'"),
        ("made/hive_julian.parquet", "d < DATE '1500-06-16'"),
        ("spark_old_dates.orc", "d = DATE '1500-06-15'"),
        ("made/legacy_micros.parquet", "s.d = DATE '0001-01-01'"),
        (
            "made/legacy_micros.parquet",
            "ts = TIMESTAMP '0001-01-01 00:00:00'",
        ),
        (
            "made/legacy_millis.parquet",
            "ts = TIMESTAMP '1000-03-01 23:59:59.999'",
        ),
        ("made/year_1500.orc", "d = DATE '1500-06-15'"),
        ("made/year_1500.parquet", "d = DATE '1500-06-15'"),
        (
            "made/year_1500.parquet",
            "ts < TIMESTAMP '1500-06-16 00:00:00'",
        ),
    ];
    for (name, filter) in cases {
        let count = format!(
            "SET redeal.timezone=America/Los_Angeles; SELECT count(*) FROM {} WHERE {filter}",
            file(name)
        );
        assert_eq!(values(&sandbox, &count), json!([1]), "{name}: {filter}");
    }
}

#[test]
fn only_a_marked_file_or_javas_orc_is_rebased() {
    let sandbox = Sandbox::new();
    for (name, day) in [
        ("made/hive_julian.parquet", "1500-06-15"),
        ("made/unmarked.parquet", "1500-06-25"),
        ("made/unmarked.orc", "1500-06-25"),
    ] {
        let read = values(
            &sandbox,
            &format!("SELECT concat(d, ' / ', ts) FROM {}", file(name)),
        );
        assert_eq!(read, json!([format!("{day} / {day} 00:00:00")]), "{name}");
    }
}

#[test]
fn orc_timestamps_are_the_times_on_their_writers_clocks() {
    let sandbox = Sandbox::new();
    let cases = [
        (
            "spark_zone_gmt8.orc",
            "timestamp",
            &["2024-01-15 12:00:00", "2024-07-15 12:00:00.123456"][..],
        ),
        (
            "spark_shanghai_1900.orc",
            "timestamp",
            &["1900-01-01 00:00:00"],
        ),
        ("spark_ntz.orc", "timestamp_ntz", &["2024-07-01 12:00:00"]),
    ];
    for zone in ["UTC", "Asia/Shanghai", "America/Los_Angeles"] {
        for (name, data_type, times) in cases {
            let sql = format!(
                "SET redeal.timezone={zone}; SELECT concat(typeof(ts), ' ', ts) FROM {}",
                file(name)
            );
            let expected: Vec<_> = times
                .iter()
                .map(|time| format!("{data_type} {time}"))
                .collect();
            assert_eq!(values(&sandbox, &sql), json!(expected), "{name} in {zone}");
        }
    }
    let declared = format!(
        "SET redeal.timezone=Asia/Tokyo; SELECT string(ts) FROM {} OPTIONS (schema 'ts timestamp_ntz') LIMIT 1",
        file("spark_zone_gmt8.orc")
    );
    assert_eq!(values(&sandbox, &declared), json!(["2024-01-15 12:00:00"]));
}

#[test]
fn times_before_1970_in_pyarrows_orc_keep_their_fractions() {
    let sandbox = Sandbox::new();
    let files = sandbox.python("early_times.write", &[]);
    assert_eq!(files.as_array().unwrap().len(), 4);
    let read = |source: &str| {
        sandbox.sql(&format!(
            "SET redeal.dropNanoseconds=true;
             SELECT unix_micros(t) t, unix_micros(instant) instant, string(s.amount) amount,
                    transform(s.times, t -> unix_micros(t)) times
             FROM {source} ORDER BY id"
        ))
    };
    let expected = read("parquet.`early.parquet`");
    assert_eq!(expected.len(), 3000);
    for name in files.as_array().unwrap() {
        let found = read(&format!("orc.`{}`", name.as_str().unwrap()));
        assert!(found == expected, "{name}");
    }
}

#[test]
fn an_orc_char_is_padded_unless_it_is_declared_as_a_string() {
    let sandbox = Sandbox::new();
    let read = |options: &str| {
        let name = file("hive_char.orc");
        values(
            &sandbox,
            &format!("SELECT concat(c, '|', c = 'ab') FROM {name} {options}"),
        )
    };
    assert_eq!(
        read(""),
        json!(["ab   |true", "abcde|false", "     |false"])
    );
    assert_eq!(
        read("OPTIONS (schema 'c string')"),
        json!(["ab|true", "abcde|false", "|false"])
    );
}

#[test]
fn integers_that_spark_has_marked_get_their_types() {
    let sandbox = Sandbox::new();
    for name in ["made/types.orc", "made/types.parquet"] {
        let name = file(name);
        let rows = sandbox.sql(&format!(
            "SELECT string(months) months, string(span) span, typeof(s) type, string(s) s FROM {name};
             SELECT * FROM {name} OPTIONS (schema 'months int, span bigint')"
        ));
        let expected = json!([
            {"months": "INTERVAL '1-2' YEAR TO MONTH", "span": "INTERVAL '1 02:03:04.5' DAY TO SECOND",
             "type": "struct<at:array<timestamp_ntz>>", "s": "{[1500-06-15 12:00:00]}"},
            {"months": 14, "span": 93_784_500_000_i64},
        ]);
        assert_eq!(json!(rows), expected, "{name}");
    }
}

#[test]
fn hadoops_lz4_pages_are_read_whatever_their_size() {
    let sandbox = Sandbox::new();
    for (name, texts) in [
        ("spark_lz4_large_page.parquet", 400),
        ("made/lz4_v2.parquet", 342),
    ] {
        let rows = sandbox.sql(&format!(
            "SELECT count(*) n, count_if(text = concat(repeat('x', 1000), id)) texts FROM {} AS t(id, text)",
            file(name)
        ));
        assert_eq!(rows, [json!({"n": 400, "texts": texts})], "{name}");
    }
}

#[test]
fn a_sound_file_that_cannot_be_read_is_refused_by_name_and_not_called_damaged() {
    let sandbox = Sandbox::new();
    // The second field of the postscript is the codec, and Brotli has the number 6.
    let mut bytes = fs::read(format!("{FIXTURES}/made/unmarked.orc")).unwrap();
    let codec = bytes.windows(3).rposition(|three| three == [0x10, 0, 0x18]);
    bytes[codec.unwrap() + 1] = 6;
    fs::write(sandbox.path("brotli.orc"), bytes).unwrap();
    fs::write(
        sandbox.path("list"),
        format!("{FIXTURES}/made/encrypted_footer.parquet"),
    )
    .unwrap();

    let cases = [
        (
            "*",
            file("made/encrypted_footer.parquet"),
            1,
            "is encrypted",
        ),
        ("*", "manifest.`list`".into(), 1, "is encrypted"),
        (
            "*",
            file("made/encrypted_column.parquet"),
            1,
            "has encrypted columns",
        ),
        ("*", file("made/encrypted.orc"), 1, "`secret` is encrypted"),
        (
            "id",
            file("made/encrypted.orc") + " WHERE secret = 7",
            1,
            "`secret` is encrypted",
        ),
        ("*", file("made/summary.parquet"), 1, "only a summary"),
        ("*", file("made/acid.orc"), 2, "Hive ACID"),
        ("*", "orc.`brotli.orc`".into(), 1, "Brotli"),
        ("anything", file("made/types.parquet"), 1, "VARIANT"),
        (
            "span",
            file("made/types.parquet") + " WHERE folded = 'A'",
            1,
            "collation",
        ),
    ];
    for (columns, source, status, cause) in cases {
        let outcome = sandbox.try_sql(&format!("SELECT {columns} FROM {source}"));
        outcome.failed(status, &[cause]);
        assert!(!outcome.stderr.contains("damaged"), "{}", outcome.stderr);
    }
    for name in ["made/encrypted_column.parquet", "made/encrypted.orc"] {
        let ids = values(&sandbox, &format!("SELECT id FROM {}", file(name)));
        assert_eq!(ids, json!([7]), "{name}");
    }
}

#[test]
fn nanoseconds_are_dropped_only_on_request() {
    let sandbox = Sandbox::new();
    let dropped = json!(["1969-12-30 23:59:59.999999"]);
    for name in ["nanos_int96.parquet", "nanos_int64.parquet", "nanos.orc"] {
        let source = file(&format!("made/{name}"));
        let declared = format!("{source} OPTIONS (schema 't timestamp')");
        for query in [
            format!("SELECT count(DISTINCT t) FROM {source}"),
            format!("SELECT array_distinct(list) FROM {source}"),
            format!("SELECT DISTINCT t FROM {declared}"),
            format!("CREATE TABLE lossy AS SELECT DISTINCT * FROM {source}"),
        ] {
            let parts = [
                "nanoseconds of 1969-12-30 23:59:59.999999001",
                "redeal.dropNanoseconds",
            ];
            sandbox.try_sql(&query).failed(1, &parts);
        }
        for query in [
            format!(
                "SET redeal.dropNanoseconds=true; SELECT string(t) FROM (SELECT DISTINCT * FROM {source})"
            ),
            format!("SET redeal.dropNanoseconds=true; SELECT DISTINCT string(t) FROM {declared}"),
            format!(
                "SELECT string(t) FROM (SELECT DISTINCT * FROM {source} OPTIONS (nanoseconds 'drop'))"
            ),
            format!(
                "SELECT DISTINCT string(CAST(t AS TIMESTAMP)) FROM {source} OPTIONS (nanoseconds true)"
            ),
        ] {
            assert_eq!(values(&sandbox, &query), dropped, "{query}");
        }
        let kept = format!("SELECT DISTINCT t FROM {source} OPTIONS (nanoseconds true)");
        assert_eq!(sandbox.sql(&kept).len(), 3, "{name}");
    }

    fs::write(sandbox.path("t.csv"), "t\n1969-12-30 23:59:59.999999001\n").unwrap();
    let text = "SELECT string(t) FROM csv.`t.csv` OPTIONS (schema 't timestamp', header true)";
    sandbox.try_sql(text).failed(1, &["59.999999001"]);
    let dropping = format!("SET redeal.dropNanoseconds=true; {text}");
    assert_eq!(values(&sandbox, &dropping), dropped);
}

#[test]
fn the_setting_drops_the_nanoseconds_of_a_table_which_takes_no_options() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("t")).unwrap();
    fs::copy(
        format!("{FIXTURES}/made/nanos_int96.parquet"),
        sandbox.path("t/a"),
    )
    .unwrap();
    sandbox.sql("CONVERT TO DELTA parquet.`t`");
    let distinct = "SELECT DISTINCT t FROM delta.`t`";
    sandbox.try_sql(distinct).failed(1, &["nanoseconds"]);
    let rows = sandbox.sql(&format!("SET redeal.dropNanoseconds=true; {distinct}"));
    assert_eq!(rows.len(), 1);
}

#[test]
fn what_duckdb_writes_beyond_redeals_types_and_libraries_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.python("write_with_duckdb", &[]);
    for (query, cause) in [
        (
            "SELECT i FROM parquet.`interval.parquet`",
            "column `i` is a Parquet INTERVAL",
        ),
        ("SELECT * FROM parquet.`v2.parquet`", "PARQUET_VERSION v2"),
        ("SELECT d FROM parquet.`infinite.parquet`", "2147483647"),
        (
            "SELECT t FROM parquet.`infinite.parquet`",
            "9223372036854775807",
        ),
    ] {
        let outcome = sandbox.try_sql(query);
        outcome.failed(1, &[cause]);
        assert!(!outcome.stderr.contains("damaged"), "{outcome:?}");
    }
}
