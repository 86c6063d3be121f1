//! Whatever text it is given, the planner makes a plan or blames the statement.

use redeal_common::ErrorKind;
use redeal_storage::{Access, Location};
use serde_json::json;

use crate::plan::{Repairs, plan};
use crate::request::Request;
use crate::script::Script;
use crate::settings::Settings;

/// The statements to mutate. Mutation works on words, so every token has spaces around it.
const SAMPLES: [&str; 22] = [
    "SELECT id , count ( DISTINCT s ) FROM t WHERE p IN ( 1 , 2 ) GROUP BY ROLLUP ( id ) HAVING \
     max ( n . a ) > 1 ORDER BY 1 DESC LIMIT 3",
    "SELECT * FROM t a LEFT JOIN t VERSION AS OF 0 b USING ( id ) LATERAL VIEW OUTER posexplode ( \
     a . l ) v AS i , e",
    "WITH w AS ( SELECT l [ 0 ] AS x FROM t ) SELECT x FROM w EXCEPT ALL SELECT id FROM range ( 1 \
     , 9 ) CLUSTER BY 1",
    "SELECT rank ( ) OVER ( PARTITION BY p ORDER BY id ROWS BETWEEN 1 PRECEDING AND CURRENT ROW ) \
     , s RLIKE 'a' FROM t",
    "SELECT CAST ( '1' AS decimal ( 5 , 2 ) ) / 3 , date_format ( now ( ) , 'yyyy' ) , transform \
     ( l , x -> x + 1 ) FROM t",
    "SELECT CASE WHEN id > 0 THEN from_json ( s , 'a int' ) END , substr ( s , 1 , 2 ) FROM t \
     WHERE id NOT IN ( SELECT p FROM t )",
    "INSERT OVERWRITE TABLE t PARTITION ( p ) SELECT * FROM t UNION DISTINCT SELECT * FROM t \
     DISTRIBUTE BY p , rand ( ) SORT BY id",
    "INSERT INTO t PARTITION ( p = 1 ) ( id , s ) VALUES ( 1 , 'a' ) , ( 2 , NULL )",
    "INSERT INTO t REPLACE WHERE p > 1 BY NAME SELECT 1 AS id UNION BY NAME SELECT 2 AS p",
    "MERGE INTO t USING ( SELECT * FROM t ) u ON t . id = u . id WHEN MATCHED AND u . p = 1 THEN \
     UPDATE SET * WHEN NOT MATCHED THEN INSERT ( id ) VALUES ( u . id )",
    "UPDATE t SET n . a = 1 , s = 'x' WHERE EXISTS ( SELECT 1 FROM t u WHERE u . id = t . p )",
    "EXPLAIN ANALYZE DELETE FROM t WHERE id BETWEEN 1 AND 2",
    "CREATE TABLE IF NOT EXISTS u ( a map < string , array < int > > NOT NULL COMMENT 'c' ) \
     PARTITIONED BY ( d date ) TBLPROPERTIES ( 'type' = 'mor' )",
    "CREATE EXTERNAL TABLE u ( a int ) ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' STORED AS \
     TEXTFILE LOCATION 'u'",
    "ALTER TABLE t CHANGE COLUMN n n struct < a : int , b : string >",
    "ALTER TABLE t DROP IF EXISTS PARTITION ( p = 1 ) , PARTITION ( p < 0 )",
    "COPY ( SELECT * , 1 AS b FROM csv . `x` OPTIONS ( sep ';' , schema 'a int' ) ) TO 'out' \
     PARTITIONED BY ( a )",
    "VACUUM t RETAIN 1 HOURS DRY RUN",
    "DEDUPLICATE TABLE t WHERE p = 1 DRY RUN",
    "RESTORE TABLE t TO VERSION AS OF 0",
    "ANALYZE TABLE t PARTITION ( p ) COMPUTE STATISTICS",
    "VERIFY KEYS t",
];
const EXTRAS: &str =
    "( ) , . * - NULL '' 0 -1 99999999999999999999 1e999 `` `é` ' /* ? ; t id s n l p [ ] () AS";

#[test]
fn fuzzed_statements_never_give_an_internal_error() {
    let folder = tempfile::tempdir().unwrap();
    let warehouse = Location::Local(folder.path().to_owned());
    let field = |name, kind| json!({"name": name, "type": kind, "nullable": true, "metadata": {}});
    let nested = json!({"type": "struct", "fields": [field("a", json!("integer"))]});
    let list = json!({"type": "array", "elementType": "integer", "containsNull": true});
    let fields = [
        field("id", json!("long")),
        field("s", json!("string")),
        field("n", nested),
        field("l", list),
        field("p", json!("integer")),
    ];
    let metadata = json!({"metaData": {
        "id": "0", "format": {"provider": "parquet", "options": {}}, "partitionColumns": ["p"],
        "schemaString": json!({"type": "struct", "fields": fields}).to_string(),
        "configuration": {"primaryKey": "id"},
    }});
    let entry = format!(
        "{}\n{metadata}",
        json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}})
    );
    warehouse
        .join("t/_delta_log/00000000000000000000.json")
        .write(entry.into())
        .unwrap();
    warehouse.join("x").write("a\n1\n".into()).unwrap();
    let mut settings = Settings::default();
    settings.set("redeal.now", "2026-01-01").unwrap();

    let words = |text: &'static str| text.split(' ').collect::<Vec<_>>();
    let mutants = redeal_common::fuzz::mutants(SAMPLES.map(words).into(), words(EXTRAS), 1500)
        .map(|words| words.join(" "));
    let failure = |sql: String| {
        let request = Request {
            sql,
            settings: settings.clone(),
            session: crate::SessionState::default(),
            seed: 0,
            ordinal: 0,
            job_key: None,
            catalogs: Default::default(),
            job: redeal_common::JobId(0),
            restarts: 0,
            imagined: None,
            runner: None,
            warehouse: warehouse.clone(),
            working_directory: folder.path().to_owned(),
            access: Access::within([warehouse.clone()]),
        };
        plan(&request, Repairs::Allowed)
            .err()
            .map(|error| error.at(&request.sql))
    };
    assert_eq!(
        Vec::from_iter(SAMPLES.map(String::from).into_iter().filter_map(failure)),
        []
    );
    let failures = mutants
        .flat_map(|script| Script::split(&script).pieces)
        .filter_map(|piece| failure(piece.text));
    let faults: Vec<_> = failures
        .filter(|error| error.kind == ErrorKind::Internal)
        .map(|error| error.message)
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
