//! `baton tests`: the tests of a node's latest check, failures first.

use baton_proto::{
    api::{TestPage, TestRemark, TestRow},
    report::TestStatus,
    text,
};
use clap::Args;
use console::Style;

use super::{
    Context,
    child_node::Reading,
    names::{FoundNode, NodeName},
};
use crate::{
    error::{Error, Exit, Kind, Result},
    session::StateAccess,
    show,
};

#[derive(Args)]
pub struct TestsArgs {
    #[command(flatten)]
    node: NodeName,
    /// List every test, and not only the first 200 that fail or have changed
    #[arg(long)]
    all: bool,
}

pub(super) async fn tests(cx: &mut Context, args: &TestsArgs) -> Result<Exit> {
    let found = args.node.find(cx).await?;
    let FoundNode { run, node, .. } = Reading::result("tests").node(cx, found).await?;
    let session = cx.session(StateAccess::Read).await?;
    let mut list = session.call(async |client| client.tests(&run, &node, 0).await).await?;
    if !args.all {
        list.tests.truncate(list.notable);
    }
    while args.all && list.tests.len() < list.total {
        let page = session.call(async |client| client.tests(&run, &node, list.tests.len()).await).await?;
        if (page.results, page.total) != (list.results, list.total) || page.tests.is_empty() {
            let message = format!("node {node} was checked anew while its tests were read");
            return Err(Error::new(Kind::Conflict, message).hint("ask again"));
        }
        list.tests.extend(page.tests);
    }
    cx.out.result(&list, || render(&list, &format!("baton tests {run} {} --all", show::word(&node))))?;
    Ok(Exit::Success)
}

fn render(list: &TestPage, all: &str) -> String {
    let mut lines: String = list.tests.iter().map(row).collect();
    let unlisted = list.total.saturating_sub(list.tests.len()) as u64;
    if unlisted > 0 {
        let tests = show::count(unlisted, if list.tests.is_empty() { "test" } else { "more test" });
        lines += &match list.notable.saturating_sub(list.tests.len()) {
            0 => format!("{tests} with no failure or change; see: {all}\n"),
            notable => format!("{tests}, of which {notable} fail or have changed; see: {all}\n"),
        };
    }
    lines.extend(list.problems.iter().map(|problem| format!("The check fails: {}\n", text::line(problem))));
    lines.extend(list.summary.iter().map(|summary| format!("{}\n", text::line(&summary.message))));
    lines
}

fn row(test: &TestRow) -> String {
    let status = match test.status {
        Some(TestStatus::Failed) => "failed",
        Some(TestStatus::Skipped) => "skipped",
        Some(TestStatus::Passed) => "passed",
        None if test.before.is_some() => "gone",
        None => "absent",
    };
    let look = match (test.status, test.remark) {
        _ if test.fault => Style::new().red().bold(),
        (Some(TestStatus::Passed), None | Some(TestRemark::Fixed | TestRemark::New)) => Style::new().green(),
        (Some(TestStatus::Skipped), None) => Style::new().dim(),
        _ => Style::new().yellow(),
    };
    let note = if test.note.is_empty() { String::new() } else { format!("  ({})", text::line(&test.note)) };
    let said = test.message.as_deref().map(show::quoted).unwrap_or_default();
    format!("{:7}  {}{note}\n{said}", look.apply_to(status), text::line(&test.id))
}
