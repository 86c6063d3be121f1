use std::path::{Component, Path, PathBuf};

use redeal_common::{Error, Result};

/// The part of the file system that SQL may reach.
#[derive(Clone, Debug)]
pub struct Access {
    /// `None` for all of it.
    roots: Option<Vec<PathBuf>>,
}

impl Access {
    pub fn everywhere() -> Self {
        Self { roots: None }
    }

    /// Takes absolute paths.
    pub fn within(roots: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { roots: Some(roots.into_iter().map(|root| resolve(&root)).collect()) }
    }

    /// Turns a path or `file:` URL that a user wrote into an absolute path.
    pub fn locate(text: &str, working_directory: &Path) -> Result<PathBuf> {
        if text.starts_with("file:/") {
            let path = url::Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
            return path.ok_or_else(|| Error::invalid(format!("'{text}' is not the URL of a local file")));
        }
        match text.split_once("://") {
            Some((scheme, _)) if !scheme.contains('/') => Err(Error::invalid(format!(
                "{scheme}:// locations are not supported; tables and sources must be on a file system"
            ))),
            _ if text.is_empty() => Err(Error::invalid("a path is empty")),
            _ => Ok(working_directory.join(text).components().collect()),
        }
    }

    /// Checks where an absolute path really leads, after `..` and symbolic links.
    pub fn check(&self, path: &Path) -> Result<()> {
        let Some(roots) = &self.roots else { return Ok(()) };
        let real = resolve(path);
        if roots.iter().any(|root| real.starts_with(root)) {
            return Ok(());
        }
        Err(Error::invalid(format!("{} is outside the warehouse and the allowed paths", path.display()))
            .with_hint("start the coordinator with --allow-path for that folder"))
    }
}

/// Like [`Path::canonicalize`], but for a path whose end may not exist yet.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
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
    real
}

pub(crate) fn path_text(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).ok_or_else(|| Error::data(format!("the path {} is not UTF-8", path.display())))
}
