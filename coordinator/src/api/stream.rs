//! Response bodies that are written as they are sent.

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse as _, Response},
};
use bytes::Bytes;
use futures::{FutureExt as _, SinkExt as _, Stream, StreamExt as _, TryStreamExt as _, channel::mpsc, future, stream};

use super::problem::ApiError;

pub struct BodySender(mpsc::Sender<Result<Bytes, ApiError>>);

impl BodySender {
    /// Waits while the client is slow.
    pub async fn send(&mut self, bytes: impl Into<Bytes>) {
        // The receiver goes only together with the writer, so this cannot fail where it matters.
        let _ = self.0.send(Ok(bytes.into())).await;
    }
}

/// `write` runs as part of the body, so it ends when the client goes. An error breaks the connection, so that a
/// client cannot mistake a part for the whole.
pub fn respond<F>(content_type: &'static str, write: impl FnOnce(BodySender) -> F) -> Response
where
    F: Future<Output = Result<(), ApiError>> + Send + 'static,
{
    let headers = [(header::CONTENT_TYPE, content_type), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    let (sink, receiver) = channel();
    let body = receiver.driving(write(sink)).inspect_err(|error| tracing::warn!(%error, "broke off a response"));
    (headers, Body::from_stream(body)).into_response()
}

pub fn channel() -> (BodySender, BodyReceiver) {
    let (sender, receiver) = mpsc::channel(2);
    (BodySender(sender), BodyReceiver(receiver))
}

/// The other end of a [`BodySender`].
pub struct BodyReceiver(mpsc::Receiver<Result<Bytes, ApiError>>);

impl BodyReceiver {
    /// What `writing` sends, and its error if it has one. `writing` runs only while the stream is polled.
    pub fn driving(
        self,
        writing: impl Future<Output = Result<(), ApiError>>,
    ) -> impl Stream<Item = Result<Bytes, ApiError>> {
        stream::select(self.0, writing.into_stream().filter_map(|ended| future::ready(ended.err().map(Err))))
    }
}
