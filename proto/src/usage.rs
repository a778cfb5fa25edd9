//! What models were used for, and the amounts that bound it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What the gateway metered. The four token counts do not overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Usage {
    pub requests: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// Millionths of a dollar, for the requests that had a price.
    pub micro_usd: u64,
    /// Requests to a model with no price, which `micro_usd` leaves out.
    pub unpriced_requests: u64,
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        [self.output_tokens, self.cache_read_tokens, self.cache_write_tokens]
            .into_iter()
            .fold(self.input_tokens, u64::saturating_add)
    }

    pub fn spend(&self) -> Spend {
        Spend { tokens: self.tokens(), micro_usd: self.micro_usd }
    }

    /// What was added since the sum was `earlier`, unless some count has gone down.
    pub fn since(&self, earlier: &Usage) -> Option<Usage> {
        Some(Usage {
            requests: self.requests.checked_sub(earlier.requests)?,
            input_tokens: self.input_tokens.checked_sub(earlier.input_tokens)?,
            output_tokens: self.output_tokens.checked_sub(earlier.output_tokens)?,
            cache_read_tokens: self.cache_read_tokens.checked_sub(earlier.cache_read_tokens)?,
            cache_write_tokens: self.cache_write_tokens.checked_sub(earlier.cache_write_tokens)?,
            micro_usd: self.micro_usd.checked_sub(earlier.micro_usd)?,
            unpriced_requests: self.unpriced_requests.checked_sub(earlier.unpriced_requests)?,
        })
    }

    pub fn add(&mut self, more: &Usage) {
        self.requests = self.requests.saturating_add(more.requests);
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(more.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
        self.micro_usd = self.micro_usd.saturating_add(more.micro_usd);
        self.unpriced_requests = self.unpriced_requests.saturating_add(more.unpriced_requests);
    }
}

impl<'a> std::iter::Sum<&'a Usage> for Usage {
    fn sum<I: Iterator<Item = &'a Usage>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum.add(part));
        sum
    }
}

/// Usage in the two measures that a budget can bound.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Spend {
    pub tokens: u64,
    pub micro_usd: u64,
}

impl Spend {
    pub fn plus(self, more: Spend) -> Spend {
        Spend {
            tokens: self.tokens.saturating_add(more.tokens),
            micro_usd: self.micro_usd.saturating_add(more.micro_usd),
        }
    }

    pub fn minus(self, less: Spend) -> Spend {
        Spend {
            tokens: self.tokens.saturating_sub(less.tokens),
            micro_usd: self.micro_usd.saturating_sub(less.micro_usd),
        }
    }
}

/// A budget, or an attempt's allowance from one. A measure that is absent is not bounded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Amount {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub micro_usd: Option<u64>,
}

impl Amount {
    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    /// Whether nothing is left of some measure after `spent`.
    pub fn is_used_up(&self, spent: Spend) -> bool {
        self.tokens.is_some_and(|most| spent.tokens >= most)
            || self.micro_usd.is_some_and(|most| spent.micro_usd >= most)
    }

    /// What is left after `spent`.
    pub fn less(self, spent: Spend) -> Amount {
        Amount {
            tokens: self.tokens.map(|most| most.saturating_sub(spent.tokens)),
            micro_usd: self.micro_usd.map(|most| most.saturating_sub(spent.micro_usd)),
        }
    }

    /// `spend`, in the measures that this amount bounds.
    pub fn set_to(self, spend: Spend) -> Amount {
        Amount { tokens: self.tokens.map(|_| spend.tokens), micro_usd: self.micro_usd.map(|_| spend.micro_usd) }
    }

    /// Whether `spend` is within every bound.
    pub fn covers(&self, spend: Spend) -> bool {
        self.tokens.is_none_or(|most| spend.tokens <= most) && self.micro_usd.is_none_or(|most| spend.micro_usd <= most)
    }

    /// The tighter bound in each measure.
    pub fn min(self, other: Amount) -> Amount {
        let tighter = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).min();
        Amount { tokens: tighter(self.tokens, other.tokens), micro_usd: tighter(self.micro_usd, other.micro_usd) }
    }

    /// What is spent if the whole amount is used.
    pub fn whole(self) -> Spend {
        Spend { tokens: self.tokens.unwrap_or(0), micro_usd: self.micro_usd.unwrap_or(0) }
    }
}
