//! Binds one `SELECT` with the clause that orders it.
//!
//! All clauses are bound first, against the columns of `FROM` and those of the select list.
//! Operators are then added in Spark's order: grouping, `HAVING`, generators, windows and the list
//! itself, `QUALIFY`, `DISTINCT`, and the sort.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use redeal_common::{Error, Result};

use super::calls::{Generator, bind_generator};
use super::expressions::*;
use super::grouping::{Groups, bind_keys};
use super::relations::{BoundRelation, bind_relation, renamed};
use super::scope::{Attribute, Named, Names, Scope};
use super::subqueries::{filter, lift_subqueries};
use crate::logical::{Builder, Column, Columns, Definitions, Expr, Kind, Plan, Query, SortKey};
use crate::parse::{self, Arrangement, ExprKind, Grouping, Literal, Select, SelectItem};

pub(super) fn bind_select(
    scope: Scope,
    select: &Select,
    arrangement: &Arrangement,
) -> Result<Query> {
    let input = select
        .from
        .as_ref()
        .map_or(Ok(BoundRelation::default()), |from| {
            bind_relation(scope, from)
        })?;
    select_from(scope, input, Some(select), arrangement)
}

/// Selects from rows that are bound already. Without a `SELECT` it keeps all of their columns.
pub(super) fn select_from(
    scope: Scope,
    input: BoundRelation,
    select: Option<&Select>,
    arrangement: &Arrangement,
) -> Result<Query> {
    let builder = scope.builder();
    let everything = Select::default();
    let Select {
        distinct,
        items,
        from: _,
        filter: condition,
        group_by,
        having,
        windows,
        qualify,
    } = select.unwrap_or(&everything);
    let BoundRelation {
        mut plan,
        mut names,
    } = input;
    if let Some(condition) = condition {
        plan = filter(
            builder,
            plan,
            &bind_condition(scope.over(&names), condition, "WHERE")?,
        )?;
    }
    plan = add_time_windows(
        scope,
        plan,
        &mut names,
        items,
        group_by.as_deref().unwrap_or_default(),
    )?;
    let scope = Scope {
        windows,
        ..scope.over(&names)
    };

    let mut list = SelectList::default();
    if select.is_none() {
        list.outputs = Names::of(&[], names.visible().cloned());
    }
    for item in items {
        list.add(scope, item)
            .map_err(|error| item.value.span.locate(error))?;
    }
    let outputs_first = [&list.outputs];
    let mut clauses = Clauses {
        outputs: list.outputs.visible().map(Column::expr).collect(),
        having: None,
        qualify: qualify
            .as_ref()
            .map(|own| {
                as_condition(
                    builder,
                    bind_expr(scope.with_layers(&[&names, &list.outputs]), own)?,
                    "QUALIFY",
                )
            })
            .transpose()?,
        layout: bind_layout(scope.with_layers(&outputs_first), &list, arrangement)?,
    };
    let has_aggregate =
        |value: &Expr| value.contains(|kind| matches!(kind, Kind::Aggregate(_) | Kind::Grouping));
    if group_by.is_some()
        || having.is_some()
        || list
            .expressions()
            .chain(&clauses.qualify)
            .any(has_aggregate)
    {
        let mut groups = bind_groups(scope, &plan, &list, group_by.as_deref().unwrap_or_default())?;
        clauses.having = having
            .as_ref()
            .map(|having| bind_having(scope, &groups, &list, having))
            .transpose()?;
        let definitions = list.clone();
        for value in list.expressions_mut().chain(clauses.expressions_mut()) {
            // An aggregate is computed before any item of the list is.
            let inlined = value.rewrite(&mut |node| {
                matches!(node.kind, Kind::Aggregate(_) | Kind::Grouping)
                    .then(|| definitions.expand(node))
            });
            for node in inlined
                .nodes()
                .filter(|node| matches!(node.kind, Kind::Aggregate(_)))
            {
                for argument in &node.arguments {
                    definitions.check_is_for_input(argument, "another aggregate")?;
                }
            }
            *value = groups.rewrite(&inlined)?;
        }
        plan = groups.aggregate(plan)?;
    } else if clauses.layout.iter().any(has_aggregate) {
        return Err(Error::invalid(
            "an aggregate can order the rows only of a query that groups them",
        ));
    }
    let (rows, layout) = list.compute_all(builder, plan, clauses, *distinct)?;
    Ok(arranged(rows, layout, arrangement))
}

