//! Tells a pull that the registry refused from one that may work later, or on another worker.

use bollard::errors::Error as DockerError;

/// How a registry's refusal begins, in lower case.
const REFUSALS: [&str; 13] = [
    "401 unauthorized",
    "403 forbidden",
    "access denied",
    "denied",
    "invalid reference format",
    "manifest unknown",
    "name unknown",
    "no basic auth credentials",
    "no matching manifest",
    "not found",
    "pull access denied",
    "requested access to the resource is denied",
    "unauthorized",
];

/// Whether the image does not exist, or may not be pulled.
///
/// The status alone does not tell. The engine passes some refusals on as a 500, just as it does an outage, and an error
/// that comes after the first line of progress has no status. Its message is a chain of causes with `: ` between them.
pub(super) fn was_refused(error: &DockerError) -> bool {
    let message = match error {
        DockerError::DockerResponseServerError { status_code: 400 | 401 | 403 | 404, .. } => return true,
        DockerError::DockerResponseServerError { message, .. } | DockerError::DockerStreamError { error: message } => {
            message.to_lowercase()
        }
        _ => return false,
    };
    message.split(": ").any(|cause| REFUSALS.iter().any(|refusal| cause.starts_with(refusal)))
}
