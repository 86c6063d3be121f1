//! `VERIFY`: whether a version is what its table says.

use arrow::array::RecordBatch;
use redeal_common::{Error, Result};
use redeal_storage::Location;
use redeal_table::properties::PrimaryKey;
use redeal_table::{Capability, PastVersions, Problem, Receipt, TableName, Verification};

use super::planner::Planner;
use super::query::plan_query;
use crate::answers::table_with;
use crate::job::{CheckResult, Plan, check_results};
use crate::parameters::count_parameters;
use crate::parse::{Statement, parse};
use crate::request::Request;
use crate::session::SessionState;
use crate::settings::Settings;

fn skipped(check: &str, reason: String) -> Result<RecordBatch> {
    check_results(check, &[CheckResult::new("skipped", reason)])
}

pub(super) fn verify_files(planner: &Planner, name: &TableName) -> Result<RecordBatch> {
    let Verification {
        files: source,
        findings,
    } = table_with(&planner.context, name, Capability::Verify)?.verify()?;
    let is_whole = findings
        .iter()
        .all(|finding| finding.problem == Problem::Stray);
    let mut lines = Vec::new();
    for finding in findings {
        lines.push(CheckResult {
            result: finding.problem.to_string(),
            path: Some(finding.path),
            detail: finding.detail,
        });
    }
    if is_whole {
        let rows: Option<u64> = source
            .files
            .iter()
            .map(|file| source.live_rows(file))
            .sum::<Result<_>>()?;
        let rows = rows.map_or(String::new(), |rows| format!(", rows: {rows}"));
        let all = source.files.len();
        let digested = source.files.iter().filter(|file| file.has_digest()).count();
        let detail = format!("files: {all}{rows}, files with a matching SHA-256: {digested}");
        lines.push(CheckResult::new("ok", detail));
    }
    check_results("files", &lines)
}

/// Plans the query that looks for keys which are NULL or have several rows.
pub(super) fn plan_key_check(planner: &Planner, name: &TableName) -> Result<Plan> {
    let table = table_with(&planner.context, name, Capability::Verify)?;
    let definition = table.definition()?;
    let Some(key) = PrimaryKey::of(definition)? else {
        return Ok(Plan::Answer(Some(skipped(
            "keys",
            "the table has no primaryKey".into(),
        )?)));
    };
    let names: Vec<_> = key
        .columns
        .iter()
        .map(|at| definition.schema.field(*at).name())
        .collect();
    let columns = Vec::from_iter(names.iter().map(|name| in_backticks(name))).join(", ");
    let declared = names
        .iter()
        .filter(|name| PrimaryKey::names(definition, name));
    let nulls: String = declared
        .map(|name| format!(" OR {} IS NULL", in_backticks(name)))
        .collect();
    let qualifiers = name
        .qualifier
        .iter()
        .flat_map(|qualifier| qualifier.split('.'));
    let mut from =
        Vec::from_iter(qualifiers.chain([name.name.as_str()]).map(in_backticks)).join(".");
    if name.has_version()
        && let Some(version) = table.version()?
    {
        from += &format!(" VERSION AS OF {version}");
    }
    let sql = format!(
        "SELECT 'keys' AS `check`, if(count(*) = 0, 'ok', 'violated') AS result,
           cast(NULL AS string) AS path,
           if(count(*) = 0, 'each key has one row',
             concat('keys that are NULL or have several rows: ', cast(count(*) AS string),
               ', such as ', min(shown))) AS detail
         FROM (SELECT to_json(struct({columns})) AS shown FROM {from}
               GROUP BY {columns} HAVING count(*) > 1{nulls})"
    );
    let Statement::Query(query) = parse(&sql)? else {
        return Err(Error::internal("the check of keys is no query"));
    };
    plan_query(planner, planner.bind(&query)?)
}

fn in_backticks(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// What the receipt of a version allows.
pub(super) enum Replayable {
    /// The version's job can be planned again, against these versions of its tables.
    Job {
        receipt: Box<Receipt>,
        past: PastVersions,
    },
    /// There is nothing to run again, and these rows say so.
    Skipped(RecordBatch),
}

pub(super) fn find_replayable(planner: &Planner, name: &TableName) -> Result<Replayable> {
    let table = table_with(&planner.context, name, Capability::Verify)?;
    let revision = table.revision()?;
    let receipt = Receipt::from_json(revision.receipt.as_ref())
        .map_err(|error| cannot_replay(&error.message))?;
    if receipt.ledger.is_empty() {
        let reason = format!("job {} ran no tasks", receipt.job_id);
        return skipped("replay", reason).map(Replayable::Skipped);
    }
    if count_parameters(&receipt.statement) > 0 {
        return Err(cannot_replay(
            "the receipt of a DELETE does not keep the literals of its condition",
        ));
    }
    // A job may have read several versions of a table. The latest was then the table's latest.
    let mut past = PastVersions::new();
    for input in receipt
        .inputs
        .iter()
        .filter(|input| input.version.is_some())
    {
        let latest = past
            .entry(Location::from_text(&input.location)?)
            .or_default();
        *latest = input.version.max(*latest);
    }
    past.insert(table.definition()?.root.clone(), revision.base);
    Ok(Replayable::Job {
        receipt: Box::new(receipt),
        past,
    })
}

/// Returns the request that a job was planned from, in the warehouse of the one who asks for it.
pub(super) fn request_of(receipt: &Receipt, asker: &Request) -> Result<Request> {
    let definitions = receipt.definitions.as_ref().map(ToString::to_string);
    let session = SessionState::from_text(&definitions.unwrap_or_default())?;
    if session.is_withheld {
        return Err(cannot_replay(
            "the receipt of a DELETE does not keep the variables and temporary views that it used",
        ));
    }
    Ok(Request {
        sql: receipt.statement.clone(),
        settings: Settings::of(&receipt.settings)?,
        session,
        seed: receipt.seed,
        ordinal: receipt.ordinal,
        job_key: None,
        working_directory: receipt.working_directory.clone().into(),
        ..asker.clone()
    })
}

pub(super) fn cannot_replay(cause: &str) -> Error {
    Error::data(format!("cannot replay the job: {cause}"))
}
