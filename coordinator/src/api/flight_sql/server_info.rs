//! What the server says of its dialect and its types.
//!
//! The JDBC driver asks for all facts at once. It casts each to a fixed type, and most releases of
//! it throw if one is missing, so every fact that it reads is here.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{
    CommandGetSqlInfo, CommandGetXdbcTypeInfo, Nullable, Searchable, SqlInfo, SqlNullOrdering,
    SqlOuterJoinsSupportLevel, SqlSupportedCaseSensitivity, SqlSupportedGroupBy,
    SqlSupportedResultSetConcurrency, SqlSupportedResultSetType, SqlSupportedSubqueries,
    SqlSupportedTransaction, SqlSupportedUnions, SqlTransactionIsolationLevel, SupportedSqlGrammar,
    XdbcDataType,
};
use redeal_formats::Type;

const MAX_STATEMENT_BYTES: i64 = 16 << 20;

const TRUE: [SqlInfo; 14] = [
    SqlInfo::FlightSqlServerSql,
    SqlInfo::SqlDdlSchema,
    SqlInfo::SqlDdlTable,
    SqlInfo::SqlAllTablesAreSelectable,
    SqlInfo::SqlSupportsColumnAliasing,
    SqlInfo::SqlNullPlusNullIsNull,
    SqlInfo::SqlSupportsTableCorrelationNames,
    SqlInfo::SqlSupportsExpressionsInOrderBy,
    SqlInfo::SqlSupportsOrderByUnrelated,
    SqlInfo::SqlSupportsLikeEscapeClause,
    SqlInfo::SqlSupportsNonNullableColumns,
    SqlInfo::SqlCatalogAtStart,
    SqlInfo::SqlCorrelatedSubqueriesSupported,
    SqlInfo::SqlBatchUpdatesSupported,
];

const FALSE: [SqlInfo; 18] = [
    SqlInfo::FlightSqlServerReadOnly,
    SqlInfo::FlightSqlServerSubstrait,
    SqlInfo::FlightSqlServerCancel,
    SqlInfo::FlightSqlServerBulkIngestion,
    SqlInfo::FlightSqlServerIngestTransactionsSupported,
    SqlInfo::SqlDdlCatalog,
    SqlInfo::SqlSupportsDifferentTableCorrelationNames,
    SqlInfo::SqlSupportsIntegrityEnhancementFacility,
    SqlInfo::SqlSelectForUpdateSupported,
    SqlInfo::SqlStoredProceduresSupported,
    SqlInfo::SqlMaxRowSizeIncludesBlobs,
    SqlInfo::SqlTransactionsSupported,
    SqlInfo::SqlDataDefinitionCausesTransactionCommit,
    SqlInfo::SqlDataDefinitionsInTransactionsIgnored,
    SqlInfo::SqlSavepointsSupported,
    SqlInfo::SqlNamedParametersSupported,
    SqlInfo::SqlLocatorsUpdateCopy,
    SqlInfo::SqlStoredFunctionsUsingCallSyntaxSupported,
];

/// These limits are stated as 0, which means that there is none or that it is not known.
const UNLIMITED: [SqlInfo; 19] = [
    SqlInfo::SqlMaxBinaryLiteralLength,
    SqlInfo::SqlMaxCharLiteralLength,
    SqlInfo::SqlMaxColumnNameLength,
    SqlInfo::SqlMaxColumnsInGroupBy,
    SqlInfo::SqlMaxColumnsInIndex,
    SqlInfo::SqlMaxColumnsInOrderBy,
    SqlInfo::SqlMaxColumnsInSelect,
    SqlInfo::SqlMaxColumnsInTable,
    SqlInfo::SqlMaxConnections,
    SqlInfo::SqlMaxCursorNameLength,
    SqlInfo::SqlMaxIndexLength,
    SqlInfo::SqlDbSchemaNameLength,
    SqlInfo::SqlMaxProcedureNameLength,
    SqlInfo::SqlMaxCatalogNameLength,
    SqlInfo::SqlMaxRowSize,
    SqlInfo::SqlMaxStatements,
    SqlInfo::SqlMaxTableNameLength,
    SqlInfo::SqlMaxTablesInSelect,
    SqlInfo::SqlMaxUsernameLength,
];

