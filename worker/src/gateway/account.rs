//! One attempt's use of models: what it has spent, what it may spend, and why it must stop.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use baton_proto::{Amount, Failure, Spend, Usage};
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::{meter::TokenCounts, overload::OverloadState, price::Rates};

/// The agent chooses the names, and they go into the seal. What passes these limits is counted under the empty name.
const MOST_MODELS: usize = 32;
const LONGEST_MODEL_NAME: usize = 256;

/// Asks the coordinator until it gives a new allowance, counted from the attempt's start, or refuses.
pub(crate) type ExtendAllowance<'a> = Box<dyn Fn(Spend) -> BoxFuture<'a, Result<Amount, Failure>> + Send + Sync + 'a>;

/// Why the gateway ended the attempt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct GatewayStop {
    pub failure: Failure,
    pub retry_after: Option<Duration>,
}

impl From<Failure> for GatewayStop {
    fn from(failure: Failure) -> Self {
        Self { failure, retry_after: None }
    }
}

pub(crate) struct SpendAccount {
    models: Mutex<BTreeMap<String, Usage>>,
    /// Locked while the coordinator is asked, so that one request asks on behalf of all.
    allowance: tokio::sync::Mutex<Amount>,
    bounds_usd: bool,
    halt: OnceLock<GatewayStop>,
    halted: CancellationToken,
    overload: Mutex<OverloadState>,
    /// The ids of the responses and items that the provider made for this attempt.
    issued: Mutex<BTreeSet<String>>,
    allowed: Mutex<BTreeSet<String>>,
}

impl SpendAccount {
    pub(crate) fn new(allowance: Amount) -> Arc<Self> {
        Arc::new(Self {
            models: Mutex::default(),
            allowance: allowance.into(),
            bounds_usd: allowance.micro_usd.is_some(),
            halt: OnceLock::new(),
            halted: CancellationToken::new(),
            overload: Mutex::default(),
            issued: Mutex::default(),
            allowed: Mutex::default(),
        })
    }

    pub(crate) fn usage(&self) -> Usage {
        self.models().values().sum()
    }

    /// The usage by the model that each request named.
    pub(crate) fn models(&self) -> MutexGuard<'_, BTreeMap<String, Usage>> {
        self.models.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn halt(&self) -> Option<&GatewayStop> {
        self.halt.get()
    }

    /// Returns once the agent must be stopped.
    pub(crate) async fn halted(&self) -> &GatewayStop {
        self.halted.cancelled().await;
        self.halt.get().expect("the reason is set before the token is cancelled")
    }

    /// Stops the agent, and returns the first reason that was given for that.
    pub(super) fn stop(&self, halt: GatewayStop) -> &GatewayStop {
        let halt = self.halt.get_or_init(|| halt);
        self.halted.cancel();
        halt
    }

    pub(super) fn overload(&self) -> MutexGuard<'_, OverloadState> {
        self.overload.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How long requests have waited for an overloaded provider.
    pub(crate) fn waited(&self) -> Duration {
        self.overload().waited
    }

    /// The provider's last word, if that was a refusal for overload.
    pub(crate) fn take_overload(&self) -> Option<String> {
        self.overload().refusal.take()
    }

    pub(super) fn issued(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.issued.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The names in `gateway.allow` without which a request would have been refused.
    pub(crate) fn allowed(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.allowed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn bounds_usd(&self) -> bool {
        self.bounds_usd
    }

    /// Waits until there is room for one more request. The node's timeout bounds the wait.
    pub(super) async fn admit(&self, extend: &ExtendAllowance<'_>) -> Result<(), &GatewayStop> {
        let mut allowance = self.allowance.lock().await;
        loop {
            if let Some(halt) = self.halt() {
                return Err(halt);
            }
            let used = self.usage().spend();
            if !allowance.is_used_up(used) {
                return Ok(());
            }
            *allowance = extend(used).await.map_err(|Failure { code, message }| {
                let usd = used.micro_usd as f64 / 1e6;
                let message = format!("{message}; the agent was stopped after {} tokens (${usd:.4})", used.tokens);
                self.stop(Failure::new(code, message).into())
            })?;
        }
    }

    pub(super) fn charge(&self, model: &str, tokens: &TokenCounts, rates: Option<Rates>) {
        let mut models = self.models();
        let fits = models.contains_key(model) || (models.len() < MOST_MODELS && model.len() <= LONGEST_MODEL_NAME);
        models.entry(if fits { model } else { "" }.to_owned()).or_default().add(&Usage {
            requests: 1,
            input_tokens: tokens.input,
            output_tokens: tokens.output,
            cache_read_tokens: tokens.cache_read,
            cache_write_tokens: tokens.cache_write,
            micro_usd: rates.map_or(0, |rates| rates.micro_usd(tokens)),
            unpriced_requests: rates.is_none().into(),
        });
    }
}
