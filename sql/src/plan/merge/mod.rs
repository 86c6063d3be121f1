//! `MERGE`, and `DELETE` and `UPDATE`, which are merges with one clause and no source.

mod assignments;
mod matching;

use redeal_common::{Error, Result};
use redeal_formats::Type;
use redeal_proto::change_sink::Rule;
use redeal_table::properties::PrimaryKey;
use redeal_table::{Capability, Target, WriteIntent};

use super::insert::merge_schema;
use super::planner::{Planner, Start};
use super::write::{Changes, Naming, Rules, plan_changes};
use crate::bind::{
    BoundRelation, Names, Scope, bind_condition, bind_relation, bind_row_value, filter, join_on,
    lift_subqueries, with_ctes,
};
use crate::context::Context;
use crate::job::Plan;
use crate::logical::evaluate::row_hash;
use crate::logical::{self, Column, Columns, Expr, JoinKind, Query};
use crate::parse::{self, Clause, Effect, RowChange, When};
use assignments::{Assignments, assign, updated_from};
use matching::compare_as_stored;

/// What the clauses of one statement can see.
struct Sides<'a> {
    context: &'a Context<'a>,
    /// The scope of the statement, with its `WITH` clause.
    outer: Scope<'a>,
    /// Whether the source may have other columns and fields than the table.
    evolves_schema: bool,
    /// Whether the table has a change data feed.
    feeds: bool,
    alias: String,
    /// The table's columns as they are stored.
    table: Vec<Column>,
    /// The table's partition columns, as its conditions see them.
    partition_columns: Vec<Column>,
    /// The table's rules, if the statement adds rows.
    rules: Rules,
    id: Expr,
    target: Names,
    source: Names,
    both: Names,
}

/// The row that a clause leaves in the table.
struct NewRow {
    values: Vec<Expr>,
    /// For each column, whether the clause gives it a value.
    is_assigned: Vec<bool>,
}

pub(super) fn plan_row_changes(planner: &Planner, change: RowChange) -> Result<Plan> {
    let target = match planner.start_write(&change.table, Capability::ChangeRows)? {
        Start::Write(target) => *target,
        Start::Settled(plan) => return Ok(plan),
    };
    let ctes = change.ctes.clone();
    with_ctes(Scope::new(&planner.context), &ctes, |scope| {
        plan_in_scope(planner, scope, change, target)
    })
}

fn plan_in_scope(
    planner: &Planner,
    scope: Scope,
    change: RowChange,
    mut target: Target,
) -> Result<Plan> {
    let RowChange {
        ctes: _,
        evolves_schema,
        table,
        alias,
        source,
        clauses,
    } = change;
    let context = scope.context;
    let evolves_schema = evolves_schema || context.request.settings.merge_schema;
    let alias = alias.unwrap_or(table.name.to_lowercase());
    if clauses.iter().any(|clause| clause.when != When::NotMatched) {
        target.check_may_remove()?;
    }
    let source = match source {
        Some((from, on)) => Some((bind_relation(scope, &from)?, on)),
        None => None,
    };
    let adds_rows = clauses
        .iter()
        .any(|clause| !matches!(clause.effect, Effect::Delete));
    let operation = match &source {
        Some(_) => "MERGE",
        None if adds_rows => "UPDATE",
        None => "DELETE",
    };
    if evolves_schema && let Some((rows, _)) = &source {
        let given = context.fields_of(&assigned_columns(&rows.names, &clauses, &alias));
        let by_name = Naming {
            by_name: true,
            ..Naming::default()
        };
        merge_schema(&mut target, &given, &by_name)?;
    }
    let rules = if adds_rows {
        Rules::of(context, &target)?
    } else {
        Rules::default()
    };
    if source.is_none() {
        check_keys_stay(&target, &rules, &clauses)?;
    }

    let mut rows = context.numbered_rows(&target)?;
    let id = rows
        .columns
        .pop()
        .ok_or_else(|| Error::internal("the rows have no ids"))?;
    let stored = rows.columns.clone();
    let old = BoundRelation::of_table(&context.builder, std::slice::from_ref(&alias), rows)?;
    let source_names = source
        .as_ref()
        .map(|(rows, _)| rows.names.clone())
        .unwrap_or_default();
    let visible = Vec::from_iter(old.names.visible().cloned());
    let positions = target.definition.partition_positions();
    let sides = Sides {
        rules,
        context,
        outer: scope,
        feeds: target.has_change_feed(),
        evolves_schema,
        alias,
        table: stored,
        partition_columns: positions.iter().map(|at| visible[*at].clone()).collect(),
        id: id.expr(),
        both: old.names.clone().and(&source_names),
        target: old.names,
        source: source_names,
    };
    let source = source.map(|(rows, on)| (rows.plan, on));
    let changes = sides.changes(old.plan, source, &clauses, adds_rows)?;
    let stages = plan_changes(context, &target, changes)?;
    let intent = WriteIntent::ChangeRows {
        operation: Some(operation),
        reads_own_partitions: false,
    };
    let write = planner.write_plan(&table, target, intent, &stages)?;
    Ok(planner.write_job(stages, write))
}

