//! Text as Hadoop, Hive and Python write it.

use std::fs;

use serde_json::{Value, json};

use crate::harness::Sandbox;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/hadoop-text");
const EXTENSIONS: [&str; 6] = ["snappy", "lz4", "bz2", "deflate", "gz", "zst"];

fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{FIXTURES}/{name}")).unwrap()
}

fn with_files(files: &[(&str, &[u8])]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, bytes) in files {
        let path = sandbox.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    sandbox
}

/// A script that reads a folder as a Hive text table whose delimiter is a comma.
fn read_hive_text(folder: &str, columns: &str) -> String {
    format!(
        "CREATE EXTERNAL TABLE {folder} ({columns}) ROW FORMAT DELIMITED FIELDS TERMINATED BY ','
         STORED AS TEXTFILE LOCATION '{folder}';
         SELECT * FROM {folder}"
    )
}

#[test]
fn text_under_each_of_hadoops_codecs_gives_its_rows_with_or_without_an_extension() {
    let expected: Vec<Value> = (0..200)
        .map(|n| json!({"n": n, "name": format!("Zoë {}", n % 7)}))
        .collect();
    for extension in EXTENSIONS {
        let rows = fixture(&format!("rows.{extension}"));
        let empty = fixture(&format!("empty.{extension}"));
        let sandbox = with_files(&[
            (&format!("named/0.{extension}"), &rows),
            (&format!("named/1.{extension}"), &empty),
            ("bare/0", &rows),
            ("bare/1", &empty),
        ]);
        for folder in ["named", "bare"] {
            let read = sandbox.sql(&read_hive_text(folder, "n int, name string"));
            assert_eq!(read, expected, "{extension}, {folder}");
        }
    }
}

#[test]
fn a_compressed_file_that_cannot_be_read_is_never_taken_for_text() {
    let snappy = fixture("rows.snappy");
    let mut tar = vec![0; 1024];
    tar[..5].copy_from_slice(b"a.csv");
    tar[257..262].copy_from_slice(b"ustar");
    let cases: [(&str, &[u8], &str); 9] = [
        ("a.lzo", &fixture("rows.lzo"), "compressed with LZO"),
        (
            "a.lzo_deflate",
            &fixture("rows.lzo_deflate"),
            "compressed with LZO",
        ),
        ("a", &fixture("rows.lzo_deflate"), "compressed with LZO"),
        ("a.snappy", &snappy[..1000], "truncated or damaged"),
        ("a.snappy", &snappy[..100], "truncated or damaged"),
        ("a", &snappy[..100], "Hadoop's block format"),
        // Snappy without any framing.
        ("a.snappy", b"\x08\x1c1,a\n2,b\n", "its extension names"),
        ("a.br", b"1,a\n", "compressed with Brotli"),
        ("a", &tar, "a tar archive"),
    ];
    for (name, bytes, cause) in cases {
        // In this encoding any bytes are text.
        let options = "OPTIONS (encoding 'windows-1252', schema 'n string, name string')";
        with_files(&[(name, bytes)])
            .try_sql(&format!("SELECT * FROM csv.`{name}` {options}"))
            .failed(1, &[cause]);
    }
}

#[test]
fn text_that_only_starts_like_another_format_is_read() {
    let sandbox = with_files(&[
        ("in/0", b"x\x01deflate\n"),
        ("in/1", b"Obj\x01avro\n"),
        ("in/2", b"BZh9\x01bzip2\n"),
        ("in/3.gz", b"plain\x01gzip\n"),
    ]);
    let rows = sandbox.sql(
        "CREATE EXTERNAL TABLE t (a string, b string) STORED AS TEXTFILE LOCATION 'in';
         SELECT concat(a, ' ', b) AS line FROM t",
    );
    let lines = ["x deflate", "Obj avro", "BZh9 bzip2", "plain gzip"];
    assert_eq!(rows, lines.map(|line| json!({"line": line})));
}

#[test]
fn a_whole_file_in_another_encoding_is_not_called_damaged() {
    let sandbox = with_files(&[("in", b"a,b\n1,\xff\n")]);
    let outcome = sandbox.try_sql("SELECT * FROM csv.`in` OPTIONS (encoding 'shift_jis')");
    outcome.failed(
        1,
        &["line 2", "the text is not Shift_JIS", "name its encoding"],
    );
    assert!(!outcome.stderr.contains("damaged"), "{}", outcome.stderr);
}

/// The values are those that LazySimpleSerDe of Hive 2.3.10 gives for these lines.
#[test]
fn every_line_of_hive_text_is_a_row() {
    let lines = b"\n1,2,3\n,\n,,\n\n";
    let sandbox = with_files(&[
        ("numbers/0", lines),
        ("texts/0", lines),
        ("texts/1", b"sep=;,b,1\n \n"),
    ]);
    let nulls = json!({"a": null, "b": null, "c": null});
    let mut expected = vec![nulls; 5];
    expected[1] = json!({"a": 1, "b": 2, "c": 3});
    assert_eq!(
        sandbox.sql(&read_hive_text("numbers", "a int, b int, c int")),
        expected
    );
    assert_eq!(
        sandbox.sql(&read_hive_text("texts", "a string, b string, c int")),
        [
            json!({"a": "", "b": null, "c": null}),
            json!({"a": "1", "b": "2", "c": 3}),
            json!({"a": "", "b": "", "c": null}),
            json!({"a": "", "b": "", "c": null}),
            json!({"a": "", "b": null, "c": null}),
            json!({"a": "sep=;", "b": "b", "c": 1}),
            json!({"a": " ", "b": null, "c": null}),
        ]
    );
}

