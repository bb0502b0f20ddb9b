//! Where a server is, as people write it.

use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use confstorm_proto::GRPC_PORT_OFFSET;
use http::Uri;

const DEFAULT_PORT: u16 = 8848;

/// `HOST`, `HOST:PORT`, or either after `http://` or `https://`. The port is the main (HTTP) one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// As in a URL: an IPv6 address is in brackets.
    host: String,
    pub port: u16,
    /// 1000 above the main port, unless it is changed. `None` if that would be no port.
    pub grpc_port: Option<u16>,
    pub tls: bool,
    /// What to dial. Without it, each dial looks the host up.
    pub ip: Option<IpAddr>,
}

impl Address {
    /// Without brackets.
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// Looks the host up now, and not again. Blocks.
    pub fn resolve(mut self) -> io::Result<Self> {
        // As Java does: `localhost` often lists ::1 first, where few servers listen.
        let found = (self.host(), self.port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        self.ip = Some(found.ok_or(io::ErrorKind::NotFound)?.ip());
        Ok(self)
    }

    pub(super) fn authority(&self, port: u16) -> String {
        format!("{}:{port}", self.host)
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        // The text is left out, because it would show the password.
        if text.contains('@') {
            return Err("a server's address must not hold a user or a password".to_owned());
        }
        let invalid = || {
            format!(
                "{text:?} is no server's address; write it like 127.0.0.1:8848 or https://nacos.example:8848"
            )
        };
        let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let uri: Uri = url.parse().map_err(|_| invalid())?;
        let tls = match uri.scheme_str() {
            Some("http") => false,
            Some("https") => true,
            _ => return Err(invalid()),
        };
        let (Some(authority), "" | "/nacos") = (uri.authority(), uri.path().trim_end_matches('/')) else {
            return Err(invalid());
        };
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str() == authority.host() => DEFAULT_PORT,
            None => return Err(invalid()),
        };
        let host =
            Some(authority.host().to_lowercase()).filter(|host| !host.is_empty()).ok_or_else(invalid)?;
        Ok(Self { host, port, grpc_port: port.checked_add(GRPC_PORT_OFFSET), tls, ip: None })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.tls { "https://" } else { "" }, self.authority(self.port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_people_write_them() {
        for (text, shown) in [
            (" Nacos.Example ", "nacos.example:8848"),
            ("http://10.0.0.1:80/nacos/", "10.0.0.1:80"),
            ("HTTPS://[::1]:9", "https://[::1]:9"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
        }
        for text in ["", ":80", "a:99999", "a:x", "ftp://a", "a/other", "a b", "me:secret@a"] {
            assert!(!text.parse::<Address>().unwrap_err().contains("secret"), "{text}");
        }
    }
}
