//! Reads a waiting node's contract, for the commands that decide on it.

use baton_proto::{Blob, effect::Contract};

use super::{Context, names::FoundNode, products::download};
use crate::{
    error::{Error, Result},
    session::StateAccess,
};

/// Refuses to go on if this process is about to do the write and cannot, which would spend the contract for nothing.
pub(super) async fn check_connector(cx: &mut Context, found: &FoundNode) -> Result<()> {
    let Some(offer) = &found.detail.offer else { return Ok(()) };
    if !writes_here(cx).await? {
        return Ok(());
    }
    let name = contract(cx, offer.contract).await?.connector;
    check_usable(cx, &name)
}

/// Whether this very process would do an approved write.
pub(super) async fn writes_here(cx: &mut Context) -> Result<bool> {
    let session = cx.session(StateAccess::Read).await?;
    Ok(session.is_local() && session.holder().is_none())
}

pub(super) fn check_usable(cx: &mut Context, name: &str) -> Result<()> {
    let connector = cx.settings()?.connectors.get(name).ok_or_else(|| {
        Error::settings(format!("these settings have no connector {name}, and this process would have to use it"))
            .hint("pass the --config that the run had")
    })?;
    connector.check_secrets().map_err(Error::settings)
}

pub(super) async fn fetch(cx: &mut Context, blob: Blob) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    download(cx.session(StateAccess::Read).await?, blob, &mut bytes).await.map(|()| bytes)
}

pub(super) async fn contract(cx: &mut Context, blob: Blob) -> Result<Contract> {
    Contract::parse(&fetch(cx, blob).await?).map_err(unreadable("the contract"))
}

pub(super) fn unreadable<E: std::fmt::Display>(what: &str) -> impl FnOnce(E) -> Error {
    move |cause| Error::input(format!("{what} cannot be shown: {cause}"))
}
