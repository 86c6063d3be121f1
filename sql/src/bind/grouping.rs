//! `GROUP BY`: its keys and sets, and what an expression means once rows are grouped.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use redeal_common::{Error, Result};
use redeal_formats::Type;

use super::relations::array_of;
use super::subqueries::lift_subqueries;
use crate::logical::{Builder, Column, Columns, Definitions, Expr, Kind, Plan};
use crate::parse::{self, Grouping};

/// The id of a grouping set has a bit for each key that the set lacks, and above those the set's
/// position.
const MAX_KEYS_IN_SETS: usize = 48;
const MAX_SETS: usize = 4096;

/// The positions of the keys that each grouping set has.
pub(super) type Sets = Vec<Vec<usize>>;

/// The keys of a `GROUP BY`, and its sets unless it is a plain list of keys.
pub(super) fn bind_keys(
    items: &[Grouping],
    bind: &dyn Fn(&parse::Expr) -> Result<Expr>,
) -> Result<(Vec<Expr>, Option<Sets>)> {
    let mut keys = IndexSet::new();
    let mut sets = vec![Vec::new()];
    for item in items {
        let own = sets_of(item, &mut |written| {
            written
                .iter()
                .map(|key| Ok(keys.insert_full(bind(key)?).0))
                .collect()
        })?;
        check_count(sets.len() * own.len())?;
        sets = sets
            .iter()
            .cartesian_product(&own)
            .map(|(known, more)| [&known[..], more].concat())
            .collect();
    }
    let is_plain = items.iter().all(|item| matches!(item, Grouping::Keys(_)));
    Ok((keys.into_iter().collect(), (!is_plain).then_some(sets)))
}

fn check_count(sets: usize) -> Result<()> {
    if sets > MAX_SETS {
        return Err(Error::invalid(format!(
            "GROUP BY has more than {MAX_SETS} grouping sets"
        )));
    }
    Ok(())
}

fn sets_of(
    item: &Grouping,
    positions: &mut dyn FnMut(&[parse::Expr]) -> Result<Vec<usize>>,
) -> Result<Sets> {
    Ok(match item {
        Grouping::Keys(keys) => vec![positions(keys)?],
        Grouping::Rollup(parts) => {
            let parts = parts
                .iter()
                .map(|keys| positions(keys))
                .collect::<Result<Sets>>()?;
            (0..=parts.len())
                .rev()
                .map(|length| parts[..length].concat())
                .collect()
        }
        Grouping::Cube(parts) => {
            check_count(2_usize.saturating_pow(parts.len() as u32))?;
            let parts = parts
                .iter()
                .map(|keys| positions(keys))
                .collect::<Result<Sets>>()?;
            parts
                .into_iter()
                .powerset()
                .map(|chosen| chosen.concat())
                .collect()
        }
        Grouping::Sets(items) => items
            .iter()
            .map(|item| sets_of(item, positions))
            .flatten_ok()
            .collect::<Result<_>>()?,
        Grouping::SetsOf(keys, items) => {
            let listed = positions(keys)?;
            let sets = items
                .iter()
                .map(|item| sets_of(item, positions))
                .flatten_ok()
                .collect::<Result<Sets>>()?;
            if !sets.iter().flatten().all(|key| listed.contains(key)) {
                return Err(Error::invalid(
                    "a key of GROUPING SETS is not among those of GROUP BY",
                ));
            }
            sets
        }
    })
}

/// Collects the aggregates of a query, and puts its expressions in terms of the grouped rows.
pub(super) struct Groups<'a> {
    builder: &'a Builder,
    input: Columns,
    keys: IndexMap<Expr, Column>,
    /// The grouping sets, with the column that holds the id of each row's set.
    sets: Option<(Sets, Column)>,
    aggregates: IndexMap<Expr, Column>,
}

impl<'a> Groups<'a> {
    pub fn new(
        builder: &'a Builder,
        input: &Plan,
        keys: Vec<Expr>,
        sets: Option<Sets>,
    ) -> Result<Self> {
        if sets.is_some() && keys.len() > MAX_KEYS_IN_SETS {
            return Err(Error::invalid(format!(
                "grouping sets can have at most {MAX_KEYS_IN_SETS} keys"
            )));
        }
        let input = input.columns();
        let column = |key: &Expr| match key.as_column() {
            Some(own) if sets.is_none() && input.contains(own) => {
                builder.group_key(key.clone(), &own.name).0
            }
            Some(own) => builder.columns_like(std::slice::from_ref(own)).remove(0),
            None => builder.column(&key.label(), key.data_type.clone()),
        };
        let keys = keys
            .into_iter()
            .map(|key| (key.clone(), column(&key)))
            .collect();
        let sets = sets.map(|sets| (sets, builder.column("grouping_id", Type::BigInt)));
        Ok(Self {
            builder,
            input,
            keys,
            sets,
            aggregates: IndexMap::new(),
        })
    }

