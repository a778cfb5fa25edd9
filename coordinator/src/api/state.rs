//! The parts that the router holds. Each handler extracts only those that it needs.

use std::sync::Arc;

use axum::extract::FromRef;
use baton_backends::Blobs;

use super::{nodes::SelfApproval, test_list::LatestTestList};
use crate::{
    console::Sessions,
    leader::LeaderHandle,
    mode::Mode,
    operations::{Collector, Rerunner, Submitter},
    runs::Runs,
    store::Store,
    tokens::Tokens,
    triggers::{Inbox, Registry},
    worker_client::WorkerClient,
};

macro_rules! parts {
    ($($field:ident: $part:ty,)*) => {
        #[derive(Clone)]
        pub struct ApiState {
            $(pub $field: $part,)*
        }

        $(impl FromRef<ApiState> for $part {
            fn from_ref(state: &ApiState) -> Self {
                Clone::clone(&state.$field)
            }
        })*
    };
}

parts! {
    mode: Mode,
    self_approval: SelfApproval,
    store: Store,
    blobs: Blobs,
    leader: LeaderHandle,
    workers: WorkerClient,
    tokens: Arc<Tokens>,
    sessions: Arc<Sessions>,
    runs: Arc<Runs>,
    submitter: Arc<Submitter>,
    rerunner: Arc<Rerunner>,
    collector: Arc<Collector>,
    test_list: Arc<LatestTestList>,
    triggers: Arc<Registry>,
    inbox: Arc<Inbox>,
}
