//! `MERGE`, and `DELETE` and `UPDATE`, which are merges with one clause and no source.

use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{DFSchema, JoinType, Result as Planned, plan_err};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions::expr_fn::{concat, named_struct};
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit, when};
use datafusion::scalar::ScalarValue;
use redeal_common::{Error, Result};
use redeal_proto::change_sink::Rule;
use redeal_table::{Target, position_of};

use super::Planner;
use crate::Plan;
use crate::errors::invalid;
use crate::functions::Builtin;
use crate::properties::Keys;
use crate::syntax::{Clause, Effect, RowChange, When};
use crate::write::{Changes, Naming, check_may_remove, hidden, stored};

const IN_SOURCE: &str = "#in_source";
const CLAUSE: &str = "#clause";

type Assignments = Vec<(Vec<String>, Expr)>;

/// What the clauses of one statement can see.
struct Sides {
    alias: String,
    table: Fields,
    /// The table's columns, and then the id of the row.
    old: Vec<Expr>,
    target: DFSchema,
    source: DFSchema,
    both: DFSchema,
}

impl Planner<'_> {
    pub(super) fn change_rows(&self, change: RowChange) -> Result<Plan> {
        let RowChange { table, alias, source, clauses } = change;
        let mut target = match self.target(&table)? {
            Ok(target) => target,
            Err(skipped) => return Ok(skipped),
        };
        let has = |test: &dyn Fn(&Clause) -> bool| clauses.iter().any(test);
        if has(&|clause| clause.when != When::NotMatched) {
            check_may_remove(&target)?;
        }
        let source = source.map(|(factor, on)| Ok::<_, Error>((self.catalog.relation(factor)?, on))).transpose()?;
        let adds_rows = has(&|clause| !matches!(clause.effect, Effect::Delete));
        let operation = if source.is_some() {
            "MERGE"
        } else if adds_rows {
            "UPDATE"
        } else {
            "DELETE"
        };
        match &source {
            Some((rows, _))
                if self.catalog.request.settings.merge_schema
                    && has(&|clause| matches!(clause.effect, Effect::CopySource)) =>
            {
                self.merge_schema(
                    &mut target.definition,
                    rows.schema().fields(),
                    &Naming { by_name: true, ..Naming::default() },
                )?;
            }
            None => check_keys_stay(&target, &clauses)?,
            _ => {}
        }

        let alias = alias.unwrap_or(table.name.clone());
        let old = self.catalog.numbered_rows(&target, &alias)?;
        let table_columns = self.catalog.visible_columns(&target.definition.schema).fields().clone();
        let changes = self.changes(old, source, clauses, (alias, table_columns), adds_rows).map_err(invalid)?;
        let (stages, write) = self.changing(&table, target, changes, operation)?;
        Ok(self.job(stages, write))
    }

    fn changes(
        &self,
        old: LogicalPlan,
        source: Option<(LogicalPlan, datafusion::sql::sqlparser::ast::Expr)>,
        clauses: Vec<Clause>,
        (alias, table): (String, Fields),
        adds_rows: bool,
    ) -> Planned<Changes> {
        let columns_of = |schema: &DFSchema| schema.columns().into_iter().map(Expr::Column).collect::<Vec<_>>();
        let (target, other) = (
            old.schema().as_ref().clone(),
            source.as_ref().map_or(DFSchema::empty(), |(rows, _)| rows.schema().as_ref().clone()),
        );
        let sides = Sides { alias, table, old: columns_of(&target), both: target.join(&other)?, target, source: other };
        let (id, has) = (sides.old[sides.table.len()].clone(), |when| clauses.iter().any(|clause| clause.when == when));
        // Source rows that delete the same row do not disagree.
        let first_match = clauses.iter().find(|clause| clause.when == When::Matched);
        let may_disagree = source.is_some()
            && first_match.is_some_and(|first| first.condition.is_some() || !matches!(first.effect, Effect::Delete));

        let (mut rows, mut in_source, mut key) = (LogicalPlanBuilder::from(old), lit(true), Vec::new());
        if let Some((source, on)) = source {
            let join_type = match (has(When::NotMatched), has(When::NotMatchedBySource)) {
                (true, true) => JoinType::Full,
                (true, false) => JoinType::Right,
                (false, true) => JoinType::Left,
                (false, false) => JoinType::Inner,
            };
            let marked = LogicalPlanBuilder::from(source)
                .project(columns_of(&sides.source).into_iter().chain([lit(true).alias(IN_SOURCE)]))?;
            let on = self.catalog.expression(on, &sides.both)?;
            for (column, field) in
                sides.old.iter().zip(&sides.table).filter(|(_, field)| !field.data_type().is_nested())
            {
                if column.try_as_col().is_some_and(|column| on.column_refs().contains(column)) {
                    key.extend([lit(format!(" {}=", field.name())), cast(column.clone(), DataType::Utf8)]);
                }
            }
            (rows, in_source) = (rows.join_on(marked.build()?, join_type, [on])?, hidden(IN_SOURCE).is_not_null());
        }

        let (mut tests, mut new_rows) = (Vec::new(), Vec::new());
        for Clause { when, condition, effect } in clauses {
            let (applies, schema) = match when {
                When::Matched => (id.clone().is_not_null().and(in_source.clone()), &sides.both),
                When::NotMatched => (id.clone().is_null(), &sides.source),
                When::NotMatchedBySource => (!in_source.clone(), &sides.target),
            };
            let condition = condition.map(|condition| self.catalog.expression(condition, schema)).transpose()?;
            tests.push(condition.into_iter().fold(applies, Expr::and));
            new_rows.push(self.new_row(effect, when, schema, &sides)?);
        }
        let number = |at: usize| Box::new(lit(at as i32));
        // A lone condition stays a plain filter, which can prune files and hold any subquery.
        let (all, clause) = match &tests[..] {
            [test] => (rows.filter(test.clone())?, lit(0)),
            _ => {
                let first = Expr::Case(Case::new(
                    None,
                    tests.into_iter().enumerate().map(|(at, test)| (Box::new(test), number(at))).collect(),
                    None,
                ));
                let columns = columns_of(rows.schema()).into_iter().chain([first.alias(CLAUSE)]);
                (rows.project(columns)?.filter(hidden(CLAUSE).is_not_null())?, hidden(CLAUSE))
            }
        };
        let by_clause = |value: &dyn Fn(&Vec<Expr>) -> Expr| {
            let cases =
                new_rows.iter().enumerate().filter_map(|(at, row)| Some((number(at), Box::new(value(row.as_ref()?)))));
            match &new_rows[..] {
                [Some(row)] => value(row),
                _ => Expr::Case(Case::new(Some(Box::new(clause.clone())), cases.collect(), None)),
            }
        };
        let columns = (0..sides.table.len())
            .filter(|_| adds_rows)
            .map(|at| by_clause(&|row| row[at].clone()).alias(format!("#column_{at}")));
        let kept = if adds_rows { by_clause(&|_| lit(true)).is_true() } else { lit(false) };
        let key = may_disagree.then(|| concat([vec![lit("")], key].concat()).alias("#key"));
        let mut rows = all.project(columns.chain([id.alias("#id"), kept.alias("#kept")]).chain(key))?;
        if may_disagree {
            let spread = when(hidden("#id").is_null(), Builtin::RowHash.call(columns_of(rows.schema()))).end()?;
            rows = rows.sort([Builtin::Distribute.call(vec![hidden("#id"), spread]).sort(true, true)])?;
        }
        let rule = if may_disagree { Rule::Once } else { Rule::Each };
        Ok(Changes { plan: self.catalog.analyze(rows.build()?)?, adds_rows, rule, layout: Vec::new() })
    }

    /// The row that a clause leaves, if any.
    fn new_row(&self, effect: Effect, when: When, schema: &DFSchema, sides: &Sides) -> Planned<Option<Vec<Expr>>> {
        let names = || sides.table.iter().map(|field| vec![field.name().clone()]);
        let plan = |(path, value)| Ok((path, self.catalog.expression(value, schema)?));
        let mut assignments: Assignments = match effect {
            Effect::Delete => return Ok(None),
            Effect::Update(assignments) => assignments.into_iter().map(plan).collect::<Planned<_>>()?,
            Effect::Insert(columns, values) => {
                let columns = columns.unwrap_or_else(|| names().collect());
                if columns.len() != values.len() {
                    return plan_err!("INSERT gives {} values for {} columns", values.len(), columns.len());
                }
                columns.into_iter().zip(values).map(plan).collect::<Planned<_>>()?
            }
            Effect::CopySource if when == When::NotMatchedBySource => return plan_err!("SET * needs a source row"),
            Effect::CopySource => {
                let from_source = |path: Vec<String>| match sides.source.qualified_field_with_unqualified_name(&path[0])
                {
                    Ok(column) => Ok((path, Expr::Column(column.into()))),
                    Err(_) => plan_err!("`*` needs one column `{}` in the source", path[0]),
                };
                names().map(from_source).collect::<Planned<_>>()?
            }
        };
        for (path, _) in assignments.iter_mut().filter(|(path, _)| path.len() > 1 && path[0] == sides.alias) {
            path.remove(0);
        }
        let before = |at: usize| if when == When::NotMatched { lit(ScalarValue::Null) } else { sides.old[at].clone() };
        assign(&sides.table, &before, &assignments, &sides.both).map(Some)
    }
}

