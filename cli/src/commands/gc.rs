//! `baton gc`.

use std::time::Duration;

use baton_proto::{
    Time,
    gc::{Collect, Collected, Reason},
    text,
};
use clap::Args;

use super::Context;
use crate::{
    client::Client,
    error::{Exit, Result},
    local::Home,
    output,
    session::StateAccess,
    show,
    source_origin::SourceOrigin,
};

#[derive(Args)]
pub struct Gc {
    /// Remove the runs that ended at least this long ago, such as 90d
    #[arg(long, value_name = "TIME", value_parser = retention)]
    older_than: Duration,
    /// Say what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn retention(text: &str) -> Result<Duration, &'static str> {
    let has_unit = text.ends_with(char::is_alphabetic);
    humantime::parse_duration(text).ok().filter(|_| has_unit).ok_or("give a time with its unit, such as 90d or 12h")
}

pub(super) async fn gc(cx: &mut Context, args: &Gc) -> Result<Exit> {
    let out = cx.out;
    let request = Collect { older_than_ms: Time(0).after(args.older_than).0, dry_run: args.dry_run };
    let mut may_have_begun = false;
    let collect = async |client: &Client| {
        let report = client.collect(&request).await;
        may_have_begun |= report.as_ref().is_err_and(|error| error.transient.is_some() && !error.was_not_sent());
        report
    };
    let settings = cx.settings()?;
    let is_full = |home: &&Home| {
        // Room that an earlier gc took from the reserve is not free.
        home.fill_reserve();
        home.check_writable().is_err_and(|fault| fault.is_full())
    };
    let full_home = settings.home().ok().filter(|_| settings.servers.is_empty()).filter(is_full).cloned();
    full_home.iter().for_each(Home::make_room);
    let report = async {
        let session = cx.session(StateAccess::Write).await?;
        if full_home.is_some() {
            session.waive_gc_grace();
        }
        session.call(collect).await
    };
    let mut report = report.await;
    if let Some(home) = &full_home {
        home.fill_reserve();
        if home.check_writable().is_err() {
            let advice = "the disk is still full; free some space on it by other means, or give a shorter --older-than";
            report = report.inspect(|_| output::warn(advice)).map_err(|error| error.hint(advice));
        }
    }
    if may_have_begun && !args.dry_run {
        output::warn("a try was turned away or broke off; the coordinator's log names any runs that it removed");
    }
    let report = report?;
    for run in report.runs.iter().filter(|_| !report.dry_run) {
        SourceOrigin::forget(cx.settings()?, run);
    }
    out.result(&report, || render(&report))?;
    Ok(if report.faults.is_empty() { Exit::Success } else { Exit::Failed })
}

fn render(report: &Collected) -> String {
    let verb = if report.dry_run { "Would remove" } else { "Removed" };
    let mut lines: Vec<String> = report.runs.iter().map(|run| format!("{verb} run {run}")).collect();
    lines.extend(report.kept.iter().map(|kept| match kept.reason {
        Reason::BeingRerun => format!("Run {} stays until its rerun ends", kept.run),
        Reason::NotAnchored => format!("Run {} stays until it is anchored", kept.run),
        Reason::ChildStays => {
            format!("Run {0} stays until its children can go; see `baton runs --parent {0}`", kept.run)
        }
    }));
    let runs = show::count(report.runs.len() as u64, "run");
    let blobs = show::count(report.blobs, "blob");
    lines.push(format!("{verb} {runs} and {blobs} of {}", show::count(report.bytes, "byte")));
    if report.recent_blobs > 0 {
        let blobs = show::count(report.recent_blobs, "unreferenced blob");
        lines.push(format!("Left for a later gc: {blobs}, used in the last hour or beside an attempt that still runs"));
    }
    if report.versioned {
        lines.push("The bucket keeps old versions; the space is free once its lifecycle rule expires them".to_owned());
    }
    lines.extend(report.faults.iter().map(|fault| format!("No blob may go: {}", text::line(fault))));
    lines.join("\n") + "\n"
}
