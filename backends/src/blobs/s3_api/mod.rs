//! The requests of S3's API that Baton sends, in path style.
//!
//! `aws-sdk-s3` has over a hundred more, and takes a tenth of the whole build. This runs on the same runtime.

mod error;
#[cfg(test)]
mod tests;
mod transport;
mod xml;

use std::sync::Arc;

use aws_smithy_http::{
    label::{self, EncodingStrategy},
    query,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_types::{DateTime, body::SdkBody, byte_stream::ByteStream, date_time::Format};
use aws_smithy_xml::decode::XmlDecodeError;
use base64::{Engine as _, prelude::BASE64_STANDARD};
use baton_proto::{Digest, Time};
use bytes::Bytes;
use md5::{Digest as _, Md5};

pub(crate) use self::error::S3Error;
pub(super) use self::transport::TransportConfig;
use self::{
    transport::{Exchange, Reply, Transport},
    xml::{ObjectPage, VersionPage},
};

/// The metadata that holds an uploaded blob's digest.
const DIGEST: &str = "x-amz-meta-baton-sha256";
const LOCK_MODE: &str = "x-amz-object-lock-mode";
const LOCKED_UNTIL: &str = "x-amz-object-lock-retain-until-date";
const COMPLIANCE: &str = "COMPLIANCE";
const BINARY: (&str, Option<&str>) = ("content-type", Some("application/octet-stream"));

type Result<T> = std::result::Result<T, S3Error>;

/// What the headers of an object say. Whatever is missing or unreadable is `None`.
pub(crate) struct ObjectHeaders {
    /// The length of what was asked for.
    pub length: Option<u64>,
    pub written: Option<Time>,
    pub tag: Option<String>,
    /// What the object was uploaded as, if Baton uploaded it.
    pub digest: Option<Digest>,
    /// The end of its lock, if that is in COMPLIANCE mode.
    pub locked_until: Option<Time>,
}

impl ObjectHeaders {
    fn of(reply: &Reply) -> Self {
        let time = |name, format| {
            let millis = DateTime::from_str(reply.header(name)?, format).ok()?.to_millis().ok()?;
            millis.try_into().ok().map(Time)
        };
        let is_compliance = reply.header(LOCK_MODE) == Some(COMPLIANCE);
        Self {
            length: reply.header("content-length").and_then(|length| length.parse().ok()),
            written: time("last-modified", Format::HttpDate),
            tag: reply.header("etag").map(str::to_owned),
            digest: reply.header(DIGEST).and_then(|hex| Digest::from_hex(hex).ok()),
            locked_until: time(LOCKED_UNTIL, Format::DateTimeWithOffset).filter(|_| is_compliance),
        }
    }
}

#[derive(Default)]
struct Request<'a> {
    method: &'a str,
    /// Empty for a request about the bucket.
    key: &'a str,
    /// A name with no value is left out, as in `headers`.
    query: &'a [(&'a str, Option<&'a str>)],
    headers: &'a [(&'static str, Option<&'a str>)],
    body: Option<Bytes>,
}

impl Request<'_> {
    fn encode(self, bucket: &str) -> std::result::Result<HttpRequest, Box<dyn std::error::Error>> {
        let mut uri = format!("/{bucket}/{}", label::fmt_string(self.key, EncodingStrategy::Greedy));
        let mut query = query::Writer::new(&mut uri);
        for (name, value) in self.query {
            if let Some(value) = value {
                query.push_kv(name, &query::fmt_string(value));
            }
        }
        let length = self.body.as_ref().map(|body| body.len().to_string());
        let mut request = HttpRequest::new(self.body.map_or_else(SdkBody::empty, SdkBody::from));
        request.set_method(self.method)?;
        request.set_uri(uri)?;
        let usual =
            [("content-length", length.as_deref()), ("user-agent", Some(concat!("baton/", env!("CARGO_PKG_VERSION"))))];
        for (name, value) in usual.iter().chain(self.headers) {
            if let Some(value) = value {
                request.headers_mut().try_insert(*name, (*value).to_owned())?;
            }
        }
        Ok(request)
    }
}

/// A client of one bucket. Clones share its connections and credentials.
#[derive(Clone)]
pub(crate) struct Bucket {
    name: Arc<str>,
    transport: Arc<Transport>,
}

impl Bucket {
    pub(super) fn new(name: &str, config: &TransportConfig) -> Self {
        Self { name: name.into(), transport: Arc::new(Transport::new(config)) }
    }

    async fn send(&self, exchange: Exchange, request: Request<'_>) -> Result<Reply> {
        let request = request.encode(&self.name).map_err(|error| unsent(&*error))?;
        self.transport.send(exchange, request).await
    }

    pub async fn head(&self, key: &str) -> Result<ObjectHeaders> {
        let reply = self.send(Exchange::Whole, Request { method: "HEAD", key, ..Default::default() }).await?;
        Ok(ObjectHeaders::of(&reply))
    }

    /// The object from `offset` on.
    pub async fn get(&self, key: &str, version: Option<&str>, offset: u64) -> Result<(ObjectHeaders, ByteStream)> {
        let range = (offset > 0).then(|| format!("bytes={offset}-"));
        let query = &[("versionId", version)];
        let headers = &[("range", range.as_deref())];
        let reply = self.send(Exchange::Streamed, Request { method: "GET", key, query, headers, body: None }).await?;
        Ok((ObjectHeaders::of(&reply), ByteStream::new(reply.body)))
    }

