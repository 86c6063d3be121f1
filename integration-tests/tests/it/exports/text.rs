//! The bytes of exported text.

use serde_json::{Value, json};

use super::{data_files, text_of};
use crate::harness::{Process, Sandbox};

/// `python/spark_exports.py` records this.
const SPARKS_EXPORTS: &str = include_str!("../../../fixtures/exports/spark.json");

#[test]
fn the_text_is_what_spark_writes() {
    let sandbox = Sandbox::new();
    let cases: Vec<Value> = serde_json::from_str(SPARKS_EXPORTS).unwrap();
    let mut script = String::new();
    for (at, case) in cases.iter().enumerate() {
        let [zone, clause, query] =
            ["zone", "clause", "query"].map(|key| case[key].as_str().unwrap());
        let export = format!(
            "SET TIME ZONE '{zone}'; INSERT OVERWRITE DIRECTORY 'out/{at}' {clause} {query};\n"
        );
        if case["bytes"].is_null() {
            sandbox.try_sql(&export).failed(2, &["is not supported"]);
        } else {
            script += &export;
        }
    }
    sandbox.sql(&script);

    let mut differences = Vec::new();
    for (at, case) in cases.iter().enumerate() {
        let bytes = data_files(&sandbox, &format!("out/{at}"))
            .into_values()
            .flatten();
        let latin_1: String = bytes.map(char::from).collect();
        if case["bytes"].as_str().unwrap_or_default() != latin_1 {
            differences.push(format!("{case}\nbut redeal writes {}", json!(latin_1)));
        }
    }
    assert!(cases.len() > 80);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn no_row_is_lost_or_made_up_where_spark_would() {
    let sandbox = Sandbox::new();
    let rows = r"SELECT * FROM VALUES (-1, 'two\nlines'), (2, 'a-b\r') AS t(id, a)";
    let escaped = r"ROW FORMAT DELIMITED FIELDS TERMINATED BY '-' ESCAPED BY '\\'";
    let read_back = sandbox.sql(&format!(
        "INSERT OVERWRITE DIRECTORY 'nulls' USING csv SELECT * FROM VALUES (1), (NULL), (3);
         INSERT OVERWRITE DIRECTORY 'escaped' {escaped} {rows};
         CREATE EXTERNAL TABLE e (id int, a string) {escaped} LOCATION 'escaped'; SELECT * FROM e"
    ));
    assert_eq!(text_of(&sandbox, "nulls"), "1\n\n3\n");
    assert_eq!(read_back, sandbox.sql(rows));

    for (clause, value, cause) in [
        ("STORED AS TEXTFILE", r"'a\nb'", "holds a line break"),
        (
            "ROW FORMAT DELIMITED FIELDS TERMINATED BY ','",
            "'a,b'",
            "holds a delimiter",
        ),
        (
            "STORED AS TEXTFILE",
            r"array('a\002b')",
            "holds a delimiter",
        ),
        (
            "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'",
            r"'a\nb'",
            "holds a line break",
        ),
        (
            "USING csv OPTIONS (encoding 'ISO-8859-1')",
            "'5 €'",
            "ISO-8859-1 lacks the character '€'",
        ),
    ] {
        let export = format!("INSERT OVERWRITE DIRECTORY 'out' {clause} SELECT 1, {value}");
        sandbox.try_sql(&export).failed(1, &[cause]);
        assert!(!sandbox.path("out").exists(), "{export}");
    }
}

#[test]
fn options_that_spark_lacks_or_ignores_are_heeded() {
    let sandbox = Sandbox::new();
    let formulas = r"SELECT * FROM VALUES (-1, '=1+1'), (2, ' @x'), (3, '+1'), (4, '-a'), (5, '\tx'), (6, 'a=b') AS t(id, `=a`)";
    sandbox.sql(&format!(
        r"INSERT OVERWRITE DIRECTORY 'safe' USING csv OPTIONS (escapeFormulas true, header true) {formulas};
          INSERT OVERWRITE DIRECTORY 'null' ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t' NULL DEFINED AS '' SELECT 1, NULL;
          COPY (SELECT 'é€') TO 'windows' USING csv OPTIONS (encoding 'windows-1252')"
    ));
    assert_eq!(
        text_of(&sandbox, "safe"),
        "id,'=a\n-1,'=1+1\n2,' @x\n3,'+1\n4,'-a\n5,'\tx\n6,a=b\n"
    );
    assert_eq!(text_of(&sandbox, "null"), "1\t\n");
    let windows: Vec<_> = data_files(&sandbox, "windows").into_values().collect();
    assert_eq!(windows, [b"\xe9\x80\n"]);
}

#[test]
fn every_compression_is_read_back() {
    let sandbox = Sandbox::new();
    let codecs = [
        ("gzip", "gz"),
        ("bzip2", "bz2"),
        ("zstd", "zst"),
        ("deflate", "deflate"),
        ("snappy", "snappy"),
        ("lz4", "lz4"),
    ];
    for (codec, extension) in codecs {
        let using = format!(
            "USING json OPTIONS (compression '{codec}') SELECT id, repeat('x', 90) AS x FROM range(3000)"
        );
        let sums = sandbox.sql(&format!(
            "INSERT OVERWRITE DIRECTORY 'none' {using} WHERE id < 0; INSERT OVERWRITE DIRECTORY 'out' {using};
             SELECT count(*) AS n FROM json.`none` OPTIONS (schema 'id int'); SELECT sum(id) AS n FROM json.`out`"
        ));
        assert_eq!(sums, [json!({"n": 0}), json!({"n": 4_498_500})], "{codec}");
        let (name, bytes) = data_files(&sandbox, "out").pop_first().unwrap();
        assert!(name.ends_with(&format!(".json.{extension}")), "{name}");
        assert!(bytes.len() < 100_000, "{codec}");
    }
}

#[test]
fn hadoops_settings_choose_the_compression() {
    const GZIP: &str = "org.apache.hadoop.io.compress.GzipCodec";
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "SET hive.exec.compress.output=true; INSERT OVERWRITE DIRECTORY 'default' SELECT 1;
         SET mapred.output.compression.codec={GZIP}; INSERT OVERWRITE DIRECTORY 'hive' SELECT 1, 2;
         INSERT OVERWRITE DIRECTORY 'csv' USING csv SELECT 1;
         SET mapreduce.output.fileoutputformat.compress=true;
         SET mapreduce.output.fileoutputformat.compress.codec=org.apache.hadoop.io.compress.BZip2Codec;
         INSERT OVERWRITE DIRECTORY 'both' USING csv SELECT 1"
    ));
    for (folder, end) in [
        ("default", ".deflate"),
        ("hive", ".gz"),
        ("csv", ".csv"),
        ("both", ".csv.bz2"),
    ] {
        let (name, _) = data_files(&sandbox, folder).pop_first().unwrap();
        assert!(name.ends_with(end), "{folder}/{name}");
    }
    let unzipped = Process::start(sandbox.command("sh").args(["-c", "cat hive/* | gzip -d"]));
    assert_eq!(unzipped.wait().succeeded().stdout, "1\u{1}2\n");

    let lzo = "SET hive.exec.compress.output=true; SET mapred.output.compression.codec=com.hadoop.compression.lzo.LzopCodec";
    sandbox.sql(&format!("{lzo}; CREATE TABLE t AS SELECT 1 AS id"));
    sandbox
        .try_sql(&format!("{lzo}; INSERT OVERWRITE DIRECTORY 'out' SELECT 1"))
        .failed(2, &["LzopCodec' is not supported"]);
}

