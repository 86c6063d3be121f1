//! Objects in S3, Google Cloud Storage and Azure, behind calls that block.

mod aws_profile;
mod azure;
mod clients;
mod errors;
mod odd_keys;
mod ranged;
mod regions;
mod s3;
mod upload;
mod web;

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use redeal_common::{Error, ErrorKind, Result};

pub use clients::client;
use clients::{Pending, Signing, client_with};
pub use errors::{failed, redact};
use odd_keys::is_odd_marker;
pub use ranged::{Purpose, Ranged};
pub use web::{AwsService, WebReply, WebRequest};

/// Files are read and written in requests of this size, several at once.
const PART_BYTES: u64 = 8 << 20;
/// A larger object is copied through this process. A store takes long over such a copy, and S3
/// refuses one of over 5 GB.
const MAX_COPY_BYTES: u64 = 512 << 20;
const PARTS_AT_ONCE: usize = 4;

/// An object in a bucket, or a prefix of objects.
#[derive(Clone, Debug)]
pub struct Object {
    store: Arc<dyn ObjectStore>,
    path: Path,
    url: String,
}

impl Object {
    /// Names an object in a bucket, which is given as `scheme://name`. No request is sent.
    pub fn new(bucket: &str, key: &str) -> Result<Self> {
        Self::with_signing(bucket, key, Signing::AsConfigured)
    }

    /// Names an object whose readers check every byte themselves, so that its upload needs no hash.
    pub fn self_checked(bucket: &str, key: &str) -> Result<Self> {
        Self::with_signing(bucket, key, Signing::HeadersOnly)
    }

    fn with_signing(bucket: &str, key: &str, signing: Signing) -> Result<Self> {
        let url = format!("{bucket}/{key}");
        odd_keys::refuse(&url)?;
        Ok(Self {
            store: client_with(bucket, signing)?,
            path: Path::parse(key).map_err(|error| Error::data(error).at(&url))?,
            url,
        })
    }

    fn call<T: Send + 'static>(
        &self,
        action: &str,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Result<Pending<T>> {
        let action = format!("{action} {}", self.url);
        Pending::start(async move { request.await.map_err(|error| failed(action, &error)) })
    }

    /// Reads the whole object, or returns `None` if there is no such object.
    pub fn read(&self) -> Result<Option<Bytes>> {
        let Self { store, path, .. } = self.clone();
        self.call("read", async move {
            found(async { store.get(&path).await?.bytes().await }.await)
        })?
        .wait()
    }

