//! What is wrong with a document, and how it is shown.

use std::fmt;

/// A fault in one field.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub path: Vec<String>,
    pub message: String,
    /// The fix.
    pub hint: String,
}

impl Problem {
    pub fn new(path: &[&str], message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            path: path.iter().map(|&part| part.to_owned()).collect(),
            message: message.into(),
            hint: hint.into(),
        }
    }

    /// The same problem, for a table that is nested at `parent`.
    pub fn under(mut self, parent: &[&str]) -> Self {
        self.path.splice(..0, parent.iter().map(|&part| part.to_owned()));
        self
    }

    /// Rewords serde's complaint. Our own deserializers write `what is wrong; the fix`.
    pub(crate) fn from_serde(path: Vec<String>, complaint: &str) -> Self {
        let quoted: Vec<&str> = complaint.split('`').skip(1).step_by(2).collect();
        let (message, hint) = match (quoted.split_first(), complaint.rsplit_once(", expected ")) {
            (Some((field, known)), _) if complaint.starts_with("unknown field") => {
                let hint = match closest(field, known.iter().copied()) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => format!("the fields here are {}", known.join(", ")),
                };
                ("there is no such field".to_owned(), hint)
            }
            (Some((field, _)), _) if complaint.starts_with("missing field") => {
                (format!("`{field}` is missing"), format!("add a line `{field} = ...` to this table"))
            }
            (_, Some((found, expected))) => (found.to_owned(), format!("write {}", in_plain_words(expected))),
            _ => {
                let (message, hint) =
                    complaint.rsplit_once("; ").unwrap_or((complaint, "correct this value"));
                (message.to_owned(), hint.to_owned())
            }
        };
        Self { path, message, hint }
    }
}

fn in_plain_words(expected: &str) -> &str {
    match expected {
        "u16" | "u32" | "u64" | "usize" => "a whole number, 0 or more, without quotes",
        "f64" => "a number, without quotes",
        "a boolean" => "true or false, without quotes",
        "a string" => "text in quotes",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table of fields",
        _ => expected,
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored =
        candidates.into_iter().map(|name| (strsim::normalized_damerau_levenshtein(&word, name), name));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// A problem with its place, ready to print.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    /// `FILE:LINE`, a file, or the `--set` argument at fault.
    pub place: String,
    /// The offending line of the file.
    pub excerpt: Option<String>,
    pub problem: Problem,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Problem { path, message, hint } = &self.problem;
        write!(f, "{}: ", self.place)?;
        if !path.is_empty() {
            write!(f, "{}: ", path.join("."))?;
        }
        writeln!(f, "{message}")?;
        if let Some(line) = &self.excerpt {
            writeln!(f, "    | {line}")?;
        }
        write!(f, "hint: {hint}")
    }
}

impl std::error::Error for Diagnostic {}
