use anyhow::Result;
use hostler_model::api::{CreateToken, CreatedToken, Token, TokenPage, TokenQuery, TokenRole};
use hostler_model::span::Span;
use hostler_model::text::some_of;
use jiff::Timestamp;

use super::Session;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token, and print its secret, which is never shown again
    Create {
        /// What events will call it
        name: String,
        /// read; operate, to change machines, pools, volumes and ports too; or admin
        #[arg(long, default_value = "read", value_parser = role)]
        role: TokenRole,
        /// Limit it to this environment; repeatable
        #[arg(short, long, value_name = "ENV", value_delimiter = ',')]
        environment: Vec<String>,
        /// Limit it to this pool; repeatable
        #[arg(long, value_delimiter = ',')]
        pool: Vec<String>,
        /// It expires this long from now, such as 30d [default: never]
        #[arg(long, visible_alias = "expires")]
        ttl: Option<Span>,
    },
    /// List tokens
    List,
    /// End a token at once
    Revoke { name: String },
}

fn role(text: &str) -> Result<TokenRole, &'static str> {
    text.trim().parse().map_err(|_| "choose from read, operate and admin")
}

fn table(tokens: &[Token]) -> String {
    if tokens.is_empty() {
        return "No tokens, but for the server's own in client.toml.".into();
    }
    let row = |token: &Token| {
        let expiry = match token.expires_at {
            Some(end) if end <= Timestamp::now() => "expired".into(),
            Some(end) => output::local_time(end),
            None => "never".into(),
        };
        [
            token.name.clone(),
            token.role.to_string(),
            some_of(&token.environments, 5),
            some_of(&token.pools, 5),
            output::local_time(token.created_at),
            expiry,
        ]
    };
    let header = ["NAME", "ROLE", "ENVIRONMENTS", "POOLS", "CREATED", "EXPIRES"];
    output::table(header, tokens.iter().map(row))
}

impl Session {
    pub(super) async fn token(&self, command: Command) -> Result<()> {
        match command {
            Command::Create { name, role, environment, pool, ttl } => {
                let (environments, pools) =
                    (environment.into_iter().collect(), pool.into_iter().collect());
                let request = CreateToken { name, role, environments, pools, ttl };
                let created: CreatedToken = self.client.post(&["tokens"], &request).await?;
                self.show(&created, |created| created.token.clone())?;
                output::notes(&["keep it now: the server stores only its hash".into()]);
                Ok(())
            }
            Command::List => {
                let (mut all, mut query) = (Vec::new(), TokenQuery::default());
                loop {
                    let page: TokenPage = self.client.get(&["tokens"], &query).await?;
                    all.extend(page.tokens);
                    query.after = page.next;
                    if query.after.is_none() {
                        return self.show(&all, |all| table(all));
                    }
                }
            }
            Command::Revoke { name } => {
                let token: Token = self.client.post(&["tokens", &name, "revoke"], &()).await?;
                self.show(&token, |token| format!("Revoked {}.", token.name))
            }
        }
    }
}
