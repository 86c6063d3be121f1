//! Removes the parameters of a correlated subquery, after Neumann and Kemper's "Unnesting Arbitrary
//! Queries".
//!
//! The subquery is answered once for all distinct values of its parameters, which are its *domain*.
//! A join with the domain is pushed down through its operators until it reaches rows that use no
//! parameter. From there up, the parameters are ordinary columns. Two shortcuts save the domain
//! where conditions alone tie the subquery to the outer rows.

use redeal_common::{Error, Result, check_cancelled, unsupported};
use redeal_formats::Type;
use redeal_functions::Constant;

use crate::logical::*;

/// Joins rows with a `LATERAL` subquery that has these parameters.
pub(super) fn lateral_join(
    builder: &Builder,
    left: Plan,
    kind: JoinKind,
    right: Plan,
    parameters: Definitions,
    condition: Expr,
) -> Result<Plan> {
    let is_inner = kind == JoinKind::Inner;
    if let Some(steps) = steps_from_one_row(&right)
        && (is_inner || (condition.as_bool() == Some(true) && keeps_every_row_if_outer(&steps)))
    {
        return super::filter(
            builder,
            graft(right, left.extend(parameters), !is_inner)?,
            &condition,
        );
    }
    if condition.has_subquery && !is_inner {
        return Err(unsupported(
            "a subquery in the condition of a LEFT JOIN LATERAL",
        ));
    }
    if draws_for_outer_rows(&right) {
        return Err(unsupported(
            "a random function in a LATERAL subquery that reads a table",
        ));
    }
    let mut definitions = Definitions::new();
    let column = |(parameter, value): (Column, Expr)| {
        (
            parameter,
            builder.column_for(value, "outer", &mut definitions).expr(),
        )
    };
    let arguments = parameters.into_iter().map(column).collect();
    let mut outer = Outer::new(builder, left.extend(definitions), &right, &arguments);
    let right = outer.unnest(right)?;
    let mut conditions = outer.matching(&outer.parameters, &outer.arguments)?;
    if is_inner {
        return super::filter(
            builder,
            outer.plan.join(kind, right, conditions),
            &condition,
        );
    }
    conditions.push(condition);
    Ok(outer.plan.join(kind, right, conditions))
}

/// Whether a subquery draws random values for rows that depend on its parameters. The subquery is
/// answered once for all outer rows with equal values, and so would give them all the same ones.
pub(super) fn draws_for_outer_rows(subquery: &Plan) -> bool {
    subquery
        .nodes()
        .any(|node| node.expressions().iter().any(|expr| expr.is_volatile) && node.has_parameters())
}

/// The operators of a plan from the top down, if it makes its rows from nothing but its parameters.
fn steps_from_one_row(plan: &Plan) -> Option<Vec<&Plan>> {
    let is_step = |node: &&Plan| {
        matches!(
            node,
            Plan::Extend { .. } | Plan::Filter { .. } | Plan::Generate { .. } | Plan::OneRow
        )
    };
    plan.nodes()
        .map(|node| Some(node).filter(is_step))
        .collect()
}

/// Whether the operators from [`steps_from_one_row`] give a row of NULLs in place of no row, once
/// their generator is an outer one.
fn keeps_every_row_if_outer(steps: &[&Plan]) -> bool {
    match steps {
        [
            Plan::Extend { columns, .. },
            Plan::Generate { .. },
            Plan::OneRow,
        ] => columns
            .iter()
            .all(|(_, value)| matches!(value.kind, Kind::Field(_))),
        _ => steps
            .iter()
            .all(|step| matches!(step, Plan::Extend { .. } | Plan::OneRow)),
    }
}

/// Puts rows in the place of the one row that the operators from [`steps_from_one_row`] start from.
fn graft(plan: Plan, rows: Plan, makes_outer: bool) -> Result<Plan> {
    let mut rows = Some(rows);
    match plan {
        Plan::OneRow => Ok(rows.unwrap_or_default()),
        Plan::Generate {
            input,
            items,
            item,
            is_outer,
        } => {
            let input = Box::new(graft(*input, rows.unwrap_or_default(), makes_outer)?);
            Ok(Plan::Generate {
                input,
                items,
                item,
                is_outer: is_outer || makes_outer,
            })
        }
        other => {
            other.map_inputs(|input| graft(input, rows.take().unwrap_or_default(), makes_outer))
        }
    }
}

