//! Applies a statement that has succeeded to the state of its session.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, new_null_array};
use redeal_common::{Digest, Error, Hasher, Result};
use redeal_table::{StoredFunction, TableName, View, ViewColumn};

use super::{SessionState, Temporary, TemporaryView, Variable, pin_of, source_table};
use crate::parse::{
    Assigned, Assignment, CreateFunction, CreateView, Declare, Expr, ExprKind, IfExists, Literal,
    ObjectChange, Statement, created_name, parse,
};
use crate::script::Piece;
use crate::settings::Settings;

/// A statement that has succeeded, with what its session knows of it.
struct Finished<'a> {
    text: &'a str,
    ordinal: u32,
    settings: &'a Settings,
    /// The statement's rows. A rerun may have skipped it, and then there is not even an empty batch.
    rows: &'a [RecordBatch],
}

impl SessionState {
    /// Says whether a piece's rows are for [`Self::apply`], and not for the user.
    pub fn takes_rows(piece: &Piece) -> bool {
        matches!(parse(&piece.text), Ok(Statement::Object(_)))
    }

    /// Says whether a piece creates a temporary table.
    pub fn creates_table(piece: &Piece) -> bool {
        matches!(parse(&piece.text), Ok(Statement::CreateTable(create)) if create.is_temporary)
    }

    /// Says whether a piece gives variables their values, which a rerun keeps.
    pub fn sets_variables(piece: &Piece) -> bool {
        matches!(parse(&piece.text), Ok(Statement::Object(change))
            if matches!(*change, ObjectChange::Declare(_) | ObjectChange::Assign(_)))
    }

    /// Says whether a piece defines a temporary view, function or variable.
    pub fn defines_temporary(piece: &Piece) -> bool {
        let Ok(Statement::Object(change)) = parse(&piece.text) else {
            return false;
        };
        match *change {
            ObjectChange::CreateView(create) => create.is_temporary,
            ObjectChange::CreateFunction(create) => create.is_temporary,
            ObjectChange::CreateFileView { .. }
            | ObjectChange::Declare(_)
            | ObjectChange::Assign(_) => true,
            _ => false,
        }
    }

    /// Returns a digest of the temporary views, functions and variables that a piece may use.
    pub fn digest_of_use(&self, piece: &Piece) -> Result<Digest> {
        let mut needed = self.needed_by(&piece.text);
        needed.start_tables_anew(String::new());
        Ok(Hasher::default().field(needed.to_text()?).finish())
    }

    /// Returns the state with which a piece runs.
    pub fn for_piece(&self, piece: &Piece) -> Self {
        Self {
            part: piece.part,
            ..self.clone()
        }
    }

