//! Makes a `read` node's calls, and turns the replies into evidence.

use baton_proto::{
    Code, Failure, RunId,
    effect::{Arguments, Evidence, EvidenceItem, ReplyPage},
    plan::{Read, Template, Values},
    to_json,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    datahub::pages,
    failure::connector_failed,
    mcp::{MAX_REPLY_BYTES, ToolList},
    registry::Connector,
    session::ToolSession,
};

/// Baton's own read tool, which gives what `baton recover` does.
const RECOVER_TOOL: &str = "baton.recover";
const MAX_PAGES: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RecoverArguments {
    run: RunId,
    repo: Option<String>,
    target: String,
}

impl Connector {
    /// Makes no call unless every one is to a read tool. `on_item` is called with each item as it is made.
    pub(crate) async fn read(
        &self,
        read: &Read,
        values: Values<'_>,
        mut on_item: impl FnMut(&str, &EvidenceItem),
    ) -> Result<Evidence, Failure> {
        let in_call = |id: &str, failure: Failure| Failure::new(failure.code, format!("call {id}: {failure}"));
        let forge = self.capabilities.forge.as_ref();
        let mut server_tools = Vec::new();
        for (id, call) in read.calls.iter().filter(|(_, call)| call.tool != RECOVER_TOOL) {
            match forge {
                Some(forge) => {
                    forge.check_call(&call.tool, &filled(&call.args, values)).map_err(|why| in_call(id, why))?
                }
                None => server_tools.push(&*call.tool),
            }
        }
        let mut session = if server_tools.is_empty() { None } else { Some(self.tools()?.open().await?) };
        if let Some(session) = &mut session {
            self.check_reads(&session.tools().await?, &server_tools)?;
        }
        let mut evidence = Evidence::new(self.name().to_owned(), self.endpoint().to_owned(), self.is_fixture());
        let mut bytes_left = MAX_REPLY_BYTES;
        for (id, call) in &read.calls {
            let args = filled(&call.args, values);
            let item = match (&mut session, forge) {
                (Some(session), _) if call.tool != RECOVER_TOOL => {
                    self.item(session, &call.tool, args, &mut bytes_left).await
                }
                (_, Some(forge)) if call.tool != RECOVER_TOOL => {
                    let item = forge.call(&call.tool, args).await;
                    item.and_then(|item| self.count(&item.reply, &mut bytes_left).map(|()| item))
                }
                _ => self.recovered(args).await,
            };
            let item = item.map_err(|failure| in_call(id, failure))?;
            on_item(id, &item);
            evidence.items.insert(id.clone(), item);
        }
        if let Some(session) = session {
            session.close().await;
        }
        Ok(evidence)
    }

    fn count(&self, reply: &Value, bytes_left: &mut usize) -> Result<(), Failure> {
        let too_much = format!("the replies exceed {} MiB; ask for less", MAX_REPLY_BYTES >> 20);
        let left = bytes_left.checked_sub(to_json(reply).len());
        *bytes_left = left.ok_or_else(|| connector_failed(self.name(), too_much))?;
        Ok(())
    }

    async fn recovered(&self, args: Arguments) -> Result<EvidenceItem, Failure> {
        let RecoverArguments { run, repo, target } = serde_json::from_value(json!(args)).map_err(|error| {
            Failure::new(
                Code::Refused,
                format!("{RECOVER_TOOL} takes `run` and `target`, and may take `repo`: {error}"),
            )
        })?;
        let found = self.recover(&run, repo.as_deref(), &target).await?;
        let found =
            found.ok_or_else(|| connector_failed(self.name(), format!("{target:?} holds no record of run {run}")))?;
        let changed = found.records.iter().filter(|record| !record.in_target);
        let gaps = changed.map(|found| format!("the target no longer holds the note of node {}", found.record.node));
        let tool = RECOVER_TOOL.to_owned();
        let reply = json!(found);
        Ok(EvidenceItem { tool, args, gaps: gaps.collect(), subjects: Vec::new(), reply, pages: Vec::new() })
    }

    fn check_reads(&self, tools: &ToolList, wanted: &[&str]) -> Result<(), Failure> {
        let readers = tools.readers();
        let Some(name) = wanted.iter().find(|name| !readers.contains(name)) else { return Ok(()) };
        let connector = self.name();
        let message = if tools.has(name) {
            format!(
                "tool {name:?} of connector {connector} is not marked read-only by its server; if it only reads, the \
                 operator can list it in `read_tools`"
            )
        } else {
            format!("connector {connector} has no tool {name:?}; its read tools are {readers:?}")
        };
        Err(Failure::new(Code::Refused, message))
    }

    async fn item(
        &self,
        session: &mut ToolSession<'_>,
        tool: &str,
        args: Arguments,
        bytes_left: &mut usize,
    ) -> Result<EvidenceItem, Failure> {
        let catalogue = self.capabilities.catalogue.as_ref();
        let mut replies = Vec::<ReplyPage>::new();
        let mut scrubbed = false;
        let mut next = Some(args.clone());
        while let Some(asked) = next.take().filter(|_| replies.len() < MAX_PAGES) {
            let reply = session.call(tool, asked.clone()).await?;
            self.count(&reply.value, bytes_left)?;
            scrubbed |= reply.scrubbed;
            let page = ReplyPage { args: asked, reply: reply.value };
            next = catalogue.and_then(|_| pages::next(tool, &args, &page));
            replies.push(page);
        }
        let mut gaps = Vec::from_iter(scrubbed.then(|| "a secret was removed from the reply".to_owned()));
        let mut replies = replies.into_iter();
        let reply = replies.next().map(|first| first.reply).unwrap_or_default();
        let mut item =
            EvidenceItem { tool: tool.into(), args, gaps: vec![], subjects: vec![], reply, pages: replies.collect() };
        if let Some(catalogue) = catalogue {
            gaps.extend(pages::gaps(&item, catalogue.limit));
            item.subjects = pages::subjects(&item);
        } else {
            gaps.extend(says_more(&item.reply).or_else(|| says_more(&item.reply["structuredContent"])));
        }
        Ok(EvidenceItem { gaps, ..item })
    }
}

/// Looks for the usual names of a field that announces more results, as MCP defines no paging for tools.
pub(super) fn says_more(reply: &Value) -> Option<String> {
    const SIGNS: [&str; 7] =
        ["hasmore", "hasnextpage", "nextcursor", "nextpage", "nextpagetoken", "truncated", "incompleteresults"];
    let blank = [Value::Null, json!(false), json!(""), json!(0)];
    let holders = [reply, &reply["pagination"], &reply["pageInfo"], &reply["response_metadata"]];
    let mut fields = holders.into_iter().filter_map(Value::as_object).flatten();
    let (name, _) = fields
        .find(|(name, value)| SIGNS.contains(&&*name.to_lowercase().replace('_', "")) && !blank.contains(value))?;
    Some(format!("the reply says that there is more (`{name}`)"))
}

fn filled(args: &Arguments, values: Values<'_>) -> Arguments {
    fn fill(value: &Value, values: Values<'_>) -> Value {
        match value {
            Value::String(text) => Template(text.clone()).fill(values).into(),
            Value::Array(list) => list.iter().map(|value| fill(value, values)).collect(),
            Value::Object(fields) => filled(fields, values).into(),
            other => other.clone(),
        }
    }
    args.iter().map(|(name, value)| (name.clone(), fill(value, values))).collect()
}
