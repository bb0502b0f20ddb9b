//! What the harness publishes. A notification names no version, so the content does.

use std::fmt::Write;

use rand::{Rng, RngExt};

/// `run key sequence` as 8 hex digits each, in a comment line. It is also the smallest config.
pub const HEADER_BYTES: usize = 28;

/// The content of a set's configs: a header that differs, and a body that does not.
#[derive(Debug)]
pub struct Template {
    run: u32,
    body: String,
}

/// What a query returned for a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    Absent,
    /// Byte for byte what the key's publish of this number holds. The seed is number 0.
    Version(u32),
    /// Nothing that this run could have published under this key.
    Foreign,
}

impl Template {
    /// The body reads like a properties file, so it has the escapes that real configs have.
    pub fn new(run: u32, size: usize, rng: &mut impl Rng) -> Self {
        let length = size.saturating_sub(HEADER_BYTES);
        let mut body = String::with_capacity(length + 64);
        while body.len() < length {
            let _ =
                writeln!(body, "service.setting.{:05}={:032x}", rng.random::<u16>(), rng.random::<u128>());
        }
        body.truncate(length);
        Self { run, body }
    }

    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    pub fn text(&self, key: u32, sequence: u32) -> String {
        self.header(key, sequence) + &self.body
    }

    pub fn identify(&self, key: u32, text: Option<&str>) -> Seen {
        let Some(text) = text else { return Seen::Absent };
        let version = text.split_at_checked(HEADER_BYTES).and_then(|(header, body)| {
            let sequence = u32::from_str_radix(header.get(19..27)?, 16).ok()?;
            (body == self.body && header == self.header(key, sequence)).then_some(sequence)
        });
        version.map_or(Seen::Foreign, Seen::Version)
    }

    fn header(&self, key: u32, sequence: u32) -> String {
        format!("#{:08x} {key:08x} {sequence:08x}\n", self.run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_text_of_this_run_and_key_is_a_version() {
        let template = |run| Template::new(run, 200, &mut crate::plan::rng(1, "content", "set"));
        let text = template(7).text(3, 42);
        assert_eq!(text.len(), 200);
        assert_eq!(template(7).identify(3, Some(&text)), Seen::Version(42));
        assert_eq!(template(7).identify(3, None), Seen::Absent);
        assert_eq!(template(7).identify(4, Some(&text)), Seen::Foreign);
        assert_eq!(template(8).identify(3, Some(&text)), Seen::Foreign);
        for damaged in
            [&text[..199], &format!("{text}\n"), &text.replace("service", "Service"), "", &"é".repeat(100)]
        {
            assert_eq!(template(7).identify(3, Some(damaged)), Seen::Foreign);
        }
    }
}
