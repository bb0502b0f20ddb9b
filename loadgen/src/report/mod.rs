//! Renderings of a result.

mod dry_run;
mod faults;
mod screen;
pub mod words;

pub use dry_run::DryRun;
pub use screen::Screen;
