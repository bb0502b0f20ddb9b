//! `confstorm serve`.

use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use confstorm_document::{Environment, Source};
use confstorm_server::{Listeners, Server, Settings};
use tokio::sync::oneshot;
use tracing::level_filters::LevelFilter;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  confstorm serve --port 8848 --data-dir /var/lib/confstorm
  confstorm serve --set notify.window=100ms --set push.merge=false
  confstorm serve --example-config > confstorm.toml

Flags override --set, which overrides the environment (CONFSTORM_PUSH_MERGE), which overrides the file.")]
pub struct Args {
    /// The HTTP port, which SDKs are given. gRPC is 1000 above it; 0 finds a free pair [default: 8848]
    #[arg(long)]
    port: Option<u16>,
    /// Where the database is kept [default: confstorm-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "ADDR")]
    bind: Option<IpAddr>,
    /// A database to share: sqlite://PATH or mysql://USER:PASSWORD@HOST:PORT/NAME. CONFSTORM_DATABASE keeps a password out of process lists
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// The nodes that share it, by their main ports; this one may be among them
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    peers: Option<Vec<String>>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print a settings file that explains every setting, and exit
    #[arg(long, exclusive = true)]
    example_config: bool,
    /// Override a setting; may be repeated
    #[arg(long, value_name = "PATH=VALUE")]
    set: Vec<String>,
    /// Also stop when standard input closes, so that a parent process takes the server with it
    #[arg(long)]
    stop_with_stdin: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if args.example_config {
        return crate::print(Settings::EXAMPLE);
    }
    let text = |text: OsString| text.to_string_lossy().into_owned();
    let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    let environment = Environment::read("CONFSTORM_", &Settings::default(), variables);
    let source = args.config.as_deref().map_or_else(|| Ok(Source::new("settings", "")), Source::read)?;
    let source = source.with_environment(&environment).with_overrides(&args.set)?;
    let mut settings: Settings = source.parse()?;
    settings.port = args.port.unwrap_or(settings.port);
    settings.bind = args.bind.unwrap_or(settings.bind);
    settings.data_dir = args.data_dir.unwrap_or(settings.data_dir);
    settings.database = args.database.unwrap_or(settings.database);
    settings.peers = args.peers.unwrap_or(settings.peers);
    settings.peers.retain(|peer| !peer.trim().is_empty());
    settings.check().map_err(|problem| source.locate(problem))?;

    let level =
        std::env::var("RUST_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::INFO);
    tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr).init();
    for (variable, meant) in environment.slips {
        tracing::warn!("{variable} sets nothing; did you mean {meant}?");
    }
    // On one core, work stealing is only overhead.
    let mut runtime = match std::thread::available_parallelism()?.get() {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    runtime.enable_all().build()?.block_on(serve(&settings, args.stop_with_stdin))
}

async fn serve(settings: &Settings, stop_with_stdin: bool) -> anyhow::Result<()> {
    let signalled = crate::signals::stop_requested()?;
    let admin_password =
        std::env::var("CONFSTORM_ADMIN_PASSWORD").ok().filter(|password| !password.trim().is_empty());
    let server = Server::open(settings, admin_password.as_deref())?;
    let listeners = Listeners::bind(settings.bind, settings.port)?;
    let address = listeners.address()?;
    crate::print(format_args!(
        "listening on {address} (gRPC on port {}){}\n",
        address.port() + confstorm_proto::GRPC_PORT_OFFSET,
        if settings.tls.files().is_some() { " with TLS" } else { "" }
    ))?;
    if server.needs_admin() {
        let scheme = if settings.tls.files().is_some() { "-k https://" } else { "" };
        let by_call =
            format!("curl -d password=... {scheme}localhost:{}/nacos/v1/auth/users/admin", address.port());
        tracing::warn!(
            "auth is on and nobody can log in yet. To create the admin `nacos`, start the server with \
             CONFSTORM_ADMIN_PASSWORD set, or, if it listens on loopback too, run this on its machine: {by_call}"
        );
    }
    let stop = async {
        tokio::select! {
            () = signalled => {}
            () = stdin_closed(), if stop_with_stdin => {}
        }
        tracing::info!("stopping");
    };
    Ok(server.serve(listeners, stop).await?)
}

/// On a plain thread: the runtime would wait for a blocking read of its own before it could end.
async fn stdin_closed() {
    let (open, closed) = oneshot::channel::<()>();
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(open);
    });
    let _ = closed.await;
}
