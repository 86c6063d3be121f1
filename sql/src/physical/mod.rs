//! Turns an optimized plan into DataFusion's operators for a single partition, which `stages` then
//! cuts up.
//!
//! DataFusion's own planner and optimizers never run. They add the operators that interleave rows
//! by timing.

mod grouping;
mod joins;
mod windows;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Schema};
use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::physical_expr::expressions::Column as Position;
use datafusion::physical_expr::{LexOrdering, Partitioning, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use redeal_common::{Error, Result, check_cancelled};
use redeal_formats::Type;

use crate::errors::internal;
use crate::input::{InputExec, ScanRecord};
use crate::logical::evaluate::Evaluated;
use crate::logical::{Builder, Column, Definitions, Expr, Plan, Query, SortKey};
use crate::optimize::{Estimator, Optimized};
use crate::stage::Stage;
use crate::stages::{Estimated, SharedStage, share};

/// An operator with the columns that it gives, by position.
pub(super) struct Operator {
    pub plan: Arc<dyn ExecutionPlan>,
    columns: Vec<Column>,
    positions: HashMap<Column, usize>,
}

/// The operators of a query, which give its columns under their names. The stages of its shared
/// queries are added.
pub(crate) fn lower(
    builder: &Builder,
    estimator: &Estimator,
    plans: &Optimized,
    stages: &mut Vec<Stage>,
    input_size: u64,
) -> Result<Lowered> {
    let mut scans = Vec::new();
    let Optimized { root, shared } = plans;
    let mut lowering = Lowering {
        builder,
        estimator,
        rows: RefCell::default(),
        shared: HashMap::new(),
    };
    for (position, Query { plan, columns }) in shared {
        let rows = lowering.operator(plan, None)?;
        let kept: Vec<_> = columns
            .iter()
            .filter(|column| rows.positions.contains_key(column))
            .cloned()
            .collect();
        let rows = lowering.select(rows, &kept)?;
        collect_scans(&rows.plan, &mut scans);
        let stage = share(&rows.plan, stages, input_size).map_err(internal)?;
        let positions = columns
            .iter()
            .map(|column| rows.positions.get(column).copied())
            .collect();
        lowering.shared.insert(*position, (stage, positions));
    }
    let plan = lowering.query(root)?.plan;
    collect_scans(&plan, &mut scans);
    Ok(Lowered { plan, scans })
}

/// The operators of a query, and what their scans of tables read.
pub(crate) struct Lowered {
    pub plan: Arc<dyn ExecutionPlan>,
    /// The scans of the query's shared queries are among these.
    pub scans: Vec<Arc<ScanRecord>>,
}

#[recursive::recursive]
fn collect_scans(plan: &Arc<dyn ExecutionPlan>, scans: &mut Vec<Arc<ScanRecord>>) {
    let leaf = plan.downcast_ref::<InputExec>();
    // Two operators may share one leaf.
    if let Some(record) = leaf.and_then(|leaf| leaf.record.as_ref())
        && !scans.iter().any(|known| Arc::ptr_eq(known, record))
    {
        scans.push(Arc::clone(record));
    }
    for child in plan.children() {
        collect_scans(child, scans);
    }
}

struct Lowering<'a> {
    builder: &'a Builder,
    estimator: &'a Estimator,
    /// The estimated rows of the plans that have been asked about, and of all below them.
    rows: RefCell<HashMap<*const Plan, f64>>,
    /// The stage of each shared query, and where that has each of the query's columns.
    shared: HashMap<usize, (SharedStage, Vec<Option<usize>>)>,
}

impl Operator {
    fn new(plan: Arc<dyn ExecutionPlan>, columns: Vec<Column>) -> Self {
        Self {
            plan,
            positions: columns.iter().cloned().zip(0..).collect(),
            columns,
        }
    }

    /// An operator above this one that gives the same columns.
    fn under(self, plan: Arc<dyn ExecutionPlan>) -> Self {
        Self { plan, ..self }
    }

