//! A bucket whose multipart uploads leave no parts behind.
//!
//! A cloud keeps, and bills, the parts of an upload that is neither completed nor aborted. `object_store` aborts none
//! that is dropped, as happens to those of every task that is cancelled.

use std::fmt;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{FutureExt, TryFutureExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use tokio::runtime::Handle;

#[derive(Debug)]
pub struct TidyUploads(pub Arc<dyn ObjectStore>);

impl fmt::Display for TidyUploads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

#[tonic::async_trait]
impl ObjectStore for TidyUploads {
    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        // It goes on if the caller is dropped, since only its answer says which upload to abort.
        let (bucket, path) = (self.0.clone(), path.clone());
        let begun = tokio::spawn(async move {
            let upload = Some(bucket.put_multipart_opts(&path, options).await?);
            Ok::<_, Error>(Upload { upload, runtime: Handle::current() })
        });
        Ok(Box::new(begun.await.map_err(|error| Error::Generic { store: "upload", source: error.into() })??))
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.0.put_opts(path, payload, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }
}

#[derive(Debug)]
struct Upload {
    /// Until it has been completed or aborted.
    upload: Option<Box<dyn MultipartUpload>>,
    runtime: Handle,
}

impl Upload {
    fn open(&mut self) -> Result<&mut Box<dyn MultipartUpload>> {
        self.upload.as_mut().ok_or_else(|| Error::Generic { store: "upload", source: "it has ended".into() })
    }

    fn give_up(&mut self) {
        if let Some(mut upload) = self.upload.take() {
            self.runtime.spawn(async move { upload.abort().await });
        }
    }
}

/// S3 answers 404 for an upload that a lifecycle rule has aborted, and to the retry of a completion that got through.
/// Neither means that an object or a bucket is missing, and uploading again mends both.
fn passing(error: Error) -> Error {
    match error {
        Error::NotFound { source, .. } => Error::Generic { store: "upload", source },
        other => other,
    }
}

#[tonic::async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        match self.open() {
            Ok(upload) => upload.put_part(data).map_err(passing).boxed(),
            Err(error) => std::future::ready(Err(error)).boxed(),
        }
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let completed = self.open()?.complete().await.map_err(passing)?;
        self.upload = None;
        Ok(completed)
    }

    /// Does not wait for a store that may be down, nor hide the caller's first error behind one of its own.
    async fn abort(&mut self) -> Result<()> {
        self.give_up();
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.give_up();
    }
}
