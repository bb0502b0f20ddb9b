//! The types that a config may have. Its content is never checked against them.

/// By the data id's extension.
pub fn guess_type(data_id: &str) -> &'static str {
    match data_id.rsplit_once('.').map(|(_, extension)| extension.to_lowercase()).as_deref() {
        Some("yml") => "yaml",
        Some("htm") => "html",
        extension => known_type(extension),
    }
}

/// Nacos's HTTP API knows these types, and calls anything else text.
pub fn known_type(name: Option<&str>) -> &'static str {
    let known = ["properties", "xml", "json", "html", "yaml", "toml", "unset"];
    known
        .into_iter()
        .find(|known| name.is_some_and(|name| name.eq_ignore_ascii_case(known)))
        .unwrap_or("text")
}
