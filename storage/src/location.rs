//! Where a table or a file is: on a file system, or in a bucket.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::{Component, Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redeal_common::{Error, Result};
use url::Url;

use crate::bucket;

/// The place of a file or a folder. Two spellings of one Azure container are equal.
#[derive(Clone, Debug)]
pub enum Location {
    /// An absolute path on a file system.
    Local(PathBuf),
    /// An object in a bucket, or a prefix of objects.
    Object {
        /// The bucket, as `scheme://name`, or as `abfss://container@host` with an Azure account.
        bucket: String,
        /// The key, which is not escaped and has no slash at either end.
        key: String,
    },
}

impl Location {
    /// Reads a path or URL as a user writes it. As in Hadoop, the key in a bucket's URL is taken
    /// letter for letter.
    pub fn parse(text: &str, working_directory: &Path) -> Result<Self> {
        if text.starts_with("file:/") {
            let path = Url::parse(text)
                .ok()
                .and_then(|url| url.to_file_path().ok());
            return path
                .map(Self::Local)
                .ok_or_else(|| Error::invalid(format!("'{text}' is not the URL of a local file")));
        }
        let Some((scheme, rest)) = text
            .split_once("://")
            .filter(|(scheme, _)| !scheme.contains('/'))
        else {
            if text.is_empty() {
                return Err(Error::invalid("a path is empty"));
            }
            return Ok(Self::Local(
                working_directory.join(text).components().collect(),
            ));
        };
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        let root = Self::Object {
            bucket: bucket::parse(scheme, authority)?,
            key: String::new(),
        };
        Ok(root.join(key))
    }

    /// Reads a location that [`Self::text`] has written.
    pub fn from_text(text: &str) -> Result<Self> {
        Self::parse(text, Path::new("/"))
    }

    /// Reads an absolute URI from a Delta log, where it is escaped.
    pub fn from_uri(uri: &str) -> Result<Self> {
        if uri.starts_with("file:/") {
            Self::from_text(uri)
        } else {
            Self::from_text(&unescape(uri)?)
        }
    }

    /// Returns the location as text that can be stored. Fails for a path that is not UTF-8.
    pub fn text(&self) -> Result<String> {
        match self {
            Self::Local(path) if path.to_str().is_none() => {
                Err(Error::data(format!("the path {self} is not UTF-8")))
            }
            _ => Ok(self.to_string()),
        }
    }

    /// Returns the location as text, in the spelling of another URL of the same store. Hadoop picks
    /// its driver by the scheme, so a table's readers may know only the spelling that it has.
    pub fn text_like(&self, url: &str) -> Result<String> {
        let (Self::Object { bucket, key }, Some((scheme, rest))) = (self, url.split_once("://"))
        else {
            return self.text();
        };
        let authority = rest.split('/').next().unwrap_or(rest);
        let other = bucket::parse(scheme, authority)?;
        let root = match bucket.strip_prefix("s3://") {
            Some(name) if other.starts_with("s3://") => format!("{scheme}://{name}"),
            _ if bucket::identity(bucket) == bucket::identity(&other) => {
                format!("{scheme}://{authority}")
            }
            _ => bucket.clone(),
        };
        Ok(format!("{root}/{key}").trim_end_matches('/').to_owned())
    }

    /// Returns the location as an escaped URL that ends in a slash.
    pub fn folder_url(&self) -> Result<Url> {
        let url = match self {
            Self::Local(path) => Url::from_directory_path(path).ok(),
            Self::Object { bucket, key } if key.is_empty() => {
                Url::parse(&format!("{bucket}/")).ok()
            }
            Self::Object { bucket, key } => {
                Url::parse(&format!("{bucket}/{}/", path_to_uri(key))).ok()
            }
        };
        url.ok_or_else(|| Error::invalid(format!("{self} cannot be written as a URL")))
    }

    /// Returns the location of a file as an escaped URI.
    pub fn uri(&self) -> Result<String> {
        Ok(self.folder_url()?.as_str().trim_end_matches('/').to_owned())
    }

