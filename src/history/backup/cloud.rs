//! A repository in an object store, through the `object_store` crate.
//!
//! No object is much longer than 8 MiB, so each is one request, and no upload can be left half done.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, ObjectStoreScheme, PutMode, RetryConfig};
use tokio::runtime::Runtime;
use url::Url;

use super::storage::{Shelf, Storage, numbered};
use crate::env::fs::{Name, ObjectId};
use crate::error::{Context, Error, ErrorKind, Result};

/// The crate tries a request again for this long. Its own three minutes would hide an outage.
const RETRY_FOR: Duration = Duration::from_secs(5);

pub(super) struct InCloud {
    url: Url,
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    /// Its own, so that callers need none and may be inside another. `None` only while it drops.
    runtime: Option<Runtime>,
}

/// Builds a store from the environment, then the address, then the settings.
macro_rules! build {
    ($builder:ty, $url:expr, $settings:expr) => {{
        let retry = RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() };
        let mut builder = <$builder>::from_env().with_url($url.as_str()).with_retry(retry);
        for (name, value) in $settings {
            builder = builder.with_config(name.to_ascii_lowercase().parse()?, value);
        }
        Arc::new(builder.build()?)
    }};
}

impl InCloud {
    pub fn new(address: &str, settings: Vec<(String, String)>) -> Result<Self> {
        // Until it is known to hold no secret, no message may repeat it.
        let url = Url::parse(address)
            .map_err(|why| Error::invalid(format!("the address is no URL: {why}")))?;
        if url.password().is_some() || url.query().is_some() {
            return Err(Error::invalid(
                "the address has a password or a query: give those in the environment",
            ));
        }
        let refuse = |why| Error::invalid(format!("{url} cannot be used: {why}"));
        let (scheme, prefix) =
            ObjectStoreScheme::parse(&url).map_err(|why| refuse(why.to_string()))?;
        let store = open(scheme, &url, settings).map_err(|why| refuse(why.to_string()))?;
        let lacks = "a repository needs a store that can refuse to replace an object: S3, Google's or Azure";
        let store =
            store.ok_or_else(|| Error::new(ErrorKind::Unsupported, format!("{url}: {lacks}")))?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).thread_name("firndb-cloud").enable_all().build();
        let runtime = Some(runtime.context("start threads for", address.as_ref())?);
        Ok(Self { url, store, prefix, runtime })
    }

    fn path(&self, shelf: Shelf, id: ObjectId) -> Path {
        self.prefix.clone().join(shelf.name()).join(Name::Object(id).to_string())
    }

    fn run<T: Send + 'static, F>(
        &self,
        action: &str,
        work: impl FnOnce(Arc<dyn ObjectStore>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let task =
            self.runtime.as_ref().expect("it has not dropped").spawn(work(self.store.clone()));
        let outcome =
            pollster::block_on(tokio::task::unconstrained(task)).map_err(io::Error::other);
        outcome
            .and_then(|done| {
                done.map_err(|error| io::Error::other(without_secrets(&error.to_string())))
            })
            .context(action, &self.address())
    }
}

fn open(
    scheme: ObjectStoreScheme,
    url: &Url,
    settings: Vec<(String, String)>,
) -> object_store::Result<Option<Arc<dyn ObjectStore>>> {
    Ok(Some(match scheme {
        ObjectStoreScheme::AmazonS3 => build!(AmazonS3Builder, url, settings),
        ObjectStoreScheme::GoogleCloudStorage => build!(GoogleCloudStorageBuilder, url, settings),
        ObjectStoreScheme::MicrosoftAzure => build!(MicrosoftAzureBuilder, url, settings),
        ObjectStoreScheme::Memory => Arc::new(object_store::memory::InMemory::new()),
        _ => return Ok(None),
    }))
}

impl Storage for InCloud {
    fn address(&self) -> PathBuf {
        self.url.as_str().into()
    }

    fn establish(&self) -> Result<()> {
        Ok(())
    }

    fn list(&self, shelf: Shelf, from: u64) -> Result<Vec<ObjectId>> {
        let prefix = self.prefix.clone().join(shelf.name());
        let offset = from.checked_sub(1).map(|before| self.path(shelf, numbered(before)));
        let listed = self.run("list", |store| async move {
            let objects = match &offset {
                Some(offset) => store.list_with_offset(Some(&prefix), offset),
                None => store.list(Some(&prefix)),
            };
            let id = |path: Path| match Name::parse(path.filename()?)? {
                Name::Object(id) if path.parts().count() == prefix.parts().count() + 1 => Some(id),
                _ => None,
            };
            objects.map_ok(|object| id(object.location)).try_collect::<Vec<_>>().await
        })?;
        // The crate promises no order.
        let mut ids = Vec::from_iter(listed.into_iter().flatten().filter(|id| id.number >= from));
        ids.sort_unstable();
        Ok(ids)
    }

    fn get(&self, shelf: Shelf, id: ObjectId) -> Result<Option<Bytes>> {
        let path = self.path(shelf, id);
        self.run("read from", |store| async move {
            match store.get(&path).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                found => found?.bytes().await.map(Some),
            }
        })
    }

    fn put(&self, shelf: Shelf, id: ObjectId, bytes: Bytes) -> Result<bool> {
        let path = self.path(shelf, id);
        let mode = if shelf == Shelf::Chunks { PutMode::Overwrite } else { PutMode::Create };
        self.run("write to", |store| async move {
            match store.put_opts(&path, bytes.into(), mode.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                put => put.map(|_| true),
            }
        })
    }

    fn delete(&self, shelf: Shelf, ids: &[ObjectId]) -> Result<()> {
        let paths = Vec::from_iter(ids.iter().map(|&id| Ok(self.path(shelf, id))));
        self.run("delete from", |store| async move {
            let mut deletions = store.delete_stream(stream::iter(paths).boxed());
            while let Some(deleted) = deletions.next().await {
                if !matches!(deleted, Err(object_store::Error::NotFound { .. })) {
                    deleted?;
                }
            }
            Ok(())
        })
    }

    fn sweep(&self) -> Result<()> {
        Ok(())
    }
}

impl Drop for InCloud {
    /// A plain drop would wait, which panics inside another runtime.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// A server's answer may repeat a session token, and a URL's query may be a signature. So of the
/// one only its code is kept, and of the other nothing.
fn without_secrets(message: &str) -> String {
    let (own, answer) = message.split_once('<').unwrap_or((message, ""));
    let words =
        own.split_whitespace().map(|word| word.split_once('?').map_or(word, |(start, _)| start));
    let code = answer.split_once("<Code>").and_then(|(_, rest)| Some(rest.split_once('<')?.0));
    Vec::from_iter(words.chain(code)).join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn messages_keep_no_token_and_no_signature() {
        let message = "GET https://host/a?sig=SECRET gave 400: <?xml version=\"1.0\"?>\n\
            <Error><Code>ExpiredToken</Code><Token-0>SECRET</Token-0></Error>";
        assert_eq!(super::without_secrets(message), "GET https://host/a gave 400: ExpiredToken");
    }
}