/// The keywords that standard SQL lacks, and those of ODBC's standard functions that redeal has.
const WORDS: [(SqlInfo, &str); 5] = [
    (
        SqlInfo::SqlKeywords,
        "ANTI CLUSTER DEDUPLICATE DISTRIBUTE DIV EXPLAIN ILIKE LIMIT OPTIMIZE OVERWRITE \
         PARTITIONED PIVOT QUALIFY RESTORE RLIKE SEMI SHOW SORT TBLPROPERTIES UNPIVOT USE VACUUM \
         VERIFY",
    ),
    (
        SqlInfo::SqlNumericFunctions,
        "ABS ACOS ASIN ATAN ATAN2 CEILING COS COT DEGREES EXP FLOOR LOG LOG10 MOD PI POWER \
         RADIANS RAND ROUND SIGN SIN SQRT TAN",
    ),
    (
        SqlInfo::SqlStringFunctions,
        "ASCII CHAR CHAR_LENGTH CHARACTER_LENGTH CONCAT LCASE LEFT LENGTH LOCATE LTRIM \
         OCTET_LENGTH POSITION REPEAT REPLACE RIGHT RTRIM SOUNDEX SPACE SUBSTRING UCASE",
    ),
    (SqlInfo::SqlSystemFunctions, "IFNULL"),
    (
        SqlInfo::SqlDatetimeFunctions,
        "CURDATE CURRENT_DATE CURRENT_TIMESTAMP DAYNAME DAYOFMONTH DAYOFWEEK DAYOFYEAR HOUR \
         MINUTE MONTH MONTHNAME NOW QUARTER SECOND TIMESTAMPADD TIMESTAMPDIFF YEAR",
    ),
];

/// Returns the bitmask in which the bit of each of these members of an enum is set.
fn mask<T: Into<i32>>(members: impl IntoIterator<Item = T>) -> i32 {
    members.into_iter().map(|member| 1 << member.into()).sum()
}

/// Returns the facts that are a member of an enum, or a bitmask of members.
fn choices() -> [(SqlInfo, i32); 16] {
    use SqlOuterJoinsSupportLevel::{SqlFullOuterJoins, SqlLimitedOuterJoins};
    use SqlSupportedGroupBy::{SqlGroupByBeyondSelect, SqlGroupByUnrelated};
    use SqlSupportedSubqueries::*;
    let any_case = SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive.into();
    [
        (
            SqlInfo::FlightSqlServerTransaction,
            SqlSupportedTransaction::None.into(),
        ),
        (SqlInfo::SqlIdentifierCase, any_case),
        (SqlInfo::SqlQuotedIdentifierCase, any_case),
        (
            SqlInfo::SqlNullOrdering,
            SqlNullOrdering::SqlNullsSortedLow.into(),
        ),
        (
            SqlInfo::SqlSupportedGroupBy,
            mask([SqlGroupByUnrelated, SqlGroupByBeyondSelect]),
        ),
        (
            SqlInfo::SqlSupportedGrammar,
            mask([SupportedSqlGrammar::SqlMinimumGrammar]),
        ),
        (SqlInfo::SqlAnsi92SupportedLevel, 0),
        (
            SqlInfo::SqlOuterJoinsSupportLevel,
            mask([SqlLimitedOuterJoins, SqlFullOuterJoins]),
        ),
        (SqlInfo::SqlSchemasSupportedActions, 0),
        (SqlInfo::SqlCatalogsSupportedActions, 0),
        (SqlInfo::SqlSupportedPositionedCommands, 0),
        (
            SqlInfo::SqlSupportedSubqueries,
            mask([
                SqlSubqueriesInComparisons,
                SqlSubqueriesInExists,
                SqlSubqueriesInIns,
                SqlSubqueriesInQuantifieds,
            ]),
        ),
        (
            SqlInfo::SqlSupportedUnions,
            mask([
                SqlSupportedUnions::SqlUnion,
                SqlSupportedUnions::SqlUnionAll,
            ]),
        ),
        (
            SqlInfo::SqlSupportedTransactionsIsolationLevels,
            mask([SqlTransactionIsolationLevel::SqlTransactionNone]),
        ),
        (
            SqlInfo::SqlSupportedResultSetTypes,
            mask([SqlSupportedResultSetType::SqlResultSetTypeForwardOnly]),
        ),
        (
            SqlInfo::SqlSupportedConcurrenciesForResultSetForwardOnly,
            mask([SqlSupportedResultSetConcurrency::SqlResultSetConcurrencyReadOnly]),
        ),
    ]
}

