//! Something that a run breaks on purpose.

use confstorm_document::{Problem, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Direction, FaultKind, Scenario};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: FaultKind,
    /// Counted from 0. Without it, `disconnect` and `database-down` hit every node.
    pub node: Option<u32>,
    /// From the end of the warm-up.
    pub at: Span,
    /// Then it heals, at the end of the duration at the latest. Without it a killed node stays dead, and a
    /// restart or a disconnect heals at once.
    #[serde(rename = "for")]
    pub length: Option<Span>,
    /// For `disconnect` and `database-down`: the links go dead, and neither end is told.
    #[serde(default)]
    pub silent: bool,
    /// For `partition`.
    #[serde(default)]
    pub direction: Direction,
    /// For `exec`: what to run. For `kill` and `restart`: what to start the node with from now on.
    #[serde(default)]
    pub command: Vec<String>,
    /// For `exec`: what to run to heal it.
    #[serde(default)]
    pub heal: Vec<String>,
}

/// The connections that one party opens to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    Clients { to: usize },
    Peers { from: usize, to: usize },
    Database { from: usize },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    /// Both ends see the connection close.
    Reset,
    /// Nothing gets through any more, and neither end is told.
    Silent,
}

impl Fault {
    pub fn cuts(&self, link: Link) -> bool {
        let hits = |node: usize| self.node.is_none_or(|hit| hit as usize == node);
        match (link, self.kind) {
            (Link::Clients { to }, FaultKind::Disconnect) => hits(to),
            (Link::Peers { from, to }, FaultKind::Partition) if from != to => {
                hits(from) && self.direction != Direction::In || hits(to) && self.direction != Direction::Out
            }
            (Link::Database { from }, FaultKind::DatabaseDown) => hits(from),
            _ => false,
        }
    }

    /// What it does to the links that it cuts.
    pub fn cut(&self) -> Cut {
        if self.silent || self.kind == FaultKind::Partition { Cut::Silent } else { Cut::Reset }
    }

    /// When it heals, from the end of the warm-up.
    pub fn heals_at(&self, scenario: &Scenario) -> Option<Span> {
        let end = match (self.length, self.kind) {
            (Some(length), _) => Span(self.at.0 + length.0),
            (None, FaultKind::Kill) => return None,
            (None, FaultKind::Restart | FaultKind::Disconnect) => self.at,
            (None, FaultKind::Exec) if self.heal.is_empty() => self.at,
            (None, _) => scenario.duration,
        };
        Some(end.min(scenario.duration))
    }

    /// Whether it stops or signals a process.
    pub fn needs_process(&self) -> bool {
        matches!(self.kind, FaultKind::Kill | FaultKind::Restart | FaultKind::Pause)
    }

    pub(super) fn check(&self, scenario: &Scenario) -> Result<(), Problem> {
        let (kind, word) = (self.kind, self.kind.word());
        if self.at >= scenario.duration {
            return Err(Problem::new(
                &["at"],
                format!("the run is over after {}", scenario.duration),
                "make it earlier, or the duration longer",
            ));
        }
        let needed = [
            ("node", self.node.is_none() && (self.needs_process() || kind == FaultKind::Partition)),
            ("command", self.command.is_empty() && kind == FaultKind::Exec),
            ("for", self.length.is_none() && kind == FaultKind::Kill && !self.command.is_empty()),
        ];
        let useless = [
            ("silent", self.silent && !matches!(kind, FaultKind::Disconnect | FaultKind::DatabaseDown)),
            (
                "command",
                !self.command.is_empty()
                    && !matches!(kind, FaultKind::Exec | FaultKind::Kill | FaultKind::Restart),
            ),
            ("direction", self.direction != Direction::Both && kind != FaultKind::Partition),
            ("heal", !self.heal.is_empty() && kind != FaultKind::Exec),
        ];
        if let Some((field, _)) = needed.into_iter().find(|(_, missing)| *missing) {
            return Err(Problem::new(&[field], format!("this {word} needs `{field}`"), "add it"));
        }
        if let Some((field, _)) = useless.into_iter().find(|(_, given)| *given) {
            return Err(Problem::new(&[field], format!("{word} takes no `{field}`"), "remove it"));
        }
        let is_under_way =
            |other: &Self| other.at <= self.at && other.heals_at(scenario).is_none_or(|end| end > self.at);
        let shares_process =
            |other: &&Self| !std::ptr::eq(*other, self) && other.needs_process() && other.node == self.node;
        if self.needs_process() && scenario.faults.values().filter(shares_process).any(is_under_way) {
            return Err(Problem::new(
                &["at"],
                "another fault has this node down or paused then",
                "make it later, or give the other a shorter `for`",
            ));
        }
        Ok(())
    }
}