    /// Appends a relative path. In a bucket, `.` and `..` are resolved at once.
    #[must_use]
    pub fn join(&self, relative: &str) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.join(relative)),
            Self::Object { bucket, key } => {
                let mut names = Vec::new();
                for name in key.split('/').chain(relative.split('/')) {
                    match name {
                        "" | "." => {}
                        ".." => {
                            names.pop();
                        }
                        _ => names.push(name),
                    }
                }
                Self::Object {
                    bucket: bucket.clone(),
                    key: names.join("/"),
                }
            }
        }
    }

    /// Returns the last name of the location, which is empty for a root.
    pub fn name(&self) -> String {
        let path = match self {
            Self::Local(path) => path,
            Self::Object { key, .. } => Path::new(key),
        };
        let name = path.file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    /// Returns this location, then its folder, and so on up to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), |location| match location {
            Self::Local(path) => path.parent().map(|parent| Self::Local(parent.to_owned())),
            Self::Object { key, .. } => (!key.is_empty()).then(|| location.join("..")),
        })
    }

    /// Returns the names that lead from `folder` down to this location, or `None` if the location
    /// is neither that folder nor inside it.
    pub fn below(&self, folder: &Self) -> Option<Vec<String>> {
        let rest = match (self, folder) {
            (Self::Local(path), Self::Local(folder)) => path.strip_prefix(folder),
            (
                Self::Object { bucket, key },
                Self::Object {
                    bucket: other,
                    key: folder,
                },
            ) if bucket == other || bucket::identity(bucket) == bucket::identity(other) => {
                Path::new(key).strip_prefix(folder)
            }
            _ => return None,
        };
        let names = rest.ok()?.iter();
        Some(
            names
                .map(|name| name.to_string_lossy().into_owned())
                .collect(),
        )
    }

    /// Returns where the location really leads, after `..` and symbolic links. The last names of
    /// the path need not exist yet.
    #[must_use]
    pub fn resolved(&self) -> Self {
        let Self::Local(path) = self else {
            return self.clone();
        };
        if let Ok(real) = path.canonicalize() {
            return Self::Local(real);
        }
        let mut real = PathBuf::new();
        for component in path.components() {
            if component == Component::ParentDir {
                real.pop();
            } else {
                real.push(component);
                real = real.canonicalize().unwrap_or(real);
            }
        }
        Self::Local(real)
    }
}

/// Escapes a path for use in a URI. A folder name that holds escapes is thus escaped once more.
pub fn path_to_uri(relative: &str) -> String {
    const URI_PATH: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'=')
        .remove(b'-')
        .remove(b'_')
        .remove(b'.');
    utf8_percent_encode(relative, URI_PATH).to_string()
}

/// Undoes the escapes of a URI.
pub fn unescape(uri: &str) -> Result<String> {
    let decoded = percent_encoding::percent_decode_str(uri).decode_utf8();
    decoded
        .map(Into::into)
        .map_err(|_| Error::data(format!("the path '{uri}' in the log is not UTF-8")))
}

impl Ord for Location {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Local(path), Self::Local(other)) => path.cmp(other),
            (Self::Local(_), Self::Object { .. }) => Ordering::Less,
            (Self::Object { .. }, Self::Local(_)) => Ordering::Greater,
            (
                Self::Object { bucket, key },
                Self::Object {
                    bucket: other_bucket,
                    key: other_key,
                },
            ) => {
                if bucket == other_bucket {
                    return key.cmp(other_key);
                }
                (bucket::identity(bucket), key).cmp(&(bucket::identity(other_bucket), other_key))
            }
        }
    }
}

impl PartialOrd for Location {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Location {}

impl Hash for Location {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Local(path) => path.hash(state),
            // Equal locations may spell their bucket differently.
            Self::Object { key, .. } => key.hash(state),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Object { bucket, key } if key.is_empty() => f.write_str(bucket),
            Self::Object { bucket, key } => write!(f, "{bucket}/{key}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_one_spelling_and_lies_only_in_whole_folders() {
        let at = |text| Location::from_text(text).unwrap();
        assert_eq!(
            at("S3A://lake//a/./b/../c%20 d/").to_string(),
            "s3://lake/a/c%20 d"
        );
        assert_eq!(
            at("s3://lake/a/c%20 d").folder_url().unwrap().as_str(),
            "s3://lake/a/c%2520%20d/"
        );
        assert_eq!(
            at("gs://lake/a/b").below(&at("gs://lake")),
            Some(vec!["a".into(), "b".into()])
        );
        for outside in [
            "s3://lake/ab",
            "s3://lake/a/../b",
            "s3://lake2/a",
            "gs://lake/a",
            "/lake/a",
        ] {
            assert_eq!(at(outside).below(&at("s3://lake/a")), None, "{outside}");
        }
    }

    #[test]
    fn each_scheme_of_a_store_names_the_same_place_and_can_be_written_back() {
        let azure = "abfss://lake@acct.dfs.core.windows.net/t";
        for (given, own) in [
            ("s3n://lake/t", "s3://lake/t"),
            ("s3a://lake/t", "s3://lake/t"),
            ("abfs://lake/t", "az://lake/t"),
            ("abfs://lake@acct.dfs.core.windows.net/t", azure),
            ("wasb://lake@acct.blob.core.windows.net/t", azure),
            ("wasbs://lake@acct.blob.core.windows.net/t", azure),
        ] {
            let location = Location::from_text(given).unwrap();
            assert_eq!(location.to_string(), own);
            assert_eq!(
                Location::from_uri(&location.uri().unwrap()).unwrap(),
                location
            );
            let partition = location.join("p=1").text_like(given).unwrap();
            assert_eq!(partition, format!("{given}/p=1"));
        }
    }

    #[test]
    fn an_azure_url_may_name_no_other_host_and_no_secret() {
        for url in [
            "abfss://lake@acct.dfs.example.invalid/t",
            "abfss://lake@acct.dfs.core.windows.net.invalid/t",
            "wasbs://lake:secret@acct.blob.core.windows.net/t",
        ] {
            let error = Location::from_text(url).unwrap_err();
            assert!(error.message.contains("container@account"), "{url}");
            assert!(!error.message.contains("secret"), "{url}");
        }
    }
}