/// What is evaluated beside the items of the select list, and may use them.
struct Clauses {
    outputs: Vec<Expr>,
    having: Option<Expr>,
    qualify: Option<Expr>,
    /// The keys of `DISTRIBUTE BY`, and then those of the sort.
    layout: Vec<Expr>,
}

impl Clauses {
    fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.outputs
            .iter_mut()
            .chain(&mut self.having)
            .chain(&mut self.qualify)
            .chain(&mut self.layout)
    }
}

#[derive(Clone, Default)]
struct SelectList {
    outputs: Names,
    /// The items with an alias, which later items may use.
    aliases: Names,
    /// The name under which each column of `FROM` was first selected.
    first_names: HashMap<Column, Arc<str>>,
    /// The columns that are still to be computed. Each uses only those before it.
    pending: IndexMap<Column, Expr>,
    generators: Vec<PendingGenerator>,
}

#[derive(Clone)]
struct PendingGenerator {
    items: Expr,
    item: Column,
    is_outer: bool,
}

impl SelectList {
    fn add(&mut self, scope: Scope, item: &SelectItem) -> Result<()> {
        let builder = scope.builder();
        let outer = scope.outer;
        let SelectItem {
            value,
            aliases,
            implied_name,
        } = item;
        let layers: Vec<_> = scope.input.into_iter().chain([&self.aliases]).collect();
        let scope = scope.with_layers(&layers);
        let values = match &*value.kind {
            ExprKind::Star(_)
                if scope
                    .input
                    .is_none_or(|input| input.attributes().is_empty())
                    && scope.outer.is_none() =>
            {
                return Err(Error::invalid("* needs a FROM clause"));
            }
            ExprKind::Star(star) => expand_star(scope, star)?,
            ExprKind::Call(call)
                if let Some(Generator {
                    items,
                    item_type,
                    is_outer,
                }) = bind_generator(scope, call)? =>
            {
                let item = builder.column("item", item_type);
                let fields = item.expr().fields();
                self.generators.push(PendingGenerator {
                    items,
                    item,
                    is_outer,
                });
                fields
            }
            kind => {
                let Named { value, name } = bind_named(scope, value)?;
                let is_time_window = matches!(kind, ExprKind::Call(call) if call.name == "window");
                vec![(
                    name.unwrap_or_else(|| {
                        if is_time_window {
                            "window".into()
                        } else {
                            implied_name.clone()
                        }
                    }),
                    value,
                )]
            }
        };
        let is_parameter =
            |column: &Column| outer.is_some_and(|outer| outer.argument(column).is_some());
        let columns = values
            .iter()
            .map(|(name, value)| builder.column(name, value.data_type.clone()));
        for (new, (_, value)) in renamed(columns.collect(), implied_name, aliases)?
            .into_iter()
            .zip(values)
        {
            // A column that is selected under a second name is a second column, as `PIVOT` and
            // `GROUP BY` can tell.
            let column = match value.as_column() {
                Some(own)
                    if !is_parameter(own)
                        && *self
                            .first_names
                            .entry(own.clone())
                            .or_insert(new.name.clone())
                            == new.name =>
                {
                    Column {
                        name: new.name,
                        ..own.clone()
                    }
                }
                own => {
                    let column = Column {
                        char_length: own.and_then(|own| own.char_length),
                        ..new
                    };
                    builder.placeholders.carry(&value, &column);
                    self.pending.insert(column.clone(), value);
                    column
                }
            };
            let is_field =
                matches!(*item.value.kind, ExprKind::Name(_)) && self.pending.contains_key(&column);
            let attribute = Attribute {
                qualifier: Vec::new(),
                column,
                is_hidden: false,
            };
            if !aliases.is_empty() || is_field {
                self.aliases.push(attribute.clone());
            }
            self.outputs.push(attribute);
        }

        Ok(())
    }

    fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.pending
            .values()
            .chain(self.generators.iter().map(|generator| &generator.items))
    }

    fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.pending.values_mut().chain(
            self.generators
                .iter_mut()
                .map(|generator| &mut generator.items),
        )
    }

    /// The expression with each item of the list that it uses spelled out.
    fn expand(&self, value: &Expr) -> Expr {
        value.rewrite(&mut |node| Some(self.expand(self.pending.get(node.as_column()?)?)))
    }

    /// Refuses an expanded expression that cannot be evaluated on the rows of `FROM`.
    fn check_is_for_input(&self, value: &Expr, clause: &str) -> Result<()> {
        if value.columns().any(|column| {
            self.generators
                .iter()
                .any(|generator| generator.item == *column)
        }) {
            return Err(Error::invalid(format!(
                "a generator of the select list cannot be used in {clause}"
            )));
        }
        check_is_for_rows(value, clause)
    }

    /// The item that a whole number stands for, if the key is one.
    fn at_ordinal(&self, key: &parse::Expr, clause: &str) -> Result<Option<Expr>> {
        let ExprKind::Literal(Literal::Number(digits)) = &*key.kind else {
            return Ok(None);
        };
        let Ok(ordinal) = digits.parse::<i32>() else {
            return Ok(None);
        };
        let item = usize::try_from(ordinal)
            .ok()
            .and_then(|ordinal| self.outputs.attributes().get(ordinal.checked_sub(1)?));
        let missing = || {
            key.span.locate(Error::invalid(format!(
                "{clause} {ordinal} is no position in the select list"
            )))
        };
        item.map(|item| Some(item.column.expr()))
            .ok_or_else(missing)
    }

    /// Adds the operators that give the items which these expressions use, and their windows and
    /// subqueries.
    fn compute(&mut self, builder: &Builder, mut plan: Plan, values: &mut [Expr]) -> Result<Plan> {
        let mut needed: Columns = values.iter().flat_map(Expr::columns).cloned().collect();
        for (column, value) in self.pending.iter().rev() {
            if needed.contains(column) {
                needed.extend(value.columns().cloned());
            }
        }
        let mut layers: Vec<Definitions> = Vec::new();
        let mut depths: HashMap<Column, usize> = HashMap::new();
        for (column, value) in self
            .pending
            .extract_if(.., |column, _| needed.contains(column))
        {
            let depth = value
                .columns()
                .filter_map(|used| Some(depths.get(used)? + 1))
                .max()
                .unwrap_or(0);
            depths.insert(column.clone(), depth);
            layers.resize_with(layers.len().max(depth + 1), Vec::new);
            layers[depth].push((column, value));
        }
        for layer in layers {
            let (columns, mut values): (Vec<_>, Vec<_>) = layer.into_iter().unzip();
            plan = compute_parts(builder, plan, &mut values)?
                .extend(columns.into_iter().zip(values).collect());
        }
        compute_parts(builder, plan, values)
    }

    /// Adds every operator up to the sort. Returns the rows, and the keys of the layout in terms of
    /// them.
    fn compute_all(
        mut self,
        builder: &Builder,
        mut plan: Plan,
        clauses: Clauses,
        is_distinct: bool,
    ) -> Result<(Query, Vec<Expr>)> {
        let Clauses {
            mut outputs,
            having,
            qualify,
            mut layout,
        } = clauses;
        let spelled_out: Vec<_> = outputs
            .iter()
            .map(|output| {
                output
                    .as_column()
                    .and_then(|column| self.pending.get(column))
                    .cloned()
            })
            .collect();
        if let Some(having) = having {
            let mut used: Vec<_> = having.columns().map(Column::expr).collect();
            plan = filter(builder, self.compute(builder, plan, &mut used)?, &having)?;
        }
        for PendingGenerator {
            items,
            item,
            is_outer,
        } in std::mem::take(&mut self.generators)
        {
            let mut values = [items];
            let input = Box::new(self.compute(builder, plan, &mut values)?);
            let [items] = values;
            plan = Plan::Generate {
                input,
                items,
                item,
                is_outer,
            };
        }
        // A key that repeats an item is that item, and is not computed again.
        let items: HashMap<_, _> = spelled_out
            .into_iter()
            .zip(outputs.clone())
            .filter_map(|(value, output)| Some((value?, output)))
            .collect();
        for key in &mut layout {
            *key = key.rewrite(&mut |node| {
                items
                    .get(node)
                    .filter(|_| node.as_constant().is_none())
                    .cloned()
            });
        }
        // Windows see the rows before `QUALIFY`, and so all are computed before it.
        let count = outputs.len();
        outputs.extend(qualify.clone());
        outputs.extend(layout.extract_if(.., |_| !is_distinct));
        plan = self.compute(builder, plan, &mut outputs)?;
        layout.extend(outputs.drain(count + usize::from(qualify.is_some())..));
        plan = plan.filter(outputs.drain(count..));
        let rows = builder.select(
            plan,
            self.outputs
                .visible()
                .map(|column| &column.name)
                .zip(outputs.clone()),
        );
        if !is_distinct {
            return Ok((rows, layout));
        }
        let hidden = rows.plan.columns();
        let mut rows = builder.distinct(rows);
        let kept: HashMap<_, _> = outputs.into_iter().zip(rows.values()).collect();
        for key in &mut layout {
            *key = key.try_rewrite(&mut |node| match &node.kind {
                _ if let Some(column) = kept.get(node) => Ok(Some(column.clone())),
                Kind::Column(column) if hidden.contains(column) => Err(Error::invalid(format!(
                    "with DISTINCT, rows cannot be ordered by `{}`, which is not selected",
                    column.name
                ))),
                _ => Ok(None),
            })?;
        }
        rows.plan = compute_parts(builder, rows.plan, &mut layout)?;
        Ok((rows, layout))
    }
}

