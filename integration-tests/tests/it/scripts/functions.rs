//! Functions that are written in SQL.

use super::{assert_refused, lines, with_table};

#[test]
fn a_call_gives_what_the_body_gives_for_its_arguments() {
    let sandbox = with_table();
    let cases = [
        (
            "(a int, b int DEFAULT 10) RETURNS string RETURN a * b",
            "f(2), f(2, 3), f(b => 1, a => 4)",
            "20,6,4",
        ),
        ("(x decimal(4, 1)) RETURN x", "f(1.26), f('2')", "1.3,2.0"),
        (
            "(x double, places int) RETURN round(x, 1) + places",
            "f(1.26, 1)",
            "2.3",
        ),
        ("(n bigint) RETURN n + 1", "f(f(sum(id))) FROM t", "17"),
        (
            "(id bigint) RETURN SELECT max(t.id) FROM t WHERE p = f.id",
            "sum(f(p)) FROM t",
            "24",
        ),
        (
            "(k bigint) RETURN (SELECT count(*) FROM t WHERE id < k)",
            "f(2)",
            "2",
        ),
        (
            "(k int) RETURN aggregate(array(1, 2), 0, (total, x) -> total + x * k)",
            "array_join(transform(array(10, 20), x -> f(x)), ' ')",
            "30 60",
        ),
        (
            "(s struct<a: int>) RETURN s.a",
            "f(named_struct('a', 3))",
            "3",
        ),
        (
            "(n int) RETURN CASE WHEN n <> 0 THEN 6 DIV n END",
            "sum(f(p)) FROM t",
            "18",
        ),
        ("() RETURN 1", "f()", "1"),
    ];
    for (definition, call, expected) in cases {
        let script = format!("CREATE TEMPORARY FUNCTION f{definition}; SELECT {call}");
        assert_eq!(lines(&sandbox, &script), [expected], "{definition}");
    }
    let macro_ = "CREATE TEMPORARY MACRO half(x double) x / 2; SELECT half(3)";
    assert_eq!(lines(&sandbox, macro_), ["1.5"]);
}

#[test]
fn a_stored_function_may_give_rows() {
    let sandbox = with_table();
    sandbox.sql(
        "CREATE DATABASE d;
         CREATE FUNCTION d.ids_in(part int) RETURNS TABLE (n int) COMMENT 'ids' READS SQL DATA
           RETURN SELECT id FROM t WHERE p = part",
    );
    assert_eq!(
        lines(&sandbox, "USE d; SELECT n FROM ids_in(1) ORDER BY n"),
        ["1", "4"]
    );
    let lateral =
        "SELECT k, sum(n) FROM VALUES (0), (2) v (k), LATERAL d.ids_in(k) GROUP BY k ORDER BY k";
    assert_eq!(lines(&sandbox, lateral), ["0,3", "2,7"]);
    assert_eq!(lines(&sandbox, "USE d; SHOW USER FUNCTIONS"), ["ids_in"]);
    assert_refused(
        &sandbox,
        &[
            ("SELECT d.ids_in(1)", "must stand in FROM"),
            ("DROP DATABASE d", "still holds the function ids_in"),
            (
                "DROP FUNCTION d.ids_in; SELECT * FROM d.ids_in(1)",
                "no such table function",
            ),
        ],
    );
}

#[test]
fn a_function_that_cannot_be_heeded_is_refused() {
    let define = "CREATE TEMPORARY FUNCTION f(x double) RETURN x - x";
    assert_refused(
        &with_table(),
        &[
            (&format!("{define}; SELECT f(rand())"), "a random argument"),
            (&format!("{define}; SELECT f()"), "needs a value for `x`"),
            (&format!("{define}; SELECT f(1, 2)"), "too many arguments"),
            (
                &format!("{define}; SELECT f(DISTINCT 1)"),
                "takes no clause",
            ),
            (&format!("{define}; {define}"), "already exists"),
            (
                &format!("{define}; CREATE OR REPLACE TEMPORARY FUNCTION f(x double) RETURN f(x)"),
                "would use itself",
            ),
            (
                &format!("{define}; CREATE FUNCTION g() RETURN f(1)"),
                "cannot use the temporary function f",
            ),
            (
                "CREATE FUNCTION g(x int) RETURN y",
                "there is no column `y`",
            ),
            (
                "CREATE FUNCTION g(x int) RETURN sum(x)",
                "an aggregate cannot be used",
            ),
            ("CREATE FUNCTION upper(x int) RETURN x", "built-in"),
            (
                "ADD JAR hdfs:///udfs/a.jar; CREATE TEMPORARY FUNCTION f AS 'org.example.F'",
                "runs no code but SQL",
            ),
            (
                "SELECT TRANSFORM (id) USING 'cat' AS (a) FROM t",
                "TRANSFORM with a script is not supported",
            ),
        ],
    );
}
