//! The actions that read, change and close a session. `arrow-flight` lacks their messages, so those
//! are declared here with the numbers of Arrow's `Flight.proto`.

use std::collections::BTreeMap;

use arrow_flight::Action;
use prost::{Message, Oneof};
use redeal_common::{Error, Result};

use super::call::Call;

const SCHEMA: &str = "schema";
const CATALOG: &str = "catalog";
const INVALID_VALUE: i32 = 2;
const INVALID_NAME: i32 = 1;
const CLOSED: i32 = 1;

/// Both the request to set options and the answer to a request for them.
#[derive(Message)]
struct Options {
    #[prost(btree_map = "string, message", tag = "1")]
    values: BTreeMap<String, OptionValue>,
}

#[derive(Clone, PartialEq, Message)]
struct OptionValue {
    #[prost(oneof = "Value", tags = "1, 2, 3")]
    value: Option<Value>,
}

/// No setting takes a fraction or a list, so those kinds are left out.
#[derive(Clone, PartialEq, Oneof)]
enum Value {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Flag(bool),
    #[prost(sfixed64, tag = "3")]
    Number(i64),
}

#[derive(Message)]
struct Refusals {
    #[prost(btree_map = "string, message", tag = "1")]
    by_name: BTreeMap<String, Code>,
}

/// Both the reason for refusing an option and the status of a closed session.
#[derive(Clone, PartialEq, Message)]
struct Code {
    #[prost(int32, tag = "1")]
    value: i32,
}

/// Returns the answer to `CloseSession`.
pub(super) fn closed() -> Vec<u8> {
    Code { value: CLOSED }.encode_to_vec()
}

/// Answers `GetSessionOptions`.
pub(super) fn get(call: &Call) -> Vec<u8> {
    let mut settings = call.settings();
    let database = settings.get("redeal.database").cloned();
    settings.insert(SCHEMA, database.unwrap_or_else(|| "default".into()));
    settings.insert(CATALOG, String::new());
    let option = |(name, text): (&str, String)| {
        let value = Some(Value::Text(text));
        (name.to_owned(), OptionValue { value })
    };
    let values = settings.into_iter().map(option).collect();
    Options { values }.encode_to_vec()
}

/// Answers `SetSessionOptions`. The options that are not refused take effect.
pub(super) async fn set(mut call: Call, action: &Action) -> Result<Vec<u8>> {
    let options = Options::decode(action.body.clone()).map_err(Error::invalid)?;
    call.keep_settings()?;
    let mut by_name = BTreeMap::new();
    for (name, OptionValue { value }) in options.values {
        if let Some(value) = set_one(&mut call, &name, value).await {
            by_name.insert(name, Code { value });
        }
    }
    call.save_session();
    Ok(Refusals { by_name }.encode_to_vec())
}

/// Sets one option, or returns the code of its refusal.
async fn set_one(call: &mut Call, name: &str, value: Option<Value>) -> Option<i32> {
    let text = match value {
        Some(Value::Text(text)) => text,
        Some(Value::Flag(flag)) => flag.to_string(),
        Some(Value::Number(number)) => number.to_string(),
        None => return Some(INVALID_VALUE),
    };
    let is_set = match name {
        CATALOG => text.is_empty(),
        SCHEMA => call.use_database(&text).await.is_ok(),
        _ if redeal_sql::Settings::is_setting(name) => call.assign(name, &text).is_ok(),
        _ => return Some(INVALID_NAME),
    };
    (!is_set).then_some(INVALID_VALUE)
}
