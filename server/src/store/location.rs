//! Where a shared database is.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// It prints without its user and password.
#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    MySql(mysql::Opts),
}

impl FromStr for Location {
    type Err = &'static str;

    /// The error never repeats the URL, which may hold a password.
    fn from_str(url: &str) -> Result<Self, Self::Err> {
        match url.trim().split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
            Some((scheme, path)) if scheme == "sqlite" && !path.is_empty() => Ok(Self::Sqlite(path.into())),
            Some((scheme, rest)) if scheme == "mysql" || scheme == "mariadb" => {
                let options = mysql::Opts::from_url(&format!("mysql://{rest}")).ok();
                let named =
                    options.filter(|options| options.get_db_name().is_some_and(|name| !name.is_empty()));
                named.map(Self::MySql).ok_or("this is no MySQL URL with a database's name")
            }
            _ => Err("this is no database's URL"),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
            Self::MySql(options) => {
                let (host, name) = (options.get_ip_or_hostname(), options.get_db_name().unwrap_or(""));
                write!(f, "mysql://{host}:{}/{name}", options.get_tcp_port())
            }
        }
    }
}