/// The rows for which a subquery is answered.
pub(super) struct Outer<'a> {
    builder: &'a Builder,
    plan: Plan,
    /// The parameters that the subquery uses, and the outer columns that they stand for.
    parameters: Vec<Column>,
    arguments: Vec<Column>,
    /// Whether the subquery may be answered for values that no outer row has, as it may if it
    /// cannot fail on them.
    may_exceed_domain: bool,
    /// A parameter whose equal values the subquery might tell apart, as 0.0 and -0.0, although the
    /// domain has only one.
    told_apart: Option<Column>,
    domain: Option<SharedQuery>,
}

impl<'a> Outer<'a> {
    pub fn new(
        builder: &'a Builder,
        plan: Plan,
        subquery: &Plan,
        arguments: &Substitution,
    ) -> Self {
        let used: Columns = subquery
            .nodes()
            .flat_map(Plan::expressions)
            .flat_map(Expr::columns)
            .cloned()
            .collect();
        let pairs = used.into_iter().filter_map(|parameter| {
            Some((arguments.get(&parameter)?.as_column()?.clone(), parameter))
        });
        let (arguments, parameters) = pairs.unzip();
        let mut outer = Self {
            builder,
            plan,
            parameters,
            arguments,
            may_exceed_domain: true,
            told_apart: None,
            domain: None,
        };
        let nodes = || {
            subquery
                .nodes()
                .flat_map(Plan::expressions)
                .flat_map(Expr::nodes)
        };
        outer.told_apart = outer
            .parameters
            .iter()
            .find(|parameter| nodes().any(|node| tells_apart(node, parameter)))
            .cloned();
        let can_fail = |node: &Plan| {
            node.expressions().iter().any(|expr| expr.can_fail) && outer.is_correlated(node)
        };
        outer.may_exceed_domain = !subquery.nodes().any(can_fail);
        outer
    }

    fn uses_parameter(&self, expr: &Expr) -> bool {
        expr.columns()
            .any(|column| self.parameters.contains(column))
    }

    fn is_correlated(&self, plan: &Plan) -> bool {
        plan.has_expression(|expr| self.uses_parameter(expr))
    }

    /// The conditions under which two copies of the parameters are the same. Only the domain can
    /// hold a NULL.
    fn matching(&self, left: &[Column], right: &[Column]) -> Result<Vec<Expr>> {
        let equal = if self.domain.is_some() { "<=>" } else { "=" };
        left.iter()
            .zip(right)
            .map(|(left, right)| self.builder.call(equal, vec![left.expr(), right.expr()]))
            .collect()
    }

    /// Makes a semi, anti or mark join with the subquery's rows that pass the tests.
    pub fn join_for_existence(
        mut self,
        kind: JoinKind,
        subquery: Plan,
        tests: Vec<Expr>,
    ) -> Result<Plan> {
        let mut conditions = Vec::new();
        let mut rows = match self.pull_up(subquery.clone(), &mut conditions) {
            Some(rows) => {
                let arguments = self
                    .parameters
                    .iter()
                    .cloned()
                    .zip(self.arguments.iter().map(Column::expr))
                    .collect();
                conditions = conditions
                    .iter()
                    .map(|condition| condition.substitute(&arguments))
                    .collect();
                rows
            }
            None => {
                let rows = self.unnest(subquery)?;
                conditions = self.matching(&self.parameters, &self.arguments)?;
                rows
            }
        };
        conditions.extend(tests);
        if conditions.is_empty() {
            rows = Plan::Limit {
                input: Box::new(rows),
                skip: 0,
                fetch: Some(1),
            };
        }
        Ok(self.plan.join(kind, rows, conditions))
    }

