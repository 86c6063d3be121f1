//! Catalogs, which say what a table's name stands for.

mod catalogs;
mod change;
mod dropping;
mod external;
mod interface;
mod metastore;
mod name;
mod paths;
mod pins;
mod script_run;
mod view;
mod warehouse;

pub use catalogs::{Catalogs, CatalogsConfig, Converted};
pub use change::CatalogChange;
pub use external::ExternalTable;
pub use interface::{Catalog, Creation, Identity, NewTable, Syntax};
pub use name::{DEFAULT_DATABASE, TableId, TableName, check_database_name, without_catalog};
pub use pins::{PastVersions, Pins};
pub use script_run::{ScriptRun, Step, StepEffect, StepRecord};
pub use view::{View, ViewColumn};
pub use warehouse::Warehouse;
