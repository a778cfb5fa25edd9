//! Answers that MinIO does not give, from a scripted server.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use baton_proto::Digest;
use futures::TryStreamExt as _;
use tokio_util::task::AbortOnDropHandle;

use crate::{BlobError, Blobs, S3Settings, blobs::S3};

/// The server's clock is in 2001.
const SERVER_TIME: Duration = Duration::from_secs(1_000_000_000);

struct Server {
    settings: S3Settings,
    requests: Arc<Mutex<Vec<(Uri, HeaderMap)>>>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Server {
    async fn answering(answers: &[(u16, &str)]) -> Self {
        let answers: VecDeque<_> = answers.iter().map(|(status, body)| (*status, (*body).to_owned())).collect();
        let answers = Arc::new(Mutex::new(answers));
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let answer = async move |uri: Uri, headers: HeaderMap| {
            seen.lock().unwrap().push((uri, headers));
            let (status, body) = answers.lock().unwrap().pop_front().unwrap_or((400, String::new()));
            let date = httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + SERVER_TIME);
            (StatusCode::from_u16(status).unwrap(), [("date", date)], body)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let settings = S3Settings {
            bucket: "b".into(),
            endpoint: Some(format!("http://{}/base", listener.local_addr().unwrap())),
            region: Some("here".into()),
            credentials: Some(("id".into(), "secret".into())),
            ..Default::default()
        };
        let task = tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { settings, requests, _task: AbortOnDropHandle::new(task) }
    }

    async fn bucket(&self) -> super::Bucket {
        S3::open(&self.settings).await.unwrap().bucket
    }

    fn uris(&self) -> Vec<String> {
        self.requests.lock().unwrap().iter().map(|(uri, _)| uri.to_string()).collect()
    }
}

#[tokio::test]
async fn an_upload_that_fails_after_its_200_is_tried_again_and_never_passes_for_done() {
    let done = "\n <?xml version=\"1.0\"?><CompleteMultipartUploadResult/>";
    let server = Server::answering(&[
        (200, " <Error><Code>InternalError</Code></Error>"),
        (200, done),
        (200, "<Error><Code>InvalidPart</Code></Error>"),
        (200, " "),
    ])
    .await;
    let bucket = server.bucket().await;
    let complete = async || bucket.complete_upload("a b/c", "x+y", &[(1, Some("\"tag\"".into()))]).await;
    complete().await.unwrap();
    assert_eq!(server.uris(), ["/base/b/a%20b/c?uploadId=x%2By"; 2]);
    assert_eq!(complete().await.unwrap_err().code(), Some("InvalidPart"));
    assert!(complete().await.is_err());
}

#[tokio::test]
async fn a_delete_has_one_try_where_other_requests_have_more() {
    let server = Server::answering(&[(503, ""), (503, ""), (200, "")]).await;
    let bucket = server.bucket().await;
    assert_eq!(bucket.delete_once("k").await.unwrap_err().status(), Some(503));
    bucket.head("k").await.unwrap();
    assert_eq!(server.uris().len(), 3);
}

#[tokio::test]
async fn a_request_that_is_refused_for_its_time_is_signed_again_by_the_servers_clock() {
    let server = Server::answering(&[(403, "<Error><Code>RequestTimeTooSkewed</Code></Error>"), (200, "")]).await;
    server.bucket().await.put("k", "x".into(), None).await.unwrap();
    let requests = server.requests.lock().unwrap();
    let scope = |index: usize| requests[index].1["authorization"].to_str().unwrap().contains("id/20010909/here/s3/");
    assert_eq!([scope(0), scope(1)], [false, true]);
}

#[tokio::test]
async fn a_listing_is_read_to_its_last_page_and_another_document_is_no_empty_listing() {
    let digests = [Digest::of(b"a"), Digest::of(b"b")];
    let page = |digest: Digest, rest: &str| {
        let entry = format!("<Owner><Key>no</Key></Owner><Key>sha256/{}</Key><Size>1</Size>", digest.hex());
        format!("<ListBucketResult xmlns=\"s3\"><Contents>{entry}</Contents>{rest}</ListBucketResult>")
    };
    let first =
        page(digests[0], "<NextContinuationToken>a&amp;=</NextContinuationToken><IsTruncated>true</IsTruncated>");
    let last = page(digests[1], "<IsTruncated>false</IsTruncated>");
    let server =
        Server::answering(&[(200, &first), (200, &last), (200, "<html/>"), (200, &first), (200, &first)]).await;
    let blobs = Blobs::s3(&server.settings).await.unwrap();
    let list = async || blobs.list().map_ok(|blob| blob.digest).try_collect::<Vec<_>>().await;
    assert_eq!(list().await.unwrap(), digests);
    assert!(server.uris()[1].ends_with("&continuation-token=a%26%3D"), "{:?}", server.uris());
    assert!(matches!(list().await, Err(BlobError::Unreachable(_))));
    // A server that gives the same page again would be asked for ever.
    assert!(list().await.unwrap_err().to_string().contains("to the end"));
}
