//! A test's own access to the objects of a bucket, in any store.

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};

use super::Files;
use super::servers::block_on;

/// Stores each file's bytes under its key.
pub(super) fn put(client: &impl ObjectStore, files: impl IntoIterator<Item = (String, Vec<u8>)>) {
    block_on(async {
        for (key, bytes) in files {
            let path = object_store::path::Path::parse(key).unwrap();
            client.put(&path, bytes.into()).await.unwrap();
        }
    });
}

/// The objects below a prefix, by the rest of their keys. An object that vanishes meanwhile is left
/// out.
pub(super) fn below(client: &impl ObjectStore, prefix: &str) -> Files {
    let mut files = Files::new();
    block_on(async {
        let listing = client.list(Some(&prefix.into()));
        let objects: Vec<_> = listing.try_collect().await.unwrap();
        for object in objects {
            let Ok(found) = client.get(&object.location).await else {
                continue;
            };
            let name = &object.location.as_ref()[prefix.len() + 1..];
            let bytes = found.bytes().await.unwrap();
            files.insert(name.to_owned(), bytes.into());
        }
    });
    files
}