    /// Reads a range in one request. The range must start within the object, and may end after it.
    pub fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        let Self { store, path, .. } = self.clone();
        self.call("read", async move { store.get_range(&path, range).await })?
            .wait()
    }

    /// Returns the object's metadata, or `None` if there is no such object.
    pub fn head(&self) -> Result<Option<ObjectMeta>> {
        let Self { store, path, .. } = self.clone();
        self.call("read", async move { found(store.head(&path).await) })?
            .wait()
    }

    /// Starts to read a range. The answer is `None` if the object no longer has this size or ETag.
    fn fetch(
        &self,
        range: Range<u64>,
        size: u64,
        etag: Option<&str>,
    ) -> Result<Pending<Option<Bytes>>> {
        let Self { store, path, .. } = self.clone();
        let if_match = etag.map(str::to_owned);
        let part = move |start: u64| {
            let range = Some((start..range.end.min(start + PART_BYTES)).into());
            let options = GetOptions {
                range,
                if_match: if_match.clone(),
                ..GetOptions::default()
            };
            let store = Arc::clone(&store);
            let path = path.clone();
            async move {
                match store.get_opts(&path, options).await {
                    Ok(got) if got.meta.size == size => got.bytes().await.map(Some),
                    Ok(_) | Err(object_store::Error::Precondition { .. }) => Ok(None),
                    Err(error) => Err(error),
                }
            }
        };
        let parts = futures::stream::iter(range.step_by(PART_BYTES as usize))
            .map(part)
            .buffered(PARTS_AT_ONCE);
        self.call("read", async move {
            let parts: Option<Vec<Bytes>> =
                parts.try_collect::<Vec<_>>().await?.into_iter().collect();
            Ok(parts.map(|mut parts| {
                if parts.len() == 1 {
                    parts.remove(0)
                } else {
                    parts.concat().into()
                }
            }))
        })
    }

    /// Lists up to `most` objects below this prefix, at any depth.
    pub fn list(&self, most: usize) -> Result<Vec<ObjectMeta>> {
        let objects = self.store.list(Some(&self.path));
        let objects = objects.try_filter(|object| std::future::ready(!is_odd_marker(object)));
        self.call("list", objects.take(most).try_collect())?.wait()
    }

    /// Returns the names of the objects and prefixes just below this prefix.
    pub fn names(&self) -> Result<Vec<String>> {
        let Self { store, path, .. } = self.clone();
        let request = async move { store.list_with_delimiter(Some(&path)).await };
        let listed = self.call("list", request)?.wait()?;
        let paths = listed
            .common_prefixes
            .into_iter()
            .chain(listed.objects.into_iter().map(|object| object.location));
        Ok(paths
            .filter(|path| *path != self.path)
            .filter_map(|path| path.filename().map(str::to_owned))
            .collect())
    }

    /// Writes or replaces the object in one request.
    pub fn put(&self, bytes: Bytes) -> Result<()> {
        let Self { store, path, .. } = self.clone();
        let request = async move { store.put(&path, bytes.into()).await };
        self.call("write", request)?.wait()?;
        Ok(())
    }

    /// Writes the object with a create-only put. False says only that the store refused the put. It
    /// does not prove that the object exists, or that another writer put it there.
    pub fn create(&self, bytes: Bytes) -> Result<bool> {
        let Self { store, path, .. } = self.clone();
        let request = async move {
            match store
                .put_opts(&path, bytes.into(), PutMode::Create.into())
                .await
            {
                // Azure refuses such a put in either way.
                Err(
                    object_store::Error::AlreadyExists { .. }
                    | object_store::Error::Precondition { .. },
                ) => Ok(false),
                other => other.map(|_| true),
            }
        };
        self.call("create", request)?.wait()
    }

    /// Copies the object, which has `size` bytes, to another key of its bucket.
    pub fn copy_to(&self, other: &Self, size: u64) -> Result<()> {
        if size > MAX_COPY_BYTES {
            let content = Content {
                object: self,
                position: 0,
            };
            return other.upload(content, size, |_| Ok(()));
        }
        let Self { store, path, .. } = self.clone();
        let to = other.path.clone();
        let request = async move { store.copy(&path, &to).await };
        self.call("copy", request)?.wait()
    }

    /// Deletes the object, if it exists.
    pub fn delete(&self) -> Result<()> {
        persist(|| {
            let Self { store, path, .. } = self.clone();
            let request = async move { found(store.delete(&path).await) };
            self.call("delete", request)?.wait()?;
            Ok(())
        })
    }

    /// Deletes the objects below this prefix whose file names start with `name_prefix`.
    pub fn delete_below(&self, name_prefix: &str) -> Result<()> {
        persist(|| {
            let prefix = name_prefix.to_owned();
            let folder = self.path.clone();
            let chosen = move |path: &Path| {
                // The folder's own marker is listed under the key of an object beside the folder.
                let name = path.filename().filter(|_| *path != folder);
                std::future::ready(name.is_some_and(|name| name.starts_with(&prefix)))
            };
            let paths = self
                .store
                .list(Some(&self.path))
                .map_ok(|object| object.location)
                .try_filter(chosen);
            let deletions = self.store.delete_stream(paths.boxed());
            let request = deletions.try_for_each(|_| async { Ok(()) });
            self.call("clean", request)?.wait()
        })
    }

    /// Deletes objects that [`Self::list`] has found in this bucket, many in each request.
    pub fn delete_listed(&self, objects: &[ObjectMeta]) -> Result<()> {
        persist(|| {
            let paths: Vec<_> = objects
                .iter()
                .map(|object| Ok(object.location.clone()))
                .collect();
            let deletions = self
                .store
                .delete_stream(futures::stream::iter(paths).boxed());
            let request = deletions.map(found).try_for_each(|_| async { Ok(()) });
            self.call("clean", request)?.wait()
        })
    }
}

/// A reader of an object, which makes a request for each read.
struct Content<'a> {
    object: &'a Object,
    position: u64,
}

impl Read for Content<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let range = self.position..self.position + buffer.len() as u64;
        let bytes = self.object.read_range(range);
        let bytes = bytes.map_err(|error| std::io::Error::other(error.message))?;
        let length = bytes.as_ref().read(buffer)?;
        self.position += length as u64;
        Ok(length)
    }
}

/// Tries a deletion again after a transient failure. S3 deletes by POST, which the client does not
/// repeat when it finds a connection closed. MinIO closes one after it has refused a put, which is
/// just when there is something to delete.
fn persist(delete: impl Fn() -> Result<()>) -> Result<()> {
    match delete() {
        Err(error) if error.kind == ErrorKind::Transient => delete(),
        other => other,
    }
}

fn found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}
