//! Paths of the form `s3://bucket/key`, with calls that block. The `AWS_*` variables say where and as whom.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::{self, Runtime};

const SCHEME: &str = "s3://";
/// A reader asks for the first at once, and then for twice as much each time, up to the second.
const BLOCK_BYTES: (u64, u64) = (1 << 20, 8 << 20);
/// Of an upload, which may have 10,000.
const PART_BYTES: u64 = 16 << 20;

pub(super) struct Object {
    bucket: String,
    store: Arc<AmazonS3>,
    key: object_store::path::Path,
}

pub fn is_remote(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(SCHEME.as_bytes())
}

fn wait<T>(call: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    static RUNTIME: LazyLock<io::Result<Runtime>> =
        LazyLock::new(|| runtime::Builder::new_multi_thread().worker_threads(1).thread_name("s3").enable_all().build());
    Ok(RUNTIME.as_ref().map_err(|cause| io::Error::other(cause.to_string()))?.block_on(call)?)
}

fn connect(bucket: &str) -> io::Result<Arc<AmazonS3>> {
    use AmazonS3ConfigKey::*;
    static STORES: Mutex<BTreeMap<String, Arc<AmazonS3>>> = Mutex::new(BTreeMap::new());
    let mut stores = STORES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(store) = stores.get(bucket) {
        return Ok(store.clone());
    }
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    let has = |keys: &[AmazonS3ConfigKey]| keys.iter().all(|key| builder.get_config_value(key).is_some());
    let ways: [&[_]; 5] = [
        &[AccessKeyId],
        &[WebIdentityTokenFile, RoleArn],
        &[ContainerCredentialsRelativeUri],
        &[ContainerCredentialsFullUri, ContainerAuthorizationTokenFile],
        &[MetadataEndpoint],
    ];
    // The library would ask a cloud's metadata service next, which anywhere else ends in a long and puzzling wait.
    if !ways.into_iter().any(has) && builder.get_config_value(&SkipSignature).as_deref() != Some("true") {
        let remedy = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket";
        return Err(io::Error::other(format!("there are no credentials for S3: {remedy}")));
    }
    // It fails only if the program has chosen one already.
    #[expect(deprecated, reason = "the rest of Trift has this one too, and the other takes long to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let retry = RetryConfig { max_retries: 5, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
    Ok(stores.entry(bucket.into()).or_insert(Arc::new(builder.with_retry(retry).build()?)).clone())
}

impl Object {
    /// `None` for a local path.
    pub(super) fn at(path: &Path) -> io::Result<Option<Self>> {
        let Some(rest) = path.to_str().and_then(|path| path.strip_prefix(SCHEME)) else { return Ok(None) };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
            return Err(io::Error::other("a bucket's name has only letters, digits, dots and hyphens"));
        }
        let key = object_store::path::Path::parse(key).map_err(io::Error::other)?;
        Ok(Some(Self { bucket: bucket.into(), store: connect(bucket)?, key }))
    }

    pub(super) fn head(&self) -> io::Result<ObjectMeta> {
        wait(self.store.head(&self.key))
    }

    /// The objects below it as a folder, or else itself if it is one.
    pub(super) fn list(&self) -> io::Result<Vec<PathBuf>> {
        let mut found: Vec<_> = wait(self.store.list(Some(&self.key)).try_collect())?;
        if found.is_empty() && !self.key.as_ref().is_empty() {
            found.push(self.head()?);
        }
        // Some tools mark a folder with an empty object.
        let files = found.iter().filter(|object| object.size > 0);
        Ok(files.map(|object| format!("{SCHEME}{}/{}", self.bucket, object.location).into()).collect())
    }

    /// The object appears whole, or not at all.
    pub(super) fn upload(&self, from: &Path) -> io::Result<()> {
        let file = File::open(from)?;
        let len = file.metadata()?.len();
        let next_part = || {
            let mut part = Vec::new();
            (&file).take(PART_BYTES.max(len.div_ceil(9_000))).read_to_end(&mut part).map(|_| part)
        };
        if len <= PART_BYTES {
            return wait(self.store.put(&self.key, next_part()?.into())).map(drop);
        }
        let mut upload = wait(self.store.put_multipart(&self.key))?;
        let mut send_all = || loop {
            match next_part()? {
                part if part.is_empty() => return wait(upload.complete()).map(drop),
                part => wait(upload.put_part(part.into()))?,
            }
        };
        send_all().inspect_err(|_| _ = wait(upload.abort()))
    }

    pub(super) fn delete(&self) -> io::Result<()> {
        wait(self.store.delete(&self.key))
    }
}

/// Fails if the object is replaced while it is read.
pub(super) struct ObjectReader {
    object: Object,
    pub(super) facts: ObjectMeta,
    /// Of what follows `block`.
    position: u64,
    block: Bytes,
    block_bytes: u64,
}

impl ObjectReader {
    pub(super) fn new(object: Object, position: u64) -> io::Result<Self> {
        Ok(Self { facts: object.head()?, object, position, block: Bytes::new(), block_bytes: BLOCK_BYTES.0 })
    }
}

impl Read for ObjectReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.is_empty() && self.position < self.facts.size {
            let range = self.position..self.facts.size.min(self.position + self.block_bytes);
            let options =
                GetOptions { range: Some(range.into()), if_match: self.facts.e_tag.clone(), ..Default::default() };
            self.block = wait(async { self.object.store.get_opts(&self.object.key, options).await?.bytes().await })?;
            (self.position, self.block_bytes) =
                (self.position + self.block.len() as u64, BLOCK_BYTES.1.min(2 * self.block_bytes));
        }
        (&mut self.block).reader().read(buffer)
    }
}
