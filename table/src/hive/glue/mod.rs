//! AWS Glue in the place of a Hive Metastore. Each Thrift call becomes some of Glue's.
//!
//! A change to a table holds only if nobody has changed the table since its entry was read. The
//! calls for partitions have no such check, and Glue carries them out one partition at a time.

mod shapes;

use std::time::Duration;

use redeal_common::{Error, ErrorKind, Result, unsupported};
use redeal_storage::redact;
use redeal_storage::store::{AwsService, WebRequest};
use serde_json::{Value as Json, json};

use super::client::RESULT;
use super::entry::MetastoreEntry;
use super::field_ids::*;
use super::wire::{Record, Value};
use crate::interface::{NULL_FOLDER, escape, parse_folder};

pub(super) const SCHEME: &str = "glue://";
const NOT_FOUND: &str = "EntityNotFoundException";
// The most partitions that one request takes.
const MAX_READ: usize = 1000;
const MAX_WRITTEN: usize = 100;

pub(super) fn parse_address(url: &str) -> Result<String> {
    let url = url.trim_end_matches('/');
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    match url.strip_prefix(SCHEME) {
        Some(region) if !region.is_empty() && region.chars().all(is_allowed) => Ok(url.into()),
        _ => Err(Error::invalid(format!(
            "'{}' is not of the form glue://REGION",
            redact(url)
        ))),
    }
}

pub(super) struct Glue {
    service: AwsService,
    timeout: Duration,
}

fn result(value: impl Into<Value>) -> Record {
    Record::default().with(RESULT, value)
}

/// Returns the reply whose field of this id holds the exception for an unknown name.
fn absent(field: i16) -> Record {
    Record::default().with(field, Record::default())
}

fn names_of(items: &[Json]) -> Value {
    Value::texts(items.iter().filter_map(|item| item["Name"].as_str()))
}

/// Returns the values that a name such as `a=1/b=2` stands for.
fn key_of(name: &str) -> Json {
    let levels = name.split('/').filter_map(parse_folder);
    let values = levels.map(|(_, value)| value.unwrap_or(NULL_FOLDER.into()));
    json!({"Values": Vec::from_iter(values)})
}

/// Returns a request about one partition of a table.
fn about_partition(table: &Json, key: &Json) -> Json {
    let mut request = table.clone();
    request["PartitionValues"] = key["Values"].clone();
    request
}

impl Glue {
    /// Returns `None` for the address of a Hive Metastore.
    pub fn at(address: &str, timeout: Duration) -> Option<Self> {
        let service = AwsService {
            name: "glue".into(),
            region: address.strip_prefix(SCHEME)?.into(),
        };
        Some(Self { service, timeout })
    }

    /// Does what a metastore does for a call. Returns `None` for a method that Glue has no match for.
    pub fn call(&self, method: &str, arguments: &Record) -> Result<Option<Record>> {
        let database = arguments.text(1);
        let table = json!({"DatabaseName": database, "TableName": arguments.text(2)});
        Ok(Some(match method {
            "get_all_databases" => {
                let all = self.list("GetDatabases", json!({}), "DatabaseList", usize::MAX)?;
                result(names_of(&all))
            }
            "get_database" => match self.find("GetDatabase", &json!({"Name": database}))? {
                Some(found) => {
                    let location = found["Database"]["LocationUri"].as_str();
                    result(Record::default().with(3, location.unwrap_or_default()))
                }
                None => absent(1),
            },
            "get_all_tables" => result(names_of(&self.tables(&database)?)),
            "get_table" => match self.table(&database, &arguments.text(2))? {
                Some(found) => result(shapes::table_from(&found)),
                None => absent(2),
            },
            "get_table_objects_by_name_req" => {
                let request = arguments.record(1);
                let names = request.texts(2);
                let mut all = self.tables(&request.text(1))?;
                all.retain(|table| names.iter().any(|name| table["Name"] == **name));
                let tables = Value::records(all.iter().map(shapes::table_from));
                result(Record::default().with(1, tables))
            }
            "get_partition_names" => {
                let most = match arguments.0.get(&3) {
                    Some(Value::I16(most @ 0..)) => *most as usize,
                    _ => usize::MAX,
                };
                result(Value::texts(self.partition_names(table, most)?))
            }
            "get_partitions_by_names" => {
                let found = self.partitions(&table, &arguments.texts(3))?;
                result(Value::records(found.iter().map(shapes::partition_from)))
            }
            _ => return self.change(method, arguments, table),
        }))
    }

