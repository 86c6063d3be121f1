//! CSV, Hive text and JSON, as people and programs save them.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Outcome, Sandbox};

const CSV: &str = "id,name,zip,price,day\n1,\"Zoë, \"\"Z\"\"\",01234,1234.5,2026-01-02\n2,\"two\nlines\",99501,,2026-03-15\n";

fn expected() -> Vec<Value> {
    vec![
        json!({"id": 1, "name": "Zoë, \"Z\"", "zip": "01234", "price": 1234.5, "day": "2026-01-02"}),
        json!({"id": 2, "name": "two\nlines", "zip": "99501", "price": null, "day": "2026-03-15"}),
    ]
}

fn read(format: &str, bytes: impl AsRef<[u8]>, options: &str) -> Outcome {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("in"), bytes).unwrap();
    let options = if options.is_empty() {
        String::new()
    } else {
        format!("OPTIONS ({options})")
    };
    sandbox.try_sql(&format!("SELECT * FROM {format}.`in` {options}"))
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn a_csv_file_gives_the_same_rows_however_it_was_saved() {
    let with_line_end = |end: &str| {
        CSV.replace("two\n", "\0")
            .replace('\n', end)
            .replace('\0', "two\n")
    };
    let with_delimiter = |delimiter: &str| {
        CSV.replace(',', delimiter)
            .replace(&format!("Zoë{delimiter}"), "Zoë,")
    };
    let variants: Vec<(Vec<u8>, &str)> = vec![
        (CSV.into(), ""),
        (format!("\u{feff}{CSV}").into(), ""),
        (
            utf16(
                &format!("\u{feff}{}", with_delimiter("\t")),
                u16::to_le_bytes,
            ),
            "",
        ),
        (utf16(CSV, u16::to_be_bytes), ""),
        (
            CSV.chars().map(|c| c as u8).collect(),
            "encoding 'windows-1252'",
        ),
        (with_line_end("\r\n").into(), ""),
        (with_line_end("\r").into(), ""),
        (with_line_end("\n\n  \n,,,,\n").into(), ""),
        (with_line_end(",\n").into(), ""),
        (CSV.trim_end().into(), ""),
        (CSV.replace("\"\"Z\"\"", "\\\"Z\\\"").into(), ""),
        (with_delimiter(", ").into(), ""),
        (with_delimiter("|").into(), ""),
        (with_delimiter("||").into(), "delimiter '||'"),
        (with_delimiter(";").replace("4.5", "4,5").into(), ""),
        (
            with_delimiter(";").replace("1234.5", "1.234,5").into(),
            "decimal ',', thousands '.'",
        ),
        (format!("sep=;\n{}", with_delimiter(";")).into(), ""),
        (format!("Sales, first quarter\n\n{CSV}").into(), ""),
        (format!("Sales,,,,\n,,,,\n{CSV}").into(), ""),
        (format!("# Exported today\n# by hand\n{CSV}").into(), ""),
        (format!("a,b,c,d,e\n{CSV}").into(), "skipRows 1"),
        (
            CSV.replace("2026-01-02", "02/01/2026")
                .replace("2026-03-15", "15/03/2026")
                .into(),
            "dateFormat = 'dd/MM/yyyy'",
        ),
        (CSV.replace(",,", ",NA,").into(), "nullValue 'NA'"),
        (
            CSV.split_once('\n').unwrap().1.into(),
            "schema 'id int, name string, zip string, price double, day date'",
        ),
    ];
    for (bytes, options) in variants {
        assert_eq!(
            read("csv", &bytes, options).rows(),
            expected(),
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn a_column_gets_the_type_that_loses_nothing() {
    let sandbox = Sandbox::new();
    let columns = [
        ("1", "-9223372036854775808", "bigint"),
        ("1", "9223372036854775808", "decimal(38,0)"),
        ("1", "0.30000000000000004", "double"),
        ("0.5", "9007199254740993", "decimal(38,1)"),
        ("1e-3", "NaN", "double"),
        ("1", "007", "string"),
        ("1", "+4930", "string"),
        ("TRUE", "false", "boolean"),
        ("2026-01-02", "2026-01-02T03:04:05+01:00", "timestamp"),
        (
            "2026-01-02 03:04",
            "2026-01-02 03:04:05.123456789",
            "string",
        ),
        ("2026-01-02", "2026-02-30", "string"),
    ];
    let line =
        |cell: &dyn Fn(usize) -> String| (0..columns.len()).map(cell).collect::<Vec<_>>().join(",");
    let lines = [
        line(&|at| format!("c{at}")),
        line(&|at| columns[at].0.into()),
        line(&|at| columns[at].1.into()),
    ];
    fs::write(sandbox.path("in.csv"), lines.join("\n")).unwrap();
    let types: Vec<_> = sandbox
        .sql("DESCRIBE csv.`in.csv`")
        .iter()
        .map(|column| column["data_type"].clone())
        .collect();
    assert_eq!(types, columns.map(|column| column.2));
    let last = sandbox
        .sql("SELECT string(c1) AS c1, string(c3) AS c3, c8 FROM csv.`in.csv` LIMIT 1 OFFSET 1");
    assert_eq!(
        last,
        [
            json!({"c1": "9223372036854775808", "c3": "9007199254740993.0", "c8": "2026-01-02T02:04:05Z"})
        ]
    );
    assert_eq!(
        read("csv", "a,b\n\"\",1\n,2\n", "").rows(),
        [json!({"a": "", "b": 1}), json!({"a": null, "b": 2})]
    );
}

#[test]
fn what_is_assumed_about_a_file_is_said() {
    let cases = [
        (
            "name,city\nAnn,Paris\n",
            "'name,city' is taken for the header",
        ),
        ("1,Ann\n2,Bob\n", "'1,Ann' is taken for a row"),
        ("Sales\n\na,b\n1,2\n", "above the header are left out"),
        ("a,b\n1,2\n,\n", "rows without any value"),
        ("a,b\nx,1\nTotal,1\n", "looks like a total"),
        (
            "a,b\n1,2\n3,n/a\n4,5\n",
            "`b` is read as STRING because of 'n/a'",
        ),
        ("a,b\n1,01/02/2026\n", "dateFormat"),
        ("a;b\n1;1.234\n", "`b` is read as STRING because of '1.234'"),
    ];
    for (text, notice) in cases {
        read("csv", text, "").failed(0, &[notice]);
    }
    assert_eq!(read("csv", CSV, "").stderr, "");
}

#[test]
fn a_bad_record_is_an_error_with_its_place() {
    let deep = format!("{{\"a\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let cases: [(_, &[u8], _, &[&str]); 22] = [
        (
            "csv",
            b"a,b\n1,2\n3\n",
            "",
            &["in, line 3, column 2", "has 1 fields, but the header has 2"],
        ),
        (
            "csv",
            b"a,b\n1,2,3\n4,5,6\n",
            "",
            &["line 2, column 3", "has 3 fields"],
        ),
        (
            "csv",
            b"a,b\n\"x\ny\",2\n3,\"open\n4,5\n",
            "",
            &["line 4, column 2", "never closed"],
        ),
        (
            "csv",
            b"a,b\n1,\"x\"y\n",
            "",
            &["line 2, column 2", "follows a closing quote"],
        ),
        (
            "csv",
            b"a,b\n1,caf\xe9\n",
            "",
            &["line 2, column 2", "not UTF-8", "encoding"],
        ),
        (
            "csv",
            b"\xff\xfea\0\n\0\0\xd8\n\0",
            "",
            &["line 2", "not UTF-16LE"],
        ),
        ("csv", b"a,A\n1,2\n", "", &["line 1, column 2", "`A` twice"]),
        (
            "csv",
            b"a,b\n1,2\na,b\n",
            "",
            &["line 3", "header is repeated"],
        ),
        ("csv", b"a,b;c\n1,2;3\n", "", &["could be ',' or ';'"]),
        ("csv", b"id,2025\n1,2\n", "", &["a header or a row"]),
        (
            "csv",
            b"a,b\n1,300\n",
            "schema 'a int, b tinyint'",
            &["line 2, column 2", "`b`: '300'", "TINYINT"],
        ),
        (
            "csv",
            b"a,b\n1,1.234\n",
            "schema 'a int, b decimal(9,2)'",
            &["'1.234'"],
        ),
        (
            "csv",
            b"b,x\n1,2\n",
            "schema 'a int, b int'",
            &["neither by name nor by position"],
        ),
        ("csv", b"PK\x03\x04", "", &["a workbook"]),
        (
            "csv",
            b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b",
            "",
            &["truncated or damaged"],
        ),
        (
            "json",
            b"{\"a\": 1}\n{\"a\": 2,}\n",
            "",
            &["line 2, column 9", "not JSON"],
        ),
        (
            "json",
            b"{\"a\": 1}\n{\"a\": ",
            "",
            &["line 2, column 1", "never ends"],
        ),
        ("json", b"[{\"a\": 1},\n", "", &["never closed"]),
        (
            "json",
            b"{\"a\": 1}\n5\n",
            "",
            &["line 2", "each row is a JSON object"],
        ),
        ("json", b"{\"a\": 1, \"A\": 2}", "", &["`A`", "twice"]),
        (
            "json",
            b"{\"s\": {\"n\": 1.5}}",
            "schema 's struct<n: int>'",
            &["line 1, column 13", "`s`: `n`: '1.5'"],
        ),
        ("json", deep.as_bytes(), "", &["nested over 32 deep"]),
    ];
    for (format, bytes, options, parts) in cases {
        read(format, bytes, options).failed(1, parts);
    }
    read("csv", format!("a,b\n1,\"{}", "x".repeat(65 << 20)), "")
        .failed(1, &["line 2", "longer than 64 MB"]);
    read("csv", "a\n", "mode 'DROPMALFORMED'")
        .failed(2, &["DROPMALFORMED, which would lose records"]);
}

#[test]
fn json_gives_the_same_rows_as_lines_an_array_or_indented() {
    let lines = [
        "{\"id\": 1, \"s\": {\"a\": [1, null]}, \"any\": 5}",
        "{\"any\": {\"k\": \"\\u00e9\"}, \"S\": {\"b\": 2.5}, \"ID\": 9007199254740993}",
    ];
    let expected = [
        json!({"id": 1, "s": {"a": [1, null], "b": null}, "any": "5"}),
        json!({"id": 9007199254740993_u64, "s": {"a": null, "b": 2.5}, "any": "{\"k\": \"\\u00e9\"}"}),
    ];
    let array = format!("\u{feff}[\r\n{}\r\n]\r\n", lines.join(",\r\n"));
    let indented = lines.join("").replace(", ", ",\n  ");
    for bytes in [
        lines.join("\n \n").into(),
        utf16(&array, u16::to_le_bytes),
        array.into(),
        indented.into(),
    ] {
        assert_eq!(read("json", bytes, "").rows(), expected);
    }
    let declared = read(
        "json",
        "{\"m\": {\"1\": \"2026-01-02\"}, \"other\": 0}",
        "schema 'm map<int, date>, n int'",
    );
    assert_eq!(
        declared.rows(),
        [json!({"m": {"1": "2026-01-02"}, "n": null})]
    );
}

#[test]
fn hive_text_holds_nulls_escapes_and_nested_values() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("hive/day=d")).unwrap();
    let new = "1\x01\"a\\\x01b\x01x\x02\\N\x01k\x031\x02l\x03\\N\x017\x02p\x03q\n2\x01\x01\x01\\N\x01\\N\n";
    fs::write(sandbox.path("hive/day=d/000000_0"), new).unwrap();
    fs::write(sandbox.path("hive/day=d/000001_0"), "3\x01\\N\n").unwrap();
    let columns = "(id int, text string, tags array<string>, m map<string, int>, s struct<n: int, l: array<string>>)";
    let rows = sandbox.sql(&format!(
        "CREATE EXTERNAL TABLE t {columns} PARTITIONED BY (day string)
         ROW FORMAT DELIMITED FIELDS TERMINATED BY '\\001' ESCAPED BY '\\\\' STORED AS TEXTFILE LOCATION 'hive';
         SELECT * EXCEPT (day) FROM t WHERE day = 'd'"
    ));
    let expected = [
        json!({"id": 1, "text": "\"a\x01b", "tags": ["x", null], "m": {"k": 1, "l": null}, "s": {"n": 7, "l": ["p", "q"]}}),
        json!({"id": 2, "text": "", "tags": [], "m": null, "s": null}),
        json!({"id": 3, "text": null, "tags": null, "m": null, "s": null}),
    ];
    assert_eq!(rows, expected);
    fs::write(sandbox.path("hive/day=d/000002_0"), "4,commas\n").unwrap();
    sandbox.try_sql("SELECT * FROM t").failed(
        1,
        &["000002_0, line 1", "1 fields, but the table has 5 columns"],
    );
}

#[test]
fn a_large_file_is_cut_between_records_and_may_be_compressed() {
    let sandbox = Sandbox::new();
    let all = |row: &dyn Fn(u32) -> String, between: &str| {
        (0..40_000).map(row).collect::<Vec<_>>().join(between)
    };
    // Most lines start inside quotes, or inside a record, and look like a row.
    let object = |id| format!("{{\"id\": {id}, \"text\": [\n{{\"id\": 0}},\n{{\"id\": 0}}]}}");
    let files = [
        (
            "csv",
            format!(
                "id,text\n{}\n",
                all(&|id| format!("{id},\"a\n0,b\n0,\"\"c\"\"\n0,d\""), "\n")
            ),
        ),
        ("json", all(&object, "\n")),
        ("json", format!("[{}]", all(&object, ","))),
    ];
    for (format, text) in files {
        fs::write(sandbox.path("in"), text).unwrap();
        sandbox.python("inputs.compress", &["in"]);
        for (path, is_cut) in [("in", true), ("in.gz", false), ("in.zst", false)] {
            let query = format!(
                "SELECT count(*) AS n, sum(id) AS total, count(DISTINCT text) AS texts FROM {format}.`{path}`"
            );
            assert_eq!(
                sandbox.sql(&query),
                [json!({"n": 40_000, "total": 799_980_000, "texts": 1})],
                "{query}"
            );
            assert_eq!(
                sandbox.last_report()["stages"][0]["tasks"].as_u64() > Some(2),
                is_cut,
                "{query}"
            );
        }
    }

    fs::write(
        sandbox.path("in"),
        format!(
            "id,text\n{}\nlast,row,\n",
            all(&|id| format!("{id},{id:020}"), "\n")
        ),
    )
    .unwrap();
    sandbox
        .try_sql("SELECT * FROM csv.`in` OPTIONS (schema 'id int, text string')")
        .failed(1, &["line 40002, column 3"]);
}

#[test]
fn a_cut_inside_a_record_is_found_out() {
    let sandbox = Sandbox::new();
    fs::write(
        sandbox.path("in"),
        format!(
            "id,text\n1,x\n2,\"{}\"\n",
            "0,looks like a row\n".repeat(60_000)
        ),
    )
    .unwrap();
    let outcome = sandbox
        .start_sql(
            &["--slots", "1"],
            "CREATE TABLE t AS SELECT * FROM csv.`in`",
        )
        .wait();
    outcome.failed(1, &["line 3", "multiLine"]);
    assert_eq!(
        sandbox.sql("SELECT sum(id) AS ids FROM csv.`in` WITH (multiLine = true)"),
        [json!({"ids": 3})]
    );
}

#[test]
fn a_value_that_the_sample_did_not_foresee_is_an_error() {
    let sandbox = Sandbox::new();
    let filler = "x".repeat(1 << 20);
    let rows = |row: &dyn Fn(&str) -> String| row(&filler).repeat(70);
    fs::write(
        sandbox.path("in.csv"),
        format!("code,text\n{}007,y\n", rows(&|text| format!("1,{text}\n"))),
    )
    .unwrap();
    fs::write(
        sandbox.path("in.json"),
        rows(&|text| format!("{{\"text\": \"{text}\"}}\n")) + "{\"late\": 1}",
    )
    .unwrap();
    sandbox
        .try_sql("SELECT max(code) FROM csv.`in.csv`")
        .failed(1, &["line 72", "'007'", "inferSchema"]);
    sandbox
        .try_sql("SELECT count(*) FROM json.`in.json`")
        .failed(1, &["line 71", "`late`", "inferSchema"]);
    assert_eq!(
        sandbox.sql("SELECT min(code) AS code FROM csv.`in.csv` OPTIONS (inferSchema 'all')"),
        [json!({"code": "007"})]
    );
}
