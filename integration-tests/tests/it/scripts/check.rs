//! `redeal check`.

use std::fs;

use super::{EXIT_INVALID, with_table};
use crate::harness::{Outcome, Sandbox};

fn check(sandbox: &Sandbox, scripts: &[&str]) -> Outcome {
    let names: Vec<_> = (1..=scripts.len()).map(|at| format!("{at}.sql")).collect();
    for (name, script) in names.iter().zip(scripts) {
        fs::write(sandbox.path(name), script).unwrap();
    }
    let mut arguments = vec!["check", "--hivevar", "day=1", "-f"];
    arguments.extend(names.iter().map(String::as_str));
    sandbox.start(&arguments).wait()
}

#[test]
fn a_check_follows_what_scripts_create_and_changes_nothing() {
    let sandbox = with_table();
    let before = sandbox.contents("warehouse");
    let first = "CREATE DATABASE d; CREATE TABLE d.a PARTITIONED BY (p) AS SELECT * FROM t WHERE p = ${day};
        ALTER TABLE d.a ADD COLUMNS (note string); CREATE FUNCTION d.f(x string) RETURN upper(x);
        CREATE VIEW d.v AS SELECT d.f(note) AS shout FROM d.a; DROP TABLE t; CREATE TABLE t (other int);
        CREATE EXTERNAL TABLE e (a int) LOCATION 'nowhere'; COPY (SELECT 1 AS copied) TO 'out'";
    let second = "USE d; ALTER TABLE a RENAME TO b; CREATE TABLE a LIKE b; CREATE TEMPORARY TABLE s AS SELECT shout FROM v;
        DECLARE n = (SELECT count(*) FROM s); SELECT other, a, copied, n FROM default.t, default.e, parquet.`out`;
        FROM s INSERT INTO a (note, p) SELECT shout, 1 INSERT INTO b (note) SELECT shout;
        MERGE WITH SCHEMA EVOLUTION INTO b USING v ON false WHEN NOT MATCHED THEN INSERT *; SELECT shout FROM b;
        ALTER TABLE b DROP PARTITION (p = 1); OPTIMIZE b ZORDER BY (id); RESTORE b TO VERSION AS OF 7; VACUUM b;
        DIFF TABLE a WITH b; CREATE OR REPLACE TABLE b (last date); SELECT last FROM b; DROP DATABASE d CASCADE";
    let outcome = check(&sandbox, &[first, second]).succeeded();
    assert_eq!(outcome.stdout, "");
    assert_eq!(sandbox.contents("warehouse"), before);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_check_lists_every_refusal_and_blames_no_statement_for_an_earlier_one() {
    let sandbox = with_table();
    let first = "CREATE TEMPORARY FUNCTION f AS 'org.example.F';
        CREATE TABLE u (a int) STORED BY 'a.Handler';
        INSERT INTO u VALUES (1);
        CACHE TABLE c AS SELECT * FROM u;
        SELECT * FROM c;
        SELECT id FROM t";
    let second = "DROP TABLE t;
        SELECT * FROM t;
        SELECT '${unset}';
        SET spark.sql.ansi.enabled=false;
        SELECT * FROM c";
    let outcome = check(&sandbox, &[first, second]);
    let summary =
        "6 of 11 statements would be refused, in 2 of 2 scripts, and 3 more could not be checked";
    outcome.failed(EXIT_INVALID, &[summary]);
    let findings = outcome.stdout.lines().filter(|line| line.contains(".sql:"));
    let verdicts: Vec<_> = findings
        .map(|line| line.splitn(3, ": ").take(2).collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(
        verdicts,
        [
            "1.sql:1 refused",
            "1.sql:2 refused",
            "1.sql:3 not checked",
            "1.sql:4 not checked",
            "1.sql:5 not checked",
            "2.sql:2 refused",
            "2.sql:3 refused",
            "2.sql:4 refused",
            "2.sql:5 refused",
        ]
    );
}
