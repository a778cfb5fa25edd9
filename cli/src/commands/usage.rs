//! `baton usage`.

use baton_backends::now;
use baton_proto::{
    RunId, Usage,
    api::{BadSince, Since, UsageKey, UsageReport, UsageTotal},
    text,
};
use clap::Args;

use super::Context;
use crate::{
    error::{Error, Exit, Kind, Result},
    output,
    session::StateAccess,
    show,
};

#[derive(Args)]
pub struct UsageArgs {
    /// Count the attempts that ended in this time, such as 12h, or since this date in UTC, such as 2026-01-31
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = period)]
    since: String,
    /// Group by model, plan or label:KEY
    #[arg(long, value_name = "GROUP", default_value = "model")]
    by: UsageKey,
}

/// The text goes to the coordinator as it is, since its clock gave the attempts their times.
fn period(text: &str) -> Result<String, BadSince> {
    text.parse::<Since>().map(|_| text.to_owned())
}

pub(super) async fn usage(cx: &mut Context, UsageArgs { since, by }: &UsageArgs) -> Result<Exit> {
    let out = cx.out;
    let report = match cx.session(StateAccess::Read).await {
        // There is no local state yet.
        Err(error) if error.kind == Kind::NotFound => UsageReport {
            since: since.parse::<Since>().map_err(|bad| Error::input(bad.to_string()))?.start(now()),
            until: now(),
            by: by.to_string(),
            total: UsageTotal { cost_known: true, ..UsageTotal::default() },
            groups: Vec::new(),
            running_runs: 0,
            unreadable_runs: Vec::new(),
        },
        session => session?.call(async |client| client.usage(since, by).await).await?,
    };
    out.result(&report, || listing(&report, by))?;
    gaps(&report).into_iter().for_each(output::note);
    Ok(Exit::Success)
}

fn listing(report: &UsageReport, by: &UsageKey) -> String {
    if report.groups.is_empty() {
        return format!("No model was used since {}.\n", report.since);
    }
    let (title, no_key) = match by {
        UsageKey::Model => ("MODEL".to_owned(), "(unknown)"),
        UsageKey::Plan => ("PLAN".to_owned(), "(unknown)"),
        UsageKey::Label(key) => (text::line(&key.to_uppercase()), "(no such label)"),
    };
    let heading =
        [title.as_str(), "RUNS", "REQUESTS", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "TOKENS", "COST"];
    let mut rows = vec![heading.map(str::to_owned)];
    rows.extend(report.groups.iter().map(|group| row(group.key.as_deref().unwrap_or(no_key), &group.total)));
    rows.push(row("Total", &report.total));
    format!("Since {}\n{}", report.since, show::table("", &rows))
}

fn row(name: &str, total: &UsageTotal) -> [String; 9] {
    let Usage { requests, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, micro_usd, .. } =
        total.usage;
    [
        text::line(name),
        total.runs.to_string(),
        requests.to_string(),
        input_tokens.to_string(),
        output_tokens.to_string(),
        cache_read_tokens.to_string(),
        cache_write_tokens.to_string(),
        total.tokens.to_string(),
        match (total.cost_known, micro_usd) {
            (true, _) => show::dollars(micro_usd),
            (false, 0) => "unknown".to_owned(),
            (false, _) => format!("{} + unknown", show::dollars(micro_usd)),
        },
    ]
}

/// What the totals leave out.
fn gaps(UsageReport { total, running_runs, unreadable_runs, .. }: &UsageReport) -> Vec<String> {
    let unreadable = text::some_of(unreadable_runs.iter().map(RunId::to_string));
    let gaps = [
        (total.usage.unpriced_requests, "request", "no price, so the cost is unknown; `gateway.prices` sets prices"),
        (total.lost_attempts, "lost attempt", "no tokens or cost are known"),
        (*running_runs, "running run", "an attempt counts only once it has ended"),
        (unreadable_runs.len() as u64, "unreadable run", &format!("the totals may lack a part of {unreadable}")),
    ];
    let present = gaps.into_iter().filter(|(number, ..)| *number > 0);
    present.map(|(number, noun, effect)| format!("{}: {effect}", show::count(number, noun))).collect()
}
