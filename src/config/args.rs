//! The arguments of `confstorm config`.

use std::net::IpAddr;
use std::path::PathBuf;

use confstorm_client::{Address, Clash, DEFAULT_GROUP, Md5};
use confstorm_document::Span;
use confstorm_proto::HeldMd5;

use crate::access::Access;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  confstorm config publish app.yaml --file app.yaml
  echo 'port: 80' | confstorm config publish app.yaml --group SHOP --beta-ips 10.0.0.7
  confstorm config get app.yaml --server https://config.internal:8848 --ca-cert ca.pem
  confstorm config export --file backup.zip

For a server with auth on, set CONFSTORM_USERNAME and CONFSTORM_PASSWORD.
Exit codes: 0 done, 1 no such config or a clash, 2 bad usage or input, 5 denied or unreachable")]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// The servers' main ports, with https:// for TLS
    #[arg(
        long,
        short,
        global = true,
        value_name = "HOST:PORT,...",
        value_delimiter = ',',
        env = "CONFSTORM_SERVER",
        default_value = "127.0.0.1:8848"
    )]
    pub server: Vec<Address>,
    #[command(flatten)]
    pub access: Access,
    /// For each get, publish or remove
    #[arg(long, global = true, value_name = "DURATION", default_value = "10s")]
    pub timeout: Span,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a config's content, byte for byte
    Get(Read),
    /// Store content from a file, an argument or standard input
    Publish(Publish),
    /// Remove a config, or its beta, or a tag's version
    Remove {
        #[command(flatten)]
        key: Key,
        /// Only this tag's version
        #[arg(long)]
        tag: Option<String>,
        /// Only the beta
        #[arg(long, conflicts_with = "tag")]
        beta: bool,
    },
    /// Print a config now, and again at each change
    Watch {
        #[command(flatten)]
        read: Read,
        /// Exit after this many changes
        #[arg(long, value_name = "N")]
        count: Option<u64>,
    },
    /// List the namespace's configs: group, data id and type
    List {
        /// Only the data ids that match; * stands for any text
        pattern: Option<String>,
        /// Only the groups that match
        #[arg(long, short)]
        group: Option<String>,
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Store the configs of a zip that Nacos or confstorm exported
    Import {
        #[command(flatten)]
        zip: Zip,
        /// For a config that exists: abort, skip or overwrite
        #[arg(long, default_value = "abort", value_parser = clash)]
        policy: Clash,
    },
    /// Write the namespace's configs as a zip
    Export {
        #[command(flatten)]
        zip: Zip,
        /// Only this group
        #[arg(long, short)]
        group: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Key {
    pub data_id: String,
    #[arg(long, short, default_value = DEFAULT_GROUP)]
    pub group: String,
}

#[derive(clap::Args)]
pub struct Read {
    #[command(flatten)]
    pub key: Key,
    /// Read as a client with this tag: its version if there is one, or else the formal one
    #[arg(long)]
    pub tag: Option<String>,
    /// Read as a client at this address, which a beta may list
    #[arg(long, value_name = "ADDR")]
    pub ip: Option<IpAddr>,
    /// Use the failover files here, and keep snapshots for when no server answers
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// One JSON object a line, with the md5 and the type
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Publish {
    #[command(flatten)]
    pub key: Key,
    /// The file to read, in UTF-8 [default: standard input]
    #[arg(long, short)]
    pub file: Option<PathBuf>,
    /// The content itself
    #[arg(long, value_name = "TEXT", conflicts_with = "file", allow_hyphen_values = true)]
    pub content: Option<String>,
    /// Such as yaml or json [default: by the data id's extension]
    #[arg(long = "type", value_name = "TYPE")]
    pub content_type: Option<String>,
    /// Only if the config has this md5, or does not exist
    #[arg(long, value_name = "MD5", value_parser = md5)]
    pub cas: Option<Md5>,
    /// As the beta, for the clients at these addresses
    #[arg(long, value_name = "ADDR,...", value_delimiter = ',')]
    pub beta_ips: Vec<IpAddr>,
    /// As this tag's version
    #[arg(long, conflicts_with = "beta_ips")]
    pub tag: Option<String>,
    /// A description. As in Nacos, a publish without one clears it
    #[arg(long, value_name = "TEXT")]
    pub desc: Option<String>,
    /// The application that it belongs to
    #[arg(long, value_name = "NAME")]
    pub app: Option<String>,
    /// Up to five labels to search by
    #[arg(long, value_name = "LABEL,...")]
    pub labels: Option<String>,
}

#[derive(clap::Args)]
pub struct Zip {
    /// The zip [default: standard input or output]
    #[arg(value_name = "FILE")]
    path: Option<PathBuf>,
    /// The same
    #[arg(long, short, conflicts_with = "path")]
    file: Option<PathBuf>,
}

impl Zip {
    pub fn path(self) -> Option<PathBuf> {
        self.path.or(self.file)
    }
}

fn md5(text: &str) -> Result<Md5, &'static str> {
    match HeldMd5::parse(Some(&text.trim().to_lowercase())) {
        HeldMd5::Digest(md5) => Ok(md5),
        _ => Err("an md5 has 32 hex digits; `config get --json` shows it"),
    }
}

fn clash(text: &str) -> Result<Clash, &'static str> {
    let is_named = |clash: &Clash| format!("{clash:?}").eq_ignore_ascii_case(text.trim());
    [Clash::Abort, Clash::Skip, Clash::Overwrite]
        .into_iter()
        .find(is_named)
        .ok_or("write abort, skip or overwrite")
}
