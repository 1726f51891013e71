//! What all logs in SARIF 2.1.0 share: their frame, paths, columns and messages.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::files::relative_to;

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ROOT: &str = "SRCROOT";

/// A log of one run, whose paths are relative to the folder `base`.
pub fn log(base: &Path, rules: Vec<Value>, results: Vec<Value>) -> Value {
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "mpiweave", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "originalUriBaseIds": { ROOT: { "uri": format!("file://{}", uri(&base.join(""))) } },
            "columnKind": "utf16CodeUnits",
            "results": results,
        }],
    })
}

/// Square brackets would start a link.
pub fn message(text: &str) -> Value {
    json!({ "text": text.replace('[', "\\[").replace(']', "\\]") })
}

/// The column, from 1, that follows these bytes of a line.
pub fn column(before: &[u8]) -> usize {
    1 + std::str::from_utf8(before).map_or(before.len(), |text| text.encode_utf16().count())
}

pub fn artifact(path: &Path, base: &Path) -> Value {
    json!({ "uri": uri(&relative_to(path, base)), "uriBaseId": ROOT })
}

fn uri(path: &Path) -> String {
    let escape = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    path.as_os_str().as_bytes().iter().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_escaped_byte_by_byte() {
        assert_eq!(uri(Path::new("a b/é#.c")), "a%20b/%C3%A9%23.c");
    }
}