/// Puts columns in the place of subqueries and window functions. Either may be inside the other.
fn compute_parts(builder: &Builder, plan: Plan, values: &mut [Expr]) -> Result<Plan> {
    let plan = lift_subqueries(builder, plan, values)?;
    let plan = builder.compute_windows(plan, values);
    lift_subqueries(builder, plan, values)
}

/// Whether a key is the word `ALL`, and no column has that name.
fn is_all(scope: Scope, key: &parse::Expr) -> Result<bool> {
    match &*key.kind {
        ExprKind::Name(parts) if key.span.to_string().eq_ignore_ascii_case("all") => Ok(Scope {
            outer: None,
            ..scope
        }
        .resolve(parts)?
        .is_none()),
        _ => Ok(false),
    }
}

fn bind_groups<'a>(
    scope: Scope<'a>,
    input: &Plan,
    list: &SelectList,
    items: &[Grouping],
) -> Result<Groups<'a>> {
    let builder = scope.builder();
    if let [Grouping::Keys(keys)] = items
        && let [key] = &keys[..]
        && is_all(scope, key)?
    {
        let values = list
            .outputs
            .visible()
            .map(|column| list.expand(&column.expr()));
        let keys = values.filter(|value| list.check_is_for_input(value, "GROUP BY").is_ok());
        return Groups::new(builder, input, keys.collect(), None);
    }
    // As in Spark, the first of several items with one name is the one that is grouped by.
    let firsts: Names = list
        .outputs
        .attributes()
        .iter()
        .unique_by(|own| own.column.name.to_lowercase())
        .cloned()
        .collect();
    let layers: Vec<_> = scope.input.into_iter().chain([&firsts]).collect();
    let (keys, sets) = bind_keys(items, &|written| {
        let key = match list.at_ordinal(written, "GROUP BY")? {
            Some(item) => item,
            None => bind_expr(scope.with_layers(&layers), written)?,
        };
        let key = list.expand(&key);
        list.check_is_for_input(&key, "GROUP BY")
            .map_err(|error| written.span.locate(error))?;
        Ok(key)
    })?;
    Groups::new(builder, input, keys, sets)
}

/// A name in `HAVING` is a column of `FROM` where the groups allow that, and otherwise an item of
/// the select list.
fn bind_having(
    scope: Scope,
    groups: &Groups,
    list: &SelectList,
    written: &parse::Expr,
) -> Result<Expr> {
    let input_first: Vec<_> = scope.input.into_iter().chain([&list.outputs]).collect();
    let condition = match bind_expr(scope.with_layers(&input_first), written) {
        Ok(condition) if groups.is_grouped(&condition) => condition,
        _ => {
            let keys = groups.key_columns();
            let attributes = scope.input.iter().flat_map(|input| input.attributes());
            let keys: Names = attributes
                .filter(|attribute| keys.contains(&attribute.column))
                .cloned()
                .collect();
            bind_expr(scope.with_layers(&[&keys, &list.outputs]), written)?
        }
    };
    check_has_no_window(&list.expand(&condition), "HAVING")?;
    for generator in &list.generators {
        let expanded = list.expand(&condition);
        if expanded.columns().any(|column| *column == generator.item) {
            return Err(Error::invalid(
                "a generator of the select list cannot be used in HAVING",
            ));
        }
    }
    as_condition(scope.builder(), condition, "HAVING").map_err(|error| written.span.locate(error))
}

