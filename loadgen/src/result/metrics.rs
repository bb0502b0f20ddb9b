//! The result's schema, and the paths of its numbers.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::RunResult;

/// The sections that hold measurements.
const MEASURED: [&str; 9] =
    ["publish", "read", "push", "merge", "retry", "checks", "clients", "server", "generator"];

/// The JSON Schema of `result.json`.
pub fn schema() -> Value {
    SchemaSettings::draft2020_12()
        .for_serialize()
        .into_generator()
        .into_root_schema_for::<RunResult>()
        .to_value()
}

/// Every path that a threshold may name, with `NAME` for a fault's.
pub fn metric_paths() -> &'static [String] {
    static PATHS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let (root, mut paths) = (schema(), Vec::new());
        for section in MEASURED {
            collect(&root, &root["properties"][section], section, &mut paths);
        }
        collect(&root, &root["properties"]["faults"]["additionalProperties"], "faults.NAME", &mut paths);
        paths
    });
    &PATHS
}

fn collect(root: &Value, schema: &Value, path: &str, paths: &mut Vec<String>) {
    let referred = schema["$ref"].as_str().and_then(|target| root.pointer(target.trim_start_matches('#')));
    for other in referred.into_iter().chain(schema["anyOf"].as_array().into_iter().flatten()) {
        collect(root, other, path, paths);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        collect(root, field, &format!("{path}.{name}"), paths);
    }
    // A nullable number has the type `["number", "null"]`.
    if matches!(schema["type"].as_str().or(schema["type"][0].as_str()), Some("number" | "integer")) {
        paths.push(path.to_owned());
    }
}
