//! Named tokens, of which only a public key is kept.

use baton_proto::{Time, TokenKey, TokenName, to_json, token::TokenView};

use super::{
    database::Store,
    error::{StoreError, bounded, decode, int},
};

type TokenRow = (String, Option<i64>, Option<String>);

fn view((about, revoked_at, revoked_by): TokenRow) -> Result<TokenView, StoreError> {
    let revoked_at = revoked_at.map(|at| Time(at.unsigned_abs()));
    Ok(TokenView { revoked_at, revoked_by, ..decode(serde_json::from_str(&about))? })
}

impl Store {
    /// Returns false if the name is taken, or ever was.
    pub async fn add_token(&self, key: TokenKey, token: &TokenView) -> Result<bool, StoreError> {
        let keys = self.keys().current();
        let about = to_json(token);
        bounded(async {
            let mut tx = self.begin_signed_by(&keys).await?;
            let sql = "INSERT INTO tokens (name, token_key, about, signature) VALUES ($1, $2, $3, $4) \
                       ON CONFLICT (name) DO NOTHING";
            let insert = sqlx::query(sql).bind(token.name.as_str()).bind(key.to_string()).bind(about.as_str());
            let is_new = insert.bind(keys.endorse(key, &about)).execute(&mut *tx).await?.rows_affected() == 1;
            tx.commit().await?;
            Ok::<_, StoreError>(is_new)
        })
        .await
    }

    /// Returns `None` if the token is unknown, revoked, or not as the coordinator wrote it. It may have expired.
    pub async fn unrevoked_token(&self, key: TokenKey) -> Result<Option<TokenView>, StoreError> {
        let find = sqlx::query_as("SELECT about, signature FROM tokens WHERE token_key = $1 AND revoked_at IS NULL");
        // Taken before the row, which may be from before a rotation that this coordinator follows meanwhile.
        let earlier = self.keys().current();
        let row: Option<(String, String)> = bounded(find.bind(key.to_string()).fetch_optional(&self.pool)).await?;
        let Some((about, signature)) = row else { return Ok(None) };
        if !earlier.has_endorsed(key, &about, &signature) {
            // A coordinator that has missed a rotation cannot tell, and must not say that the token is unknown.
            self.check_bound_key().await?;
            if !self.keys().current().has_endorsed(key, &about, &signature) {
                tracing::error!(%key, "a token in the database is not one that the coordinator wrote");
                return Ok(None);
            }
        }
        view((about, None, None)).map(Some)
    }

    pub async fn named_token(&self, name: &TokenName) -> Result<Option<TokenView>, StoreError> {
        let sql = "SELECT about, revoked_at, revoked_by FROM tokens WHERE name = $1";
        bounded(sqlx::query_as(sql).bind(name.as_str()).fetch_optional(&self.pool)).await?.map(view).transpose()
    }

    /// All tokens by name, including the revoked ones.
    pub async fn tokens(&self) -> Result<Vec<TokenView>, StoreError> {
        let all = sqlx::query_as("SELECT about, revoked_at, revoked_by FROM tokens ORDER BY name");
        bounded(all.fetch_all(&self.pool)).await?.into_iter().map(view).collect()
    }

    /// Revoking again changes nothing.
    pub async fn revoke_token(&self, name: &TokenName, by: &str, now: Time) -> Result<(), StoreError> {
        let sql = "UPDATE tokens SET revoked_at = $1, revoked_by = $2 WHERE name = $3 AND revoked_at IS NULL";
        bounded(sqlx::query(sql).bind(int(now.0)).bind(by).bind(name.as_str()).execute(&self.pool)).await.map(drop)
    }
}