    /// Applies a piece that has succeeded as the session's job number `ordinal`.
    pub fn apply(
        &mut self,
        piece: &Piece,
        ordinal: u32,
        settings: &Settings,
        rows: &[RecordBatch],
    ) -> Result<()> {
        let finished = Finished {
            text: &piece.text,
            ordinal,
            settings,
            rows,
        };
        // A later leader may know statements that this client cannot read.
        let Ok(statement) = parse(&piece.text) else {
            return Ok(());
        };
        match statement {
            Statement::Object(change) => self.change(*change, &finished)?,
            Statement::CreateTable(create) if create.is_temporary => {
                self.tables.insert(create.table.name);
            }
            Statement::DropTable { table, .. } if self.has_table(&table) => {
                self.tables.remove(&table.name);
            }
            Statement::DropTable { table, .. } => {
                self.take_view(&table);
            }
            Statement::Rename(from, to) => {
                if let Some(view) = self.take_view(&from) {
                    self.views.extend(Self::key_of(&to).map(|key| (key, view)));
                } else if self.has_table(&from) {
                    self.tables.remove(&from.name);
                    self.tables.insert(to.name);
                }
            }
            Statement::MultiInsert(multi) => match piece.part {
                Some(0) => {
                    self.tables.insert(source_table(ordinal));
                }
                Some(part) if part as usize > multi.inserts.len() => {
                    self.tables.remove(&source_table(ordinal - part));
                }
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    /// Notes that a check has refused a piece, which may have been there to create something.
    pub fn refuse(&mut self, piece: &Piece) {
        let created = created_name(&piece.text).filter(|own| own.is_temporary);
        if let Some(created) = created.filter(|own| !self.has_table(&own.name)) {
            self.put_view(&created.name, IfExists::Keep, TemporaryView::Unknown);
        }
    }

    fn take_view(&mut self, name: &TableName) -> Option<TemporaryView> {
        self.views.remove(&Self::key_of(name)?)
    }

    fn change(&mut self, change: ObjectChange, finished: &Finished) -> Result<()> {
        match change {
            ObjectChange::CreateView(create) => self.create_view(create, finished),
            ObjectChange::CreateFileView {
                name,
                if_exists,
                files,
            } => {
                let view = TemporaryView::Files {
                    format: files.qualifier.unwrap_or_default(),
                    path: files.name,
                    options: files.options,
                };
                self.put_view(&name, if_exists, view);
            }
            ObjectChange::DropView { name, .. } => {
                self.take_view(&name);
            }
            ObjectChange::CreateFunction(create) if create.is_temporary => {
                self.create_function(create, finished.settings);
            }
            ObjectChange::DropFunction {
                name,
                is_temporary: true,
                ..
            } => {
                self.functions.remove(&name.name);
            }
            ObjectChange::Declare(declare) => self.declare(&declare, finished)?,
            ObjectChange::Assign(assignment) => self.assign(&assignment, finished)?,
            ObjectChange::DropVariable { name, .. } => {
                self.variables.remove(&name);
            }
            ObjectChange::CreateFunction(_)
            | ObjectChange::DropFunction { .. }
            | ObjectChange::Cache(_)
            | ObjectChange::Nothing(_) => {}
        }
        Ok(())
    }

    fn put_view(&mut self, name: &TableName, if_exists: IfExists, view: TemporaryView) {
        if if_exists != IfExists::Keep || self.view(name).is_none() {
            self.views.extend(Self::key_of(name).map(|key| (key, view)));
        }
    }

    fn create_view(&mut self, create: CreateView, finished: &Finished) {
        if !self.is_temporary(&create) {
            return;
        }
        let view = Temporary {
            sees: self.relations_in(&create.text),
            definition: create.view(finished.settings, view_columns(finished.rows)),
        };
        self.put_view(&create.name, create.if_exists, TemporaryView::Query(view));
    }

    /// Says whether a statement defines a temporary view, as `ALTER VIEW` may without saying so.
    pub(crate) fn is_temporary(&self, create: &CreateView) -> bool {
        create.is_temporary
            || (create.if_exists == IfExists::MustReplace && self.view(&create.name).is_some())
    }

    fn create_function(&mut self, create: CreateFunction, settings: &Settings) {
        if create.if_exists == IfExists::Keep && self.functions.contains_key(&create.name.name) {
            return;
        }
        let function = Temporary {
            sees: self.relations_in(&create.text),
            definition: create.stored(settings),
        };
        self.functions.insert(create.name.name, function);
    }

    fn declare(&mut self, declare: &Declare, finished: &Finished) -> Result<()> {
        let is_fixed = declare.default.as_ref().is_none_or(is_literal);
        let row = only_row(finished.rows)?;
        for (at, name) in declare.names.iter().enumerate() {
            let types = row.column(2 * at + 1).as_string_opt::<i32>();
            let data_type = types.and_then(|types| types.iter().next().flatten());
            let default = declare.default.as_ref();
            let variable = Variable {
                data_type: data_type.ok_or_else(no_value)?.to_owned(),
                value: value_in(row, at)?,
                default: default.map(|value| value.span.text().to_owned()),
                pin: (!is_fixed).then(|| pin_of(finished.ordinal, finished.text, name)),
            };
            self.variables.insert(name.clone(), variable);
        }
        Ok(())
    }

    fn assign(&mut self, assignment: &Assignment, finished: &Finished) -> Result<()> {
        let is_fixed = match &assignment.values {
            Assigned::Each(values) => values
                .iter()
                .all(|value| value.as_ref().is_some_and(is_literal)),
            Assigned::Row(_) => false,
        };
        let row = only_row(finished.rows)?;
        for (at, name) in assignment.names.iter().enumerate() {
            let variable = self.variables.get_mut(name).ok_or_else(no_value)?;
            variable.value = value_in(row, at)?;
            variable.pin = (!is_fixed).then(|| pin_of(finished.ordinal, finished.text, name));
        }
        Ok(())
    }
}

impl CreateView {
    /// Returns the view that the statement defines in a session with these settings.
    pub(crate) fn view(&self, settings: &Settings, columns: Vec<ViewColumn>) -> View {
        View {
            obstacle: None,
            text: self.text.clone(),
            database: settings.current_database(),
            columns,
            timezone: Some(settings.timezone.clone()),
            comment: self.comment.clone(),
            properties: self.properties.iter().cloned().collect(),
        }
    }
}

impl CreateFunction {
    /// Returns the function that the statement defines in a session with these settings.
    pub(crate) fn stored(&self, settings: &Settings) -> StoredFunction {
        StoredFunction {
            text: self.text.clone(),
            database: settings.current_database(),
            timezone: settings.timezone.clone(),
        }
    }
}

/// Reads the rows of a `CREATE TEMPORARY VIEW`, which has one for each column of the view.
fn view_columns(rows: &[RecordBatch]) -> Vec<ViewColumn> {
    let texts = rows
        .iter()
        .filter_map(|batch| batch.columns().first()?.as_string_opt::<i32>());
    let columns = texts.flatten().flatten();
    columns
        .filter_map(|json| serde_json::from_str(json).ok())
        .collect()
}

fn is_literal(value: &Expr) -> bool {
    match &*value.kind {
        // A word such as 'today' is read from the clock.
        ExprKind::Literal(Literal::Typed(_, text)) => !text.starts_with(char::is_alphabetic),
        ExprKind::Literal(_) => true,
        _ => false,
    }
}

fn no_value() -> Error {
    Error::invalid("the statement has been skipped, so its variable has no value")
        .with_hint("run the script with a new job key")
}

/// Returns the batch that holds the only row, or an empty one.
fn only_row(rows: &[RecordBatch]) -> Result<&RecordBatch> {
    if rows.iter().map(RecordBatch::num_rows).sum::<usize>() > 1 {
        return Err(Error::data(
            "the query of SET VARIABLE gives more than one row",
        ));
    }
    let with_row = rows.iter().find(|batch| batch.num_rows() == 1);
    with_row.or(rows.first()).ok_or_else(no_value)
}

/// A query without rows gives NULL.
fn value_in(row: &RecordBatch, variable: usize) -> Result<String> {
    let values = row.columns().get(2 * variable).ok_or_else(no_value)?;
    Variable::encode(if values.is_empty() {
        new_null_array(values.data_type(), 1)
    } else {
        Arc::clone(values)
    })
}