    fn change(&self, method: &str, arguments: &Record, table: Json) -> Result<Option<Record>> {
        let database = arguments.text(1);
        match method {
            "create_database" => {
                let given = arguments.record(1);
                let mut input = json!({"Name": given.text(1)});
                if !given.text(3).is_empty() {
                    input["LocationUri"] = json!(given.text(3));
                }
                self.send("CreateDatabase", &json!({"DatabaseInput": input}))?;
            }
            "drop_database" => {
                // Glue would drop the tables too.
                if !self.tables(&database)?.is_empty() {
                    return Err(Error::data(format!("the database {database} holds tables")));
                }
                self.send("DeleteDatabase", &json!({"Name": database}))?;
            }
            "create_table" => {
                let entry = arguments.record(1);
                let input = shapes::table_input(&entry);
                let request = json!({"DatabaseName": entry.text(DATABASE), "TableInput": input});
                self.send("CreateTable", &request)?;
            }
            "alter_table_with_environment_context" => {
                let entry = MetastoreEntry::Table(arguments.record(3));
                if arguments.record(4).pairs(1).contains_key("CASCADE") && entry.is_partitioned() {
                    return Err(unsupported("CASCADE in Glue"));
                }
                let version = shapes::version_of(entry.record());
                let lacking = || Error::data("Glue has given the table no VersionId");
                let request = json!({
                    "DatabaseName": database,
                    "TableInput": shapes::table_input(entry.record()),
                    "VersionId": version.ok_or_else(lacking)?,
                    // Glue limits the versions that it keeps, and Iceberg has its own.
                    "SkipArchive": entry.is_iceberg(),
                });
                self.send("UpdateTable", &request)?;
            }
            "drop_table" => {
                let request = json!({"DatabaseName": database, "Name": arguments.text(2)});
                self.send("DeleteTable", &request)?;
            }
            "add_partitions" => {
                let entries = arguments.records(1);
                let first = entries.first().cloned().unwrap_or_default();
                let table = json!({
                    "DatabaseName": first.text(DATABASE),
                    "TableName": first.text(PARTITION_TABLE),
                });
                let inputs = Vec::from_iter(entries.iter().map(shapes::partition_input));
                let batches = inputs.chunks(MAX_WRITTEN);
                self.change_each("BatchCreatePartition", table, "PartitionInputList", batches)?;
            }
            "alter_partitions_with_environment_context" => {
                let update = |entry: &Record| {
                    json!({
                        "PartitionValueList": entry.texts(PARTITION_VALUES),
                        "PartitionInput": shapes::partition_input(entry),
                    })
                };
                let updates = Vec::from_iter(arguments.records(3).iter().map(update));
                let batches = updates.chunks(MAX_WRITTEN);
                self.change_each("BatchUpdatePartition", table, "Entries", batches)?;
            }
            "drop_partitions_req" => {
                let request = arguments.record(1);
                let table = json!({"DatabaseName": request.text(1), "TableName": request.text(2)});
                for name in request.record(3).texts(1) {
                    self.find("DeletePartition", &about_partition(&table, &key_of(&name)))?;
                }
            }
            _ => return Ok(None),
        }
        Ok(Some(Record::default()))
    }

    fn table(&self, database: &str, name: &str) -> Result<Option<Json>> {
        let found = self.find("GetTable", &json!({"DatabaseName": database, "Name": name}))?;
        Ok(found.map(|mut found| found["Table"].take()))
    }

    fn tables(&self, database: &str) -> Result<Vec<Json>> {
        let request = json!({"DatabaseName": database});
        self.list("GetTables", request, "TableList", usize::MAX)
    }

    fn partition_names(&self, mut request: Json, most: usize) -> Result<Vec<String>> {
        let [database, name] = ["DatabaseName", "TableName"].map(|key| request[key].as_str());
        let table = self.table(database.unwrap_or_default(), name.unwrap_or_default())?;
        let table = table.ok_or_else(|| Error::data("the table has been dropped"))?;
        let keys = shapes::table_from(&table).records(PARTITION_KEYS);
        request["ExcludeColumnSchema"] = json!(true);
        let mut names = Vec::new();
        for partition in self.list("GetPartitions", request, "Partitions", most)? {
            let values = shapes::partition_from(&partition).texts(PARTITION_VALUES);
            // No name would lead back to such a partition.
            if values.len() != keys.len() || values.iter().any(String::is_empty) {
                return Err(Error::data(format!(
                    "Glue lists the partition {values:?}, which lacks a value"
                )));
            }
            let level = |(key, value): (&Record, &String)| {
                let key = key.text(COLUMN_NAME).to_lowercase();
                format!("{}={}", escape(&key), escape(value))
            };
            names.push(Vec::from_iter(keys.iter().zip(&values).map(level)).join("/"));
        }
        names.sort();
        Ok(names)
    }

