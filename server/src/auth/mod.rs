//! Who is calling, and what they may do.
//!
//! The accounts are held in memory and replaced whole after each change, so a grant applies at once and
//! a check never waits for the database.

mod accounts;
mod passwords;
mod token;

use std::sync::Arc;
use std::time::Duration;

use confstorm_proto::ConfigKey;
use parking_lot::RwLock;

pub use accounts::{ADMIN_ROLE, ADMIN_USER, Access, Accounts, Permission, StoredAccounts, User};
use passwords::Passwords;
pub use passwords::{MAX_PASSWORD_BYTES, hash as hash_password};
use token::Tokens;

pub struct Auth {
    pub enabled: bool,
    pub token_ttl: Duration,
    in_force: RwLock<InForce>,
    passwords: Passwords,
}

struct InForce {
    stored: StoredAccounts,
    accounts: Arc<Accounts>,
    tokens: Tokens,
}

impl From<StoredAccounts> for InForce {
    fn from(stored: StoredAccounts) -> Self {
        let accounts = Arc::new(Accounts::new(stored.users.clone(), stored.permissions.clone()));
        Self { accounts, tokens: Tokens::new(&stored.secret), stored }
    }
}

/// What a request brought.
#[derive(Debug, Clone, Copy)]
pub enum Credentials<'a> {
    None,
    Token(&'a str),
    Password { user: &'a str, password: &'a str },
}

impl<'a> Credentials<'a> {
    /// In Nacos's order: `Authorization`, `accessToken`, then `username` and `password`.
    pub fn find(field: impl Fn(&str) -> Option<&'a str>) -> Self {
        let bearer = field("Authorization").and_then(|value| value.strip_prefix("Bearer "));
        match (bearer.or_else(|| field("accessToken")), field("username").zip(field("password"))) {
            (Some(token), _) => Self::Token(token),
            (None, Some((user, password))) => Self::Password { user, password },
            (None, None) => Self::None,
        }
    }
}

/// A caller whose credentials are good.
#[derive(Debug, Clone)]
pub enum Identity {
    /// Auth is off.
    Anyone,
    User(Arc<User>),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("log in first: this server needs a token, or a username and password")]
    NoCredentials,
    #[error("the token is not valid, or has expired")]
    BadToken,
    /// It does not say which, so that names cannot be probed.
    #[error("unknown user or wrong password")]
    BadPassword,
    #[error("too many passwords are waiting to be checked; try again")]
    Busy,
    #[error("this user has no permission for {0}")]
    NotPermitted(String),
}

impl Identity {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Anyone => None,
            Self::User(user) => Some(&user.name),
        }
    }

    pub fn may(&self, access: Access, key: &ConfigKey) -> bool {
        match self {
            Self::Anyone => true,
            Self::User(user) => user.may(access, key),
        }
    }

    pub fn require(&self, access: Access, key: &ConfigKey) -> Result<(), Denial> {
        if self.may(access, key) { Ok(()) } else { Err(Denial::NotPermitted(key.to_string())) }
    }

    pub fn require_some_write(&self) -> Result<(), Denial> {
        match self {
            Self::User(user) if !user.may_write_something() => {
                Err(Denial::NotPermitted("writing".to_owned()))
            }
            _ => Ok(()),
        }
    }

    pub fn require_admin(&self) -> Result<(), Denial> {
        match self {
            Self::User(user) if !user.is_admin() => Err(Denial::NotPermitted("administration".to_owned())),
            _ => Ok(()),
        }
    }
}

impl Auth {
    /// Until accounts are installed, nobody can log in and no token is good.
    pub fn new(enabled: bool, token_ttl: Duration) -> Self {
        let nobody = StoredAccounts { secret: rand::random(), users: Vec::new(), permissions: Vec::new() };
        Self { enabled, token_ttl, in_force: RwLock::new(nobody.into()), passwords: Passwords::default() }
    }

    /// Call it under the store's lock, so that two changes come into force in their order.
    pub fn install(&self, stored: StoredAccounts) {
        let in_force = stored.into();
        *self.in_force.write() = in_force;
    }

    pub fn accounts(&self) -> Arc<Accounts> {
        self.in_force.read().accounts.clone()
    }

    pub fn stored(&self) -> StoredAccounts {
        self.in_force.read().stored.clone()
    }

    pub fn peer_token(&self) -> Option<String> {
        self.in_force.read().tokens.issue_to_peer()
    }

    pub fn is_peer(&self, token: &str) -> bool {
        self.in_force.read().tokens.is_peer(token)
    }

    /// The answer, unless a password has to be hashed for it.
    pub fn identify_quickly(&self, credentials: Credentials) -> Option<Result<Identity, Denial>> {
        let user = match credentials {
            _ if !self.enabled => return Some(Ok(Identity::Anyone)),
            Credentials::None => Err(Denial::NoCredentials),
            Credentials::Token(token) => {
                let InForce { tokens, accounts, .. } = &*self.in_force.read();
                tokens.verify(token, accounts).ok_or(Denial::BadToken)
            }
            Credentials::Password { user, password } => {
                self.passwords.recall(&self.accounts(), user, password)?
            }
        };
        Some(user.map(Identity::User))
    }

    pub async fn identify(&self, credentials: Credentials<'_>) -> Result<Identity, Denial> {
        match (self.identify_quickly(credentials), credentials) {
            (Some(outcome), _) => outcome,
            (None, Credentials::Password { user, password }) => {
                self.passwords.verify(&self.accounts(), user, password).await.map(Identity::User)
            }
            (None, _) => Err(Denial::NoCredentials),
        }
    }

    pub fn issue_token(&self, user: &User) -> Option<String> {
        self.in_force.read().tokens.issue(user, self.token_ttl)
    }

    /// `None` if the password is too long for bcrypt, which would ignore its end.
    pub async fn hash(&self, password: &str) -> Result<Option<String>, Denial> {
        let password = password.to_owned();
        self.passwords.in_turn(move || passwords::hash(&password)).await
    }
}
