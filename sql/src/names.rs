//! Finds the views, functions and variables that a statement names.
//!
//! The text of a view or a function is bound where it is used, but its names mean what they meant
//! where it was defined. [`Context::expand`] sees to that.

use std::collections::BTreeSet;

use redeal_common::{Error, Result, unsupported};
use redeal_table::{StoredFunction, TableName, View, depends_on_refused};

use crate::context::Context;
use crate::parse::is_delete;
use crate::session::{SessionState, TemporaryView, Variable};

/// The deepest that views and functions may use one another.
const MAX_DEPTH: usize = 100;

/// A view or a function whose text is being bound.
#[derive(Clone)]
pub(crate) struct Expansion {
    /// What is defined, such as `the view default.v`.
    pub what: String,
    /// The database of the text's names that have none.
    pub database: String,
    /// The zone of the session that defined it.
    pub timezone: Option<String>,
    /// The temporary views and tables that the text can name. A stored definition has `None`, and
    /// can use nothing temporary.
    pub sees: Option<BTreeSet<String>>,
}

/// What a name in `FROM` stands for.
pub(crate) enum Source {
    /// A table, under a name that means the same outside the view which has named it.
    Table(TableName),
    /// The files of a temporary view.
    Files(TableName),
    View(Box<View>, Expansion),
}

