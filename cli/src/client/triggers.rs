//! The client's requests about triggers.

use baton_proto::api::{AddedTrigger, FireTrigger, NewTrigger, PassedOver, Submitted, TriggerView};
use reqwest::Method;

use super::Client;
use crate::error::Result;

impl Client {
    pub async fn add_trigger(&self, new: &NewTrigger) -> Result<AddedTrigger> {
        self.json(self.request(Method::POST, &["triggers"]).json(new)).await
    }

    pub async fn triggers(&self) -> Result<Vec<TriggerView>> {
        self.json(self.request(Method::GET, &["triggers"])).await
    }

    pub async fn passed_over(&self) -> Result<Vec<PassedOver>> {
        self.json(self.request(Method::GET, &["passed-over"])).await
    }

    /// `verb` is `pause` or `resume`.
    pub async fn change_trigger(&self, name: &str, verb: &str) -> Result<TriggerView> {
        self.json(self.request(Method::POST, &["triggers", name, verb])).await
    }

    pub async fn fire_trigger(&self, name: &str, request: &FireTrigger) -> Result<Submitted> {
        self.json(self.request(Method::POST, &["triggers", name, "fire"]).json(request)).await
    }

    pub async fn remove_trigger(&self, name: &str) -> Result<TriggerView> {
        self.json(self.request(Method::DELETE, &["triggers", name])).await
    }
}