/// Returns the source's columns that some clause gives to the table's column of the same name.
fn assigned_columns(source: &Names, clauses: &[Clause], alias: &str) -> Vec<Column> {
    let mut paths = Vec::new();
    for clause in clauses {
        match &clause.effect {
            Effect::CopySource => return source.visible().cloned().collect(),
            Effect::Update(assignments) => paths.extend(assignments.iter().map(|(path, _)| path)),
            Effect::Insert(columns, _) => paths.extend(columns.iter().flatten()),
            Effect::Delete => {}
        }
    }
    let is_assigned = |column: &&Column| {
        let name = column.name.to_lowercase();
        paths.iter().any(|path| match &path[..] {
            [only] => *only == name,
            [table, own] => table == alias && *own == name,
            _ => false,
        })
    };
    source.visible().filter(is_assigned).cloned().collect()
}

impl Sides<'_> {
    fn scope(&self, when: When) -> Scope<'_> {
        self.outer.over(match when {
            When::Matched => &self.both,
            When::NotMatched => &self.source,
            When::NotMatchedBySource => &self.target,
        })
    }

    fn changes(
        self,
        mut rows: logical::Plan,
        source: Option<(logical::Plan, parse::Expr)>,
        clauses: &[Clause],
        adds_rows: bool,
    ) -> Result<Changes> {
        let builder = &self.context.builder;
        let has = |when| clauses.iter().any(|clause| clause.when == when);
        // Source rows that delete the same row do not disagree.
        let first_match = clauses.iter().find(|clause| clause.when == When::Matched);
        let may_disagree = source.is_some()
            && first_match.is_some_and(|first| {
                first.condition.is_some() || !matches!(first.effect, Effect::Delete)
            });

        // A feed must get a row once, so the source rows that delete it must meet in one task.
        let must_meet = may_disagree || (self.feeds && source.is_some());

        let mut in_source = Expr::boolean(true);
        let mut key = vec![builder.string(""), builder.string("")];
        if let Some((source, on)) = source {
            let mark = builder.column("in_source", Type::Boolean);
            in_source = mark.expr().not_null_test();
            let source = source.extend(vec![(mark, Expr::boolean(true))]);
            let on = bind_condition(self.scope(When::Matched), &on, "ON")?;
            let on = compare_as_stored(builder, &on, &self.partition_columns);
            let used: Columns = on.columns().cloned().collect();
            let is_compared = |own: &&Column| !own.data_type.is_nested() && used.contains(*own);
            for column in self.target.visible().filter(is_compared) {
                key.push(builder.string(&format!(" {}=", column.name)));
                key.push(builder.cast(column.expr(), &Type::String)?);
            }
            rows = match (has(When::NotMatched), has(When::NotMatchedBySource)) {
                (true, true) => join_on(builder, rows, JoinKind::Full, source, vec![on])?,
                (true, false) => join_on(builder, source, JoinKind::Left, rows, vec![on])?,
                (false, true) => join_on(builder, rows, JoinKind::Left, source, vec![on])?,
                (false, false) => join_on(builder, rows, JoinKind::Inner, source, vec![on])?,
            };
        }

        let mut tests = Vec::new();
        let mut new_rows = Vec::new();
        for Clause {
            when,
            condition,
            effect,
        } in clauses
        {
            let mut parts = match when {
                When::Matched => vec![self.id.clone().not_null_test(), in_source.clone()],
                When::NotMatched => vec![self.id.clone().null_test()],
                When::NotMatchedBySource => vec![in_source.clone().negated()],
            };
            if let Some(condition) = condition {
                parts.push(bind_condition(
                    self.scope(*when),
                    condition,
                    "WHERE or WHEN",
                )?);
            }
            tests.push(Expr::all(parts));
            new_rows.push(self.new_row(effect, *when)?);
        }
        // A lone condition stays a plain filter, which can prune files.
        let (rows, clause) = if let [test] = &tests[..] {
            (filter(builder, rows, test)?, builder.int(0))
        } else {
            let numbered = tests
                .into_iter()
                .zip((0..).map(|number| builder.int(number)));
            let mut first = [Expr::case(numbered.collect(), builder.null(&Type::Int))];
            let rows = lift_subqueries(builder, rows, &mut first)?;
            let Query { plan, columns } =
                builder.select(rows, first.map(|first| ("clause", first)));
            (
                plan.filter([columns[0].expr().not_null_test()]),
                columns[0].expr(),
            )
        };
        let by_clause = |value: &dyn Fn(&NewRow) -> Expr, otherwise: Expr| {
            let mut branches = Vec::new();
            for (number, row) in (0..).zip(&new_rows) {
                let is_chosen = builder.call("=", vec![clause.clone(), builder.int(number)])?;
                if let Some(row) = row {
                    branches.push((is_chosen, value(row)));
                }
            }
            Ok::<_, Error>(Expr::case(branches, otherwise))
        };
        let mut values = Vec::new();
        if adds_rows {
            for (position, column) in self.table.iter().enumerate() {
                let null = builder.null(&column.data_type);
                values.push(by_clause(&|row| row.values[position].clone(), null)?);
            }
        }
        if self.feeds {
            values.extend(self.table.iter().map(Column::expr));
        }
        values.push(self.id.clone());
        let keeps_new_row = by_clause(&|_| Expr::boolean(true), Expr::boolean(false))?;
        values.push(keeps_new_row);
        if may_disagree {
            values.push(builder.call("concat_ws", key)?);
        }
        let mut rows = lift_subqueries(builder, rows, &mut values)?;
        let width = self.table.len();
        if (0..width).any(|at| self.rules.is_generated(at)) {
            // A value may be random, so it is computed once for all that use it.
            let mut computed = Vec::new();
            for (value, column) in values.iter_mut().zip(&self.table) {
                *value = (builder.column_for(value.clone(), &column.name, &mut computed)).expr();
            }
            rows = rows.extend(computed);
            for at in 0..width {
                if let Some(generated) = self.rules.generate(builder, at, &values[..width])? {
                    let is_left_out = |row: &NewRow| Expr::boolean(!row.is_assigned[at]);
                    let is_left_out = by_clause(&is_left_out, Expr::boolean(false))?;
                    values[at] = Expr::case(vec![(is_left_out, generated)], values[at].clone());
                }
            }
        }
        let named = values
            .into_iter()
            .enumerate()
            .map(|(at, value)| (format!("#column_{at}"), value));
        let mut query = builder.select(rows, named);
        if must_meet {
            let spread = builder.only_if(self.id.clone().null_test(), row_hash(query.values()));
            let keys = vec![self.id.clone(), spread];
            query.plan = logical::Plan::Distribute {
                input: Box::new(query.plan),
                keys,
                order: Vec::new(),
            };
        }
        Ok(Changes {
            query,
            adds_rows,
            feeds: self.feeds,
            rule: if may_disagree { Rule::Once } else { Rule::Each },
            row_rules: self.rules,
            layout: None,
        })
    }

    /// Returns the assignment that `*` stands for in one column, unless it leaves that column out.
    fn copy_from_source(&self, at: usize, when: When) -> Result<Option<(Vec<String>, Expr)>> {
        let column = &self.table[at];
        let path = vec![column.name.to_lowercase()];
        let found = self.source.find(&path);
        if (self.evolves_schema || self.rules.is_generated(at)) && matches!(found, Ok(None)) {
            return Ok(None);
        }
        let Ok(Some((given, _))) = found else {
            return Err(Error::invalid(format!(
                "`*` needs one column `{}` in the source",
                path[0]
            )));
        };
        let value = match when {
            When::Matched => updated_from(
                &self.context.builder,
                self.evolves_schema,
                column,
                given.expr(),
            )?,
            _ => given.expr(),
        };
        Ok(Some((path, value)))
    }

    /// Returns the row that a clause leaves in the table, or `None` if the clause deletes.
    fn new_row(&self, effect: &Effect, when: When) -> Result<Option<NewRow>> {
        let builder = &self.context.builder;
        let names = || {
            self.table
                .iter()
                .map(|column| vec![column.name.to_lowercase()])
        };
        let bind = |(path, value): (Vec<String>, _)| {
            Ok((
                path,
                bind_row_value(self.scope(when), value, "an assignment")?,
            ))
        };
        let mut assignments: Assignments = match effect {
            Effect::Delete => return Ok(None),
            Effect::Update(assignments) => assignments
                .iter()
                .map(|(path, value)| bind((path.clone(), value)))
                .collect::<Result<_>>()?,
            Effect::Insert(columns, values) => {
                let columns = columns.clone().unwrap_or_else(|| names().collect());
                if columns.len() != values.len() {
                    return Err(Error::invalid(format!(
                        "INSERT gives {} values for {} columns",
                        values.len(),
                        columns.len()
                    )));
                }
                columns
                    .into_iter()
                    .zip(values)
                    .map(bind)
                    .collect::<Result<_>>()?
            }
            Effect::CopySource if when == When::NotMatchedBySource => {
                return Err(Error::invalid("SET * needs a source row"));
            }
            Effect::CopySource => {
                let copy = |at| self.copy_from_source(at, when).transpose();
                (0..self.table.len())
                    .filter_map(copy)
                    .collect::<Result<_>>()?
            }
        };
        for (path, _) in &mut assignments {
            if path.len() > 1 && path[0] == self.alias {
                path.remove(0);
            }
        }
        let mut before = Vec::new();
        let mut is_assigned = Vec::new();
        for (at, column) in self.table.iter().enumerate() {
            let value = match when {
                When::NotMatched => {
                    (self.rules.default_of(at)).unwrap_or_else(|| builder.null(&column.data_type))
                }
                When::Matched | When::NotMatchedBySource => column.expr(),
            };
            before.push((column.name.to_string(), value));
            let name = column.name.to_lowercase();
            is_assigned.push(assignments.iter().any(|(path, _)| path[0] == name));
        }
        Ok(Some(NewRow {
            values: assign(builder, before, &assignments)?,
            is_assigned,
        }))
    }
}

/// Refuses an `UPDATE` that assigns to a column of the table's key, or to one that generates it.
fn check_keys_stay(target: &Target, rules: &Rules, clauses: &[Clause]) -> Result<()> {
    let Some(key) = PrimaryKey::of(&target.definition)? else {
        return Ok(());
    };
    let [clause] = clauses else {
        return Ok(());
    };
    let Effect::Update(assignments) = &clause.effect else {
        return Ok(());
    };
    let name_at = |at: usize| target.definition.schema.field(at).name().to_lowercase();
    let is_assigned = |at: usize| {
        let name = name_at(at);
        let mut paths = assignments.iter().map(|(path, _)| path);
        paths.any(|path| path.last() == Some(&name) || path[0] == name)
    };
    for &at in &key.columns {
        if is_assigned(at) || rules.sources_of(at).into_iter().any(is_assigned) {
            let name = name_at(at);
            return Err(Error::invalid(format!(
                "`{name}` is part of the table's key, \
                 and an UPDATE could leave two rows with one key"
            ))
            .with_hint("insert the rows under their new keys, and delete the old ones"));
        }
    }
    Ok(())
}
