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

pub struct Passwords {
    waiting: Semaphore,
    turn: Arc<Semaphore>,
    /// Each user's password as last proved. A fleet shares one password, and the Node SDK sends it with
    /// every request, so it is hashed once.
    proved: RwLock<HashMap<String, [u8; 32]>>,
    /// Makes those digests useless outside this process.
    pepper: [u8; 32],
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            waiting: Semaphore::new(MAX_WAITING),
            turn: Arc::new(Semaphore::new(1)),
            proved: RwLock::default(),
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
    pub fn recall(&self, accounts: &Accounts, name: &str, password: &str) -> Option<Arc<User>> {
        accounts
            .users
            .get(name)
            .filter(|user| self.proved.read().get(name) == Some(&self.digest(user, password)))
            .cloned()
    }

    pub async fn verify(&self, accounts: &Accounts, name: &str, password: &str) -> Result<Arc<User>, Denial> {
        let turn = self.take_turn().await?;
        // Someone ahead in the queue may have proved it.
        if let Some(user) = self.recall(accounts, name, password) {
            return Ok(user);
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
        let user = user.filter(|_| matches).ok_or(Denial::BadPassword)?;
        self.proved.write().insert(user.name.clone(), self.digest(user, password));
        Ok(user.clone())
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

    /// It covers the stored hash, so a changed password is proved afresh.
    fn digest(&self, user: &User, password: &str) -> [u8; 32] {
        Sha256::new()
            .chain_update(self.pepper)
            .chain_update(&user.password_hash)
            .chain_update(password)
            .finalize()
            .into()
    }
}
