//! What a statement changes, as its syntax alone tells.

use redeal_common::Result;
use redeal_storage::Location;
use redeal_table::{Identity, StepEffect, TableName};

use crate::context::Context;
use crate::parse::{Alteration, IfExists, Maintenance, ObjectChange, Statement, When};

/// The work of a statement that may change something.
pub(super) struct Work {
    pub subject: Subject,
    pub effect: StepEffect,
    /// Whether the statement may add rows beside those that its table has.
    pub appends: bool,
    /// The name that the statement gives its table.
    pub new_name: Option<TableName>,
}

/// What a statement changes.
pub(super) enum Subject {
    Table(TableName),
    /// The folder of an export, as the statement wrote it.
    Export(String),
    Database(String),
    /// A view or a function.
    Definition {
        /// Its kind and its name in full, such as `the view default.v`.
        what: String,
        /// The text that it has after the statement, if the statement decides that.
        text: Option<String>,
    },
}

impl Work {
    /// Returns `None` for a statement that may run any number of times.
    pub fn of(context: &Context, statement: &Statement) -> Option<Self> {
        let table = |name: &TableName| {
            Subject::Table(TableName {
                options: Vec::new(),
                ..name.clone()
            })
        };
        let (subject, effect) = match statement {
            Statement::Insert(insert) => {
                let effect = match (&insert.replace_where, insert.overwrite) {
                    (Some(_), _) => StepEffect::DecidesRows,
                    (None, true) => StepEffect::ReplacesPartitions,
                    (None, false) => StepEffect::AddsRows,
                };
                (table(&insert.table), effect)
            }
            Statement::Export(export) => {
                (Subject::Export(export.folder.clone()), StepEffect::Exports)
            }
            // A script that would accept an existing table cannot rely on a new one being empty.
            Statement::CreateTable(create)
                if create.if_exists == IfExists::Keep && create.query.is_none() =>
            {
                (table(&create.table), StepEffect::Defines)
            }
            Statement::CreateTable(create) => (table(&create.table), StepEffect::DecidesRows),
            // Only a metastore lists partitions, so elsewhere these change nothing.
            Statement::AlterTable(
                name,
                Alteration::AddPartitions { .. } | Alteration::SyncPartitions { .. },
            ) if context.catalogs.catalog_name(name).is_none() => return None,
            Statement::AlterTable(name, alteration) => (table(name), of_alteration(alteration)?),
            Statement::Object(change) => of_object(context, change)?,
            Statement::DropTable { table: name, .. } | Statement::Rename(name, _) => {
                (table(name), StepEffect::Drops)
            }
            Statement::CreateDatabase { name, .. } => {
                (Subject::Database(name.clone()), StepEffect::Defines)
            }
            Statement::DropDatabase { name, .. } => {
                (Subject::Database(name.clone()), StepEffect::Drops)
            }
            Statement::ChangeRows(change) => (table(&change.table), StepEffect::DecidesRows),
            Statement::Maintenance(name, work) => (table(name), of_maintenance(work)?),
            Statement::Query(_)
            | Statement::MultiInsert(_)
            | Statement::Use(_)
            | Statement::Show(_)
            | Statement::Explain(_)
            | Statement::ExplainAnalyze(_)
            | Statement::Verify(..) => return None,
        };
        let appends = match statement {
            Statement::ChangeRows(change) => change
                .clauses
                .iter()
                .any(|clause| clause.when == When::NotMatched),
            _ => effect == StepEffect::AddsRows,
        };
        let new_name = match statement {
            Statement::Rename(_, to) => Some(to.clone()),
            _ => None,
        };
        Some(Self {
            new_name,
            subject,
            effect,
            appends,
        })
    }
}

/// Returns `None` for a statement about something temporary, which every run must define again.
fn of_object(context: &Context, change: &ObjectChange) -> Option<(Subject, StepEffect)> {
    let session = &context.request.session;
    let subject = |kind: &str, name: &TableName, text: Option<&String>| Subject::Definition {
        what: format!(
            "the {kind} {}",
            context.catalogs.full_name(&context.stored_name(name))
        ),
        text: text.cloned(),
    };
    match change {
        ObjectChange::CreateView(create) if !session.is_temporary(create) => {
            let text = (create.if_exists != IfExists::Keep).then_some(&create.text);
            Some((subject("view", &create.name, text), StepEffect::Defines))
        }
        ObjectChange::CreateFunction(create) if !create.is_temporary => {
            let text = (create.if_exists != IfExists::Keep).then_some(&create.text);
            Some((subject("function", &create.name, text), StepEffect::Defines))
        }
        ObjectChange::DropView { name, .. } if session.view(name).is_none() => {
            Some((subject("view", name, None), StepEffect::Drops))
        }
        ObjectChange::DropFunction {
            name,
            is_temporary: false,
            ..
        } => Some((subject("function", name, None), StepEffect::Drops)),
        _ => None,
    }
}

fn of_alteration(alteration: &Alteration) -> Option<StepEffect> {
    match alteration {
        Alteration::Refresh => None,
        Alteration::DropPartitions { .. } => Some(StepEffect::DecidesRows),
        Alteration::AddPartitions { .. }
        | Alteration::SyncPartitions { .. }
        | Alteration::AddColumns { .. }
        | Alteration::ChangeColumn(_)
        | Alteration::RenameColumn { .. }
        | Alteration::DropColumns { .. }
        | Alteration::SetProperties(_)
        | Alteration::UnsetProperties(_)
        | Alteration::SortOrder(_) => Some(StepEffect::Defines),
    }
}

fn of_maintenance(work: &Maintenance) -> Option<StepEffect> {
    match work {
        Maintenance::Deduplicate { dry_run: true, .. }
        | Maintenance::Vacuum { dry_run: true, .. }
        | Maintenance::Convert { dry_run: true, .. }
        | Maintenance::WriteManifests => None,
        Maintenance::Deduplicate { .. } | Maintenance::Restore(_) | Maintenance::Convert { .. } => {
            Some(StepEffect::DecidesRows)
        }
        Maintenance::Compact { .. } | Maintenance::Vacuum { .. } => Some(StepEffect::Defines),
    }
}

impl Subject {
    pub fn identify(&self, context: &Context) -> Result<Identity> {
        match self {
            Self::Table(name) => context.catalogs.identify(name),
            Self::Export(folder) => {
                let folder = Location::parse(folder, &context.request.working_directory)?;
                Ok(Identity::of_path(&folder))
            }
            Self::Database(name) => {
                Ok(Identity::of_database(&context.catalogs.full_database(name)))
            }
            Self::Definition { what, text } => {
                Ok(Identity::of_definition(what.clone(), text.as_deref()))
            }
        }
    }
}

/// Returns the name under which a commit is found. Plain files are a table once they are converted.
pub(super) fn as_committed(name: &TableName) -> TableName {
    match name.format() {
        Some(_) => TableName::at_path(&name.name),
        None => name.clone(),
    }
}
