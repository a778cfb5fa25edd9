//! `baton export` and `verify`.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use baton_backends::{Anchors, cores, read_bundle};
use baton_proto::{
    api::{Anchor, RunStatus},
    text,
    verify::{CommitPrefix, Finding, LostChild, Report, Trust, Verifier, Withhold},
};
use clap::Args;
use console::style;
use serde_json::json;

use super::{Context, names::RunName, trust};
use crate::{
    bundle_download,
    error::{Error, Exit, Result},
    output,
    session::StateAccess,
    show,
};

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    run: RunName,
    /// The file to write, which appears only once it is whole; or `-` for stdout
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    /// Leave out the `source`, the `logs` or the `kept` paths; patches, and a check's reports and findings, still quote from them
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    withhold: Vec<Withhold>,
}

#[derive(Args)]
pub struct VerifyArgs {
    /// The bundle, or `-` for stdin
    file: PathBuf,
    /// A key to trust, as `baton key` prints it, or a file of keys; may be repeated [default: the local keys]
    #[arg(long)]
    key: Vec<String>,
    /// Also prove that this commit, by its id or at least 7 digits of it, is one that the run or a child was approved to push and did
    #[arg(long, value_name = "SHA")]
    commit: Option<CommitPrefix>,
    /// Also read the run's anchor from this bucket: https://HOST/BUCKET/PREFIX or s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    anchor: Option<String>,
    /// Accept a bundle that declares its source, its logs or its kept paths left out
    #[arg(long)]
    allow_withheld: bool,
}

pub(super) async fn export(cx: &mut Context, args: &Export) -> Result<Exit> {
    let out = cx.out;
    let path = &args.out;
    let to_stdout = args.out == Path::new("-");
    if to_stdout && (out.json || io::stdout().is_terminal()) {
        return Err(Error::input("a bundle is a tar, which suits neither a terminal nor --json").hint("name a file"));
    } else if !to_stdout && fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return Err(Error::input(format!("{} is not a file", path.display())).hint("name a file, or `-` for stdout"));
    }
    let run = args.run.find(cx).await?;
    let session = cx.session(StateAccess::Read).await?;
    let summary = session.call(async |client| client.summary(&run).await).await?;
    let status = summary.status;
    if !status.has_ended() {
        output::warn(format_args!("run {run} is still {status}, so the bundle may stop short of its end"));
    } else if matches!(summary.anchor, Some(Anchor::Pending { .. })) {
        output::warn(format_args!("run {run} is not anchored yet, so `verify --anchor` fails for now"));
    }
    if args.withhold.contains(&Withhold::Logs) {
        output::note(
            "without its logs, the bundle still has each check's reports, findings and outputs, a merge's blame, the \
             agents' missions and the error messages; those can name tests and quote what they printed",
        );
    }
    if to_stdout {
        bundle_download::download(session, &run, &args.withhold, &mut io::stdout()).await?;
        return Ok(Exit::Success);
    }
    let failed = || Error::io(format!("write {}", path.display()));
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new().prefix(".baton-export-").tempfile_in(folder).map_err(failed())?;
    let size = bundle_download::download(session, &run, &args.withhold, draft.as_file_mut()).await?;
    draft.as_file().sync_all().and_then(|()| Ok(draft.persist(path)?)).map_err(failed())?;

    let shown = path.display().to_string();
    let word = text::line(&shlex::try_quote(&shown).unwrap_or_default());
    let key = if session.is_local() { "" } else { " --key \"$(baton key --all)\"" };
    let allow = if args.withhold.is_empty() { "" } else { " --allow-withheld" };
    let anchor = match &summary.anchor {
        Some(Anchor::Anchored { url, .. }) => {
            format!(" --anchor {}", text::line(&shlex::try_quote(url).unwrap_or_default()))
        }
        _ => String::new(),
    };
    let render = || format!("Wrote {word} ({size} bytes). Next: baton verify {word}{key}{allow}{anchor}\n");
    out.result(&json!({"id": run, "path": shown, "size": size}), render)?;
    Ok(Exit::Success)
}

pub(super) async fn verify(cx: &mut Context, args: &VerifyArgs) -> Result<Exit> {
    let trusted = trust::trusted(cx, &args.key)?;
    let unreadable = || Error::io(format!("read {}", args.file.display()));
    let anchors = match &args.anchor {
        Some(url) => Some(Anchors::open(url, &cx.settings()?.s3_client).await?),
        None => None,
    };
    let verifier = Verifier::trusting(Trust::Keys(trusted)).requiring(args.commit.clone());
    let verifier = verifier.allowing_withheld(args.allow_withheld).expecting_anchor(anchors.is_some());
    let read = if args.file == Path::new("-") {
        read_bundle(io::stdin().lock(), verifier, cores())
    } else {
        File::open(&args.file).and_then(|file| read_bundle(file, verifier, cores()))
    };
    let mut verifier = read.map_err(unreadable())?;
    if let Some((anchors, run)) = anchors.zip(verifier.signed_run().cloned()) {
        verifier.anchor(anchors.history(&run).await?);
    }
    let report = verifier.finish().map_err(Error::input)?;
    cx.out.result(&report, || render(&report))?;
    if cx.out.json {
        warnings(&report).iter().for_each(output::warn);
    }
    trust::advise_on_unknown_key(&args.key, &report);
    Ok(if report.intact { Exit::Success } else { Exit::Failed })
}

