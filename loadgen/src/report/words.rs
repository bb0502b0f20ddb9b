//! Numbers as people read them.

use crate::result::{Latency, Percentile};

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// About three significant digits, and no exponent.
pub fn decimal(value: f64) -> String {
    match value.abs() {
        size if size >= 100.0 || value.fract() == 0.0 => {
            format!("{}{}", if value < 0.0 { "-" } else { "" }, grouped(size.round() as u64))
        }
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// `1 publish`, `2,000 publishes`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('h') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(number))
}

/// `part` of `whole`, in whole percent.
pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

/// A server's text, made fit for a terminal.
pub fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(200).collect()
}

/// One figure of a latency, with `>` before a lower bound.
pub fn figure(latency: Option<&Latency>, percentile: Percentile) -> String {
    let Some(latency) = latency else { return "-".to_owned() };
    let value = match percentile {
        Percentile::P50 => latency.p50,
        Percentile::P90 => latency.p90,
        Percentile::P99 => latency.p99,
        Percentile::P999 => latency.p999,
        Percentile::Max => latency.max,
        Percentile::Mean => latency.mean,
    };
    format!("{}{}", if latency.censored.contains(&percentile) { ">" } else { "" }, decimal(value))
}
