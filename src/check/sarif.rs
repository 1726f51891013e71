//! Findings as SARIF 2.1.0, for code review tools. What was not checked becomes the run's notifications.

use std::path::Path;

use serde_json::{Value, json};

use super::{Checkup, Finding, Rule, Unchecked, counts_text};
use crate::diagnostic::{Position, Severity};
use crate::files::{self, real_path};
use crate::sarif::{self, artifact, message};
use crate::source::{line_start, offset_of};

/// The log, with paths relative to the folder `base`.
pub fn log(checkup: &Checkup, base: &Path) -> Value {
    let place = |position: &Position| json!({ "physicalLocation": location(position, base) });
    let result = |finding: &Finding| {
        let related = finding.related.iter().zip(1..).map(|((position, label), id): (_, u32)| {
            json!({ "id": id, "physicalLocation": location(position, base), "message": message(label) })
        });
        let text = format!("{} (with --ranks {})", finding.message, counts_text(&finding.ranks));
        json!({
            "ruleId": finding.rule.name(),
            "ruleIndex": finding.rule as usize,
            "level": if finding.severity == Severity::Error { "error" } else { "warning" },
            "message": message(&[&[text][..], &finding.notes].concat().join("\n")),
            "locations": [place(&finding.position)],
            "relatedLocations": related.collect::<Vec<_>>(),
            "properties": { "ranks": finding.ranks },
        })
    };
    let notification = |it: &Unchecked| {
        let text = format!("not checked with --ranks {}: {}", counts_text(&it.ranks), it.reason);
        json!({ "level": "note", "message": message(&text), "locations": [place(&it.position)] })
    };
    let rules = Rule::ALL.map(|rule| json!({ "id": rule.name(), "shortDescription": { "text": rule.summary() } }));
    let mut log = sarif::log(base, rules.into(), checkup.findings.iter().map(result).collect());
    let notifications: Vec<Value> = checkup.unchecked.iter().map(notification).collect();
    log["runs"][0]["invocations"] =
        json!([{ "executionSuccessful": true, "toolExecutionNotifications": notifications }]);
    log
}

fn location(position: &Position, base: &Path) -> Value {
    let mut region = json!({ "startLine": position.line });
    if let Some(text) = position.column.and_then(|_| files::read(&position.file).ok()) {
        let offset = offset_of(&text, position.line, position.column).min(text.len());
        region["startColumn"] = json!(sarif::column(&text[line_start(&text, offset).min(offset)..offset]));
    }
    json!({ "artifactLocation": artifact(&real_path(&position.file), base), "region": region })
}
