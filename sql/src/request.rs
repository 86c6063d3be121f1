use std::path::PathBuf;

use redeal_common::{Digest, Error, Hasher, Result};
use redeal_table::{Access, Location};

use crate::catalog::Catalog;
use crate::statements::Planner;
use crate::syntax::{parse, without_literals};
use crate::{Plan, Settings};

/// Plans are walked by recursion. Stack that is not used costs only address space.
const STACK_BYTES: usize = 256 << 20;

#[derive(Clone, Debug)]
pub struct Request {
    pub sql: String,
    /// With the job's time pinned.
    pub settings: Settings,
    pub seed: u64,
    /// The statement's position in its script.
    pub ordinal: u32,
    pub job_key: Option<String>,
    pub warehouse: Location,
    pub working_directory: PathBuf,
    pub access: Access,
}

impl Request {
    /// The id of the Delta transaction that stands for the job's key. Stored tables hold it, so it never changes.
    pub fn transaction(&self) -> Option<String> {
        let mut digest = Hasher::default();
        digest.field(self.job_key.as_ref()?).number(self.ordinal.into()).field(self.sql.trim());
        Some(format!("redeal-job-key-{}", digest.finish()))
    }

    /// The statement for a receipt. A `DELETE` may be there to erase the very values that it names.
    pub fn recorded_statement(&self) -> String {
        let sql = self.sql.trim_start();
        if sql.get(..6).is_some_and(|verb| verb.eq_ignore_ascii_case("delete")) {
            without_literals(sql)
        } else {
            sql.to_owned()
        }
    }

    /// Two statements of a script, or two runs on successive versions of a table, draw different numbers.
    pub(crate) fn key(&self, target_version: Option<u64>) -> Digest {
        let version = target_version.map_or(0, |version| version + 1);
        Hasher::default().number(self.seed).number(self.ordinal.into()).number(version).finish()
    }
}

/// Pins the statement's tables and plans it. Returns the plan with any notices for the user. It blocks.
pub fn plan(request: &Request) -> Result<(Plan, Vec<String>)> {
    let run = || {
        let (statement, spellings) = parse(&request.sql)?;
        let mut planner = Planner {
            catalog: Catalog::new(request, spellings),
            transaction: request.transaction(),
            is_explained: false,
        };
        Ok((planner.statement(statement)?, planner.catalog.notices.into_inner()))
    };
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("planner".into()).stack_size(STACK_BYTES).spawn_scoped(scope, run);
        let thread = thread.map_err(|error| Error::io("start the planner", &error))?;
        thread.join().unwrap_or_else(|panic| Err(Error::from_panic(panic.as_ref())))
    })
}
