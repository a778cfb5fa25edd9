//! `baton token create`, `list` and `revoke`.

use baton_proto::{
    Pool, TokenName, text,
    token::{NewToken, Scope, TokenView},
};
use clap::{ArgGroup, Subcommand};

use super::Context;
use crate::{
    error::{Exit, Kind, Result},
    output,
    session::StateAccess,
    show,
};

#[derive(Subcommand)]
pub enum Token {
    /// Create a token, and print it this once
    #[command(group = ArgGroup::new("rights").required(true))]
    Create {
        /// What logs will call its holder. A name is never used twice
        name: TokenName,
        /// What it may do in the API: read, submit, approve or admin; repeat it for more
        #[arg(long, group = "rights", value_delimiter = ',', value_parser = scope)]
        scope: Vec<Scope>,
        /// A pool that it enrols workers for, in place of any scope; repeat it for more
        #[arg(long, group = "rights", value_delimiter = ',')]
        pool: Vec<Pool>,
    },
    /// List every token, the revoked ones too
    List,
    /// Revoke a token at once and for good
    Revoke {
        /// The name that it was created with
        name: TokenName,
    },
}

fn scope(text: &str) -> Result<Scope, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "use read, submit, approve or admin")
}

pub(super) async fn token(cx: &mut Context, command: Token) -> Result<Exit> {
    let out = cx.out;
    match command {
        Token::Create { name, scope, pool } => {
            let new = NewToken { name, scopes: scope.into_iter().collect(), pools: pool.into_iter().collect() };
            let created =
                cx.session(StateAccess::Write).await?.call(async |client| client.create_token(&new).await).await?;
            out.result(&created, || text::line(&created.token) + "\n")?;
            let variable = if new.pools.is_empty() { "BATON_TOKEN" } else { "BATON_WORKER__TOKEN" };
            output::note(format_args!("its holder sets {variable} to this; it cannot be shown again"));
        }
        Token::List => {
            let tokens = match cx.session(StateAccess::Read).await {
                // There is no local state yet.
                Err(error) if error.kind == Kind::NotFound => Vec::new(),
                session => session?.call(async |client| client.tokens().await).await?,
            };
            let heading = ["NAME", "MAY", "CREATED", "REVOKED"].map(str::to_owned);
            let rows: Vec<_> = [heading].into_iter().chain(tokens.iter().map(row)).collect();
            out.result(&tokens, || show::table("", &rows))?;
        }
        Token::Revoke { name } => {
            let revoked =
                cx.session(StateAccess::Write).await?.call(async |client| client.revoke_token(&name).await).await?;
            out.result(&revoked, || format!("The token {name} is revoked\n"))?;
        }
    }
    Ok(Exit::Success)
}

fn row(token: &TokenView) -> [String; 4] {
    let pools = token.pools.iter().map(|pool| format!("work in {pool}"));
    let rights: Vec<String> = token.scopes.iter().map(Scope::to_string).chain(pools).collect();
    let act = |at, by: &str| format!("{at} by {}", text::line(by));
    let revoked = token.revoked_at.zip(token.revoked_by.as_deref()).map(|(at, by)| act(at, by));
    [token.name.to_string(), rights.join(", "), act(token.created_at, &token.created_by), revoked.unwrap_or_default()]
}
