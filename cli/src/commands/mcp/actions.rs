//! What each tool does.

use std::{collections::HashSet, io, path::PathBuf, str::FromStr};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use baton_plan::Options;
use baton_proto::{
    BadId, NodeId, RunId,
    api::{Decision, NodeDetail, Verb},
    plan::Template,
};
use serde_json::{Value, json};

use super::tools::{AgentArguments, PageArguments, PlanArguments, ProductArguments, RunArguments, ToolRequest};
use crate::{
    commands::{
        Context,
        products::download,
        run::{check_on_this_machine, submit},
    },
    error::{Error, Kind, Result},
    plan_file::{DEFAULT_FILE_NAME, PlanFile, PlanUse},
    session::StateAccess,
};

const NODES_PER_PAGE: usize = 100;
const FILES_PER_PAGE: usize = 200;
const BYTES_PER_PAGE: usize = 64 << 10;

pub struct ToolRunner<'a> {
    cx: &'a mut Context,
    /// The runs that these tools started. In local mode, this process resumes them if their holder exits.
    started: HashSet<RunId>,
}

fn id<T: FromStr<Err = BadId>>(text: &str) -> Result<T> {
    text.parse().map_err(Error::input)
}

impl<'a> ToolRunner<'a> {
    pub fn new(cx: &'a mut Context) -> Self {
        Self { cx, started: HashSet::new() }
    }

    pub async fn execute(&mut self, request: ToolRequest) -> Result<Value> {
        match request {
            ToolRequest::ValidatePlan(plan) => {
                let file = load(&plan, PlanUse::Validate)?;
                let warnings = check_on_this_machine(self.cx, &file).await?;
                Ok(json!({"valid": true, "nodes": file.parsed.plan.nodes.len(), "warnings": warnings}))
            }
            ToolRequest::SubmitPlan(plan) => self.submit(plan).await,
            ToolRequest::StartAgent(agent) => self.submit(one_node(*agent)?).await,
            ToolRequest::GetRun(run) => self.run(&run).await,
            ToolRequest::GetNode(node) => Ok(json!(self.node(&node.run, &node.node).await?)),
            ToolRequest::GetTests(page) => self.tests(&page).await,
            ToolRequest::GetApprovalSummary(page) => self.approval(&page).await,
            ToolRequest::StartFix(fix) => {
                let run = id(&fix.run)?;
                let node = id(&fix.node)?;
                let decision = Decision { message: fix.message, digest: None };
                let session = self.cx.session(StateAccess::Work).await?;
                // Only `resume` may be repeated: a second decision could start a second round.
                session.call(async |client| client.resume(&run).await).await?;
                let summary = session.client().decide(&run, &node, Verb::Fix, &decision).await?;
                self.started.insert(run);
                Ok(json!(summary))
            }
            ToolRequest::ReadProduct(product) => self.read(&product).await,
            ToolRequest::CancelRun(cancel) => {
                let run = id(&cancel.run)?;
                let session = self.cx.session(StateAccess::Work).await?;
                Ok(json!(session.call(async |client| client.cancel(&run).await).await?))
            }
        }
    }

    async fn submit(&mut self, plan: PlanArguments) -> Result<Value> {
        let file = load(&plan, PlanUse::Run)?;
        let mut warnings = file.parsed.warnings.clone();
        let given = (plan.params, plan.image);
        let submitted = submit(self.cx, file, given, Default::default(), None, StateAccess::Work).await?;
        warnings.extend(submitted.warnings);
        let run = submitted.id;
        self.started.insert(run.clone());
        Ok(json!({"run": run, "warnings": warnings}))
    }

    async fn run(&mut self, asked: &RunArguments) -> Result<Value> {
        let run = id(&asked.run)?;
        let session = self.cx.session(StateAccess::Read).await?;
        if session.is_local() && self.started.contains(&run) {
            session.call(async |client| client.resume(&run).await).await?;
        }
        let mut view = session.call(async |client| client.run(&run).await).await?;
        let next = Some(asked.offset.saturating_add(NODES_PER_PAGE)).filter(|next| *next < view.nodes.len());
        view.nodes = view.nodes.into_iter().skip(asked.offset).take(NODES_PER_PAGE).collect();
        let mut page = json!(view);
        page["standing"] = json!(view.summary.standing());
        page["next_offset"] = json!(next);
        Ok(page)
    }

    async fn tests(&mut self, asked: &PageArguments) -> Result<Value> {
        let (run, node): (RunId, NodeId) = (id(&asked.run)?, id(&asked.node)?);
        let session = self.cx.session(StateAccess::Read).await?;
        let tests = session.call(async |client| client.tests(&run, &node, asked.offset).await).await?;
        let mut page = json!(tests);
        page["next_offset"] =
            json!(Some(asked.offset.saturating_add(tests.tests.len())).filter(|&next| next < tests.total));
        Ok(page)
    }