impl Context<'_> {
    fn session(&self) -> &SessionState {
        &self.request.session
    }

    /// Binds the text of a view or a function.
    pub fn expand<T>(&self, expansion: Expansion, bind: impl FnOnce() -> Result<T>) -> Result<T> {
        let what = expansion.what.clone();
        let timezone = expansion.timezone.clone();
        {
            let mut open = self.expansions.borrow_mut();
            if open.iter().any(|outer| outer.what == what) {
                return Err(Error::invalid(format!("{what} would use itself")));
            }
            if open.len() == MAX_DEPTH {
                return Err(Error::invalid("views and functions are nested too deeply"));
            }
            open.push(expansion);
        }
        let used_zone_before = self.builder.uses_zone.replace(false);
        let bound = bind();
        let uses_zone = self.builder.uses_zone.replace(used_zone_before);
        self.expansions.borrow_mut().pop();

        let own_zone = &self.request.settings.timezone;
        match timezone.filter(|zone| uses_zone && zone != own_zone && !self.only_describes.get()) {
            Some(zone) if bound.is_ok() => Err(unsupported(format!(
                "{what} computes with times in {zone}, and using it in {own_zone}"
            ))
            .with_hint(format!("run SET TIME ZONE '{zone}' first"))),
            _ => bound,
        }
    }

    /// Says whether temporary functions and variables can be used at this place.
    fn sees_session(&self) -> bool {
        let open = self.expansions.borrow();
        open.last().is_none_or(|inner| inner.sees.is_some())
    }

    fn sees_relation(&self, key: &str) -> bool {
        match self.expansions.borrow().last() {
            Some(inner) => inner.sees.as_ref().is_some_and(|sees| sees.contains(key)),
            None => true,
        }
    }

    /// Returns a name as the view or function that holds it means it.
    fn where_defined(&self, name: &TableName) -> TableName {
        match self.expansions.borrow().last() {
            Some(inner) => self.catalogs.as_meant_in(&inner.database, name),
            None => name.clone(),
        }
    }

    fn note_temporary(&self, what: String) {
        self.first_temporary.borrow_mut().get_or_insert(what);
    }

    pub fn source(&self, name: &TableName) -> Result<Source> {
        if let Some(key) = SessionState::key_of(name).filter(|key| self.sees_relation(key))
            && let Some(source) = self.temporary_source(name, &key)?
        {
            return Ok(source);
        }
        let files = name.as_files();
        let name = self.where_defined(name);
        if let Some(files) = files
            && !self.catalogs.has_database_of(&name)?
        {
            return Ok(Source::Table(files));
        }
        let Some((full_name, view)) = self.stored_view(&name)? else {
            return Ok(Source::Table(name));
        };
        check_has_no_version(&name)?;
        let expansion = Expansion {
            what: format!("the view {full_name}"),
            database: view.database.clone(),
            timezone: view.timezone.clone(),
            sees: None,
        };
        self.stored
            .borrow_mut()
            .stored_views
            .insert(full_name, view.clone());
        Ok(Source::View(Box::new(view), expansion))
    }

    fn temporary_source(&self, name: &TableName, key: &str) -> Result<Option<Source>> {
        let what = format!("the temporary view {key}");
        let source = match self.session().views.get(key) {
            Some(TemporaryView::Query(view)) => Source::View(
                Box::new(view.definition.clone()),
                Expansion {
                    what: what.clone(),
                    database: view.definition.database.clone(),
                    timezone: view.definition.timezone.clone(),
                    sees: Some(view.sees.clone()),
                },
            ),
            Some(TemporaryView::Files {
                format,
                path,
                options,
            }) => Source::Files(TableName {
                options: options.clone(),
                ..TableName::of_format(format, path)
            }),
            Some(TemporaryView::Unknown) => return Err(depends_on_refused(name)),
            None if self.session().has_table(name) => {
                self.note_temporary(format!("the temporary table {key}"));
                return Ok(Some(Source::Table(name.clone())));
            }
            None if self.expansions.borrow().is_empty() => return Ok(None),
            None => return Err(Error::invalid(format!("{what} has been dropped"))),
        };
        check_has_no_version(name)?;
        self.note_temporary(what);
        Ok(Some(source))
    }

    /// Returns a stored view with its name in full. A replay reads it as its job did.
    fn stored_view(&self, name: &TableName) -> Result<Option<(String, View)>> {
        if name.format().is_some() {
            return Ok(None);
        }
        let full_name = self.catalogs.full_name(name);
        let pinned = self.stored.borrow().stored_views.get(&full_name).cloned();
        let view = match pinned.or_else(|| self.session().stored_views.get(&full_name).cloned()) {
            Some(view) => Some(view),
            None => self.catalogs.view(name)?,
        };
        Ok(view.map(|view| (full_name, view)))
    }

    /// Looks for a function that is written in SQL. `name` is in lower case, and may have dots.
    pub fn function(&self, name: &str) -> Result<Option<(StoredFunction, Expansion)>> {
        let found = |function: StoredFunction, what, sees| {
            let expansion = Expansion {
                what,
                database: function.database.clone(),
                timezone: Some(function.timezone.clone()),
                sees,
            };
            Ok(Some((function, expansion)))
        };
        if let Some(own) = self.session().functions.get(name)
            && self.sees_session()
        {
            let what = format!("the temporary function {name}");
            self.note_temporary(what.clone());
            return found(own.definition.clone(), what, Some(own.sees.clone()));
        }
        if redeal_functions::find(name).is_some() {
            return Ok(None);
        }
        let (qualifier, own_name) = match name.rsplit_once('.') {
            Some((database, own)) => (Some(database.to_owned()), own),
            None => (None, name),
        };
        let name = self.where_defined(&TableName {
            qualifier,
            name: own_name.to_owned(),
            ..TableName::default()
        });
        let full_name = self.catalogs.full_name(&name);
        let pinned = self
            .stored
            .borrow()
            .stored_functions
            .get(&full_name)
            .cloned();
        let pinned = pinned.or_else(|| self.session().stored_functions.get(&full_name).cloned());
        let Some(function) =
            pinned.map_or_else(|| self.catalogs.function(&name), |own| Ok(Some(own)))?
        else {
            return Ok(None);
        };
        let what = format!("the function {full_name}");
        self.stored
            .borrow_mut()
            .stored_functions
            .insert(full_name, function.clone());
        found(function, what, None)
    }

    /// Returns the variable that a dotted name starts with, and how many parts name it.
    pub fn variable(&self, parts: &[String]) -> Option<(&Variable, usize)> {
        let lower: Vec<_> = parts.iter().map(|part| part.to_lowercase()).collect();
        let at = match Vec::from_iter(lower.iter().map(String::as_str))[..] {
            ["system", "session", _, ..] => 2,
            ["session", _, ..] => 1,
            _ => 0,
        };
        let variable = self.session().variables.get(&lower[at]);
        let variable = variable.filter(|_| self.sees_session())?;
        self.note_temporary(format!("the variable {}", lower[at]));
        Some((variable, at + 1))
    }

    /// Returns what a replay needs beside the statement and its tables, unless that is nothing.
    pub fn definitions(&self) -> Option<SessionState> {
        let stored = self.stored.borrow();
        let mut temporary = self.session().needed_by(&self.request.sql);
        // A variable or a view may hold the very values that a `DELETE` is there to erase.
        if is_delete(&self.request.sql) {
            temporary = SessionState {
                is_withheld: self.first_temporary.borrow().is_some(),
                ..SessionState::default()
            };
        }
        let used = SessionState {
            stored_views: stored.stored_views.clone(),
            stored_functions: stored.stored_functions.clone(),
            ..temporary
        };
        (used != SessionState::default()).then_some(used)
    }
}

fn check_has_no_version(name: &TableName) -> Result<()> {
    if name.options.is_empty() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{name} is a view, and has no versions"
    )))
}