/// What an intact bundle does not prove.
fn warnings(report: &Report) -> Vec<String> {
    let outcome = match report.status {
        None | Some(RunStatus::Succeeded) => None,
        Some(status) if report.complete => Some(format!("THE RUN DID NOT SUCCEED: its status is {status}")),
        Some(status) => {
            Some(format!("INCOMPLETE: the log stops while the run is {status}, and says nothing of its end"))
        }
    };
    let fixture =
        report.fixture.then(|| "FIXTURE: some results came from a connector or a worker that only pretends".to_owned());
    let withheld = report.withheld.iter().map(|kind| format!("WITHHELD: the bundle leaves out the {}", kind.noun()));
    let caveats = report.caveats.iter().map(|caveat| text::line(&format!("CAVEAT {caveat}")));
    let lost = report.children.as_ref().map(|children| &children.lost).filter(|lost| !lost.is_empty()).map(|lost| {
        let named = text::some_of(lost.iter().map(|LostChild { run, node, .. }| format!("{node} (run {run})")));
        text::line(&format!("CHILD LOST: the bundle has no log of {named}, so nobody can tell what was done there"))
    });
    caveats.chain(withheld).chain(lost).chain(outcome).chain(fixture).collect()
}

fn render(report: &Report) -> String {
    let row = |(name, finding): (&str, &Finding)| {
        let mark = match finding.ok {
            Some(true) => style("ok").green(),
            Some(false) => style("FAILED").red().bold(),
            None => style("-").dim(),
        };
        [name.to_owned(), mark.to_string(), finding.checked.to_string(), text::line(&finding.detail)]
    };
    let mut lines = show::table("  ", &report.checks.named().into_iter().map(row).collect::<Vec<_>>());
    for (node, approver) in &report.approvals {
        lines += &format!("  The write of {} was approved by {approver}\n", text::line(node.as_str()));
    }
    let mut approvers = BTreeMap::<String, u64>::new();
    for approver in report.children.iter().flat_map(|children| children.approvals.values().flat_map(BTreeMap::values)) {
        *approvers.entry(approver.to_string()).or_default() += 1;
    }
    for (approver, writes) in approvers {
        lines += &format!("  In the children, {approver} approved {}\n", show::count(writes, "write"));
    }
    if let Some(parent) = &report.parent {
        let node = text::line(parent.node.as_str());
        lines += &format!("  This is the child that node {node} of run {} started\n", parent.run);
    }
    lines += &match (&report.run, report.status) {
        (Some(run), Some(status)) if report.intact => {
            let tier = baton_proto::to_json(&report.tier).replace('"', "");
            let caveats = match report.caveats.len() {
                0 => String::new(),
                count => format!(" with {}", show::count(count as u64, "caveat")),
            };
            let events = show::count(report.size, "event");
            let children = report.children.as_ref().map(|children| show::count(children.count, "child run"));
            let children = children.map(|children| format!(", and {children}")).unwrap_or_default();
            format!("\nIntact ({tier}): run {run}, {status}{caveats}, {events}{children}\n")
        }
        _ if report.checks.named().iter().all(|(name, finding)| *name == "commit" || finding.ok != Some(false)) => {
            format!("\n{}\n", style("NOT PROVED: the bundle is unchanged, and does not prove that commit").red().bold())
        }
        _ if report.checks.only_lack_a_key() => {
            let verdict = "UNKNOWN KEY: believe nothing in this bundle until a key that you trust verifies it";
            format!("\n{}\n", style(verdict).red().bold())
        }
        _ => format!("\n{}\n", style("NOT INTACT: believe nothing in this bundle").red().bold()),
    };
    lines.extend(warnings(report).into_iter().map(|warning| format!("{}\n", style(warning).yellow().bold())));
    lines
}

#[cfg(test)]
mod tests {
    use baton_backends::verify_bundle;
    use baton_proto::{Caveat, CaveatCode, log::LogSigner};

    use super::*;

    #[test]
    fn an_intact_bundle_of_a_run_that_did_not_succeed_or_has_caveats_says_so_last() {
        let key = LogSigner::generate([1; 32]).parse::<LogSigner>().unwrap().key().clone();
        let broken = verify_bundle(io::empty(), key, None).unwrap();
        let last_line =
            |report: &Report| console::strip_ansi_codes(render(report).lines().last().unwrap()).into_owned();
        assert!(last_line(&broken).starts_with("NOT INTACT"));
        for (status, said) in [
            (RunStatus::Succeeded, "Intact"),
            (RunStatus::Failed, "THE RUN DID NOT"),
            (RunStatus::Waiting, "INCOMPLETE"),
        ] {
            let run = "r".parse().ok();
            let complete = status.has_ended();
            let report = Report { intact: true, run, status: Some(status), complete, ..broken.clone() };
            assert!(last_line(&report).starts_with(said), "{status}");
        }
        let caveats = vec![Caveat { code: CaveatCode::NoCheck, node: None, message: "none ran".into() }];
        let status = Some(RunStatus::Succeeded);
        let weak = Report { intact: true, run: "r".parse().ok(), status, complete: true, caveats, ..broken };
        assert!(render(&weak).contains("succeeded with 1 caveat,"));
        assert_eq!(last_line(&weak), "CAVEAT no_check: none ran");
    }
}
