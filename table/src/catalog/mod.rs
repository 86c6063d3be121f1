//! Catalogs, which say what a table's name stands for.

mod catalogs;
mod change;
mod conversion;
mod databases;
mod dropping;
mod entries;
mod external;
mod guests;
mod iceberg;
mod imagined;
mod interface;
mod metastore;
mod metastore_creation;
mod metastore_views;
mod name;
mod objects;
mod paths;
mod pins;
mod renaming;
mod rest;
mod script_run;
mod servers;
mod temporary;
mod view;
mod warehouse;

pub use catalogs::{Catalogs, CatalogsConfig};
pub use change::CatalogChange;
pub use conversion::Converted;
pub use external::ExternalTable;
pub use imagined::{DEPENDS_ON_REFUSED, Imagined, Thing, depends_on_refused};
pub use interface::{Catalog, Creation, Identity, NewTable, PartitionWork, Syntax};
pub use name::{
    COMPUTED, DEFAULT_DATABASE, TableId, TableName, check_database_name, without_catalog,
};
pub use pins::{PastVersions, Pins};
pub use script_run::{NewName, ScriptRun, Step, StepEffect, StepRecord};
pub use servers::CatalogServers;
pub use view::{StoredFunction, View, ViewColumn};
pub use warehouse::Warehouse;
