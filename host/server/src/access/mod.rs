//! Who is calling, and whether they may.

mod limits;
mod reach;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use hostler_model::agent::hash;
use hostler_model::api::{Token, TokenRole};
use jiff::Timestamp;
use subtle::ConstantTimeEq;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::SecurityRequirement;

pub use limits::{Limits, Peer};
pub use reach::Reach;

use crate::problem::Refusal;
use crate::{Api, agents};

/// What events call the token in client.toml.
pub const OWN_TOKEN: &str = "server";

#[derive(Clone, Copy)]
pub enum Access {
    Anyone,
    /// A launch's secret.
    Launch,
    /// A machine's own token.
    Machine,
    /// A token with at least this role and this breadth.
    Token(TokenRole, Breadth),
}

/// What a token is limited to, the narrowest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breadth {
    Pools,
    Environments,
    Everything,
}

impl Access {
    pub fn most_body_bytes(self) -> usize {
        match self {
            Self::Token(TokenRole::Operate | TokenRole::Admin, _) => 32 << 20,
            Self::Token(TokenRole::Read, _) => 1 << 20,
            Self::Anyone | Self::Launch | Self::Machine => 64 << 10,
        }
    }

    pub fn describe(self, operation: &mut Operation) {
        let (who, limits): (_, &[&str]) = match self {
            Self::Anyone => ("anyone".into(), &[]),
            Self::Launch => ("launch".into(), &[]),
            Self::Machine => ("machine".into(), &[]),
            Self::Token(role, Breadth::Pools) => (role.to_string(), &["environments", "pools"]),
            Self::Token(role, Breadth::Environments) => (role.to_string(), &["environments"]),
            Self::Token(role, Breadth::Everything) => (role.to_string(), &[]),
        };
        let extensions = operation.extensions.get_or_insert_default();
        extensions.insert("x-access".into(), who.into());
        extensions.insert("x-limits".into(), limits.into());
        let bearer = SecurityRequirement::new("token", [""; 0]);
        operation.security =
            Some(Vec::from_iter((!matches!(self, Self::Anyone)).then_some(bearer)));
    }

    fn unknown(self) -> Refusal {
        match self {
            Self::Launch | Self::Machine => agents::refused(),
            _ => Refusal::unauthorized(
                "the token is missing or wrong, or was revoked; the server's own is in client.toml \
                 in its home folder",
            ),
        }
    }
}

/// The holder of a good token, and what it reaches.
#[derive(Default)]
pub struct Caller {
    pub hash: String,
    /// None for the server's own.
    pub token: Option<Token>,
    pub reach: Reach,
}

impl Caller {
    fn check(&self, role: TokenRole, breadth: Breadth) -> Result<(), Refusal> {
        let Some(Token { name, role: own, .. }) = &self.token else { return Ok(()) };
        let cause = match self.reach.breadth() {
            _ if *own < role => format!("has the role {own}, and this needs {role}"),
            wide if wide >= breadth => return Ok(()),
            Breadth::Pools => "is limited to pools, and this reaches beyond them".into(),
            _ => "is limited to environments, and this reaches beyond them".into(),
        };
        Err(Refusal::new(StatusCode::FORBIDDEN, format!("the token `{name}` {cause}")))
    }
}

enum Identity {
    Token(Caller),
    Launch(Box<agents::Launched>),
    Machine(Box<hostler_model::machine::Machine>),
}

impl Api {
    fn is_own(&self, hash: &str) -> bool {
        hash.as_bytes().ct_eq(self.own_hash.as_bytes()).into()
    }

    /// Nothing is cached, so a revocation holds at once on every server.
    async fn holder_of(&self, hash: &str) -> Result<Caller, Refusal> {
        if self.is_own(hash) {
            return Ok(Caller { hash: hash.into(), ..Caller::default() });
        }
        let mut snapshot = self.store.read().await?;
        let token = snapshot.token_with_hash(hash).await?;
        let token = token.ok_or_else(|| Access::Anyone.unknown())?;
        if let Some(end) = token.expires_at.filter(|end| *end <= Timestamp::now()) {
            let name = &token.name;
            return Err(Refusal::unauthorized(format!("the token `{name}` expired at {end:.0}")));
        }
        let reach = Reach::of(&mut snapshot, &token).await?;
        Ok(Caller { hash: hash.into(), token: Some(token), reach })
    }

    /// For a request that lasts: its caller as things are now.
    pub(crate) async fn caller_now(&self) -> Result<Caller, Refusal> {
        self.holder_of(&self.caller.hash).await
    }

    pub(crate) fn reach(&self) -> &Reach {
        &self.caller.reach
    }

    fn acting_for(&self, name: &str) -> Self {
        Self { store: self.store.acting_for(name), ..self.clone() }
    }

    async fn identify(&self, access: Access, secret: &str) -> Result<Identity, Refusal> {
        Ok(match access {
            Access::Launch => Identity::Launch(agents::launched(self, secret).await?.into()),
            Access::Machine => Identity::Machine(agents::machine(self, secret).await?.into()),
            _ => Identity::Token(self.holder_of(&hash(secret)).await?),
        })
    }

    /// A token is judged before its address is, so bad tokens never shut a good one out.
    async fn authenticate(&self, access: Access, parts: &Parts) -> Result<Identity, Refusal> {
        let peer = extension::<Arc<Peer>>(parts)?;
        let secret = bearer(&parts.headers).ok_or_else(|| access.unknown())?;
        let _turn = if self.is_own(&hash(secret)) { None } else { self.limits.turn(&peer).await };
        let identity = self.identify(access, secret).await;
        match &identity {
            Ok(_) => peer.vouch(),
            Err(refusal) if refusal.is_unauthorized() => self.limits.count_failure(&peer)?,
            Err(_) => {}
        }
        identity
    }

    /// Leaves the caller's own `Api` in the request.
    async fn admit(&self, access: Access, parts: &mut Parts) -> Result<(), Refusal> {
        if let Access::Anyone = access {
            return self.limits.count_stranger(&*extension::<Arc<Peer>>(parts)?);
        }
        let api = match (self.authenticate(access, parts).await?, access) {
            (Identity::Token(caller), Access::Token(role, breadth)) => {
                self.limits.count_request(&caller.hash)?;
                caller.check(role, breadth)?;
                let api = self.acting_for(caller.token.as_ref().map_or(OWN_TOKEN, |one| &one.name));
                Self { host: caller.reach.narrow(api.host), caller: caller.into(), ..api }
            }
            (Identity::Token(_), _) => return Err(access.unknown()),
            (Identity::Launch(launched), _) => {
                self.limits.count_launch(launched.launch.nonce())?;
                parts.extensions.insert(*launched);
                self.clone()
            }
            (Identity::Machine(machine), _) => {
                self.limits.count_machine(machine.id)?;
                let api = self.acting_for(&agents::token_name(machine.id));
                parts.extensions.insert(*machine);
                api
            }
        };
        parts.extensions.insert(api);
        Ok(())
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

fn extension<T: Clone + Send + Sync + 'static>(parts: &Parts) -> Result<T, Refusal> {
    let missing = || Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the caller is not known");
    parts.extensions.get().cloned().ok_or_else(missing)
}

pub async fn guard(
    State((api, access)): State<(Api, Access)>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (mut parts, body) = request.into_parts();
    api.admit(access, &mut parts).await?;
    Ok(next.run(Request::from_parts(parts, body)).await)
}

/// Its events name the caller's token, and its host shows only the caller's environments.
impl FromRequestParts<()> for Api {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, (): &()) -> Result<Self, Refusal> {
        extension(parts)
    }
}
