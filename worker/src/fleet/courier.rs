//! Takes the claims and seals of busy slots to the coordinator together, so that they share a message and a signature.

use std::time::Duration;

use baton_proto::message::{MOST_TOGETHER, Reply, Request};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::Instant,
};

use super::link::{Link, Miss};

/// While a message is under way, the next waits for its answer, but no longer than this.
const GATHER: Duration = Duration::from_millis(2);

type Answer = Result<Reply, Miss>;
type Parcel = (Request, oneshot::Sender<Answer>);

pub(super) struct Courier {
    parcels: mpsc::Sender<Parcel>,
    waiting: Mutex<mpsc::Receiver<Parcel>>,
}

impl Courier {
    pub fn new() -> Self {
        let (parcels, waiting) = mpsc::channel(2 * MOST_TOGETHER);
        Self { parcels, waiting: waiting.into() }
    }

    /// None means that the request must be sent again, alone.
    pub async fn carry(&self, request: Request) -> Option<Answer> {
        let (hand, answer) = oneshot::channel();
        self.parcels.send((request, hand)).await.ok()?;
        answer.await.ok()
    }

    /// Runs for as long as the worker does.
    pub async fn run(&self, link: &Link) {
        let (mut waiting, mut under_way) = (self.waiting.lock().await, FuturesUnordered::new());
        let (mut parcels, mut sent) = (Vec::new(), Instant::now());
        loop {
            let may_leave = under_way.is_empty() || waiting.len() >= MOST_TOGETHER || sent.elapsed() >= GATHER;
            tokio::select! {
                _ = waiting.recv_many(&mut parcels, MOST_TOGETHER), if may_leave => {
                    under_way.push(deliver(link, std::mem::take(&mut parcels)));
                    sent = Instant::now();
                }
                Some(()) = under_way.next() => {}
                () = tokio::time::sleep_until(sent + GATHER), if !may_leave => {}
            }
        }
    }
}

async fn deliver(link: &Link, parcels: Vec<Parcel>) {
    let (requests, hands): (Vec<_>, Vec<_>) = parcels.into_iter().unzip();
    let answers = match <[Request; 1]>::try_from(requests) {
        Ok([request]) => vec![link.send_once(&request).await],
        Err(requests) => share(link.send_once(&Request::Several(requests)).await, hands.len()),
    };
    for (hand, answer) in hands.into_iter().zip(answers) {
        // A slot whose attempt was fenced has stopped waiting.
        let _ = hand.send(answer);
    }
}

/// An answer for each of `count` requests, or none if they were not read.
fn share(answer: Answer, count: usize) -> Vec<Answer> {
    match answer {
        Ok(Reply::Several(replies)) if replies.len() == count => replies.into_iter().map(Ok).collect(),
        Ok(Reply::Later) => vec![Err(Miss::Unanswered("the replies do not fit in one message".into())); count],
        // The coordinator is of an earlier release.
        Ok(_) => Vec::new(),
        Err(miss) => vec![Err(miss); count],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_whose_replies_did_not_fit_may_have_been_acted_on() {
        assert!(matches!(share(Ok(Reply::Later), 2)[..], [Err(Miss::Unanswered(_)), Err(Miss::Unanswered(_))]));
    }
}
