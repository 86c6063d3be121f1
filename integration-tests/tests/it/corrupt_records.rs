//! Bad records that become rows. The expected rows are those that Spark gives.

use crate::exports::put;
use crate::harness::Sandbox;

const JSON_LINES: &str = r#"{"id":1,"n":1,"s":{"a":1,"b":"x"},"l":[{"a":1}],"k":[1]}
{"id":2,"n":"5","s":{"a":1,"b":"x"}}
{"id":3,"n":5.0,"s":{"a":"no","b":"x"}}
{"id":4,"l":[{"a":1},{"a":"no"}],"k":[1,"no"]}
{"id":5,"n":
not json
{"id":7,"n":3000000000,"s":5}
{"id":8,"_corrupt_record":"own"}
"#;

fn json_view(options: &str) -> String {
    format!(
        "CREATE TEMP VIEW v (id INT, n INT, s STRUCT<a: INT, b: STRING>, l ARRAY<STRUCT<a: INT>>,
           k ARRAY<INT>, _corrupt_record STRING) USING json OPTIONS (path 'j'{options})"
    )
}

fn rows_as_json(sandbox: &Sandbox, view: &str) -> Vec<String> {
    let rows = sandbox.sql(&format!("{view}; SELECT to_json(struct(*)) AS j FROM v"));
    let texts = rows.iter().map(|row| row["j"].as_str().unwrap().to_owned());
    texts.collect()
}

#[test]
fn a_bad_json_record_keeps_its_text_and_the_values_that_fit() {
    let sandbox = Sandbox::new();
    put(&sandbox, "j/a.json", JSON_LINES);
    let expected = [
        r#"{"id":1,"n":1,"s":{"a":1,"b":"x"},"l":[{"a":1}],"k":[1]}"#,
        r#"{"id":2,"s":{"a":1,"b":"x"},"_corrupt_record":"{\"id\":2,\"n\":\"5\",\"s\":{\"a\":1,\"b\":\"x\"}}"}"#,
        r#"{"id":3,"s":{"b":"x"},"_corrupt_record":"{\"id\":3,\"n\":5.0,\"s\":{\"a\":\"no\",\"b\":\"x\"}}"}"#,
        r#"{"id":4,"l":[{"a":1},{}],"_corrupt_record":"{\"id\":4,\"l\":[{\"a\":1},{\"a\":\"no\"}],\"k\":[1,\"no\"]}"}"#,
        r#"{"_corrupt_record":"{\"id\":5,\"n\":"}"#,
        r#"{"_corrupt_record":"not json"}"#,
        r#"{"id":7,"_corrupt_record":"{\"id\":7,\"n\":3000000000,\"s\":5}"}"#,
        r#"{"id":8}"#,
    ];
    assert_eq!(rows_as_json(&sandbox, &json_view("")), expected);

    let count = "SELECT count(*) AS all, count(_corrupt_record) AS bad FROM v";
    let counts = sandbox.sql(&format!("{}; {count}", json_view("")));
    assert_eq!(counts, [serde_json::json!({"all": 8, "bad": 6})]);
    let strict = format!("{}; {count}", json_view(", mode 'FAILFAST'"));
    let outcome = sandbox.try_sql(&strict);
    assert_eq!(outcome.status, Some(1), "{}", outcome.stderr);
}

#[test]
fn a_bad_csv_record_keeps_its_text_and_the_values_that_fit() {
    let sandbox = Sandbox::new();
    let lines = "1,1,a\n2,x,b\n3,3\n4,4,d,more\n5,5,\"e,f\"\n";
    put(&sandbox, "c/a.csv", lines);
    let view = "CREATE TEMP VIEW v (id INT, bad STRING, n INT, t STRING) USING csv
        OPTIONS (path 'c', columnNameOfCorruptRecord 'bad')";
    let expected = [
        r#"{"id":1,"n":1,"t":"a"}"#,
        r#"{"id":2,"bad":"2,x,b","t":"b"}"#,
        r#"{"id":3,"bad":"3,3","n":3}"#,
        r#"{"id":4,"bad":"4,4,d,more","n":4,"t":"d"}"#,
        r#"{"id":5,"n":5,"t":"e,f"}"#,
    ];
    assert_eq!(rows_as_json(&sandbox, view), expected);
}

#[test]
fn values_fit_by_sparks_rules() {
    let sandbox = Sandbox::new();
    let record = r#"{"m":119.005,"t":1710000000,"d":"2024-03-09T23:30:00Z"}"#;
    put(&sandbox, "j/a.json", record);
    let view = "CREATE TEMP VIEW v (m DECIMAL(6, 2), t TIMESTAMP, d DATE, _corrupt_record STRING)
        USING json OPTIONS (path 'j')";
    let expected = r#"{"m":119.01,"t":"2024-03-09T16:00:00.000Z","d":"2024-03-09"}"#;
    assert_eq!(rows_as_json(&sandbox, view), [expected]);

    put(&sandbox, "c/a.csv", "m,n\n1,-10.555\n 5,1\n1.0,2\n1e2,3\n");
    let view = "SET redeal.permissive=true;
        CREATE TEMP VIEW v (n INT, m DECIMAL(6, 2)) USING csv OPTIONS (path 'c', header 'true')";
    let expected = [
        r#"{"n":1,"m":-10.56}"#,
        r#"{"m":1.00}"#,
        r#"{"m":2.00}"#,
        r#"{"m":3.00}"#,
    ];
    assert_eq!(rows_as_json(&sandbox, view), expected);
}

#[test]
fn permissive_hive_text_pads_and_cuts_lines() {
    let sandbox = Sandbox::new();
    put(
        &sandbox,
        "h/a",
        "1\n2|x\n3|x\nERR|b|1.005\n5.9|c|2|more\n 6|d|no\n",
    );
    let table =
        "SET redeal.permissive=true; CREATE EXTERNAL TABLE v (n INT, s STRING, m DECIMAL(6, 2))
        ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' LOCATION 'h'";
    let expected = [
        r#"{"n":1}"#,
        r#"{"n":2,"s":"x"}"#,
        r#"{"n":3,"s":"x"}"#,
        r#"{"s":"b","m":1.01}"#,
        r#"{"n":5,"s":"c","m":2.00}"#,
        r#"{"s":"d"}"#,
    ];
    assert_eq!(rows_as_json(&sandbox, table), expected);
    let count = sandbox.try_sql("SET redeal.permissive=true; SELECT count(*) FROM v");
    assert!(
        count
            .succeeded()
            .stderr
            .contains("some records are malformed")
    );
}
