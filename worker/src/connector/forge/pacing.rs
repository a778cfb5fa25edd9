//! Reads a forge's rate limits, and holds back all of a connector's requests while one applies.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use reqwest::{StatusCode, header::HeaderMap};
use tokio::{sync::Mutex, time::Instant};

/// GitHub asks for this between two writes.
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
/// GitHub asks for this after a limit that names no time.
const UNNAMED_PAUSE: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Pacing {
    /// When each limited account may send again. An App has an account for each installation.
    limited_until: Mutex<HashMap<String, Instant>>,
    last_write: Mutex<Option<Instant>>,
}

impl Pacing {
    pub async fn limit(&self, account: &str, pause: Duration) {
        let now = Instant::now();
        let mut limited = self.limited_until.lock().await;
        limited.retain(|_, until| *until > now);
        let until = limited.entry(account.to_owned()).or_insert(now);
        *until = (*until).max(now + pause);
    }

    /// How long the account must still wait.
    pub async fn pause_of(&self, account: &str) -> Duration {
        let limited = self.limited_until.lock().await;
        limited.get(account).map(|until| until.saturating_duration_since(Instant::now())).unwrap_or_default()
    }

    /// Returns a second after the latest write began or ended. Waiters go in turn.
    pub async fn begin_write(&self) {
        let mut last = self.last_write.lock().await;
        if let Some(last) = *last {
            tokio::time::sleep_until(last + BETWEEN_WRITES).await;
        }
        *last = Some(Instant::now());
    }

    pub fn end_write(&self) {
        // Otherwise the next write is waiting already, and counts from this one's beginning.
        if let Ok(mut last) = self.last_write.try_lock() {
            *last = Some(Instant::now());
        }
    }
}

/// How long to stay away, if this reply is a refusal for a rate limit. Such a request had no effect.
pub(super) fn rate_limit(status: StatusCode, headers: &HeaderMap, message: &str, now: SystemTime) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let retry_after = baton_backends::retry_after(headers, now);
    let is_spent = header("x-ratelimit-remaining") == Some("0");
    let says_so = retry_after.is_some() || is_spent || message.to_ascii_lowercase().contains("rate limit");
    if status != StatusCode::TOO_MANY_REQUESTS && !(status == StatusCode::FORBIDDEN && says_so) {
        return None;
    }
    let reset = || {
        let at = Duration::from_secs(header("x-ratelimit-reset").filter(|_| is_spent)?.parse().ok()?);
        Some(at.saturating_sub(now.duration_since(SystemTime::UNIX_EPOCH).ok()?))
    };
    Some(retry_after.or_else(reset).unwrap_or(UNNAMED_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_is_told_from_a_missing_right() {
        let pause = |status: u16, headers: &[(&'static str, &str)], message: &str| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
            rate_limit(StatusCode::from_u16(status).unwrap(), &headers, message, now).map(|pause| pause.as_secs())
        };
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1030")];
        let plenty = [("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "1030")];
        assert_eq!(pause(403, &spent, ""), Some(30));
        assert_eq!(pause(403, &[("retry-after", "7")], ""), Some(7));
        assert_eq!(pause(403, &plenty, "You have exceeded a secondary rate limit"), Some(60));
        assert_eq!(pause(429, &[], ""), Some(60));
        assert_eq!(pause(429, &[("retry-after", "0")], ""), Some(1));
        assert_eq!(pause(429, &[("retry-after", "99999999999")], ""), Some(3600));
        assert_eq!(pause(403, &plenty, "Resource not accessible by integration"), None);
        assert_eq!(pause(503, &[("retry-after", "7")], ""), None);
        assert_eq!(pause(201, &spent, ""), None);
    }
}
