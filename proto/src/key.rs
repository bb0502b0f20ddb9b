//! Config keys. Holding a [`ConfigKey`] proves that its names are legal.

use std::fmt;
use std::sync::Arc;

/// The name of a config. Cheap to clone; compares as bytes.
// Stored as `dataId+group+namespace`, which is unambiguous because no name may hold a `+`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConfigKey(Arc<str>);

/// A request field that breaks a rule, described for the person who sent it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidParam(pub String);

const PUBLIC: &str = "public";

impl ConfigKey {
    /// Checks the names by Nacos's rules. `""` and `public` are the same namespace.
    pub fn new(data_id: &str, group: &str, namespace: &str) -> Result<Self, InvalidParam> {
        check_name("dataId", data_id, 255, "_-.:")?;
        check_name("group", group, 128, "_-.:")?;
        Ok(Self([data_id, group, Self::namespace_id(namespace)?].join("+").into()))
    }

    /// A namespace's id as it is stored.
    pub fn namespace_id(written: &str) -> Result<&str, InvalidParam> {
        match written {
            "" | PUBLIC => Ok(""),
            id => check_name("tenant", id, 64, "_-").map(|()| id),
        }
    }

    /// The data id, the group and the namespace, which is empty for the default one.
    pub fn names(&self) -> (&str, &str, &str) {
        let (data_id, rest) = self.0.split_once('+').unwrap_or_default();
        let (group, namespace) = rest.split_once('+').unwrap_or_default();
        (data_id, group, namespace)
    }
}

pub(crate) fn check_name(field: &str, name: &str, limit: usize, marks: &str) -> Result<(), InvalidParam> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || marks.as_bytes().contains(&byte);
    let fault = if name.is_empty() {
        "is required".to_owned()
    } else if !name.bytes().all(legal) {
        format!("may hold only ASCII letters, digits and {marks}")
    } else if name.len() > limit {
        format!("is longer than {limit} characters")
    } else {
        return Ok(());
    };
    Err(InvalidParam(format!("{field} {fault}")))
}

impl fmt::Display for ConfigKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.trim_end_matches('+'))
    }
}

impl fmt::Debug for ConfigKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How a client wrote the namespace. SDKs drop a reply or push that spells it another way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Spelling {
    /// As stored: `""` for the default namespace.
    Plain,
    /// The default namespace, left out.
    Absent,
    /// The default namespace, as `public`.
    Public,
}

/// A key as one client spells it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WireKey {
    pub key: ConfigKey,
    pub spelling: Spelling,
}

impl From<ConfigKey> for WireKey {
    fn from(key: ConfigKey) -> Self {
        Self { key, spelling: Spelling::Plain }
    }
}

impl WireKey {
    /// From the `dataId`, `group` and `tenant` fields.
    pub fn parse(
        data_id: Option<&str>,
        group: Option<&str>,
        tenant: Option<&str>,
    ) -> Result<Self, InvalidParam> {
        let spelling = match tenant {
            None => Spelling::Absent,
            Some(PUBLIC) => Spelling::Public,
            Some(_) => Spelling::Plain,
        };
        let key = ConfigKey::new(data_id.unwrap_or(""), group.unwrap_or(""), tenant.unwrap_or(""))?;
        Ok(Self { key, spelling })
    }

    /// The `dataId`, `group` and `tenant` fields.
    pub fn fields(&self) -> (&str, &str, Option<&str>) {
        let (data_id, group, namespace) = self.key.names();
        let tenant = match self.spelling {
            Spelling::Plain => Some(namespace),
            Spelling::Absent => None,
            Spelling::Public => Some(PUBLIC),
        };
        (data_id, group, tenant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn public_is_the_default_namespace_and_case_matters() {
        let key = |data_id, namespace| ConfigKey::new(data_id, "G", namespace).unwrap();
        assert_eq!(key("a", "public"), key("a", ""));
        assert_ne!(key("a", "Public"), key("a", ""));
        assert_ne!(key("A", ""), key("a", ""));
        assert_eq!(key("..", "ns").names(), ("..", "G", "ns"));
    }

    #[test]
    fn an_illegal_name_is_refused_with_its_field() {
        let fault =
            |data_id: &str, group, namespace| ConfigKey::new(data_id, group, namespace).unwrap_err().0;
        assert_eq!(fault("", "G", ""), "dataId is required");
        assert_eq!(fault("a", "G+H", ""), "group may hold only ASCII letters, digits and _-.:");
        assert_eq!(fault("a", "G", "a.b"), "tenant may hold only ASCII letters, digits and _-");
        assert_eq!(fault(&"d".repeat(256), "G", ""), "dataId is longer than 255 characters");
    }
}