    /// The plan without its conditions on parameters, which are added to `pulled`, if they can all
    /// be tested last.
    fn pull_up(&self, plan: Plan, pulled: &mut Vec<Expr>) -> Option<Plan> {
        let is_free =
            |expr: &Expr| !self.uses_parameter(expr) && !expr.can_fail && !expr.is_volatile;
        match plan {
            _ if !self.is_correlated(&plan) => Some(plan),
            Plan::Filter { input, conditions } => {
                let input = self.pull_up(*input, pulled)?;
                let mut kept = Vec::new();
                for condition in conditions {
                    let is_guarded = condition.can_fail && !pulled.is_empty();
                    if is_guarded || self.uses_parameter(&condition) {
                        pulled.push(condition)
                    } else {
                        kept.push(condition)
                    }
                }
                Some(input.filter(kept))
            }
            Plan::Extend { input, columns } if columns.iter().all(|(_, value)| is_free(value)) => {
                Some(self.pull_up(*input, pulled)?.extend(columns))
            }
            Plan::Sort { input, .. } => self.pull_up(*input, pulled),
            Plan::Join(join)
                if join.kind != JoinKind::Full
                    && !self.is_correlated(&join.right)
                    && join.conditions.iter().all(is_free) =>
            {
                let Join {
                    kind,
                    left,
                    right,
                    conditions,
                } = *join;
                Some(self.pull_up(left, pulled)?.join(kind, right, conditions))
            }
            _ => None,
        }
    }

    /// Joins the outer rows with an aggregate without keys. Returns the value of each of its
    /// columns in the join.
    pub fn join_aggregates(mut self, aggregate: Plan) -> Result<(Plan, Substitution)> {
        if self.parameters.is_empty() {
            let columns = Vec::from_iter(aggregate.columns());
            let fresh = self.builder.columns_like(&columns);
            let values = columns
                .iter()
                .cloned()
                .zip(fresh.iter().map(Column::expr))
                .collect();
            return Ok((
                self.plan.join(
                    JoinKind::Inner,
                    Query {
                        plan: aggregate,
                        columns,
                    }
                    .renamed(fresh),
                    [],
                ),
                values,
            ));
        }
        let Plan::Aggregate {
            input,
            keys: _,
            aggregates,
        } = aggregate
        else {
            return Err(Error::internal("a scalar subquery is not an aggregate"));
        };
        let input = self.unnest(*input)?;
        let rows = std::mem::take(&mut self.plan);
        self.left_join_groups(rows, &self.arguments, input, aggregates)
    }

    /// Aggregates the input for each value of the parameters, and gives each row the aggregates of
    /// its own `values`. A row without a group gets the aggregates of no rows, so that its count is
    /// 0.
    fn left_join_groups(
        &self,
        rows: Plan,
        values: &[Column],
        input: Plan,
        aggregates: Definitions,
    ) -> Result<(Plan, Substitution)> {
        let builder = self.builder;
        let keys = builder.columns_like(&self.parameters);
        let is_matched = builder.column("matched", Type::Boolean);
        let mut results = Substitution::new();
        let mut renamed = Definitions::new();
        for (column, aggregate) in aggregates {
            let own = builder.column(&column.name, column.data_type.clone());
            let if_empty = builder.of_no_rows(&aggregate)?;
            let is_null = if_empty.as_constant().is_some_and(Constant::is_null);
            results.insert(
                column,
                if is_null {
                    own.expr()
                } else {
                    Expr::case(vec![(is_matched.expr(), own.expr())], if_empty)
                },
            );
            renamed.push((own, aggregate));
        }
        let conditions = self.matching(values, &keys)?;
        let keys = keys
            .into_iter()
            .zip(self.parameters.iter().map(Column::expr))
            .collect();
        let groups = Plan::Aggregate {
            input: Box::new(input),
            keys,
            aggregates: renamed,
        };
        Ok((
            rows.join(
                JoinKind::Left,
                groups.extend(vec![(is_matched, Expr::boolean(true))]),
                conditions,
            ),
            results,
        ))
    }

    /// The distinct values of the parameters. The outer rows then run once, and are read both for
    /// the domain and for the join.
    fn domain(&mut self) -> Result<Plan> {
        let builder = self.builder;
        if let Some(column) = &self.told_apart {
            let error = unsupported(format!(
                "computing with the outer {} `{}` in this subquery",
                column.data_type, column.name
            ));
            return Err(error.with_hint(
                "compute the value in the outer query, and compare with it in the subquery",
            ));
        }
        let domain = match self.domain.take() {
            Some(domain) => domain,
            None => {
                let columns = Vec::from_iter(self.plan.columns());
                let shared = builder.share(Query {
                    plan: std::mem::take(&mut self.plan),
                    columns: columns.clone(),
                })?;
                self.plan = shared.read_as(columns.clone());
                builder.share(builder.distinct(Query {
                    plan: shared.read_as(columns),
                    columns: self.arguments.clone(),
                }))?
            }
        };
        Ok(self.domain.insert(domain).read_as(self.parameters.clone()))
    }

