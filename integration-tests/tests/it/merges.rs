//! Changes that once lost, doubled or replaced values without a word.

use serde_json::json;

use crate::changes::TYPES;
use crate::harness::Sandbox;
use crate::restate::SEED;

#[test]
fn a_merge_finds_its_own_row_whose_partition_value_was_the_empty_string() {
    let conditions = [
        "t.k = s.k AND t.p <=> s.p",
        "t.k = s.k AND s.p IS NOT DISTINCT FROM t.p",
        "t.k = s.k AND equal_null(t.p, trim(s.p))",
        "(t.k, t.p) = (s.k, s.p)",
        "t.k = s.k AND (t.p = s.p OR t.p IS NULL AND s.p IS NULL)",
        // Everywhere else the source keeps its empty string.
        "t.k = s.k AND coalesce(t.p, '') = s.p",
        "t.p <=> s.p AND s.p = '' AND t.v <=> s.p",
    ];
    let merge = |on: &str| {
        format!(
            "MERGE INTO t USING (SELECT 1L AS k, '' AS v, '' AS p) s ON {on}
             WHEN NOT MATCHED THEN INSERT *; SELECT * FROM t;"
        )
    };
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (k int, v string) PARTITIONED BY (p string)");
    sandbox.sql(&merge(conditions[0]));
    for on in conditions {
        let rows = sandbox.sql(&merge(on));
        assert_eq!(rows, [json!({"k": 1, "v": "", "p": null})], "{on}");
    }
}

#[test]
fn update_of_all_columns_keeps_a_field_that_the_source_lacks_or_refuses() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t (k int, s struct<a: int, b: int, n: struct<x: int, y: int>>);
         INSERT INTO t VALUES (1, (1, 2, (3, 4))), (2, (1, 2, (3, 4))), (3, NULL), (4, NULL);
         CREATE TABLE lists AS SELECT 1 AS k, array(named_struct('a', 1, 'b', 2)) AS s",
    );
    let merge = |table: &str, value: &str| {
        format!(
            "MERGE INTO {table} t USING (SELECT id AS k, {value} AS s FROM range(1, 6)) u
             ON t.k = u.k WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )
    };
    let refused = [
        ("t", "named_struct('a', 7, 'n', (8, 9))", "`s.b`"),
        (
            "t",
            "named_struct('a', 7, 'b', 8, 'n', named_struct('x', 9))",
            "`s.n.y`",
        ),
        ("lists", "array(named_struct('a', 7))", "`s.b`"),
    ];
    for (table, value, field) in refused {
        sandbox
            .try_sql(&merge(table, value))
            .failed(2, &[field, "redeal.schema.merge"]);
    }

    let value = "if(id IN (2, 3), NULL, named_struct('A', 7, 'n', named_struct('x', 8), 'c', 9))";
    let rows = sandbox.sql(&format!(
        "SET redeal.schema.merge = true; {}; SELECT s FROM t ORDER BY k",
        merge("t", value)
    ));
    let without_stored = json!({"s": {"a": 7, "b": null, "n": {"x": 8, "y": null}, "c": 9}});
    let expected = [
        json!({"s": {"a": 7, "b": 2, "n": {"x": 8, "y": 4}, "c": 9}}),
        json!({"s": {"a": null, "b": 2, "n": {"x": null, "y": 4}, "c": null}}),
        json!({"s": null}),
        without_stored.clone(),
        without_stored,
    ];
    assert_eq!(rows, expected);
}

#[test]
fn a_column_may_have_any_name_that_a_plan_uses() {
    let inner = [
        "#hash",
        "#key_hash",
        "#row_hash",
        "#sort_0",
        "#column_0",
        "#id",
        "#kept",
        "in_source",
        "clause",
        "key",
    ];
    let others = inner.map(|name| format!(", 7 AS `{name}`")).concat();
    let cases = [
        (TYPES[0], "#row", "#file", "#file"),
        (TYPES[1], "#ROW", "#FILE", "#ROW"),
    ];
    for (kind, row, file, partition) in cases {
        let rows = Sandbox::new().sql(&format!(
            "CREATE TABLE t PARTITIONED BY (`{partition}`) TBLPROPERTIES ('type'='{kind}')
             AS SELECT id + 100 AS `{row}`, concat('f', id) AS `{file}` {others} FROM range(3);
             INSERT OVERWRITE t SELECT DISTINCT * FROM t DISTRIBUTE BY `#hash` SORT BY `#id`;
             DELETE FROM t WHERE `#row` = 100;
             MERGE INTO t USING (SELECT 101 AS `#row`) s ON t.`#row` = s.`#row`
             WHEN MATCHED THEN UPDATE SET `#file` = 'new';
             SELECT * FROM t x WHERE input_file_name() LIKE 'file:%.parquet' ORDER BY x.`#row`"
        ));
        let expected = [(101, "new"), (102, "f2")].map(|(id, text)| {
            let mut expected = json!({row: id, file: text});
            for name in inner {
                expected[name] = json!(7);
            }
            expected
        });
        assert_eq!(rows, expected, "{kind}");
    }
}

/// Gives the two data files of `t` each other's names, as if their jobs had drawn each other's ids.
/// The files have the same bytes, so only the log changes.
fn swap_job_ids(sandbox: &Sandbox) {
    let [first, second] = [0, 2].map(|version| {
        let entry = sandbox.log_entry("t", version);
        let added = entry
            .iter()
            .find_map(|action| action["add"]["path"].as_str());
        added.unwrap().to_owned()
    });
    assert_eq!(first.rsplit('-').next(), second.rsplit('-').next());
    for entry in std::fs::read_dir(sandbox.path("warehouse/t/_delta_log")).unwrap() {
        let path = entry.unwrap().path();
        let text = std::fs::read_to_string(&path).unwrap();
        let pieces: Vec<_> = text
            .split(&first)
            .map(|piece| piece.replace(&second, &first))
            .collect();
        std::fs::write(path, pieces.join(&second)).unwrap();
    }
}

#[test]
fn equal_files_with_other_deleted_rows_give_one_digest_whatever_their_jobs_ids() {
    let one = Sandbox::new();
    one.sql(
        "CREATE TABLE t TBLPROPERTIES ('type'='mor') AS SELECT id FROM range(100);
         DELETE FROM t WHERE id < 10;
         INSERT INTO t SELECT id FROM range(100)",
    );
    let other = Sandbox::like(&one);
    swap_job_ids(&other);
    // The `MERGE` removes rows from both files, which the commit must still tell apart.
    let script = "
        CREATE TABLE copy AS SELECT id, rand() AS r FROM t;
        MERGE INTO t USING (SELECT id FROM range(5, 50)) s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET id = 1000 + rand() * 1e9;
        ALTER TABLE t SET TBLPROPERTIES ('type'='cow');
        DELETE FROM t WHERE id = 70;
        SELECT count(*) AS n, count_if(id < 5) AS first, count_if(id < 100) AS kept FROM t";
    let [digests, of_other] = [one, other].map(|sandbox| {
        let rows = sandbox.start_sql(&SEED, script).wait().rows();
        assert_eq!(rows, [json!({"n": 188, "first": 5, "kept": 103})]);
        let reports = sandbox.reports();
        Vec::from_iter(reports.iter().map(|report| report["output_digest"].clone()))
    });
    assert_eq!(digests, of_other);
}