fn bind_layout(scope: Scope, list: &SelectList, arrangement: &Arrangement) -> Result<Vec<Expr>> {
    let (keys, order) = match arrangement {
        Arrangement::None => return Ok(Vec::new()),
        Arrangement::OrderBy(order) => (&[][..], order),
        Arrangement::Distribute { keys, sort_by } => (&keys[..], sort_by),
    };
    let mut values = bind_all(scope, keys)?;
    for parse::SortKey { value, order: _ } in order {
        match list.at_ordinal(value, "ORDER BY")? {
            Some(item) => values.push(item),
            None if order.len() == 1 && is_all(scope, value)? => {
                values.extend(list.outputs.visible().map(Column::expr))
            }
            None => values.push(bind_expr(scope, value)?),
        }
    }
    Ok(values)
}

fn arranged(rows: Query, mut layout: Vec<Expr>, arrangement: &Arrangement) -> Query {
    // The one key `ALL` gives its direction to every column.
    let sort_keys = |values: Vec<Expr>, written: &[parse::SortKey]| {
        values
            .into_iter()
            .zip(written.iter().cycle())
            .map(|(value, key)| SortKey {
                value: value.normalized(),
                order: key.order,
            })
            .flat_map(SortKey::with_nulls_apart)
            .collect()
    };
    let input = Box::new(rows.plan);
    let plan = match arrangement {
        Arrangement::None => *input,
        Arrangement::OrderBy(written) => Plan::Sort {
            input,
            keys: sort_keys(layout, written),
        },
        Arrangement::Distribute { keys, sort_by } => {
            let order = sort_keys(layout.split_off(keys.len()), sort_by);
            Plan::Distribute {
                input,
                keys: layout,
                order,
            }
        }
    };
    Query {
        plan,
        columns: rows.columns,
    }
}

/// For a query that calls `window(time, width, …)`, repeats each row for each such window that it
/// falls in.
fn add_time_windows(
    scope: Scope,
    plan: Plan,
    names: &mut Names,
    items: &[SelectItem],
    group_by: &[Grouping],
) -> Result<Plan> {
    let builder = scope.builder();
    let keys = group_by.iter().flat_map(|item| {
        if let Grouping::Keys(keys) = item {
            &keys[..]
        } else {
            &[]
        }
    });
    let mut windows: Option<Expr> = None;
    for written in keys.chain(items.iter().map(|item| &item.value)) {
        let ExprKind::Call(call) = &*written.kind else {
            continue;
        };
        if call.name != "window" {
            continue;
        }
        let mut arguments = bind_all(scope.over(names), &call.arguments)?;
        match &arguments[..] {
            [_, width] => arguments.extend([width.clone(), builder.string("0 seconds")]),
            [_, _, _] => arguments.push(builder.string("0 seconds")),
            _ => {}
        }
        let own = builder.call("#time_windows", arguments)?;
        check_is_for_rows(&own, "window()")?;
        if *windows.get_or_insert(own.clone()) != own {
            return Err(Error::invalid("a query can have only one kind of window()"));
        }
    }
    let Some(items) = windows else {
        return Ok(plan);
    };
    let Generator {
        items,
        item_type,
        is_outer,
    } = Generator::of(items, false)?;
    let item = builder.column("window", item_type);
    // The new column hides a `window` column of an earlier query.
    *names = names
        .attributes()
        .iter()
        .filter(|own| &*own.column.name != "window")
        .cloned()
        .collect();
    names.push(Attribute {
        qualifier: Vec::new(),
        column: item.clone(),
        is_hidden: false,
    });
    Ok(Plan::Generate {
        input: Box::new(plan),
        items,
        item,
        is_outer,
    })
}
