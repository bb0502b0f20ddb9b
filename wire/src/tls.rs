//! Both ends of TLS, and the socket that may or may not use it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;

/// Boxed, so that a cleartext connection does not carry the room for TLS.
pub type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// What a port speaks. gRPC clients insist that TLS names it.
#[derive(Debug, Clone, Copy)]
pub enum Protocol {
    Http1,
    Http2,
}

impl Protocol {
    fn alpn(self) -> Vec<Vec<u8>> {
        vec![match self {
            Self::Http1 => b"http/1.1".into(),
            Self::Http2 => b"h2".into(),
        }]
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {what} in PEM form from {path}: {cause}")]
    File { what: &'static str, path: PathBuf, cause: String },
    #[error("the certificate or its key is not usable: {0}")]
    Unusable(#[from] rustls::Error),
}

fn read_pem<T: PemObject>(what: &'static str, path: &Path) -> Result<Vec<T>, TlsError> {
    let failed = |cause: String| TlsError::File { what, path: path.to_owned(), cause };
    let text = std::fs::read_to_string(path).map_err(|error| failed(error.to_string()))?;
    let items: Result<Vec<T>, pem::Error> =
        T::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes()).collect();
    match items {
        Ok(items) if items.is_empty() && text.contains("ENCRYPTED") => {
            Err(failed("it needs a passphrase; `openssl pkey` removes that".to_owned()))
        }
        Ok(items) if items.is_empty() => Err(failed("the file holds none".to_owned())),
        items => items.map_err(|error| failed(error.to_string())),
    }
}

/// A server's end.
#[derive(Clone)]
pub struct Acceptor([TlsAcceptor; 2]);

impl Acceptor {
    /// `chain` starts with the server's own certificate.
    pub fn load(chain: &Path, key: &Path) -> Result<Self, TlsError> {
        let key = read_pem::<PrivateKeyDer>("a private key", key)?.swap_remove(0);
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(read_pem("a certificate", chain)?, key)?;
        Ok(Self([Protocol::Http1, Protocol::Http2].map(|protocol| {
            let mut config = config.clone();
            config.alpn_protocols = protocol.alpn();
            Arc::new(config).into()
        })))
    }

    /// Waits for the client's first byte, and leaves it unread.
    pub async fn is_wanted(stream: &TcpStream) -> io::Result<bool> {
        const HANDSHAKE_RECORD: u8 = 22;
        let mut first = [0];
        stream.peek(&mut first).await.map(|_| first == [HANDSHAKE_RECORD])
    }

    pub async fn accept(&self, stream: TcpStream, protocol: Protocol) -> io::Result<Socket> {
        Ok(Either::Right(Box::new(self.0[protocol as usize].accept(stream).await?.into())))
    }
}

/// A client's end.
#[derive(Clone)]
pub struct Connector([TlsConnector; 2]);

impl Connector {
    /// Trusts the certificates in this file alone, or else the system's.
    pub fn load(trusted: Option<&Path>) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        match trusted {
            Some(path) => read_pem::<CertificateDer>("a certificate", path)?
                .into_iter()
                .try_for_each(|certificate| roots.add(certificate))?,
            None => drop(roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)),
        }
        let mut config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        // A fleet that resumed one another's sessions would cost a server less than real clients do.
        config.resumption = Resumption::disabled();
        Ok(Self([Protocol::Http1, Protocol::Http2].map(|protocol| {
            let mut config = config.clone();
            config.alpn_protocols = protocol.alpn();
            Arc::new(config).into()
        })))
    }

    /// The server's certificate must be for `host`.
    pub async fn connect(&self, stream: TcpStream, host: &str, protocol: Protocol) -> io::Result<Socket> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Either::Right(Box::new(self.0[protocol as usize].connect(name, stream).await?.into())))
    }
}
