//! Why a request to S3 failed, after all its tries.

use aws_smithy_runtime_api::client::{orchestrator::HttpResponse, result::SdkError};
use aws_smithy_types::error::ErrorMetadata;

#[derive(Debug, thiserror::Error)]
pub(crate) enum S3Error {
    /// No whole answer came. `status` is that of one whose body broke off.
    #[error("{cause}")]
    Unanswered { status: Option<u16>, cause: String },
    /// The answer is an error, or not what the request should give.
    #[error("the server answered {status} {}", code.as_deref().unwrap_or("with no code"))]
    Answered { status: u16, code: Option<String>, message: Option<String> },
}

impl S3Error {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Unanswered { status, .. } => *status,
            Self::Answered { status, .. } => Some(*status),
        }
    }

    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Unanswered { .. } => None,
            Self::Answered { code, .. } => code.as_deref(),
        }
    }

    pub fn message(&self) -> Option<&str> {
        match self {
            Self::Unanswered { .. } => None,
            Self::Answered { message, .. } => message.as_deref(),
        }
    }
}

impl From<SdkError<ErrorMetadata, HttpResponse>> for S3Error {
    fn from(error: SdkError<ErrorMetadata, HttpResponse>) -> Self {
        match &error {
            SdkError::ServiceError(answer) => Self::Answered {
                status: answer.raw().status().as_u16(),
                code: answer.err().code().map(str::to_owned),
                message: answer.err().message().map(str::to_owned),
            },
            _ => Self::Unanswered {
                status: error.raw_response().map(|response| response.status().as_u16()),
                cause: crate::with_causes(&error),
            },
        }
    }
}
