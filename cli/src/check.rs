//! `redeal check`: plans scripts without running them, and lists what would be refused.

use std::path::Path;

use redeal_client::{Session, Step};
use redeal_common::{Error, ErrorKind, Result};
use redeal_sql::{Checker, Piece, Request, Script};
use redeal_storage::{Access, Location};
use redeal_table::{CatalogServers, DEPENDS_ON_REFUSED};

use crate::args::{CheckArgs, absolute};
use crate::output::{note, print_bytes};
use crate::place::point_at;

pub(crate) fn run(args: &CheckArgs) -> Result<()> {
    let mut check = Check {
        checker: Checker::default(),
        warehouse: absolute(&args.warehouse)?,
        catalogs: args.catalogs.servers()?,
        counts: Counts::default(),
    };
    // Every file is read first, so that a wrong name is not reported after pages of findings.
    let mut scripts = Vec::new();
    for path in &args.file {
        let text = std::fs::read_to_string(path);
        scripts.push(text.map_err(|error| Error::invalid(error).at(path.display()))?);
    }
    let mut refused_scripts = 0;
    for (path, script) in args.file.iter().zip(&scripts) {
        let before = check.counts.refused + check.counts.unchecked;
        let mut session = args.session.start(None, None, |_| ())?;
        for piece in Script::split(script).pieces {
            check.statement(&mut session, path, piece)?;
        }
        refused_scripts += usize::from(check.counts.refused + check.counts.unchecked > before);
    }

    let Counts {
        all,
        refused,
        unchecked,
    } = check.counts;
    if refused == 0 {
        note(format_args!(
            "statements: {all}, scripts: {}, refused: none",
            scripts.len()
        ));
        return Ok(());
    }
    let unchecked = match unchecked {
        0 => String::new(),
        count => format!(", and {count} more could not be checked"),
    };
    Err(Error::invalid(format!(
        "{refused} of {all} statements would be refused, in {refused_scripts} of {} scripts{unchecked}",
        scripts.len()
    )))
}

#[derive(Default)]
struct Counts {
    all: usize,
    refused: usize,
    /// The statements that use what a refused one was to create.
    unchecked: usize,
}

struct Check {
    checker: Checker,
    warehouse: Location,
    catalogs: CatalogServers,
    counts: Counts,
}

impl Check {
    /// Checks one statement, and prints its refusal. Fails only if the check cannot go on.
    fn statement(&mut self, session: &mut Session, path: &Path, piece: Piece) -> Result<()> {
        self.counts.all += 1;
        let line = piece.line;
        let mut error = match self.plan(session, piece.clone()) {
            Ok(()) => return Ok(()),
            Err(error) if error.kind == ErrorKind::Transient => return Err(error),
            Err(error) => error,
        };
        session.refuse(&piece);
        let verdict = if let Some(at) = error.message.find(DEPENDS_ON_REFUSED) {
            error.message = error.message[at..].lines().take(1).collect();
            self.counts.unchecked += 1;
            "not checked"
        } else {
            self.counts.refused += 1;
            "refused"
        };
        let hint = error
            .hint
            .map_or(String::new(), |hint| format!("hint: {hint}\n"));
        let finding = format!(
            "{}:{line}: {verdict}: {}\n{hint}",
            path.display(),
            error.message.trim_end()
        );
        print_bytes(redeal_storage::redact(&finding).as_bytes())
    }

    fn plan(&mut self, session: &mut Session, piece: Piece) -> Result<()> {
        let Step::Run(jobs) = session.interpret(piece)? else {
            return Ok(());
        };
        for job in jobs {
            let request = Request::new(
                session.statement_for_planning(&job)?,
                self.warehouse.clone(),
                Access::everywhere(),
                self.catalogs.clone(),
            )?;
            let rows = self.checker.check(request);
            let rows = rows.map_err(|error| point_at(error, &job))?;
            session.complete(&job, rows.as_slice())?;
        }
        Ok(())
    }
}
