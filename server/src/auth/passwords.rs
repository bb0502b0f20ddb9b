//! bcrypt, one hash at a time and off the runtime, so that a storm of logins cannot delay pushes.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Accounts, Denial, User};

/// bcrypt reads 72 bytes, and ends the password with one.
pub const MAX_PASSWORD_BYTES: usize = 71;
/// Nacos's cost.
const COST: u32 = 10;
/// Checks that may wait for their turn. Past it, they are refused.
const MAX_WAITING: usize = 256;

/// Past this many outcomes, the failures are forgotten.
const MAX_OUTCOMES: usize = 10_000;

pub struct Passwords {
    waiting: Semaphore,
    turn: Arc<Semaphore>,
    /// The outcomes of past checks. A fleet shares one password, right or outdated, and the Node SDK sends
    /// it with every request, so it is hashed once.
    outcomes: RwLock<HashMap<[u8; 32], bool>>,
    /// Makes those digests useless outside this process.
    pepper: [u8; 32],
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            waiting: Semaphore::new(MAX_WAITING),
            turn: Arc::new(Semaphore::new(1)),
            outcomes: RwLock::default(),
            pepper: rand::random(),
        }
    }
}

/// Blocks. `None` if the password is too long.
pub fn hash(password: &str) -> Option<String> {
    Some(password)
        .filter(|password| password.len() <= MAX_PASSWORD_BYTES)
        .and_then(|password| bcrypt::hash(password, COST).ok())
}

impl Passwords {
    pub fn recall(
        &self,
        accounts: &Accounts,
        name: &str,
        password: &str,
    ) -> Option<Result<Arc<User>, Denial>> {
        let matched = *self.outcomes.read().get(&self.digest(accounts, name, password))?;
        Some(accounts.users.get(name).filter(|_| matched).cloned().ok_or(Denial::BadPassword))
    }

    pub async fn verify(&self, accounts: &Accounts, name: &str, password: &str) -> Result<Arc<User>, Denial> {
        let turn = self.take_turn().await?;
        // Someone ahead in the queue may have tried it.
        if let Some(outcome) = self.recall(accounts, name, password) {
            return outcome;
        }
        let user = accounts.users.get(name).filter(|_| password.len() <= MAX_PASSWORD_BYTES);
        let (stored, attempt) = (
            user.map(|user| user.password_hash.clone()),
            password.chars().take(MAX_PASSWORD_BYTES).collect::<String>(),
        );
        let (matches, _turn) = Self::run(turn, move || {
            // An unknown user takes as long as a wrong password.
            static NOBODY: LazyLock<Option<String>> = LazyLock::new(|| hash(""));
            stored
                .as_ref()
                .or(NOBODY.as_ref())
                .is_some_and(|hash| bcrypt::verify(attempt, hash).unwrap_or(false))
        })
        .await?;
        let (user, mut outcomes) = (user.filter(|_| matches), self.outcomes.write());
        if outcomes.len() >= MAX_OUTCOMES {
            outcomes.retain(|_, matched| *matched);
        }
        outcomes.insert(self.digest(accounts, name, password), user.is_some());
        user.cloned().ok_or(Denial::BadPassword)
    }

    pub async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Denial> {
        Ok(Self::run(self.take_turn().await?, work).await?.0)
    }

    async fn take_turn(&self) -> Result<OwnedSemaphorePermit, Denial> {
        let _place = self.waiting.try_acquire().map_err(|_| Denial::Busy)?;
        self.turn.clone().acquire_owned().await.map_err(|_| Denial::Busy)
    }

    /// The work goes on if the caller leaves, so it holds the turn.
    async fn run<T: Send + 'static>(
        turn: OwnedSemaphorePermit,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<(T, OwnedSemaphorePermit), Denial> {
        tokio::task::spawn_blocking(move || (work(), turn)).await.map_err(|_| Denial::Busy)
    }

    /// It covers the stored hash, so after a change of password everything is checked afresh.
    fn digest(&self, accounts: &Accounts, name: &str, password: &str) -> [u8; 32] {
        let stored = accounts.users.get(name).map_or("", |user| &user.password_hash);
        let add =
            |digest: Sha256, part: &str| digest.chain_update(part.len().to_le_bytes()).chain_update(part);
        [name, stored, password].into_iter().fold(Sha256::new_with_prefix(self.pepper), add).finalize().into()
    }
}