#[test]
fn a_csv_row_without_values_gets_a_notice_wherever_it_is() {
    let late = format!("{},\n", "1,2\n".repeat(100_000));
    let sandbox = with_files(&[("in/0", b"1,2\n"), ("in/1", late.as_bytes())]);
    let count = |options: &str| {
        let source = format!("csv.`in` OPTIONS (schema 'a int, b int'{options})");
        sandbox.try_sql(&format!("SELECT count(*) AS n FROM {source}"))
    };
    let skipped = count("");
    skipped.failed(0, &["in/1: rows without any value are left out"]);
    assert_eq!(skipped.rows(), [json!({"n": 100_001})]);
    let kept = count(", skipEmptyRows false");
    assert_eq!(kept.stderr, "");
    assert_eq!(kept.rows(), [json!({"n": 100_002})]);
}

#[test]
fn a_json_number_may_lie_where_a_buffer_ends() {
    let lines = "{\"x\":-1.5}\n".repeat(300_000);
    let sandbox = with_files(&[("in", lines.as_bytes())]);
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n, sum(x) AS total FROM json.`in` OPTIONS (multiLine true, schema 'x double')"),
        [json!({"n": 300_000, "total": -450_000.0})]
    );
}

#[test]
fn json_may_hold_the_words_that_python_writes_for_numbers_that_are_not_finite() {
    let lines = r#"{"x": NaN, "xs": [Infinity, 1], "s": {"y": -Infinity}, "text": "NaN \" NaN"}
                   {"x": 1, "xs": [], "s": {"y": 0.5}, "text": NaN}"#;
    let sandbox = with_files(&[
        ("in", lines.as_bytes()),
        ("suffix", br#"{"x": NaN5, "more": "text after it"}"#),
        ("key", br#"{"x": NaN, NaN: "text after it"}"#),
    ]);
    let values =
        "concat_ws('|', typeof(x), string(x), string(xs), string(s.y), text) AS all_values";
    assert_eq!(
        sandbox.sql(&format!("SELECT {values} FROM json.`in`")),
        [
            json!({"all_values": "double|NaN|[Infinity, 1.0]|-Infinity|NaN \" NaN"}),
            json!({"all_values": "double|1.0|[]|0.5|NaN"}),
        ]
    );
    sandbox
        .try_sql("SELECT * FROM json.`in` OPTIONS (schema 'x int')")
        .failed(1, &["line 1, column 7", "'NaN' is not a value of type INT"]);
    for name in ["suffix", "key"] {
        let refused = sandbox.try_sql(&format!("SELECT * FROM json.`{name}`"));
        refused.failed(1, &["this is not JSON"]);
    }
}

#[test]
fn gzip_may_be_padded_with_zeros_but_nothing_may_follow_them() {
    let stream = fixture("rows.gz");
    let padded = [&stream[..], &stream, &[0; 700]].concat();
    let continued = [&padded[..], &stream].concat();
    let sandbox = with_files(&[
        ("once", &stream),
        ("padded", &padded),
        ("continued", &continued),
    ]);
    let query = |name| format!("SELECT * FROM csv.`{name}` OPTIONS (header false)");
    assert_eq!(
        sandbox.sql(&query("padded")).len(),
        2 * sandbox.sql(&query("once")).len()
    );
    sandbox
        .try_sql(&query("continued"))
        .failed(1, &["zeros stand between"]);
}

#[test]
fn no_reader_makes_a_map_with_one_key_twice() {
    let sandbox = with_files(&[
        ("texts/a", b"k\x031\x02k\x032\x02j\x033\n"),
        ("numbers/a", b"1\x031\x0201\x032\n"),
        ("a.json", br#"{"m": {"1": 1, "01": 2}}"#),
    ]);
    assert_eq!(
        sandbox.sql(&format!(
            "{} WHERE size(m) = 2",
            read_hive_text("texts", "m map<string, int>")
        )),
        [json!({"m": {"k": 1, "j": 3}})]
    );
    for query in [
        &read_hive_text("numbers", "m map<int, int>"),
        "SELECT * FROM json.`a.json` OPTIONS (schema 'm map<int, int>')",
    ] {
        sandbox
            .try_sql(query)
            .failed(1, &["two keys that are equal"]);
    }
}

#[test]
fn a_row_that_holds_a_columns_name_is_not_taken_for_a_header_in_silence() {
    let sandbox = with_files(&[("a", b"city,17\nstate,3\n"), ("b", b"city,x\nstate,y\n")]);
    sandbox
        .try_sql("SELECT * FROM csv.`a` OPTIONS (schema 'city string, n int')")
        .failed(1, &["could be a header or a row"]);
    sandbox
        .try_sql("SELECT * FROM csv.`b` OPTIONS (schema 'city string, n string')")
        .failed(0, &["'city,x' is taken for the header"]);
}

#[test]
fn a_column_without_a_name_is_not_left_out_in_silence() {
    let sandbox = with_files(&[("a", b"kind,\nphone,x\n"), ("b", b"email,\nphone,x\n")]);
    let read = |name: &str| {
        sandbox.try_sql(&format!(
            "SELECT * FROM csv.`{name}` OPTIONS (schema 'kind string, email string')"
        ))
    };
    let by_position = read("a");
    by_position.failed(0, &["'kind,' is taken for the header"]);
    assert_eq!(by_position.rows(), [json!({"kind": "phone", "email": "x"})]);
    read("b").failed(1, &["neither by name nor by position", "header false"]);
}