    /// Whether the expression has one value for each group.
    pub fn is_grouped(&self, value: &Expr) -> bool {
        match &value.kind {
            _ if self.keys.contains_key(value) => true,
            Kind::Aggregate(_) | Kind::Grouping => true,
            Kind::Column(column) => !self.input.contains(column),
            _ => value
                .arguments
                .iter()
                .all(|argument| self.is_grouped(argument)),
        }
    }

    pub fn key_columns(&self) -> Columns {
        self.keys
            .keys()
            .filter_map(Expr::as_column)
            .cloned()
            .collect()
    }

    pub fn rewrite(&mut self, value: &Expr) -> Result<Expr> {
        value.try_rewrite(&mut |node| match &node.kind {
            // A constant is a key only where it stands by itself, and a set may lack it.
            Kind::Constant(_) if self.sets.is_none() || !std::ptr::eq(node, value) => Ok(None),
            _ if let Some(key) = self.keys.get(node) => Ok(Some(key.expr())),
            Kind::Aggregate(_) => {
                let column = || self.builder.column(&node.label(), node.data_type.clone());
                Ok(Some(
                    self.aggregates
                        .entry(node.clone())
                        .or_insert_with(column)
                        .expr(),
                ))
            }
            Kind::Grouping => self.grouping_id(&node.arguments).map(Some),
            Kind::Column(column) if self.input.contains(column) => {
                let error = Error::invalid(format!(
                    "`{}` is neither a key of GROUP BY nor inside an aggregate",
                    column.name
                ));
                Err(error.with_hint("group by it too, or take any_value() of it"))
            }
            _ => Ok(None),
        })
    }

    /// The bit of a set's id that says that it lacks the key at this position.
    fn bit(&self, position: usize) -> i64 {
        1 << (self.keys.len() - 1 - position)
    }

    fn has_key(&self, id: &Column, position: usize) -> Result<Expr> {
        let bit = self.builder.call(
            "&",
            vec![id.expr(), self.builder.bigint(self.bit(position))],
        )?;
        self.builder.call("=", vec![bit, self.builder.bigint(0)])
    }

    /// A number with a bit for each of these keys, or of all keys, that the row's set lacks.
    fn grouping_id(&self, keys: &[Expr]) -> Result<Expr> {
        let builder = self.builder;
        let Some((_, id)) = &self.sets else {
            return Err(Error::invalid(
                "grouping() and grouping_id() need ROLLUP, CUBE or GROUPING SETS",
            ));
        };
        if keys.is_empty() {
            return builder.call(
                "&",
                vec![id.expr(), builder.bigint((1 << self.keys.len()) - 1)],
            );
        }
        let mut number = builder.bigint(0);
        for (key, weight) in keys.iter().rev().zip(0..MAX_KEYS_IN_SETS) {
            let position = self.keys.get_index_of(key);
            let position = position
                .ok_or_else(|| Error::invalid(format!("{key} is not a key of GROUP BY")))?;
            let bit = Expr::case(
                vec![(self.has_key(id, position)?, builder.bigint(0))],
                builder.bigint(1 << weight),
            );
            number = builder.call("|", vec![number, bit])?;
        }
        Ok(number)
    }

    /// Groups the rows. For grouping sets, each row is repeated for each set, with NULL for the
    /// keys that the set lacks.
    pub fn aggregate(self, input: Plan) -> Result<Plan> {
        let builder = self.builder;
        let mut values: Vec<_> = self
            .keys
            .keys()
            .chain(self.aggregates.keys())
            .cloned()
            .collect();
        let mut input = lift_subqueries(builder, input, &mut values)?;
        let aggregates = self
            .aggregates
            .values()
            .cloned()
            .zip(values.split_off(self.keys.len()))
            .collect();
        let mut keys: Definitions = self
            .keys
            .values()
            .cloned()
            .zip(values.into_iter().map(Expr::normalized))
            .collect();
        if let Some((sets, id)) = &self.sets {
            // As in Spark, only a lone empty set gives a row where the input has none.
            if keys.is_empty() && sets.len() == 1 {
                let total = Plan::Aggregate {
                    input: Box::new(input),
                    keys,
                    aggregates,
                };
                return Ok(total.extend(vec![(id.clone(), builder.bigint(0))]));
            }
            let mut computed = Definitions::new();
            for (position, (_, value)) in keys.iter_mut().enumerate() {
                let column = builder.column_for(value.clone(), &value.label(), &mut computed);
                *value = builder.only_if(self.has_key(id, position)?, column.expr());
            }
            let id_of = |(position, set): (usize, &Vec<usize>)| {
                let lacking: i64 = (0..keys.len())
                    .filter(|key| !set.contains(key))
                    .map(|key| self.bit(key))
                    .sum();
                builder.bigint((position as i64) << MAX_KEYS_IN_SETS | lacking)
            };
            let items = array_of(builder, sets.iter().enumerate().map(id_of).collect())?;
            input = Plan::Generate {
                input: Box::new(input.extend(computed)),
                items,
                item: id.clone(),
                is_outer: false,
            };
            keys.push((id.clone(), id.expr()));
        }
        Ok(Plan::Aggregate {
            input: Box::new(input),
            keys,
            aggregates,
        })
    }
}
