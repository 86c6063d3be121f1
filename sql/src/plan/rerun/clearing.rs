//! Notices when rows that a script has cleared away, in order to append new ones, are back.
//!
//! Monday's script deletes Monday's rows and fails, and an operator loads Monday under another key.
//! The rerun skips the `DELETE`, so its `INSERT` would load Monday a second time. A record holds no
//! SQL, so this is found out when the `DELETE` is skipped, and noted for the statements after it.

use std::sync::Arc;

use redeal_common::{ErrorKind, Result};
use redeal_table::{PartitionChange, PastVersions, ScriptRun, Step, TableName};

use crate::input::ScanRecord;
use crate::job::Plan;
use crate::parse::{
    Alias, Alteration, Arrangement, Effect, Expr, ExprKind, Literal, Query, QueryBody, Relation,
    Select, SelectItem, Span, Statement,
};
use crate::partitions::as_meant_for;
use crate::plan::Repairs;
use crate::plan::planner::Planner;
use crate::plan::query::plan_query;
use crate::scan::partition_filter;

/// The rows that a statement removes, whatever they hold.
#[derive(Clone)]
pub(super) struct Cleared {
    table: TableName,
    alias: Option<String>,
    condition: Option<Expr>,
}

impl Cleared {
    /// Returns `None` unless the statement is a `DELETE`, `TRUNCATE`, `DROP PARTITION` or
    /// `REPLACE WHERE`.
    pub fn by(statement: &Statement) -> Option<Self> {
        let (table, alias, condition) = match statement {
            Statement::Insert(insert) => (&insert.table, None, Some(insert.replace_where.clone()?)),
            Statement::AlterTable(table, Alteration::DropPartitions { conditions, .. }) => {
                let any = conditions.first()?.beside(ExprKind::Or(conditions.clone()));
                (table, None, Some(any))
            }
            Statement::ChangeRows(change)
                if change.source.is_none()
                    && let [clause] = &change.clauses[..]
                    && matches!(clause.effect, Effect::Delete) =>
            {
                (
                    &change.table,
                    change.alias.clone(),
                    clause.condition.clone(),
                )
            }
            _ => return None,
        };
        Some(Self {
            table: table.clone(),
            alias,
            condition,
        })
    }

    /// Says whether another writer may have put such rows into the table since the script last
    /// committed to it. It goes by partitions and statistics, and reads no rows.
    pub fn may_be_back(&self, asker: &Planner, run: &ScriptRun, step: &Step) -> Result<bool> {
        let record = &step.record;
        let table = match asker.context.catalogs.find(&self.table) {
            Err(error) if error.kind == ErrorKind::Transient => return Err(error),
            Ok(Some(table)) => table,
            // The guard refuses any write to a table that is gone, replaced or unreadable.
            Ok(None) | Err(_) => return Ok(false),
        };
        let Some(mut own) = table.version_of_transaction(&record.transaction)? else {
            return Ok(false);
        };
        for later in run.records()? {
            if later.ordinal > record.ordinal && later.place == record.place {
                own = own.max(later.table_version.unwrap_or(own));
            }
        }
        let changes = table.changes_from(own + 1)?;
        if changes.is_empty() {
            return Ok(false);
        }
        let definition = table.definition()?;
        let root = definition.root.to_string();
        let cleared = Self {
            condition: (self.condition.as_ref()).map(|own| as_meant_for(definition, own)),
            ..self.clone()
        };
        let timezone = &asker.context.request.settings.timezone;
        let compare = || -> Result<bool> {
            let then = cleared.scans(asker, Some(own))?;
            for scan in cleared.scans(asker, None)? {
                let now = &scan.input;
                let is_same =
                    |old: &Arc<ScanRecord>| old.input.listing_digest == now.listing_digest;
                if now.location != root || now.files_read == 0 || then.iter().any(is_same) {
                    continue;
                }
                // A compaction gives other files too, but is not among the changes.
                let filter = partition_filter(&scan.partitions, timezone)?;
                let is_cleared = |change: &PartitionChange| match &change.partition {
                    Some(partition) => filter(std::slice::from_ref(partition)).contains(&true),
                    None => true,
                };
                if changes.iter().any(is_cleared) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        match compare() {
            // The earlier version or a table in the condition may be gone, and then nobody can tell.
            Err(error) if error.kind != ErrorKind::Transient => Ok(true),
            compared => compared,
        }
    }

    /// Returns the scans of a query for the rows in a version, or in the latest.
    fn scans(&self, asker: &Planner, version: Option<u64>) -> Result<Vec<Arc<ScanRecord>>> {
        let planner = Planner::new(
            asker.context.request,
            Repairs::Forbidden,
            PastVersions::new(),
        )?;
        // A subquery may have had other rows when the script removed these.
        planner.context.runs_key_queries.set(false);
        let query = planner.bind(&self.query(version))?;
        Ok(match plan_query(&planner, query)? {
            Plan::Job(job) => job.scans,
            _ => Vec::new(),
        })
    }

    fn query(&self, version: Option<u64>) -> Query {
        let as_of = version.map(|version| ("versionAsOf".to_owned(), version.to_string()));
        let table = TableName {
            options: Vec::from_iter(as_of),
            ..self.table.clone()
        };
        let mut from = Relation::Table(table, Span::default());
        if let Some(name) = self.alias.clone() {
            let columns = Vec::new();
            from = Relation::Alias(Box::new(from), Alias { name, columns });
        }
        let item = SelectItem {
            value: Expr {
                kind: Box::new(ExprKind::Literal(Literal::Boolean(true))),
                span: Span::default(),
            },
            aliases: Vec::new(),
            implied_name: "is_back".into(),
        };
        Query {
            ctes: Vec::new(),
            body: QueryBody::Select(Box::new(Select {
                items: vec![item],
                from: Some(from),
                filter: self.condition.clone(),
                ..Select::default()
            })),
            arrangement: Arrangement::None,
            limit: None,
            offset: None,
        }
    }
}