    /// The plan for all values of the parameters at once, with the parameters among its columns.
    #[recursive::recursive]
    fn unnest(&mut self, plan: Plan) -> Result<Plan> {
        check_cancelled()?;
        if !self.is_correlated(&plan) {
            return Ok(self.domain()?.join(JoinKind::Inner, plan, []));
        }
        let parameters: Vec<_> = self.parameters.iter().map(Column::expr).collect();
        Ok(match plan {
            Plan::Filter { input, conditions } => {
                match self.equal_to_parameters(&input, &conditions) {
                    Some(values) => input.extend(values).filter(conditions),
                    None => self.unnest(*input)?.filter(conditions),
                }
            }
            Plan::Aggregate {
                input,
                keys,
                aggregates,
            } if keys.is_empty() => {
                let input = self.unnest(*input)?;
                let domain = self.domain()?;
                let (joined, results) =
                    self.left_join_groups(domain, &self.parameters, input, aggregates.clone())?;
                joined.extend(
                    aggregates
                        .into_iter()
                        .map(|(column, _)| (column.clone(), results[&column].clone()))
                        .collect(),
                )
            }
            Plan::Aggregate {
                input,
                mut keys,
                aggregates,
            } => {
                keys.retain(|(key, _)| !self.parameters.contains(key));
                keys.extend(self.parameters.iter().cloned().zip(parameters));
                Plan::Aggregate {
                    input: Box::new(self.unnest(*input)?),
                    keys,
                    aggregates,
                }
            }
            Plan::Window { input, functions } => {
                let functions = functions
                    .into_iter()
                    .map(|(column, function)| (column, partitioned_by(&function, &parameters)));
                Plan::Window {
                    input: Box::new(self.unnest(*input)?),
                    functions: functions.collect(),
                }
            }
            Plan::Limit { input, skip, fetch } => {
                self.unnest_limit(*input, skip, fetch, &parameters)?
            }
            Plan::Union { arms, mut columns } => {
                let arm = |Query { plan, columns }| {
                    Ok(Query {
                        plan: self.unnest(plan)?,
                        columns: [columns, self.parameters.clone()].concat(),
                    })
                };
                let arms = arms.into_iter().map(arm).collect::<Result<_>>()?;
                columns.extend(self.parameters.clone());
                Plan::Union { arms, columns }
            }
            Plan::Join(join) => self.unnest_join(*join)?,
            Plan::Extend { .. }
            | Plan::Generate { .. }
            | Plan::Sort { .. }
            | Plan::Distribute { .. } => plan.map_inputs(|input| self.unnest(input))?,
            Plan::OneRow | Plan::Scan { .. } | Plan::Shared { .. } | Plan::Project { .. } => {
                return Err(Error::internal("a leaf of a subquery has parameters"));
            }
        })
    }

    /// A value of the input for each parameter, if the conditions say that each is equal to one.
    fn equal_to_parameters(&self, input: &Plan, conditions: &[Expr]) -> Option<Definitions> {
        if !self.may_exceed_domain || self.is_correlated(input) {
            return None;
        }
        let value_of = |parameter: &Column| {
            let sides = conditions
                .iter()
                .filter_map(Expr::as_binary)
                .filter(|(name, ..)| *name == "=");
            let mut sides = sides.flat_map(|(_, left, right)| [(left, right), (right, left)]);
            let (_, value) = sides.find(|(own, other)| {
                own.as_column() == Some(parameter)
                    && !self.uses_parameter(other)
                    && !other.is_volatile
            })?;
            // Equal floats, as 0.0 and -0.0 are, can still be told apart.
            (value.clone().normalized() == *value).then(|| (parameter.clone(), value.clone()))
        };
        self.parameters.iter().map(value_of).collect()
    }

