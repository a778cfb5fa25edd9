//! Carries an attempt's requests over the worker's connection to the coordinator.

use std::time::Duration;

use baton_proto::{
    Amount, AttemptId, Code, Failure, Intent, Spend,
    message::{Information, Inquiry, Reply, Request},
};
use futures::{FutureExt, future::BoxFuture};

use super::link::CoordinatorLink;
use crate::attempt::CoordinatorRequests;

impl CoordinatorRequests for CoordinatorLink {
    fn lease(&self) -> Duration {
        CoordinatorLink::lease(self)
    }

    fn extend(&self, attempt: AttemptId, used: Spend) -> BoxFuture<'_, Result<Amount, Failure>> {
        let request = Request::Extend { attempt, used };
        let answer = |reply| match reply {
            Reply::Allowance(allowance) => Some(Ok(allowance)),
            Reply::Refused { reason } => Some(Err(Failure::new(Code::Budget, reason))),
            _ => None,
        };
        async move { self.ask(&request, answer).await }.boxed()
    }

    fn intend(&self, attempt: AttemptId, intent: Intent) -> BoxFuture<'_, Result<(), Failure>> {
        let request = Request::Intend { attempt, intent };
        let answer = |reply| match reply {
            Reply::Accepted => Some(Ok(())),
            Reply::Refused { reason } => Some(Err(Failure::new(Code::Refused, reason))),
            _ => None,
        };
        async move { self.ask(&request, answer).await }.boxed()
    }

    fn inquire(&self, attempt: AttemptId, about: Inquiry) -> BoxFuture<'_, Result<Information, Failure>> {
        let request = Request::Inquire { attempt, about };
        let answer = |reply| match reply {
            Reply::Informed(information) => Some(Ok(information)),
            Reply::Refused { reason } => Some(Err(Failure::new(Code::Refused, reason))),
            _ => None,
        };
        async move { self.ask(&request, answer).await }.boxed()
    }
}
