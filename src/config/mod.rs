//! `confstorm config`, on the SDK.

mod args;
mod files;

use std::io::{self, Write};
use std::process::ExitCode;

use confstorm_client::{Config, ConfigClient, Details, Imported, Listed, Source, Version};
use confstorm_proto::MAX_MESSAGE_BYTES;
use serde_json::json;
use wildmatch::WildMatch;

pub use args::Args;
use args::{Command, Key, Publish, Read};

use crate::Usage;

/// The most that a confstorm server takes.
const MAX_ZIP_BYTES: usize = 256 << 20;

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut options = args.access.target(args.server)?.options();
    options.timeout = args.timeout.0;
    if let Command::Get(read) | Command::Watch { read, .. } = &args.command {
        (options.tag, options.ip, options.cache_dir) = (read.tag.clone(), read.ip, read.cache_dir.clone());
    }
    // Input is read first: a connection would starve while someone types.
    let connect = || ConfigClient::new(options);
    match args.command {
        Command::Get(read) => {
            let Some(config) = connect()?.get(&read.key.data_id, &read.key.group).await? else {
                eprintln!("{}", absent(&read.key));
                return Ok(ExitCode::FAILURE);
            };
            crate::print(shown(&read, Some(&config)))?;
        }
        Command::Publish(publish) => {
            let (content, how) = (content(&publish)?, how_to(&publish));
            connect()?.publish_with(&publish.key.data_id, &publish.key.group, &content, how).await?;
        }
        Command::Remove { key, tag, beta } => {
            let version =
                if beta { Version::Beta(Vec::new()) } else { tag.map_or(Version::Formal, Version::Tag) };
            connect()?.remove_version(&key.data_id, &key.group, &version).await?;
        }
        Command::Watch { read, count } => follow(&connect()?, &read, count).await?,
        Command::List { pattern, group, json } => {
            let [data_ids, groups] =
                [pattern, group].map(|pattern| WildMatch::new(pattern.as_deref().unwrap_or("*")));
            let listed = connect()?.list().await?;
            let matching = listed
                .iter()
                .filter(|config| data_ids.matches(&config.data_id) && groups.matches(&config.group));
            crate::print(matching.map(|config| list_line(config, json)).collect::<String>())?;
        }
        Command::Import { zip, policy } => {
            let (_, zip) = files::read(zip.path(), MAX_ZIP_BYTES)?;
            return report_import(&connect()?.import(&zip, policy).await?);
        }
        Command::Export { zip, group } => {
            files::write_zip(zip.path(), &connect()?.export(group.as_deref()).await?)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn absent(key: &Key) -> String {
    format!("there is no config {} in group {}", key.data_id, key.group)
}

/// Says on standard error if it did not come from a server.
fn shown(read: &Read, config: Option<&Config>) -> String {
    match config.map(Config::source) {
        Some(Source::Failover) => eprintln!("warning: a failover file overrides the server"),
        Some(Source::Snapshot) => eprintln!("warning: no server answered, so this is the last snapshot"),
        _ => {}
    }
    if !read.json {
        return config.map_or("", Config::content).to_owned();
    }
    let line = json!({
        "dataId": read.key.data_id,
        "group": read.key.group,
        "content": config.map(Config::content),
        "md5": config.map(|config| config.md5().to_string()),
        "type": config.map(Config::content_type),
        "encryptedDataKey": config.and_then(Config::data_key),
        "source": config.map(|config| format!("{:?}", config.source()).to_lowercase()),
    });
    format!("{line}\n")
}

async fn follow(client: &ConfigClient, read: &Read, count: Option<u64>) -> anyhow::Result<()> {
    let mut watch = client.watch(&read.key.data_id, &read.key.group).await?;
    let mut config = watch.current();
    for changes in 0.. {
        let text = shown(read, config.as_ref());
        match text.as_str() {
            "" => eprintln!("{}", absent(&read.key)),
            // Unlike other output, a watch has to end when its reader does.
            _ => match writeln!(io::stdout(), "{}", text.strip_suffix('\n').unwrap_or(&text)) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                written => written?,
            },
        }
        if count == Some(changes) {
            break;
        }
        config = watch.changed().await?;
    }
    Ok(())
}

fn content(publish: &Publish) -> Result<String, Usage> {
    if let Some(content) = &publish.content {
        return Ok(content.clone());
    }
    let (name, bytes) = files::read(publish.file.clone(), MAX_MESSAGE_BYTES)?;
    String::from_utf8(bytes).map_err(|_| Usage(format!("{name} is not UTF-8 text; save it as UTF-8")))
}

fn how_to(publish: &Publish) -> confstorm_client::Publish {
    let version = match &publish.beta_ips[..] {
        [] => publish.tag.clone().map_or(Version::Formal, Version::Tag),
        ips => Version::Beta(ips.to_vec()),
    };
    let content_type = publish.content_type.as_ref().map(|name| name.to_lowercase());
    let [content_type, description, app_name, labels] =
        [&content_type, &publish.desc, &publish.app, &publish.labels]
            .map(|text| text.as_deref().map(Box::from));
    confstorm_client::Publish {
        version,
        if_md5: publish.cas,
        details: Details { content_type, description, app_name, labels, ..Details::default() },
    }
}

fn list_line(Listed { group, data_id, content_type }: &Listed, json: bool) -> String {
    let content_type = content_type.as_deref().unwrap_or("text");
    match json {
        true => format!("{}\n", json!({ "dataId": data_id, "group": group, "type": content_type })),
        false => {
            format!("{}\t{}\t{}\n", group.escape_debug(), data_id.escape_debug(), content_type.escape_debug())
        }
    }
}

/// An import that left out what it was not told to leave out is no success.
fn report_import(Imported { stored, clashed, skipped, unrecognized }: &Imported) -> anyhow::Result<ExitCode> {
    crate::print(format_args!("{stored} stored, {} skipped\n", skipped.len()))?;
    for Listed { group, data_id, .. } in clashed {
        eprintln!(
            "stopped at {}/{}, which exists: use --policy skip or --policy overwrite",
            group.escape_debug(),
            data_id.escape_debug()
        );
    }
    unrecognized.iter().for_each(|entry| eprintln!("left out {:?}, which is no legal config", entry.name));
    Ok(if clashed.is_empty() && unrecognized.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