    fn partitions(&self, table: &Json, names: &[String]) -> Result<Vec<Json>> {
        let mut found = Vec::new();
        let mut waiting = Vec::from_iter(names.iter().map(|name| key_of(name)));
        while !waiting.is_empty() {
            let batch = waiting.split_off(waiting.len().saturating_sub(MAX_READ));
            let mut request = table.clone();
            request["PartitionsToGet"] = json!(batch);
            let reply = self.send("BatchGetPartition", &request)?;
            let items_of = |key| reply[key].as_array().cloned().unwrap_or_default();
            found.extend(items_of("Partitions"));
            let unread = items_of("UnprocessedKeys");
            if unread.len() < batch.len() {
                waiting.extend(unread);
                continue;
            }
            // Only a request for one partition tells whether it is absent or was passed over.
            for key in batch {
                let reply = self.find("GetPartition", &about_partition(table, &key))?;
                found.extend(reply.map(|mut reply| reply["Partition"].take()));
            }
        }
        Ok(found)
    }

    /// Sends batches of changes to partitions, up to the first in which any has failed.
    fn change_each<'a>(
        &self,
        action: &str,
        mut request: Json,
        key: &str,
        batches: impl Iterator<Item = &'a [Json]>,
    ) -> Result<()> {
        for batch in batches {
            request[key] = json!(batch);
            if let Some(failed) = self.send(action, &request)?["Errors"].get(0) {
                let detail = &failed["ErrorDetail"];
                let [code, said] = ["ErrorCode", "ErrorMessage"].map(|key| detail[key].as_str());
                return Err(failure(action, code.unwrap_or_default(), said));
            }
        }
        Ok(())
    }

    /// Returns up to `most` of the items that the pages of a list have under a key.
    fn list(&self, action: &str, mut request: Json, key: &str, most: usize) -> Result<Vec<Json>> {
        let mut items = Vec::new();
        loop {
            let page = self.send(action, &request)?;
            items.extend(page[key].as_array().into_iter().flatten().cloned());
            let next = &page["NextToken"];
            if items.len() >= most || next.as_str().is_none_or(str::is_empty) {
                items.truncate(most);
                return Ok(items);
            }
            if request["NextToken"] == *next {
                return Err(Error::data(format!("Glue repeats a page of {action}")));
            }
            request["NextToken"] = next.clone();
        }
    }

    fn send(&self, action: &str, request: &Json) -> Result<Json> {
        (self.find(action, request)?).ok_or_else(|| failure(action, NOT_FOUND, None))
    }

    /// Sends one request. Returns `None` if something that it names does not exist.
    fn find(&self, action: &str, request: &Json) -> Result<Option<Json>> {
        let request = WebRequest {
            method: "POST",
            url: format!("{}/", self.service.endpoint()?.trim_end_matches('/')),
            headers: vec![
                ("content-type", "application/x-amz-json-1.1".into()),
                ("x-amz-target", format!("AWSGlue.{action}")),
            ],
            body: request.to_string().into(),
            signed_for: Some(self.service.clone()),
            timeout: self.timeout,
        };
        let in_glue = |error: Error| error.at(format!("Glue in {}", self.service.region));
        let reply = request.send().map_err(in_glue)?;
        let body: Json = serde_json::from_slice(&reply.body).unwrap_or_default();
        if reply.is_success() && body.is_object() {
            return Ok(Some(body));
        }
        let code = body["__type"]
            .as_str()
            .and_then(|own| own.rsplit('#').next());
        let said = body["message"].as_str().or(body["Message"].as_str());
        let status = format!("status {}", reply.status);
        let error = failure(action, code.unwrap_or(&status), said);
        if reply.leaves_doubt() || reply.is_success() {
            return Err(Error::transient(error.message));
        }
        if code == Some(NOT_FOUND) {
            return Ok(None);
        }
        Err(error)
    }
}

fn failure(action: &str, code: &str, said: Option<&str>) -> Error {
    let kind = match code {
        "ConcurrentModificationException" => ErrorKind::Conflict,
        "InternalServiceException" | "OperationTimeoutException" | "ThrottlingException" => {
            ErrorKind::Transient
        }
        _ => ErrorKind::Data,
    };
    // The message about a wrong signature goes on with the request's headers, and so its token.
    let said = said
        .and_then(|said| said.lines().next())
        .unwrap_or_default();
    let message = format!("Glue refused {action}: {code} {}", redact(said));
    Error::new(kind, message.trim_end())
}
