//! Decisions and their edits as SARIF 2.1.0, for code review tools.
//!
//! A fix is a set of edits of the original files that is right on its own. Transformations that share text, or that
//! build on each other, have one fix, which the first of them carries.

use std::path::Path;

use indexmap::IndexSet;
use petgraph::unionfind::UnionFind;
use serde_json::{Value, json};

use super::decision::{Decision, Ruling};
use super::draft::{Draft, DraftFile};
use super::{Pass, Rewritten};
use crate::diagnostic::Position;
use crate::files::real_path;
use crate::sarif::{self, artifact};
use crate::source::{line_start, offset_of};

/// The log, with paths relative to the folder `base`.
pub fn log(rewritten: &Rewritten, base: &Path) -> Value {
    let groups = groups(rewritten);
    let (mut rules, mut fixed) = (IndexSet::new(), IndexSet::new());
    let mut results = Vec::new();
    for decision in &rewritten.decisions {
        let place = |position: &Position| json!({ "physicalLocation": location(&rewritten.draft, position, base) });
        let mut result = json!({ "locations": [place(&decision.position)] });
        if let Some(function) = &decision.function {
            result["locations"][0]["logicalLocations"] = json!([{ "name": **function, "kind": "function" }]);
        }
        let (rule, level, mut text) = match &decision.verdict {
            Ruling::InPlace { .. } => continue,
            Ruling::Done { title, .. } => (None, "warning", title.clone()),
            Ruling::Left { rule, reason, .. } => (Some(rule.code()), "note", format!("left alone: {reason}")),
        };
        match &decision.verdict {
            Ruling::Done { author, .. } if fixed.insert(groups.find(*author)) => {
                let changes = changes(&rewritten.draft, &groups, groups.find(*author), base);
                if let Some(changes) = changes.filter(|changes| !changes.is_empty()) {
                    result["fixes"] = json!([{ "description": { "text": text }, "artifactChanges": changes }]);
                }
            }
            Ruling::Done { .. } => text += " (part of the fix of an earlier result)",
            Ruling::Left { blocker: Some(blocker), .. } => {
                result["relatedLocations"] = json!([place(blocker)]);
                result["relatedLocations"][0]["message"] = json!({ "text": "this statement stands in the way" });
            }
            _ => {}
        }
        let (index, _) = rules.insert_full((decision.pass, rule));
        (result["ruleId"], result["ruleIndex"]) = (json!(rule_id(decision.pass, rule)), json!(index));
        (result["level"], result["message"]) = (json!(level), sarif::message(&text));
        results.push(result);
    }
    let rules: Vec<Value> = rules.into_iter().map(|(pass, rule)| describe_rule(pass, rule)).collect();
    sarif::log(base, rules, results)
}

fn rule_id(pass: Option<Pass>, rule: Option<&str>) -> String {
    pass.map(Pass::name).into_iter().chain(rule).collect::<Vec<_>>().join("/")
}

fn describe_rule(pass: Option<Pass>, rule: Option<&str>) -> Value {
    let text = match rule {
        Some(rule) => format!("Left alone: {}", rule.replace('-', " ")),
        None => pass.map_or("", |pass| pass.properties().summary).to_owned(),
    };
    json!({ "id": rule_id(pass, rule), "shortDescription": { "text": text } })
}

/// Authors that must be applied together. The last element stands for edits without an author, which serve the blocks.
fn groups(rewritten: &Rewritten) -> UnionFind<usize> {
    let nobody = rewritten.builds_on_earlier.len();
    let mut groups = UnionFind::new(nobody + 1);
    let last_dependent = rewritten.builds_on_earlier.iter().rposition(|&builds| builds).unwrap_or(0);
    (0..last_dependent).for_each(|author| _ = groups.union(author, last_dependent));
    for decision in &rewritten.decisions {
        if let Decision { pass: Some(pass), verdict: Ruling::Done { author, .. }, .. } = decision
            && pass.is_replanned()
        {
            groups.union(*author, nobody);
        }
    }
    for difference in rewritten.draft.changed().filter(|file| file.after.is_some()).flat_map(DraftFile::differences) {
        difference.authors.windows(2).for_each(|pair| _ = groups.union(pair[0], pair[1]));
    }
    groups
}

/// `None` if some new text is not UTF-8, which SARIF's text cannot hold.
fn changes(draft: &Draft, groups: &UnionFind<usize>, group: usize, base: &Path) -> Option<Vec<Value>> {
    let mut changes = Vec::new();
    for file in draft.changed().filter(|file| file.after.is_some()) {
        let mut replacements = Vec::new();
        for difference in file.differences() {
            if groups.find(difference.authors.first().copied().unwrap_or(groups.len() - 1)) == group {
                let text = std::str::from_utf8(difference.text).ok()?;
                let deleted = region(file, difference.bytes.start, difference.bytes.end);
                replacements.push(json!({ "deletedRegion": deleted, "insertedContent": { "text": text } }));
            }
        }
        if !replacements.is_empty() {
            changes.push(json!({ "artifactLocation": artifact(&file.path, base), "replacements": replacements }));
        }
    }
    Some(changes)
}

fn location(draft: &Draft, position: &Position, base: &Path) -> Value {
    let region = match draft.get(&position.file).zip(position.column) {
        Some((file, column)) => {
            let text = file.original();
            let start = offset_of(text, position.line, Some(column));
            let word = text[start..].iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
            region(file, start, start + word)
        }
        None => json!({ "startLine": position.line }),
    };
    json!({ "artifactLocation": artifact(&real_path(&position.file), base), "region": region })
}

/// Lines and columns count from 1, and the end is exclusive.
fn region(file: &DraftFile, start: usize, end: usize) -> Value {
    let column =
        |offset: usize| sarif::column(&file.original()[line_start(file.original(), offset).min(offset)..offset]);
    let line = |offset: usize| file.position(offset).line;
    json!({ "startLine": line(start), "startColumn": column(start), "endLine": line(end), "endColumn": column(end) })
}

#[cfg(test)]
mod tests {
    use super::super::draft::tests::file_of;
    use super::*;

    #[test]
    fn columns_are_not_bytes() {
        let text = "\u{feff}a\n/* 通😀 */ f();";
        let start = text.find('f').unwrap();
        let expected = json!({ "startLine": 2, "startColumn": 11, "endLine": 2, "endColumn": 12 });
        assert_eq!(region(&file_of(text.as_bytes()), start, start + 1), expected);
        assert_eq!(region(&file_of(text.as_bytes()), 3, 4)["startColumn"], 1);
    }
}