    /// Keeps the first rows for each value of the parameters.
    fn unnest_limit(
        &mut self,
        input: Plan,
        skip: usize,
        fetch: Option<usize>,
        parameters: &[Expr],
    ) -> Result<Plan> {
        let builder = self.builder;
        let is_ordered_below = |node: &&Plan| {
            matches!(
                node,
                Plan::Extend { .. } | Plan::Filter { .. } | Plan::Limit { .. }
            )
        };
        let order = match input.nodes().find(|node| !is_ordered_below(node)) {
            Some(Plan::Sort { keys, .. }) => keys.clone(),
            _ => Vec::new(),
        };
        let input = if let Plan::Sort { input, .. } = input {
            *input
        } else {
            input
        };
        let mut place = [builder.row_number(parameters, &order)?];
        let numbered = builder.compute_windows(self.unnest(input)?, &mut place);
        let test = |comparison, rows: usize| {
            builder.call(
                comparison,
                vec![
                    place[0].clone(),
                    builder.bigint(rows.try_into().unwrap_or(i64::MAX)),
                ],
            )
        };
        let last = fetch
            .map(|fetch| test("<=", skip.saturating_add(fetch)))
            .transpose()?;
        Ok(numbered.filter([test(">", skip)?].into_iter().chain(last)))
    }

    fn unnest_join(&mut self, join: Join) -> Result<Plan> {
        let Join {
            kind,
            left,
            right,
            conditions,
        } = join;
        let builder = self.builder;
        if kind != JoinKind::Full && !self.is_correlated(&right) {
            return Ok(self.unnest(left)?.join(kind, right, conditions));
        }
        if kind == JoinKind::Inner && !self.is_correlated(&left) {
            return Ok(left.join(kind, self.unnest(right)?, conditions));
        }
        let (right, right_copies) = self.unnest_apart(right)?;
        if kind != JoinKind::Full {
            let left = self.unnest(left)?;
            return Ok(left.join(
                kind,
                right,
                [self.matching(&self.parameters, &right_copies)?, conditions].concat(),
            ));
        }
        let (left, left_copies) = self.unnest_apart(left)?;
        let on_left = self
            .parameters
            .iter()
            .cloned()
            .zip(left_copies.iter().map(Column::expr))
            .collect();
        let conditions = conditions
            .iter()
            .map(|condition| condition.substitute(&on_left));
        let joined = left.join(
            kind,
            right,
            self.matching(&left_copies, &right_copies)?
                .into_iter()
                .chain(conditions),
        );
        let either = |(left, right): (&Column, &Column)| {
            builder.coalesce(vec![left.expr(), right.expr()], &left.data_type)
        };
        Ok(joined.extend(
            self.parameters
                .iter()
                .cloned()
                .zip(left_copies.iter().zip(&right_copies).map(either))
                .collect(),
        ))
    }

    /// Unnests one side of a join, with copies of the parameters in their place.
    fn unnest_apart(&mut self, plan: Plan) -> Result<(Plan, Vec<Column>)> {
        let own = Vec::from_iter(plan.columns());
        let copies = self.builder.columns_like(&self.parameters);
        let rows = Query {
            plan: self.unnest(plan)?,
            columns: [&own[..], &self.parameters].concat(),
        };
        Ok((rows.renamed([&own[..], &copies].concat()), copies))
    }
}

/// Whether an expression that is given a parameter may have different results for equal values of
/// it.
fn tells_apart(node: &Expr, parameter: &Column) -> bool {
    if !node
        .arguments
        .iter()
        .any(|argument| argument.as_column() == Some(parameter))
    {
        return false;
    }
    let has_map = |data_type: &Type| data_type.contains(&|inner| matches!(inner, Type::Map(..)));
    if has_map(&parameter.data_type) {
        // A test or a lookup does not depend on the order of the entries.
        return node.data_type != Type::Boolean
            && !node
                .as_binary()
                .is_some_and(|(name, ..)| ["[]", "element_at"].contains(&name));
    }
    parameter.data_type.contains(&Type::is_floating) && node.data_type == Type::String
}

/// The window function with more partition keys.
fn partitioned_by(function: &Expr, keys: &[Expr]) -> Expr {
    let Kind::Window(call) = &function.kind else {
        return function.clone();
    };
    let [own, partition_by, order_by] = call.parts(&function.arguments);
    let call = WindowCall {
        partition_keys: call.partition_keys + keys.len(),
        ..WindowCall::clone(call)
    };
    Expr::new(
        Kind::Window(call.into()),
        [own, keys, partition_by, order_by].concat(),
        function.data_type.clone(),
    )
}
