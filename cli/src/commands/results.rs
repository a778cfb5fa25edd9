//! `baton get RUN NODE results`: how each item of a `for_each` stands.

use std::io::{self, IsTerminal as _};

use baton_proto::{api::NodeStatus, run::ItemResult};

use super::{Context, contract::unreadable, names::FoundNode};
use crate::{
    error::{Error, Exit, Kind, Result},
    output,
    session::StateAccess,
    show::{self, filter::Colours, payload::Payload},
};

pub(super) async fn results(cx: &mut Context, FoundNode { run, node, detail }: &FoundNode) -> Result<Exit> {
    let lines = match &cx.bundle {
        Some(bundle) => {
            let state = &bundle.run.state;
            let none = || Error::new(Kind::NotFound, format!("node {node} has no `for_each`, so it has no results"));
            let each = state.find(node).filter(|&each| state.for_each(each).is_some()).ok_or_else(none)?;
            state.results_text(each).into_bytes()
        }
        None => cx.session(StateAccess::Read).await?.call(async |client| client.results(run, node).await).await?,
    };
    match detail.node.status {
        NodeStatus::Done if lines.is_empty() => output::note(format_args!("{node} has no items")),
        NodeStatus::Done => {}
        status if status.has_ended() => output::warn(&detail.why.message),
        _ => output::warn(format_args!("{node} has not ended, so these results are not final")),
    }
    if io::stdout().is_terminal() && !cx.out.json {
        let results = serde_json::Deserializer::from_slice(&lines).into_iter::<ItemResult>();
        let results = results.collect::<Result<Vec<_>, _>>().map_err(unreadable("the results"))?;
        cx.out.result(&results, || show::results::render(&results))?;
    } else {
        let mut payload = Payload::new(cx.out, Colours::Reveal);
        payload.put(&lines)?;
        payload.finish()?;
    }
    Ok(Exit::Success)
}