#[test]
fn what_is_not_heeded_is_refused_by_name() {
    let sandbox = Sandbox::new();
    for (rest, cause) in [
        ("USING avro SELECT 1", "an export as AVRO"),
        (
            "STORED AS SEQUENCEFILE SELECT 1",
            "an export as SEQUENCEFILE",
        ),
        (
            "USING csv OPTIONS (maxRecordsPerFile 5) SELECT 1",
            "error: the option maxRecordsPerFile is not",
        ),
        (
            "USING json OPTIONS (header true) SELECT 1",
            "error: the option header is not",
        ),
        (
            "USING parquet OPTIONS (sep ',') SELECT 1",
            "the option sep is not",
        ),
        (
            "USING parquet OPTIONS (compression 'brotli') SELECT 1",
            "'brotli' is not",
        ),
        (
            "USING csv OPTIONS (header 'yes please') SELECT 1",
            "the option header must be",
        ),
        (
            "USING csv OPTIONS (sep '\"') SELECT 1",
            "the option sep must be",
        ),
        (
            "USING csv OPTIONS (encoding 'EBCDIC') SELECT 1",
            "the encoding 'EBCDIC'",
        ),
        (
            "USING csv OPTIONS (path 'other') SELECT 1",
            "needs one path",
        ),
        ("USING json SELECT 1 AS a, 2 AS A", "the key `A` twice"),
        ("USING text SELECT 1", "one column, of type STRING"),
        (
            "ROW FORMAT DELIMITED STORED AS PARQUET SELECT 1",
            "two formats",
        ),
        (
            "ROW FORMAT SERDE 'org.apache.hive.hcatalog.data.JsonSerDe' SELECT 1",
            "JsonSerDe",
        ),
        (
            "ROW FORMAT DELIMITED FIELDS TERMINATED BY 'é' SELECT 1",
            "an ASCII character",
        ),
        (
            "SELECT array(array(array(array(array(array(array(array(1))))))))",
            "7 levels",
        ),
    ] {
        let export = format!("INSERT OVERWRITE DIRECTORY 'out' {rest}");
        sandbox.try_sql(&export).failed(2, &[cause]);
    }
    assert!(!sandbox.path("out").exists());
}
