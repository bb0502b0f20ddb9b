//! Access tokens: JWTs under this installation's own secret.

use std::sync::Arc;
use std::time::Duration;

use confstorm_proto::Md5;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use super::{Accounts, User};

/// No user's stamp is this, so neither kind of token passes for the other.
const PEER_STAMP: &str = "peer";

pub struct Tokens {
    signing: EncodingKey,
    checking: DecodingKey,
    rules: Validation,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    exp: u64,
    /// Changes with the password, which ends the user's older tokens.
    stamp: String,
}

/// The hash holds a random salt, so its digest tells nothing about the password.
fn stamp(user: &User) -> String {
    Md5::of(&user.password_hash).to_string()
}

impl Tokens {
    pub fn new(secret: &[u8; 32]) -> Self {
        let mut rules = Validation::new(Algorithm::HS256);
        rules.leeway = 0;
        let keys = EncodingKey::from_secret(secret)
            .and_then(|signing| Ok((signing, DecodingKey::from_secret(secret)?)));
        let (signing, checking) = keys.expect("32 bytes are a legal HS256 key");
        Self { signing, checking, rules }
    }

    pub fn issue(&self, user: &User, ttl: Duration) -> Option<String> {
        self.sign(user.name.clone(), stamp(user), ttl)
    }

    /// The life allows for clocks that differ.
    pub fn issue_to_peer(&self) -> Option<String> {
        self.sign(String::new(), PEER_STAMP.to_owned(), Duration::from_secs(900))
    }

    pub fn is_peer(&self, token: &str) -> bool {
        self.claims(token).is_some_and(|claims| claims.stamp == PEER_STAMP)
    }

    fn claims(&self, token: &str) -> Option<Claims> {
        Some(jsonwebtoken::decode(token, &self.checking, &self.rules).ok()?.claims)
    }

    fn sign(&self, sub: String, stamp: String, ttl: Duration) -> Option<String> {
        let exp = jsonwebtoken::get_current_timestamp() + ttl.as_secs();
        jsonwebtoken::encode(&Header::default(), &Claims { sub, exp, stamp }, &self.signing).ok()
    }

    pub fn verify(&self, token: &str, accounts: &Accounts) -> Option<Arc<User>> {
        let claims = self.claims(token)?;
        accounts.users.get(&claims.sub).filter(|user| stamp(user) == claims.stamp).cloned()
    }
}
