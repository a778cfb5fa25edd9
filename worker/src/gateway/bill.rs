//! Charges for one request exactly once.

use std::sync::Arc;

use super::{SpendAccount, meter::TokenMeter, price::Rates};
use crate::log::AttemptLog;

/// A request that the provider may bill. However it ends, dropping it charges the account.
pub(super) struct Bill {
    pub meter: TokenMeter,
    pub model: String,
    /// False once the request is charged, or is known to be free.
    pub is_due: bool,
    pub rates: Option<Rates>,
    pub account: Arc<SpendAccount>,
    pub log: AttemptLog,
}

impl Bill {
    pub(super) fn settle(&mut self) {
        if !std::mem::take(&mut self.is_due) || self.meter.is_refusal() {
            return;
        }
        let (tokens, estimated) = self.meter.total();
        self.account.charge(&self.log.mask(&self.model), &tokens, self.rates);
        if estimated {
            let total = tokens.prompt().saturating_add(tokens.output);
            self.log.note(format_args!(
                "gateway: a model's response was cut or gave no usage; charged an estimate of {total} tokens"
            ));
        }
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        self.settle();
    }
}
