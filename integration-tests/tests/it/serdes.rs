//! External tables that are declared with Hive's SerDes and their properties. The tests in
//! `metastore/properties.rs` compare the same readers with Hive's.

use std::fs;

use serde_json::json;

use crate::harness::{Outcome, Sandbox};

const OPEN_CSV: &str = "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'";
const LAZY_SIMPLE: &str = "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe'";
const OPENX: &str = "ROW FORMAT SERDE 'org.openx.data.jsonserde.JsonSerDe'";

/// Runs a query on the table `t (a int, b string)`, whose one file holds the text.
fn query(text: &str, clauses: &str, query: &str) -> Outcome {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("in")).unwrap();
    fs::write(sandbox.path("in/data"), text).unwrap();
    sandbox.try_sql(&format!(
        "CREATE EXTERNAL TABLE t (a int, b string) {clauses} LOCATION 'in'; {query}"
    ))
}

fn read(text: &str, clauses: &str) -> Outcome {
    query(text, clauses, "SELECT * FROM t")
}

#[test]
fn an_empty_field_of_open_csv_is_the_empty_string() {
    let clauses = format!("{OPEN_CSV} TBLPROPERTIES ('skip.header.line.count'='1')");
    assert_eq!(
        read("a,b\r\n1,\r\n,\"\"\r\n3\r\n", &clauses).rows(),
        [
            json!({"a": 1, "b": ""}),
            json!({"a": null, "b": ""}),
            json!({"a": 3, "b": null})
        ]
    );
}

#[test]
fn a_line_that_open_csv_would_garble_is_an_error() {
    for (text, cause) in [
        ("1,x\n2,\"two\nlines\"\n", "a quote is not closed"),
        ("1,x\n2,5\" pipe\n", "a quote stands inside a field"),
        ("1,x\n2,\"a\"b\n", "a quote stands inside a field"),
        ("1,x\n2,a,b\n", "the row has 3 fields"),
    ] {
        read(text, OPEN_CSV).failed(1, &["line 2", cause]);
    }
}

#[test]
fn a_large_open_csv_file_is_cut_between_its_lines() {
    let text: String = (0..60_000)
        .map(|a| format!("{a},\"x,y\"\r\n\r\n"))
        .collect();
    let totals = "SELECT count(*) AS n, sum(a) AS a, count_if(b = 'x,y') AS b FROM t";
    assert_eq!(
        query(&text, OPEN_CSV, totals).rows(),
        [json!({"n": 120_000, "a": 1_799_970_000, "b": 60_000})]
    );
}

#[test]
fn a_delimiter_of_hive_text_may_be_the_number_of_a_byte() {
    for clauses in [
        &format!("{LAZY_SIMPLE} WITH SERDEPROPERTIES ('field.delim'='9')"),
        &format!("{LAZY_SIMPLE} WITH SERDEPROPERTIES ('serialization.format'='9')"),
        "ROW FORMAT DELIMITED FIELDS TERMINATED BY '9'",
        "STORED AS TEXTFILE TBLPROPERTIES ('field.delim'='9')",
    ] {
        let rows = read("19\tx9\n", clauses).rows();
        assert_eq!(rows, [json!({"a": 19, "b": "x9"})], "{clauses}");
    }
}

#[test]
fn a_property_that_would_change_the_rows_is_refused_by_name() {
    for place in ["WITH SERDEPROPERTIES", "TBLPROPERTIES"] {
        for property in ["'mapping.b'='name'", "'dots.in.keys'='true'"] {
            let clauses = format!("{OPENX} {place} ({property})");
            read(r#"{"a": 1, "name": "x"}"#, &clauses).failed(2, &[property]);
        }
    }
}

#[test]
fn each_serde_heeds_only_its_own_properties_wherever_they_are_given() {
    for (text, clauses, b) in [
        (
            "1,x\n",
            format!("{OPEN_CSV} WITH SERDEPROPERTIES ('field.delim'='\\t')"),
            "x",
        ),
        (
            "1,x\n",
            format!("{OPEN_CSV} TBLPROPERTIES ('serialization.null.format'='x')"),
            "x",
        ),
        (
            "1,x\n",
            format!("{LAZY_SIMPLE} TBLPROPERTIES ('serialization.format'=',')"),
            "x",
        ),
        (
            "1\x01\"x\"\n",
            format!("{LAZY_SIMPLE} TBLPROPERTIES ('quoteChar'='\"')"),
            "\"x\"",
        ),
        (
            "1,x\\,y\n",
            format!("{LAZY_SIMPLE} WITH SERDEPROPERTIES ('field.delim'=',', 'escape.delim'='')"),
            "x,y",
        ),
        (
            r#"{"a": 1, "b": "x"}"#,
            format!("{OPENX} WITH SERDEPROPERTIES ('ignore.malformed.json'='true')"),
            "x",
        ),
    ] {
        assert_eq!(
            read(text, &clauses).rows(),
            [json!({"a": 1, "b": b})],
            "{clauses}"
        );
    }
    read("1||x\n", "ROW FORMAT DELIMITED FIELDS TERMINATED BY '||'")
        .failed(0, &["Hive would take only its first character"]);
}