/// Answers `GetSqlInfo`.
pub(super) fn facts(question: CommandGetSqlInfo, build: &str) -> Result<RecordBatch> {
    let texts = [
        (SqlInfo::FlightSqlServerName, "redeal"),
        (SqlInfo::FlightSqlServerVersion, build),
        (SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlInfo::SqlIdentifierQuoteChar, "`"),
        (SqlInfo::SqlSearchStringEscape, "\\"),
        (SqlInfo::SqlExtraNameCharacters, ""),
        (SqlInfo::SqlSchemaTerm, "database"),
        (SqlInfo::SqlProcedureTerm, "procedure"),
        (SqlInfo::SqlCatalogTerm, "catalog"),
    ];
    let mut facts = SqlInfoDataBuilder::new();
    for (name, text) in texts {
        facts.append(name, text);
    }
    for name in TRUE {
        facts.append(name, true);
    }
    for name in FALSE {
        facts.append(name, false);
    }
    for name in UNLIMITED {
        facts.append(name, 0_i64);
    }
    for (name, words) in WORDS {
        facts.append(name, Vec::from_iter(words.split(' ').map(String::from)));
    }
    for (name, choice) in choices() {
        facts.append(name, choice);
    }
    facts.append(SqlInfo::SqlMaxStatementLength, MAX_STATEMENT_BYTES);
    // The JDBC driver reads this one choice as a 64-bit number.
    facts.append(
        SqlInfo::SqlDefaultTransactionIsolation,
        SqlTransactionIsolationLevel::SqlTransactionNone as i64,
    );
    // There is no function `CONVERT`.
    facts.append(
        SqlInfo::SqlSupportsConvert,
        BTreeMap::<i32, Vec<i32>>::new(),
    );
    question.into_builder(&facts.build()?).build()
}

/// Answers `GetXdbcTypeInfo` with the flat types that a table can store. XDBC has no codes for the
/// nested ones.
pub(super) fn types(question: CommandGetXdbcTypeInfo) -> Result<RecordBatch> {
    use XdbcDataType::*;
    let most_digits = i32::from(Type::MAX_PRECISION);
    let all = [
        plain("BOOLEAN", XdbcBit, 1),
        number("TINYINT", XdbcTinyint, 3),
        number("SMALLINT", XdbcSmallint, 5),
        number("INT", XdbcInteger, 10),
        number("BIGINT", XdbcBigint, 19),
        number("FLOAT", XdbcFloat, 7),
        number("DOUBLE", XdbcDouble, 15),
        XdbcTypeInfo {
            create_params: Some(vec!["precision".into(), "scale".into()]),
            minimum_scale: Some(0),
            maximum_scale: Some(most_digits),
            ..number("DECIMAL", XdbcDecimal, most_digits)
        },
        XdbcTypeInfo {
            case_sensitive: true,
            searchable: Searchable::Full,
            ..quoted("STRING", XdbcVarchar, i32::MAX, "'")
        },
        quoted("BINARY", XdbcVarbinary, i32::MAX, "X'"),
        quoted("DATE", XdbcDate, 10, "DATE '"),
        quoted("TIMESTAMP", XdbcTimestamp, 26, "TIMESTAMP '"),
        quoted("TIMESTAMP_NTZ", XdbcTimestamp, 26, "TIMESTAMP_NTZ '"),
    ];
    let mut types = XdbcTypeInfoDataBuilder::new();
    for info in all {
        types.append(info);
    }
    question.into_builder(&types.build()?).build()
}

/// `size` is the most digits of a number, or else the most characters or bytes of a value.
fn plain(name: &str, code: XdbcDataType, size: i32) -> XdbcTypeInfo {
    XdbcTypeInfo {
        type_name: name.into(),
        data_type: code,
        sql_data_type: code,
        column_size: Some(size),
        nullable: Nullable::NullabilityNullable,
        searchable: Searchable::Basic,
        ..XdbcTypeInfo::default()
    }
}

fn number(name: &str, code: XdbcDataType, digits: i32) -> XdbcTypeInfo {
    XdbcTypeInfo {
        unsigned_attribute: Some(false),
        auto_increment: Some(false),
        num_prec_radix: Some(10),
        ..plain(name, code, digits)
    }
}

fn quoted(name: &str, code: XdbcDataType, size: i32, prefix: &str) -> XdbcTypeInfo {
    XdbcTypeInfo {
        literal_prefix: Some(prefix.into()),
        literal_suffix: Some("'".into()),
        ..plain(name, code, size)
    }
}
