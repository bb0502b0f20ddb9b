//! Renderings of a result.

mod screen;
pub mod words;

pub use screen::Screen;
