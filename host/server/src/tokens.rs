use axum::Json;
use axum::extract::Path;
use hostler_model::agent::hash;
use hostler_model::api::{CreateToken, CreatedToken, Problem, Token, TokenPage, TokenQuery};
use hostler_model::text::some_of;
use hostler_model::{Invalid, invalid, pool};
use jiff::Timestamp;
use uuid::Uuid;

use crate::access::OWN_TOKEN;
use crate::problem::{Body, Parameters, Refusal, Reply};
use crate::{Api, pools, views};

const MAX_LIMITS: usize = 100;

/// 244 random bits, behind a prefix that a scanner for leaks can look for.
pub fn new_secret() -> String {
    format!("hostler_{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

/// A machine's token has a space in its name, so none of these can be taken for one.
fn token_name(text: &str) -> Result<String, Invalid> {
    let name = text.trim().to_lowercase();
    let plain =
        name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.@".contains(letter));
    if !plain || name.len() > 64 || !name.starts_with(|one: char| one.is_ascii_alphanumeric()) {
        return Err(invalid!("a token's name is up to 64 letters, digits, `-`, `_`, `.` and `@`"));
    }
    if name == OWN_TOKEN {
        return Err(invalid!(
            "`{name}` is the server's own token; to change it, delete client.toml and restart"
        ));
    }
    Ok(name)
}

fn words(token: &Token) -> String {
    let mut words = format!("role {}", token.role);
    for (what, names) in [("environments", &token.environments), ("pools", &token.pools)] {
        words.extend((!names.is_empty()).then(|| format!("; {what} {}", some_of(names, 10))));
    }
    words.extend(token.expires_at.map(|end| format!("; until {end:.0}")));
    words
}

/// A page of tokens, in order of name. The server's own is not among them.
#[utoipa::path(get, path = "/v1/tokens", operation_id = "list_tokens", params(TokenQuery),
    responses((status = OK, body = TokenPage), (status = "default", body = Problem)))]
pub async fn list(api: Api, Parameters(query): Parameters<TokenQuery>) -> Reply<TokenPage> {
    let (size, after) = (views::page_size(query.limit, 1000)?, query.after.unwrap_or_default());
    let mut tokens = api.store.read().await?.tokens(&after, size + 1).await?;
    let next = views::cut(&mut tokens, size).map(|last| last.name.clone());
    Ok(Json(TokenPage { tokens, next }))
}

/// Makes a token. Its secret is in this answer alone.
#[utoipa::path(post, path = "/v1/tokens", operation_id = "create_token", request_body = CreateToken,
    responses((status = OK, body = CreatedToken), (status = "default", body = Problem)))]
pub async fn create(api: Api, Body(request): Body<CreateToken>) -> Reply<CreatedToken> {
    let CreateToken { name, role, environments, pools, ttl } = request;
    let (name, deployment) = (token_name(&name)?, api.host.deployment().await);
    if environments.len().max(pools.len()) > MAX_LIMITS {
        return Err(invalid!("a token names at most {MAX_LIMITS} environments, and pools").into());
    }
    for name in &environments {
        deployment.environment(Some(name))?;
    }
    for name in &pools {
        pool::check_name(name)?;
        // With no environment to make it in, a pool that does not exist is a mistake.
        if environments.is_empty() {
            pools::find(&api, &mut api.store.read().await?, name).await?;
        }
    }
    let (token, created_at) = (new_secret(), Timestamp::now());
    let expires_at = ttl.map(|ttl| ttl.after(created_at));
    let about = Token { name, role, environments, pools, created_at, expires_at };
    api.store.create_token(&about, &hash(&token), &words(&about)).await?;
    Ok(Json(CreatedToken { about, token }))
}

/// Ends a token at once, on every server, along with its open streams.
#[utoipa::path(post, path = "/v1/tokens/{name}/revoke", operation_id = "revoke_token",
    params(("name" = String, Path)),
    responses((status = OK, body = Token), (status = "default", body = Problem)))]
pub async fn revoke(api: Api, Path(name): Path<String>) -> Reply<Token> {
    let unknown =
        || Refusal::not_found(format!("no token `{name}`; `hostler token list` shows them"));
    api.store.revoke_token(&token_name(&name)?).await?.map(Json).ok_or_else(unknown)
}
