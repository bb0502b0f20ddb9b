//! A document's text and the overrides given for it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::de::DeTable;
use toml::{Table, Value};

use crate::{Diagnostic, Environment, Problem};

/// Far above any scenario or settings file, and small enough to refuse a wrong file quickly.
const MAX_FILE_BYTES: u64 = 4 * 1024 * 1024;
/// No field is nested half as deep.
const MAX_PATH_PARTS: usize = 16;

#[derive(Debug, Clone)]
pub struct Source {
    name: String,
    text: String,
    overrides: Vec<Override>,
}

#[derive(Debug, Clone)]
pub(crate) struct Override {
    /// Where the user wrote it.
    pub place: String,
    pub path: Vec<String>,
    pub value: Value,
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into(), overrides: Vec::new() }
    }

    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let name = path.display().to_string();
        let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES + 1)));
        let (message, hint) = match text {
            Ok(text) if text.len() as u64 <= MAX_FILE_BYTES => return Ok(Self::new(name, text)),
            Ok(_) => {
                (format!("the file is over {MAX_FILE_BYTES} bytes"), "check that this is the right file")
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                ("the file is not UTF-8 text".to_owned(), "save it as UTF-8, which TOML requires")
            }
            Err(error) => (format!("cannot read the file: {error}"), "check the path"),
        };
        Err(Diagnostic { place: name, excerpt: None, problem: Problem::new(&[], message, hint) })
    }

    /// Adds `PATH=VALUE` overrides. A value that is not TOML is text, so `duration=5s` needs no quotes.
    pub fn with_overrides(mut self, arguments: &[String]) -> Result<Self, Diagnostic> {
        for argument in arguments {
            let parsed = argument.split_once('=').and_then(|(path, value)| {
                let path: Vec<String> = path.split('.').map(|part| part.trim().replace('"', "")).collect();
                let legal = path.len() <= MAX_PATH_PARTS && !path.iter().any(String::is_empty);
                legal.then(|| Override {
                    place: format!(
                        "--set {}",
                        if has_credentials(argument) { path.join(".") } else { argument.clone() }
                    ),
                    path,
                    value: parse_value(value.trim()),
                })
            });
            self.overrides.push(parsed.ok_or_else(|| Diagnostic {
                place: format!("--set {argument}"),
                excerpt: None,
                problem: Problem::new(&[], "this is not PATH=VALUE", "write it like --set push.merge=false"),
            })?);
        }
        Ok(self)
    }

    /// Of two overrides for one field, the one that is added later wins.
    pub fn with_environment(mut self, environment: &Environment) -> Self {
        self.overrides.extend_from_slice(&environment.overrides);
        self
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        let mut table: Table = self.text.parse().map_err(|error: toml::de::Error| {
            let hint = "correct the TOML syntax; text, durations and sizes go in straight double quotes";
            self.at_offset(error.span().map(|span| span.start), Problem::new(&[], error.message(), hint))
        })?;
        for Override { path, value, .. } in &self.overrides {
            assign(&mut table, path, value.clone());
        }
        crate::deserialize(table).map_err(|problem| self.locate(problem))
    }

    /// Finds the override or the line that a problem comes from.
    pub fn locate(&self, problem: Problem) -> Diagnostic {
        let found = self.find(&problem.path);
        let in_file = found.is_some_and(|(_, exact)| exact);
        let field = problem.path.join(".") + ".";
        let to_blame = |set: &&Override| {
            let path = set.path.join(".") + ".";
            field.starts_with(&path) || (!in_file && path.starts_with(&field))
        };
        match self.overrides.iter().rfind(to_blame) {
            Some(set) => Diagnostic { place: set.place.clone(), excerpt: None, problem },
            None => self.at_offset(found.map(|(offset, _)| offset), problem),
        }
    }

    /// The offset of the deepest key of `path` in the text, and whether it is the last one.
    fn find(&self, path: &[String]) -> Option<(usize, bool)> {
        let root = DeTable::parse(&self.text).ok()?;
        let (mut table, mut rest, mut found) = (Some(root.get_ref()), path, None);
        while let Some((key, value, used)) = table.and_then(|table| {
            (1..=rest.len()).find_map(|used| {
                let (key, value) = table.get_key_value(rest[..used].join(".").as_str())?;
                Some((key, value, used))
            })
        }) {
            rest = &rest[used..];
            found = Some((key.span().start, rest.is_empty()));
            table = value.get_ref().as_table();
        }
        found
    }

    fn at_offset(&self, offset: Option<usize>, problem: Problem) -> Diagnostic {
        let Some(before) = offset.and_then(|offset| self.text.as_bytes().get(..offset)) else {
            return Diagnostic { place: self.name.clone(), excerpt: None, problem };
        };
        let index = before.iter().filter(|&&byte| byte == b'\n').count();
        let printable = |line: &str| line.trim().chars().filter(|c| !c.is_control()).take(120).collect();
        // A URL with a user may have a password.
        let excerpt = self.text.lines().nth(index).filter(|line| !has_credentials(line)).map(printable);
        Diagnostic { place: format!("{}:{}", self.name, index + 1), excerpt, problem }
    }
}

fn has_credentials(text: &str) -> bool {
    text.split_once("://").is_some_and(|(_, rest)| rest.contains('@'))
}

/// What is not TOML is text.
pub(crate) fn parse_value(text: &str) -> Value {
    let truth = text.to_lowercase().parse().map(Value::Boolean);
    truth.unwrap_or_else(|_| text.parse().unwrap_or_else(|_| text.into()))
}

/// Sets a value, making tables on the way. A key with dots in it, as thresholds have, is matched whole.
fn assign(table: &mut Table, path: &[String], value: Value) {
    let whole = path.join(".");
    match path {
        [first, rest @ ..] if !rest.is_empty() && !table.contains_key(&whole) => {
            let mut inner = match table.remove(first) {
                Some(Value::Table(inner)) => inner,
                _ => Table::new(),
            };
            assign(&mut inner, rest, value);
            table.insert(first.clone(), Value::Table(inner));
        }
        _ => drop(table.insert(whole, value)),
    }
}
