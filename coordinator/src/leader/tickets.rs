//! Guards against replays: each signed request is acted on at most once, in bounded memory and with no clock.

use std::collections::HashSet;

use baton_backends::random;
use baton_proto::Nonce;

/// Requests under one ticket.
const MAX_USES: usize = 1 << 15;

/// The current ticket and the one before it, each with the nonces that it was used with.
pub(super) struct Tickets([(Nonce, HashSet<Nonce>); 2]);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Freshness {
    Fresh,
    Repeated,
    /// The ticket is an old one, or another leader's.
    Stale,
}

fn issue() -> (Nonce, HashSet<Nonce>) {
    (Nonce(random()), HashSet::new())
}

impl Tickets {
    pub fn new() -> Self {
        Self([issue(), issue()])
    }

    pub fn current(&self) -> Nonce {
        self.0[0].0
    }

    pub fn redeem(&mut self, ticket: Nonce, nonce: Nonce) -> Freshness {
        let Some((_, seen)) = self.0.iter_mut().find(|(known, _)| *known == ticket) else { return Freshness::Stale };
        if !seen.insert(nonce) {
            return Freshness::Repeated;
        }
        if self.0[0].1.len() >= MAX_USES || self.0[1].1.len() >= 2 * MAX_USES {
            self.0[1] = std::mem::replace(&mut self.0[0], issue());
        }
        Freshness::Fresh
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_never_fresh_twice_however_many_come_between() {
        let mut tickets = Tickets::new();
        let first = tickets.current();
        let nonce = |n: usize| Nonce((n as u128).to_le_bytes());
        assert_eq!(Tickets::new().redeem(first, nonce(0)), Freshness::Stale);
        for n in 0..3 * MAX_USES {
            assert_eq!(tickets.redeem(tickets.current(), nonce(n)), Freshness::Fresh);
            assert_eq!(
                tickets.redeem(first, nonce(0)),
                if n + 1 < 2 * MAX_USES { Freshness::Repeated } else { Freshness::Stale }
            );
        }
        assert!(tickets.0.iter().all(|(_, seen)| seen.len() <= MAX_USES));
    }
}
