//! Nacos's two zip formats. Each has an entry `GROUP/DATA_ID` for a config, and an index.
//!
//! Entry names are only ever split and compared. None is used as a path.

use std::collections::HashMap;
use std::io::{Cursor, Read, Write};
use std::sync::Arc;

use confstorm_core::Version;
use confstorm_proto::{ConfigKey, Details, MAX_MESSAGE_BYTES, Publication, guess_type};
use serde::{Deserialize, Serialize};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

const V1_INDEX: &str = ".meta.yml";
const V2_INDEX: &str = ".metadata.yml";
/// The most that a zip may unpack to, and the most that its index may.
pub const MAX_UNPACKED_BYTES: u64 = 1 << 30;
const MAX_INDEX_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// The index has app names only, and types come from the extensions.
    V1,
    V2,
}

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("the file is not a zip, or holds no configs")]
    Empty,
    #[error("the zip's {V2_INDEX} is not valid: {0}")]
    BadIndex(String),
    #[error("the zip cannot be read: {0}")]
    Unreadable(String),
}

#[derive(Debug, Default)]
pub struct Unpacked {
    pub configs: Vec<Publication>,
    /// Entries that are no legal config, and items of the index that have no entry.
    pub unrecognized: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Index {
    metadata: Vec<IndexItem>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct IndexItem {
    app_name: Option<String>,
    data_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    desc: Option<String>,
    group: String,
    r#type: String,
}

pub fn pack(configs: &[(ConfigKey, Arc<Version>)], format: Format) -> std::io::Result<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, text: &str| {
        zip.start_file(name, SimpleFileOptions::default())?;
        zip.write_all(text.as_bytes())
    };
    let mut metadata = Vec::new();
    for (key, version) in configs {
        let ((data_id, group, _), details) = (key.names(), &version.details);
        add(&format!("{group}/{data_id}"), version.document.content.text())?;
        metadata.push(IndexItem {
            app_name: Some(details.app_name.as_deref().unwrap_or("").to_owned()),
            data_id: data_id.to_owned(),
            desc: details.description.as_deref().map(str::to_owned),
            group: group.to_owned(),
            r#type: details.content_type.as_deref().unwrap_or("text").to_owned(),
        });
    }
    if format == Format::V2 {
        add(V2_INDEX, &serde_saphyr::to_string(&Index { metadata }).map_err(std::io::Error::other)?)?;
    } else {
        let line = |item: &IndexItem| {
            let app = item.app_name.as_deref().filter(|app| !app.is_empty())?;
            // The format has no escapes, so a line break would start another config's line.
            Some(format!(
                "{}={}\r\n",
                v1_property(&item.group, &item.data_id),
                app.replace(['\r', '\n'], " ")
            ))
        };
        let index: String = metadata.iter().filter_map(line).collect();
        if !index.is_empty() {
            add(V1_INDEX, &index)?;
        }
    }
    Ok(zip.finish()?.into_inner())
}

/// Reads the whole zip before anything is stored, so a broken one changes nothing.
pub fn unpack(bytes: &[u8], namespace: &str) -> Result<Unpacked, ArchiveError> {
    let mut zip = ZipArchive::new(Cursor::new(bytes)).map_err(|_| ArchiveError::Empty)?;
    let unreadable = |error: &dyn std::fmt::Display| ArchiveError::Unreadable(error.to_string());
    let (mut entries, mut total) = (Vec::new(), 0);
    for index in 0..zip.len() {
        let file = zip.by_index(index).map_err(|error| unreadable(&error))?;
        // Windows tools write backslashes.
        let (name, mut content) = (String::from_utf8_lossy(file.name_raw()).replace('\\', "/"), Vec::new());
        let limit =
            if [V1_INDEX, V2_INDEX].contains(&name.as_str()) { MAX_INDEX_BYTES } else { MAX_MESSAGE_BYTES };
        total +=
            file.take(limit as u64 + 1).read_to_end(&mut content).map_err(|error| unreadable(&error))? as u64;
        if total > MAX_UNPACKED_BYTES {
            return Err(unreadable(&format_args!("it unpacks to over {MAX_UNPACKED_BYTES} bytes")));
        }
        if !name.ends_with('/') {
            entries.push((name, String::from_utf8(content).ok().filter(|text| text.len() <= limit)));
        }
    }
    let mut take_index =
        |wanted: &str| entries.extract_if(.., |(name, _)| name == wanted).last().map(|(_, text)| text);
    let v1_index = take_index(V1_INDEX).flatten().unwrap_or_default();
    let apps: HashMap<&str, &str> =
        v1_index.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once('=')).collect();
    let mut v2_index = take_index(V2_INDEX).map(read_v2_index).transpose()?;

    let mut unpacked = Unpacked::default();
    for (name, text) in entries {
        let config = name
            .split_once('/')
            .filter(|(group, data_id)| *group != "__MACOSX" && *data_id != ".DS_Store")
            .and_then(|(group, data_id)| {
                let details = match &mut v2_index {
                    Some(index) => index.remove(&name)?,
                    None => details(
                        guess_type(data_id),
                        apps.get(v1_property(group, data_id).as_str()).copied(),
                        None,
                    ),
                };
                Publication::new(
                    ConfigKey::new(data_id, group, namespace).ok()?.into(),
                    &text?,
                    None,
                    details,
                )
                .ok()
            });
        match config {
            Some(config) => unpacked.configs.push(config),
            None => unpacked.unrecognized.push(name),
        }
    }
    let mut without_entry: Vec<_> = v2_index.into_iter().flat_map(HashMap::into_keys).collect();
    without_entry.sort_unstable();
    unpacked.unrecognized.extend(without_entry);
    if unpacked.configs.is_empty() && unpacked.unrecognized.is_empty() {
        Err(ArchiveError::Empty)
    } else {
        Ok(unpacked)
    }
}

/// Details by entry name.
fn read_v2_index(text: Option<String>) -> Result<HashMap<String, Details>, ArchiveError> {
    let text = text.ok_or_else(|| ArchiveError::BadIndex("it is not UTF-8, or is too large".to_owned()))?;
    // The default budget ends at about 25,000 configs. The index's size bounds it here, and the limits on
    // aliases and depth stay.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_nodes: MAX_INDEX_BYTES, max_events: MAX_INDEX_BYTES },
        with_snippet: false,
    };
    let Index { metadata } = serde_saphyr::from_str_with_options(&text, options)
        .map_err(|error| ArchiveError::BadIndex(error.to_string()))?;
    let entry = |item: IndexItem| {
        (
            format!("{}/{}", item.group, item.data_id),
            details(&item.r#type, item.app_name.as_deref(), item.desc.as_deref()),
        )
    };
    Ok(metadata.into_iter().map(entry).collect())
}

fn details(content_type: &str, app_name: Option<&str>, description: Option<&str>) -> Details {
    let present = |text: Option<&str>| text.filter(|text| !text.trim().is_empty()).map(Box::from);
    Details {
        content_type: present(Some(content_type)),
        app_name: present(app_name),
        description: present(description),
        ..Details::default()
    }
}

fn v1_property(group: &str, data_id: &str) -> String {
    match data_id.rsplit_once('.') {
        Some((stem, extension)) => format!("{group}.{stem}~{extension}.app"),
        None => format!("{group}.{data_id}.app"),
    }
}
