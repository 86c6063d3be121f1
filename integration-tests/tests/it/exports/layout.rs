//! The forms of the statements, and how their rows are divided among files.

use serde_json::json;

use super::{data_files, lines, put, text_of};
use crate::harness::Sandbox;

#[test]
fn each_form_of_the_statements_exports() {
    let sandbox = Sandbox::new();
    let parquet = sandbox.sql(
        "CREATE TABLE t AS SELECT 1 AS id, 'a' AS p; INSERT INTO t VALUES (2, 'b');
         WITH w AS (SELECT 7 AS id) INSERT OVERWRITE LOCAL DIRECTORY 'with' USING csv SELECT * FROM w;
         INSERT OVERWRITE DIRECTORY USING json OPTIONS (path 'option') (SELECT 7 AS id);
         FROM t INSERT OVERWRITE DIRECTORY 'first' SELECT id WHERE id = 1 INSERT OVERWRITE DIRECTORY 'second' SELECT max(p);
         COPY t VERSION AS OF 0 TO 'table' (FORMAT csv, HEADER);
         COPY t TO 'parts' STORED AS JSON PARTITIONED BY (p);
         INSERT OVERWRITE DIRECTORY 'hive' STORED AS PARQUET SELECT * FROM t;
         INSERT OVERWRITE DIRECTORY 'none' USING parquet OPTIONS (compression 'gzip') SELECT * FROM t WHERE id < 0;
         SELECT * FROM parquet.`hive` UNION ALL SELECT * FROM parquet.`none` ORDER BY id",
    );
    assert_eq!(
        text_of(&sandbox, "first") + &text_of(&sandbox, "second"),
        "1\nb\n"
    );
    assert_eq!(text_of(&sandbox, "with"), "7\n");
    assert_eq!(text_of(&sandbox, "option"), "{\"id\":7}\n");
    assert_eq!(text_of(&sandbox, "table"), "id,p\n1,a\n");
    assert_eq!(text_of(&sandbox, "parts/p=b"), "{\"id\":2}\n");
    assert_eq!(
        parquet,
        [json!({"id": 1, "p": "a"}), json!({"id": 2, "p": "b"})]
    );
    assert_eq!(
        sandbox.sql("SELECT * FROM manifest.`parts/_manifest` ORDER BY id"),
        parquet
    );
    // A reader of `*.json` would take it for rows.
    assert!(!sandbox.path("parts/_receipt.json").exists());

    sandbox.sql("INSERT OVERWRITE DIRECTORY 'parts' USING csv SELECT 3");
    let names: Vec<_> = sandbox.contents("parts").into_keys().collect();
    assert_eq!(names[..3], [".manifest", ".receipt", "_SUCCESS"]);
    assert_eq!(names.len(), 4);
    assert_eq!(text_of(&sandbox, "parts"), "3\n");
}

#[test]
fn an_order_holds_across_files_and_a_hint_gives_one() {
    // A write is shared among writers from 32 MB on.
    const ROWS: &str = "9999 - id AS n, repeat(md5(string(id)), 160) AS filler FROM range(10000)";
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "SET redeal.task.inputSize=8KB;
         INSERT OVERWRITE DIRECTORY 'many' USING text SELECT concat(n, ',', filler) FROM (SELECT {ROWS}) ORDER BY n;
         INSERT OVERWRITE DIRECTORY 'one' USING text
           WITH w AS (SELECT {ROWS}) SELECT /*+ COALESCE(1) */ concat(n, ',', filler) FROM w ORDER BY n"
    ));
    let many = text_of(&sandbox, "many");
    let numbers = many
        .lines()
        .map(|line| line.split(',').next().unwrap().parse::<u32>().unwrap());
    assert!(numbers.eq(0..10000));
    assert!(data_files(&sandbox, "many").len() > 1);
    assert_eq!(data_files(&sandbox, "one").len(), 1);
    assert!(text_of(&sandbox, "one") == many);
}

#[test]
fn a_distribution_gives_a_file_with_a_header_for_each_key() {
    let sandbox = Sandbox::new();
    let export = |folder, hint| {
        sandbox.sql(&format!(
            "INSERT OVERWRITE DIRECTORY '{folder}' USING csv OPTIONS (header true)
             SELECT {hint} id FROM range(4) DISTRIBUTE BY id % 2 SORT BY id DESC"
        ));
        let files = data_files(&sandbox, folder).into_values();
        let mut texts: Vec<_> = files
            .map(|bytes| String::from_utf8(bytes).unwrap())
            .collect();
        texts.sort();
        texts
    };
    assert_eq!(
        export("keys", "/* COALESCE(1) */"),
        ["id\n2\n0\n", "id\n3\n1\n"]
    );
    assert_eq!(
        export("one", "/*+ repartition( 1 ) */"),
        [format!("id\n{}", lines((0..4).rev()))]
    );
}

#[test]
fn an_overwrite_feeds_an_external_table_or_one_of_its_partitions() {
    const FORMAT: &str = "ROW FORMAT DELIMITED FIELDS TERMINATED BY ','";
    let sandbox = Sandbox::new();
    put(&sandbox, "warehouse/flat/000000_0", "9,old\n");
    put(&sandbox, "warehouse/flat/.000000_0.crc", "?");
    put(&sandbox, "days/day=1/old.txt", "1,a\n");
    put(&sandbox, "days/day=2/old.txt", "9,old\n");
    put(&sandbox, "days/day=2/_temporary/0/part-0", "9,old\n");
    let rows = sandbox.sql(&format!(
        "CREATE EXTERNAL TABLE flat (id int, a string) {FORMAT} LOCATION 'warehouse/flat';
         CREATE EXTERNAL TABLE days (id int, a string) PARTITIONED BY (day int) {FORMAT} LOCATION 'days';
         INSERT OVERWRITE DIRECTORY 'days/day=2' {FORMAT} SELECT id + 1, a FROM days WHERE day = 1;
         INSERT OVERWRITE DIRECTORY 'warehouse/flat' {FORMAT} SELECT id, day FROM days;
         SELECT * FROM flat ORDER BY id"
    ));
    assert_eq!(
        rows,
        [json!({"id": 1, "a": "1"}), json!({"id": 2, "a": "2"})]
    );
}
