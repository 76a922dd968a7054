//! Creates, lists and revokes named tokens.

use std::time::Duration;

use axum::extract::Path;
use axum::{Extension, Json};
use freshet_api::{CLUSTER, Caller, CreatedToken, NewToken, Token};
use freshet_data::Error;
use jiff::Timestamp;
use utoipa_axum::routes;

use super::{Key, Keyring, MOST, check_name, is_secret, teams};
use crate::refusal::{Answer, Refusal};
use crate::routes::Routes;
use crate::term::Term;

pub fn routes() -> Routes {
    Routes::new().admin(routes!(list_tokens)).admin(routes!(create_token)).admin(routes!(revoke_token))
}

/// The named tokens, also those that have expired.
#[utoipa::path(get, path = "/tokens", tag = "access", responses((status = OK, body = Vec<Token>)))]
async fn list_tokens(term: Term) -> Json<Vec<Token>> {
    Json(term.grants.tokens.get().0.values().map(|key| key.token.clone()).collect())
}

/// Makes a token. Only this answer holds its secret.
#[utoipa::path(
    post, path = "/tokens", tag = "access", request_body = NewToken, responses((status = OK, body = CreatedToken)),
)]
async fn create_token(
    term: Term,
    Extension(caller): Extension<Caller>,
    Json(NewToken { name, role, team, lifetime_ms }): Json<NewToken>,
) -> Answer<CreatedToken> {
    check_name(&name, "token")?;
    if name == CLUSTER || is_secret(&name) {
        return Err(Error::invalid("that name is reserved").with_hint("name the token after who will use it").into());
    }
    let created_at = Timestamp::now();
    let expiry = |lifetime: u64| {
        let at = created_at.checked_add(Duration::from_millis(lifetime)).ok().filter(|_| lifetime > 0);
        at.ok_or_else(|| Error::invalid("a token's lifetime must be more than zero, and end before the year 10000"))
    };
    let expires_at = lifetime_ms.map(expiry).transpose()?;
    let _turn = term.grants.turn.lock().await;
    team.iter().try_for_each(|team| teams::check_exists(&term, team))?;
    let token = Token { name, role, team, created_by: caller.name, created_at, expires_at };
    let (key, secret) = Key::generate(token.clone())?;
    let add = |Keyring(keys): &mut Keyring| {
        if keys.insert(token.name.clone(), key).is_some() {
            let error = Error::failed(format!("there is already a token named \"{}\"", token.name));
            return Err(error.with_hint("choose another name, or revoke that token first"));
        } else if keys.len() > MOST {
            return Err(Error::failed(format!("a cluster has at most {MOST} tokens")).with_hint("revoke some"));
        }
        Ok(())
    };
    term.grants.tokens.update(add).await?;
    Ok(Json(CreatedToken { token, secret }))
}

/// Revokes a token at once, and ends the streams that were opened with it. The jobs that it submitted run on.
#[utoipa::path(delete, path = "/tokens/{name}", tag = "access", responses((status = OK, body = Token)))]
async fn revoke_token(term: Term, Path(name): Path<String>) -> Answer<Token> {
    if let Some(key) = term.grants.tokens.update(|keyring| Ok(keyring.0.remove(&name))).await? {
        return Ok(Json(key.token));
    }
    Err(Refusal::not_found(match name.as_str() {
        CLUSTER => Error::failed("the cluster's own token cannot be revoked")
            .with_hint("restart the coordinators and workers with another FRESHET_TOKEN"),
        name if is_secret(name) => Error::failed("a token is revoked by its name, not by its secret"),
        name => Error::failed(format!("there is no token named {name:?}"))
            .suggest(name, term.grants.tokens.get().0.keys().map(String::as_str)),
    }))
}
