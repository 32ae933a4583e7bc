use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::span::Span;

/// Each role may do all that those before it may.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum TokenRole {
    Read,
    Operate,
    Admin,
}

/// All about a token but its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub role: TokenRole,
    /// Empty means all.
    pub environments: BTreeSet<String>,
    /// Empty means all, and the machines and volumes that are in no pool.
    pub pools: BTreeSet<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateToken {
    pub name: String,
    pub role: TokenRole,
    #[serde(default)]
    pub environments: BTreeSet<String>,
    /// With `environments` too, these pools in those environments.
    #[serde(default)]
    pub pools: BTreeSet<String>,
    /// It expires this long from now. Left out: never.
    #[serde(default)]
    pub ttl: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CreatedToken {
    #[serde(flatten)]
    pub about: Token,
    /// Given once, and stored only as a hash.
    pub token: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenPage {
    pub tokens: Vec<Token>,
    /// Pass this as `after` for more.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TokenQuery {
    pub after: Option<String>,
    /// 1,000 unless given; at most 5,000.
    pub limit: Option<u32>,
}
