//! Prints the console's addresses for runs and nodes.

use baton_proto::{NodeId, RunId, api::RunView};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{output, session::Session};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// How many waiting nodes get a link. The run's own page lists the rest.
const MAX_NODES: usize = 5;

/// A run's page. There is none if the console would end with this command, or with another process's run.
fn of_run(session: &Session, run: &RunId) -> Option<String> {
    let lasts = !session.is_local() || session.holder().is_some_and(|holder| holder.serves);
    lasts.then(|| format!("{}/console/runs/{run}", session.client().address()))
}

pub fn run(session: &Session, run: &RunId) {
    if let Some(link) = of_run(session, run) {
        output::note(format_args!("console: {link}"));
    }
}

pub fn node(session: &Session, run: &RunId, node: &NodeId) {
    if let Some(link) = of_run(session, run) {
        output::note(format_args!("console: {link}/nodes/{}", utf8_percent_encode(node.as_str(), RESERVED)));
    }
}

/// Prints links to the first nodes that wait for a person.
pub fn waiting(session: &Session, view: &RunView) {
    for (name, _) in view.nodes.iter().filter(|(_, node)| node.waiting.is_some()).take(MAX_NODES) {
        node(session, &view.summary.id, name);
    }
}
