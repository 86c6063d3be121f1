//! The names of base files and logs.

/// What the name of a data file says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct FileName {
    pub group: String,
    /// The instant that wrote the file. Before version 8, a log has that of its base file.
    pub instant: String,
    /// The number of a log among those of its instant, or `None` for a base file.
    pub log_number: Option<u64>,
    /// The task and the attempt that wrote the file.
    pub token: String,
}

impl FileName {
    /// Reads `group_token_instant.parquet` or `.group_instant.log.number_token`.
    pub fn parse(name: &str) -> Option<Self> {
        let parsed = match name.strip_prefix('.') {
            Some(log) => Self::of_log(log),
            None => Self::of_base(name),
        };
        // The checksum of a log, and what macOS keeps of it, have its name behind a prefix.
        parsed.filter(|own| is_number(&own.instant) && !own.group.starts_with(['.', '_']))
    }

    fn of_base(name: &str) -> Option<Self> {
        let (stem, extension) = name.rsplit_once('.')?;
        let (rest, instant) = stem.rsplit_once('_')?;
        let (group, token) = rest.rsplit_once('_')?;
        (extension != "crc").then(|| Self {
            group: group.into(),
            instant: instant.into(),
            log_number: None,
            token: token.into(),
        })
    }

    fn of_log(name: &str) -> Option<Self> {
        let (stem, rest) = name.rsplit_once(".log.")?;
        let (group, instant) = stem.rsplit_once('_')?;
        let (number, token) = rest.split_once('_').unwrap_or((rest, "0"));
        let log_number = Some(number.parse().ok()?);
        // The logs that only serve queries for changes have a suffix.
        token.split('-').all(is_number).then(|| Self {
            group: group.into(),
            instant: instant.into(),
            log_number,
            token: token.into(),
        })
    }
}

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_base_files_and_logs_have_names() {
        let parts =
            |name| FileName::parse(name).map(|own| (own.group, own.instant, own.log_number));
        assert_eq!(
            parts("a-0_1-2-3_77.parquet"),
            Some(("a-0".into(), "77".into(), None))
        );
        assert_eq!(
            parts(".a-0_77.log.12_1-2-3"),
            Some(("a-0".into(), "77".into(), Some(12)))
        );
        for other in [
            ".a-0_77.log.1_1-2-3.cdc",
            "..a-0_77.log.1_1-2-3.crc",
            ".a-0_1-2-3_77.parquet.crc",
            "._.a-0_77.log.1_1-2-3",
            "._a-0_1-2-3_77.parquet",
            ".hoodie_partition_metadata",
            "part-0.parquet",
        ] {
            assert_eq!(parts(other), None, "{other}");
        }
    }
}
