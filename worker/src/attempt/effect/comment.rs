//! Drafts a comment on an issue or a pull request.

use baton_proto::{
    Code, Failure,
    effect::{Contract, WriteScope, WriteStep},
    forge,
    plan::Template,
};

use super::forge_text;
use crate::{attempt::AttemptContext, connector::Connector};

pub(super) async fn draft(
    context: &AttemptContext,
    connector: &Connector,
    repo: Option<&str>,
    issue: String,
) -> Result<Contract, Failure> {
    let id = &context.task.id;
    let forge = connector.forge("comment", repo)?;
    connector.policy().allows_comments(connector.name())?;
    let number = forge::issue_number(&issue)?;
    if forge.issue(number).await?.is_locked {
        return Err(Failure::new(Code::Refused, format!("issue {number} is locked; unlock it, or comment elsewhere")));
    }
    let text = forge_text::body(context, &Template::default(), &super::account(context).await?).await?;
    let endpoint = connector.remote("comment", repo)?.endpoint();
    let scope = WriteScope { repo: repo.map(str::to_owned), endpoint, ..connector.scope(id, issue) };
    let steps = vec![WriteStep::comment(number, text)];
    Ok(Contract::new(scope, connector.policy(), steps, forge::marker(&id.run, &id.node), Vec::new()))
}