    pub async fn put(&self, key: &str, bytes: Bytes, digest: Option<Digest>) -> Result<()> {
        let md5 = content_md5(&bytes);
        let digest = digest.map(|digest| digest.hex());
        let headers = &[BINARY, ("content-md5", Some(&*md5)), (DIGEST, digest.as_deref())];
        let request = Request { method: "PUT", key, query: &[], headers, body: Some(bytes) };
        self.send(Exchange::Whole, request).await.map(drop)
    }

    /// Writes a version under a COMPLIANCE lock that ends at a whole second. Returns its id, if the bucket keeps versions.
    pub async fn put_locked(&self, key: &str, bytes: &[u8], until: Time) -> Result<Option<String>> {
        let until = DateTime::from_secs((until.0 / 1000).cast_signed());
        let until = until.fmt(Format::DateTime).map_err(|error| unsent(&error))?;
        let checksum = BASE64_STANDARD.encode(Digest::of(bytes).0);
        let headers = &[
            BINARY,
            (LOCK_MODE, Some(COMPLIANCE)),
            (LOCKED_UNTIL, Some(&*until)),
            ("x-amz-checksum-sha256", Some(&*checksum)),
        ];
        let request = Request { method: "PUT", key, query: &[], headers, body: Some(Bytes::copy_from_slice(bytes)) };
        Ok(self.send(Exchange::Whole, request).await?.header("x-amz-version-id").map(str::to_owned))
    }

    /// Has only one try. Returns whether the bucket only hid the object under a delete marker.
    pub async fn delete_once(&self, key: &str) -> Result<bool> {
        let reply = self.send(Exchange::Once, Request { method: "DELETE", key, ..Default::default() }).await?;
        Ok(reply.header("x-amz-delete-marker") == Some("true"))
    }

    pub async fn delete_version(&self, key: &str, version: &str) -> Result<()> {
        let query = &[("versionId", Some(version))];
        self.send(Exchange::Whole, Request { method: "DELETE", key, query, ..Default::default() }).await.map(drop)
    }

    /// Asks for one key, only to see whether that is refused.
    pub async fn list_one(&self) -> Result<()> {
        self.list(&[("list-type", Some("2")), ("max-keys", Some("1"))], xml::object_page).await.map(drop)
    }

    /// The keys right inside `folder`. `after` is the `next` of the page before.
    pub async fn list_folder(&self, folder: &str, after: Option<&str>) -> Result<ObjectPage> {
        let query = [
            ("list-type", Some("2")),
            ("delimiter", Some("/")),
            ("prefix", Some(folder)),
            ("continuation-token", after),
        ];
        self.list(&query, xml::object_page).await
    }

    /// The versions of all keys that start with `key`, after the version `after` of `key` itself.
    pub async fn list_versions(&self, key: &str, after: Option<&str>) -> Result<VersionPage> {
        let key_marker = after.map(|_| key);
        let query =
            [("versions", Some("")), ("prefix", Some(key)), ("key-marker", key_marker), ("version-id-marker", after)];
        self.list(&query, xml::version_page).await
    }

    async fn list<T>(&self, query: &[(&str, Option<&str>)], parse: Parser<T>) -> Result<T> {
        parsed(&self.send(Exchange::Whole, Request { method: "GET", query, ..Default::default() }).await?, parse)
    }

    /// Returns the upload's id.
    pub async fn start_upload(&self, key: &str, digest: Digest) -> Result<Option<String>> {
        let digest = digest.hex();
        let query = &[("uploads", Some(""))];
        let headers = &[(DIGEST, Some(&*digest))];
        let request = Request { method: "POST", key, query, headers, body: Some(Bytes::new()) };
        parsed(&self.send(Exchange::Whole, request).await?, xml::upload_id)
    }

    /// Returns the part's ETag.
    pub async fn upload_part(&self, key: &str, id: &str, number: u32, bytes: Bytes) -> Result<Option<String>> {
        let number = number.to_string();
        let md5 = content_md5(&bytes);
        let query = &[("partNumber", Some(&*number)), ("uploadId", Some(id))];
        let headers = &[BINARY, ("content-md5", Some(&*md5))];
        let request = Request { method: "PUT", key, query, headers, body: Some(bytes) };
        Ok(self.send(Exchange::Whole, request).await?.header("etag").map(str::to_owned))
    }

    /// `parts` are the numbers with their ETags, in order.
    pub async fn complete_upload(&self, key: &str, id: &str, parts: &[(u32, Option<String>)]) -> Result<()> {
        let query = &[("uploadId", Some(id))];
        let headers = &[("content-type", Some("application/xml"))];
        let request = Request { method: "POST", key, query, headers, body: Some(xml::part_list(parts).into()) };
        parsed(&self.send(Exchange::Whole, request).await?, xml::completion)
    }

    pub async fn abort_upload(&self, key: &str, id: &str) -> Result<()> {
        let query = &[("uploadId", Some(id))];
        self.send(Exchange::Whole, Request { method: "DELETE", key, query, ..Default::default() }).await.map(drop)
    }
}

type Parser<T> = fn(&[u8]) -> std::result::Result<T, XmlDecodeError>;

fn parsed<T>(reply: &Reply, parse: Parser<T>) -> Result<T> {
    parse(reply.body.bytes().unwrap_or_default()).map_err(|error| S3Error::Unanswered {
        status: None,
        cause: format!("its answer cannot be read: {}", crate::with_causes(&error)),
    })
}

fn unsent(error: &dyn std::error::Error) -> S3Error {
    S3Error::Unanswered { status: None, cause: format!("cannot write the request: {}", crate::with_causes(error)) }
}

/// AWS refuses an upload with no checksum if the bucket has default retention. MD5 is the one that every server takes.
fn content_md5(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(Md5::digest(bytes))
}