    /// A page ends with the file whose diff fills it.
    async fn approval(&mut self, asked: &PageArguments) -> Result<Value> {
        let (run, node): (RunId, NodeId) = (id(&asked.run)?, id(&asked.node)?);
        let session = self.cx.session(StateAccess::Read).await?;
        let mut approval = session.call(async |client| client.approval(&run, &node).await).await?;
        let mut next = None;
        if let Some(change) = approval.push.as_mut().and_then(|push| push.change.as_mut()) {
            let all = change.files.len();
            let mut bytes = 0;
            let rest = std::mem::take(&mut change.files).into_iter().skip(asked.offset).take(FILES_PER_PAGE);
            let page = rest.take_while(|file| {
                let has_room = bytes < BYTES_PER_PAGE;
                bytes += file.diff.len();
                has_room
            });
            change.files = page.collect();
            next = Some(asked.offset.saturating_add(change.files.len())).filter(|&next| next < all);
        }
        let mut page = json!(approval);
        page["next_offset"] = json!(next);
        Ok(page)
    }

    async fn node(&mut self, run: &str, node: &str) -> Result<NodeDetail> {
        let (run, node): (RunId, NodeId) = (id(run)?, id(node)?);
        self.cx.session(StateAccess::Read).await?.call(async |client| client.node(&run, &node).await).await
    }

    /// The whole blob is read each time, so that no part is given before its digest has matched.
    async fn read(&mut self, asked: &ProductArguments) -> Result<Value> {
        let detail = self.node(&asked.run, &asked.node).await?;
        let Some(&blob) = detail.products.get(&asked.product) else {
            let none = Error::new(Kind::NotFound, format!("{} has sealed no {:?}", asked.node, asked.product));
            return Err(none.hint("get_node lists its products"));
        };
        let mut page = PageWriter { skip: asked.offset, bytes: Vec::new() };
        download(self.cx.session(StateAccess::Read).await?, blob, &mut page).await?;
        let is_cut = asked.offset.saturating_add(page.bytes.len() as u64) < blob.size;
        if let Err(error) = std::str::from_utf8(&page.bytes)
            && is_cut
            && error.error_len().is_none()
        {
            page.bytes.truncate(error.valid_up_to());
        }
        let next = is_cut.then(|| asked.offset + page.bytes.len() as u64);
        let status = detail.node.status;
        let fixture = detail.node.fixture;
        let mut answer = json!({"digest": blob.digest, "size": blob.size, "next_offset": next, "node_status": status, "fixture": fixture});
        match String::from_utf8(page.bytes) {
            Ok(text) => answer["text"] = json!(text),
            Err(error) => answer["base64"] = json!(BASE64_STANDARD.encode(error.as_bytes())),
        }
        Ok(answer)
    }
}

fn load(plan: &PlanArguments, purpose: PlanUse) -> Result<PlanFile> {
    let allow_missing_params = purpose == PlanUse::Validate;
    let options =
        Options { params: plan.params.clone(), image: plan.image.clone(), allow_missing_params, ..Options::default() };
    match (&plan.text, &plan.path) {
        (Some(text), folder) => PlanFile::parse(
            folder.clone().unwrap_or_else(|| PathBuf::from(".")).join(DEFAULT_FILE_NAME),
            text.as_bytes(),
            options,
        ),
        (None, Some(path)) => PlanFile::load(path, options),
        (None, None) => Err(Error::input("give the plan's `path`, or its `text`")),
    }
}

fn one_node(mut asked: AgentArguments) -> Result<PlanArguments> {
    asked.prompt = Template::literal(&asked.prompt).0;
    let mut node = json!(asked);
    node["agent"] = json!("agent");
    let mut plan =
        json!({"version": 1, "name": asked.role, "agents": {"agent": asked.agent}, "nodes": {"agent": node}});
    match (asked.source, asked.repository) {
        (Some(_), Some(_)) => return Err(Error::input("give one of `source` and `repository`")),
        (Some(folder), None) => plan["source"] = json!(folder),
        (None, Some(repository)) => plan["source"] = json!(repository),
        (None, None) => {}
    }
    Ok(PlanArguments { path: None, text: Some(format!("{plan:#}")), params: Default::default(), image: None })
}

/// Keeps one page of all that is written to it.
struct PageWriter {
    skip: u64,
    bytes: Vec<u8>,
}

impl io::Write for PageWriter {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        let skipped = self.skip.min(chunk.len() as u64);
        self.skip -= skipped;
        let room = BYTES_PER_PAGE - self.bytes.len();
        self.bytes.extend(chunk[skipped as usize..].iter().take(room));
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