    fn position(&self, column: &Column) -> Result<usize> {
        self.positions
            .get(column)
            .copied()
            .ok_or_else(|| Error::internal(format!("the plan lacks its column {}", column.name)))
    }

    fn reference(&self, column: &Column) -> Result<Arc<dyn PhysicalExpr>> {
        let position = self.position(column)?;
        Ok(Arc::new(Position::new(
            self.plan.schema().field(position).name(),
            position,
        )))
    }
}

impl Lowering<'_> {
    /// Marks the operator of a plan with its estimated rows, by which `stages` decides how they move.
    fn estimated(&self, operator: Operator, plan: &Plan) -> Result<Operator> {
        let mut known = self.rows.borrow_mut();
        let rows = match known.get(&std::ptr::from_ref(plan)) {
            Some(rows) => *rows,
            None => {
                let mut note = |node: &Plan, rows| {
                    known.insert(std::ptr::from_ref(node), rows);
                };
                self.estimator.estimate_all(plan, &mut note)?.rows
            }
        };
        let marked = Estimated::new(Arc::clone(&operator.plan), rows);
        Ok(operator.under(Arc::new(marked)))
    }

    fn compile(&self, expr: &Expr, input: &Operator) -> Result<Arc<dyn PhysicalExpr>> {
        check_cancelled()?;
        Evaluated::compile(expr, &self.builder.zone, |column| input.reference(column))
    }

    fn compile_all(&self, exprs: &[Expr], input: &Operator) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
        exprs.iter().map(|expr| self.compile(expr, input)).collect()
    }

    /// Gives just the query's columns, in their order.
    fn query(&self, query: &Query) -> Result<Operator> {
        if let Plan::Project { input, columns } = &query.plan
            && query
                .columns
                .iter()
                .collect::<std::collections::HashSet<_>>()
                .len()
                == query.columns.len()
        {
            let values: HashMap<_, _> = columns.iter().cloned().collect();
            let ordered = query
                .columns
                .iter()
                .filter_map(|column| Some((column.clone(), values.get(column)?.clone())));
            return self.project(self.operator(input, None)?, &ordered.collect());
        }
        self.select(self.operator(&query.plan, None)?, &query.columns)
    }

    fn select(&self, input: Operator, columns: &[Column]) -> Result<Operator> {
        self.project(
            input,
            &columns
                .iter()
                .map(|column| (column.clone(), column.expr()))
                .collect(),
        )
    }

    fn project(&self, input: Operator, definitions: &Definitions) -> Result<Operator> {
        // Rows without columns lose their row count on the way between tasks.
        if definitions.is_empty() {
            return self.project(
                input,
                &vec![(
                    self.builder.column("row", Type::Boolean),
                    Expr::boolean(true),
                )],
            );
        }
        let columns = definitions
            .iter()
            .map(|(column, _)| column.clone())
            .collect();
        let schema = input.plan.schema();
        let is_same = |(position, (column, value)): (usize, &(Column, Expr))| {
            value.as_column() == input.columns.get(position)
                && *column.name == **schema.field(position).name()
        };
        if definitions.len() == input.columns.len() && definitions.iter().enumerate().all(is_same) {
            return Ok(Operator::new(input.plan, columns));
        }
        let value = |(column, value): &(Column, Expr)| {
            Ok((self.compile(value, &input)?, column.name.to_string()))
        };
        let values = definitions.iter().map(value).collect::<Result<Vec<_>>>()?;
        Ok(Operator::new(
            Arc::new(ProjectionExec::try_new(values, input.plan).map_err(internal)?),
            columns,
        ))
    }

    /// Evaluates expressions into columns beside the input's, and puts those in their place. A key
    /// is needed once to route a row and again by the operator, and a random one must be the same
    /// both times.
    fn with_columns(&self, input: Operator, values: &mut [Expr]) -> Result<Operator> {
        let mut computed = Definitions::new();
        let mut known = HashMap::new();
        for value in values {
            let column = || {
                self.builder
                    .column_for(value.clone(), &value.label(), &mut computed)
            };
            *value = known.entry(value.clone()).or_insert_with(column).expr();
        }
        if computed.is_empty() {
            return Ok(input);
        }
        let own = input
            .columns
            .iter()
            .map(|column| (column.clone(), column.expr()));
        let all = own.chain(computed).collect();
        self.project(input, &all)
    }

    /// Lowers one operator of the plan and those below it. `fetch` says that only that many of the
    /// first rows are wanted.
    #[recursive::recursive]
    fn operator(&self, plan: &Plan, fetch: Option<usize>) -> Result<Operator> {
        check_cancelled()?;
        Ok(match plan {
            Plan::OneRow => {
                let row = Operator::new(
                    Arc::new(PlaceholderRowExec::new(Arc::new(Schema::empty()))),
                    Vec::new(),
                );
                self.project(row, &Definitions::new())?
            }
            Plan::Scan {
                source,
                columns,
                filters,
            } => {
                let (leaf, positions) = source.scan(columns, filters)?;
                let by_position: HashMap<_, _> = columns
                    .iter()
                    .rev()
                    .map(|wanted| (wanted.1, wanted))
                    .collect();
                self.leaf(Arc::new(leaf), |position| {
                    by_position.get(&positions[position]).copied()
                })
            }
            Plan::Shared { query, columns } => {
                let (stage, positions) = &self.shared[query];
                let leaf = Arc::new(stage.read());
                let held = self.leaf(leaf, |_| None);
                let value = |(column, own): &(Column, usize)| {
                    let source = positions[*own]
                        .ok_or_else(|| Error::internal("a shared query lacks a column"))?;
                    Ok((column.clone(), held.columns[source].expr()))
                };
                let values = columns.iter().map(value).collect::<Result<_>>()?;
                self.project(held, &values)?
            }
            Plan::Filter { input, conditions } => {
                let input = self.operator(input, None)?;
                let predicate = self.compile(&Expr::all(conditions.clone()), &input)?;
                let filter =
                    FilterExec::try_new(predicate, Arc::clone(&input.plan)).map_err(internal)?;
                input.under(Arc::new(filter))
            }
            Plan::Project { input, columns } => {
                self.project(self.operator(input, fetch)?, columns)?
            }
            Plan::Extend { .. } => return Err(Error::internal("a plan was not pruned")),
            Plan::Aggregate {
                input,
                keys,
                aggregates,
            } => grouping::aggregate(self, input, keys, aggregates)?,
            Plan::Window { input, functions } => {
                windows::window(self, self.operator(input, None)?, functions)?
            }
            Plan::Generate {
                input,
                items,
                item,
                is_outer,
            } => self.generate(self.operator(input, None)?, items, item, *is_outer)?,
            Plan::Join(join) => joins::join(self, join)?,
            Plan::Union { arms, columns } => {
                let arms = arms
                    .iter()
                    .map(|arm| self.query(arm))
                    .collect::<Result<Vec<_>>>()?;
                let columns = if columns.is_empty() {
                    arms[0].columns.clone()
                } else {
                    columns.clone()
                };
                Operator::new(
                    UnionExec::try_new(arms.into_iter().map(|arm| arm.plan).collect())
                        .map_err(internal)?,
                    columns,
                )
            }
            Plan::Sort { input, keys } => {
                let mut rows = self.operator(input, None)?;
                if fetch.is_none() {
                    rows = self.estimated(rows, input)?;
                }
                self.sort(rows, keys, |sort| sort.with_fetch(fetch))?
            }
            Plan::Distribute { input, keys, order } => {
                let mut input = self.operator(input, None)?;
                if !keys.is_empty() {
                    let by_keys = Partitioning::Hash(self.compile_all(keys, &input)?, 1);
                    let dealt = RepartitionExec::try_new(Arc::clone(&input.plan), by_keys)
                        .map_err(internal)?;
                    input = input.under(Arc::new(dealt));
                }
                self.sort(input, order, |sort| sort.with_preserve_partitioning(true))?
            }
            Plan::Limit { input, skip, fetch } => {
                // The number of rows travels as 32 bits in some operators.
                let wanted = fetch
                    .map(|fetch| fetch.saturating_add(*skip))
                    .filter(|rows| (1..i32::MAX as usize).contains(rows));
                let input = self.operator(input, wanted)?;
                let limit = GlobalLimitExec::new(Arc::clone(&input.plan), *skip, *fetch);
                input.under(Arc::new(limit))
            }
        })
    }

    /// A leaf whose columns are those that `wanted` finds for their positions, or else new ones.
    fn leaf<'c>(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        wanted: impl Fn(usize) -> Option<&'c (Column, usize)>,
    ) -> Operator {
        let column = |(position, field): (usize, &Arc<Field>)| match wanted(position) {
            Some((column, _)) => column.clone(),
            None => self
                .builder
                .column(field.name(), Type::from_arrow(field.data_type())),
        };
        let columns = plan
            .schema()
            .fields()
            .iter()
            .enumerate()
            .map(column)
            .collect();
        Operator::new(plan, columns)
    }

    fn sort_keys(&self, keys: &[SortKey], input: &Operator) -> Result<Vec<PhysicalSortExpr>> {
        let key = |SortKey { value, order }: &SortKey| {
            let options = SortOptions {
                descending: order.descending,
                nulls_first: order.nulls_first,
            };
            Ok(PhysicalSortExpr::new(self.compile(value, input)?, options))
        };
        keys.iter().map(key).collect()
    }

    fn sort(
        &self,
        input: Operator,
        keys: &[SortKey],
        configure: impl FnOnce(SortExec) -> SortExec,
    ) -> Result<Operator> {
        let keys: Vec<_> = keys
            .iter()
            .filter(|key| key.value.data_type != Type::Null && key.value.as_constant().is_none())
            .collect();
        let mut values: Vec<_> = keys.iter().map(|key| key.value.clone()).collect();
        let input = self.with_columns(input, &mut values)?;
        let keys: Vec<_> = keys
            .iter()
            .zip(values)
            .map(|(key, value)| SortKey {
                value,
                order: key.order,
            })
            .collect();
        let Some(ordering) = LexOrdering::new(self.sort_keys(&keys, &input)?) else {
            return Ok(input);
        };
        let sort = configure(SortExec::new(ordering, Arc::clone(&input.plan)));
        Ok(input.under(Arc::new(sort)))
    }

    fn generate(
        &self,
        input: Operator,
        items: &Expr,
        item: &Column,
        is_outer: bool,
    ) -> Result<Operator> {
        let own = input
            .columns
            .iter()
            .map(|column| (column.clone(), column.expr()));
        let list = self.builder.column(&item.name, items.data_type.clone());
        let definitions = own.chain([(list, items.clone())]).collect();
        let Operator {
            plan,
            mut columns,
            positions: _,
        } = self.project(input, &definitions)?;
        let mut fields = plan.schema().fields().to_vec();
        let position = columns.len() - 1;
        columns[position] = item.clone();
        fields[position] = Arc::new(Field::new(
            &*item.name,
            item.data_type.to_arrow(&self.builder.zone),
            true,
        ));
        let handling = if is_outer {
            NullHandling::PreserveAndExpandEmpty
        } else {
            NullHandling::Drop
        };
        let lists = vec![ListUnnest {
            index_in_input_schema: position,
            depth: 1,
        }];
        let options = UnnestOptions::new().with_null_handling(handling);
        let unnest = UnnestExec::new(
            plan,
            lists,
            Vec::new(),
            Arc::new(Schema::new(fields)),
            options,
        )
        .map_err(internal)?;
        Ok(Operator::new(Arc::new(unnest), columns))
    }
}
