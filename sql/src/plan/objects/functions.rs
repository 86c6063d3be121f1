//! `CREATE FUNCTION` and `DROP FUNCTION`.

use redeal_common::{Error, Result};
use redeal_table::TableName;

use super::{check_uses_nothing_temporary, plan_if_taken};
use crate::bind::check_function;
use crate::job::Plan;
use crate::names::Expansion;
use crate::parse::CreateFunction;
use crate::plan::ddl::plan_missing;
use crate::plan::planner::Planner;

pub(super) fn plan_create(planner: &Planner, create: &CreateFunction) -> Result<Plan> {
    let context = &planner.context;
    let request = context.request;
    let own_name = &create.name.name;
    if redeal_functions::find(own_name).is_some() && create.name.qualifier.is_none() {
        return Err(
            Error::invalid(format!("{own_name}() is a built-in function"))
                .with_hint("give yours another name"),
        );
    }
    let check = |what: &str| {
        let expansion = Expansion {
            what: what.to_owned(),
            database: request.settings.current_database(),
            timezone: None,
            sees: Some(request.session.relations_in(&create.text)),
        };
        check_function(context, own_name, &create.function, expansion)
    };
    if create.is_temporary {
        let what = format!("the temporary function {own_name}");
        let exists = request.session.functions.contains_key(own_name);
        return match plan_if_taken(planner, &what, create.if_exists, exists)? {
            Some(plan) => Ok(plan),
            None => check(&what).map(|()| Plan::Answer(None)),
        };
    }

    let name = &context.stored_name(&create.name);
    let what = format!("the function {}", context.catalogs.full_name(name));
    let old = context.catalogs.function(name)?;
    if let Some(plan) = plan_if_taken(planner, &what, create.if_exists, old.is_some())? {
        return Ok(plan);
    }
    check(&what)?;
    check_uses_nothing_temporary(planner, &what)?;
    let new = Some(create.stored(&request.settings));
    Ok(planner.catalog_job(context.catalogs.change_function(name, old, new)?))
}

pub(super) fn plan_drop(
    planner: &Planner,
    name: &TableName,
    is_temporary: bool,
    if_exists: bool,
) -> Result<Plan> {
    let context = &planner.context;
    if is_temporary {
        if !if_exists && !context.request.session.functions.contains_key(&name.name) {
            return Err(Error::invalid(format!(
                "the temporary function {name} does not exist"
            )));
        }
        return Ok(Plan::Answer(None));
    }
    let name = &context.stored_name(name);
    match context.catalogs.function(name)? {
        Some(old) => {
            Ok(planner.catalog_job(context.catalogs.change_function(name, Some(old), None)?))
        }
        None => plan_missing(planner, &format!("the function {name}"), if_exists),
    }
}