/// The value of each column, or of each field of a struct, after the assignments.
fn assign(
    fields: &Fields,
    before: &dyn Fn(usize) -> Expr,
    assignments: &Assignments,
    schema: &DFSchema,
) -> Planned<Vec<Expr>> {
    if let Some((path, _)) = assignments.iter().find(|(path, _)| position_of(fields, &path[0]).is_none()) {
        return plan_err!("the table has no column or field `{}`", path[0]);
    }
    let value = |(at, field): (usize, &Field)| {
        let own = assignments
            .iter()
            .filter(|(path, _)| path[0] == *field.name())
            .map(|(path, value)| (path[1..].to_vec(), value.clone()));
        let own: Assignments = own.collect();
        let value = match (&own[..], field.data_type()) {
            ([], _) => before(at),
            ([(path, value)], _) if path.is_empty() => value.clone(),
            _ if own.iter().any(|(path, _)| path.is_empty()) => return plan_err!("`{}` is given twice", field.name()),
            (_, DataType::Struct(inner)) => {
                let outer = stored(before(at), &before(at).get_type(schema)?, field)?;
                let values = assign(inner, &|at| outer.clone().field(inner[at].name().as_str()), &own, schema)?;
                named_struct(inner.iter().zip(values).flat_map(|(field, value)| [lit(field.name()), value]).collect())
            }
            _ => return plan_err!("`{}` is not a struct", field.name()),
        };
        stored(value.clone(), &value.get_type(schema)?, field)
    };
    fields.iter().map(AsRef::as_ref).enumerate().map(value).collect()
}

fn check_keys_stay(target: &Target, clauses: &[Clause]) -> Result<()> {
    let (Some(keys), [Clause { effect: Effect::Update(assignments), .. }]) = (Keys::of(&target.definition)?, clauses)
    else {
        return Ok(());
    };
    let names = keys.columns.iter().map(|at| target.definition.schema.field(*at).name().to_lowercase());
    match names
        .into_iter()
        .find(|name| assignments.iter().any(|(path, _)| path.last() == Some(name) || path[0] == *name))
    {
        Some(name) => Err(Error::invalid(format!(
            "`{name}` is part of the table's key, and an UPDATE could leave two rows with one key"
        ))
        .with_hint("insert the rows under their new keys, and delete the old ones")),
        None => Ok(()),
    }
}
