//! Sends the claims and seals of busy slots to the coordinator together, so that they share a message and a signature.

use std::time::Duration;

use baton_proto::message::{MOST_TOGETHER, Reply, Request};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::Instant,
};

use super::tries::TryError;

/// While a message is under way, the next waits for its answer, but no longer than this.
const GATHER: Duration = Duration::from_millis(2);

type TryResult = Result<Reply, TryError>;
type Pending = (Request, oneshot::Sender<TryResult>);

pub(super) struct RequestBatcher {
    pending: mpsc::Sender<Pending>,
    waiting: Mutex<mpsc::Receiver<Pending>>,
}

impl RequestBatcher {
    pub fn new() -> Self {
        let (pending, waiting) = mpsc::channel(2 * MOST_TOGETHER);
        Self { pending, waiting: waiting.into() }
    }

    /// None means that the request must be sent again, alone.
    pub async fn send(&self, request: Request) -> Option<TryResult> {
        let (sender, answer) = oneshot::channel();
        self.pending.send((request, sender)).await.ok()?;
        answer.await.ok()
    }

    /// Runs for as long as the worker does.
    pub async fn run<F: Future<Output = TryResult>>(&self, send: impl Fn(Request) -> F) {
        let mut waiting = self.waiting.lock().await;
        let mut under_way = FuturesUnordered::new();
        let mut pending = Vec::new();
        let mut sent = Instant::now();
        loop {
            let may_leave = under_way.is_empty() || waiting.len() >= MOST_TOGETHER || sent.elapsed() >= GATHER;
            tokio::select! {
                _ = waiting.recv_many(&mut pending, MOST_TOGETHER), if may_leave => {
                    under_way.push(deliver(&send, std::mem::take(&mut pending)));
                    sent = Instant::now();
                }
                Some(()) = under_way.next() => {}
                () = tokio::time::sleep_until(sent + GATHER), if !may_leave => {}
            }
        }
    }
}

async fn deliver<F: Future<Output = TryResult>>(send: &impl Fn(Request) -> F, pending: Vec<Pending>) {
    let (requests, senders): (Vec<_>, Vec<_>) = pending.into_iter().unzip();
    let answers = match <[Request; 1]>::try_from(requests) {
        Ok([request]) => vec![send(request).await],
        Err(requests) => share(send(Request::Several(requests)).await, senders.len()),
    };
    for (sender, answer) in senders.into_iter().zip(answers) {
        // A slot whose attempt was fenced has stopped waiting.
        let _ = sender.send(answer);
    }
}

/// An answer for each of `count` requests, or none if they were not read.
fn share(answer: TryResult, count: usize) -> Vec<TryResult> {
    match answer {
        Ok(Reply::Several(replies)) if replies.len() == count => replies.into_iter().map(Ok).collect(),
        Ok(Reply::Later) => vec![Err(TryError::Unanswered("the replies do not fit in one message".into())); count],
        // The coordinator is of an earlier release.
        Ok(_) => Vec::new(),
        Err(failure) => vec![Err(failure); count],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_whose_replies_did_not_fit_may_have_been_acted_on() {
        assert!(matches!(share(Ok(Reply::Later), 2)[..], [Err(TryError::Unanswered(_)), Err(TryError::Unanswered(_))]));
    }
}
