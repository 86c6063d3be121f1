//! The conformance suite: what every kind of table does when it is overwritten, raced for, written
//! twice under one job key, or left behind by a crash.
//!
//! The cases in [`cases`] are written once, against the trait [`fixture::Fixture`]. To add a table
//! format, implement that trait and add a line to the list at the end of this file.

mod cases;
mod delta;
mod export;
mod fixture;
mod iceberg;
mod job;
mod metastore;
mod plain_files;

/// Makes a module for each kind of table, with a test for each case.
macro_rules! conformance {
    ($($kind:ident => $new_fixture:expr,)+) => {
        $(mod $kind {
            conformance!(@tests $kind, $new_fixture, [
                overwrite,
                conflict,
                rerun_with_key,
                crash_before_commit,
                crash_during_commit,
                crash_after_commit
            ]);
        })+
    };
    (@tests $kind:ident, $new_fixture:expr, [$($case:ident),+]) => {
        use super::*;
        $(#[test]
        fn $case() {
            let test_name = concat!(stringify!($kind), "_", stringify!($case));
            cases::$case(&$new_fixture(test_name));
        })+
    };
}

// Each function takes the name of the test, for a fixture that shares a server with other tests.
conformance! {
    delta_in_warehouse => delta::in_warehouse,
    delta_at_location => delta::at_location,
    delta_by_path => delta::by_path,
    delta_with_deletion_vectors => delta::with_deletion_vectors,
    iceberg_in_rest_catalog => iceberg::in_rest_catalog,
    iceberg_in_glue => iceberg::in_glue,
    iceberg_in_metastore => iceberg::in_metastore,
    metastore_table => metastore::table,
    export_folder => export::folder,
    external_plain_files => plain_files::external_table,
}
