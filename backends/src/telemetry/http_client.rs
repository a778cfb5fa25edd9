//! The client that carries OTLP over HTTP. It follows no redirect, and keeps the cause of a network failure.

use std::sync::{Arc, Mutex, PoisonError};

use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use reqwest::{Certificate, Client, header::HeaderMap, redirect::Policy};

use super::settings::Destination;
use crate::causes::with_causes;

/// Why the latest request got no answer. `opentelemetry-otlp` says only "network error".
#[derive(Debug, Clone, Default)]
pub(super) struct NetworkFailure(Arc<Mutex<Option<String>>>);

impl NetworkFailure {
    pub fn take(&self) -> Option<String> {
        self.replace(None)
    }

    fn replace(&self, cause: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), cause)
    }
}

#[derive(Debug)]
pub(super) struct CollectorClient {
    client: Client,
    headers: HeaderMap,
    failure: NetworkFailure,
}

impl CollectorClient {
    pub fn new(to: &Destination, failure: NetworkFailure) -> reqwest::Result<Self> {
        // A redirect would take the headers elsewhere.
        let builder = Client::builder().redirect(Policy::none());
        let builder = match &to.authorities {
            Some(pem) => builder.tls_certs_only(Certificate::from_pem_bundle(pem)?),
            // Plain HTTP must work on a machine that has no certificates.
            None if to.url.scheme() == "http" => builder.tls_certs_only([]),
            None => builder,
        };
        Ok(Self { client: builder.build()?, headers: to.headers.clone(), failure })
    }
}

#[async_trait::async_trait]
impl HttpClient for CollectorClient {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        request.headers_mut().extend(self.headers.clone());
        let response = self.client.send_bytes(request).await;
        // The outermost error quotes the URL, which may hold a credential.
        self.failure.replace(response.as_ref().err().and_then(|error| error.source()).map(with_causes));
        response
    }
}
