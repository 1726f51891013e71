//! Removes the declarations that a replacement leaves unused, so that the compiler has nothing new to warn of.

use super::text::{Text, split_list, without_comments};
use crate::front::Location;
use crate::ir::*;
use crate::rewrite::Edit;

fn mentions(text: &[u8], name: &str) -> usize {
    let text = without_comments(text);
    text.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').filter(|word| *word == name.as_bytes()).count()
}

struct Leftovers<'a> {
    text: &'a Text<'a>,
    root: RegionId,
    body: Location,
    edits: &'a [Edit],
}

/// The further edits that go with `edits`, which lie in the function that holds `region`.
pub fn tidy(text: &Text, region: RegionId, edits: &[Edit]) -> Vec<Edit> {
    let program = text.facts.program;
    let root = text.facts.flow.parents().ancestors(region).last().unwrap_or(region);
    let Ok(body) = text.locate(program[root].span) else { return Vec::new() };
    let leftovers = Leftovers { text, root, body, edits };
    let declarations = program.regions_in(root).filter(|&it| program[it].statement == Some(Statement::Declaration));
    declarations.filter_map(|declaration| leftovers.edit(declaration)).collect()
}

impl Leftovers<'_> {
    fn is_edited(&self, location: &Location) -> bool {
        self.edits.iter().any(|edit| edit.bytes.start < location.bytes.end && location.bytes.start < edit.bytes.end)
    }

    /// How often the function's text holds a name, before the edits and after.
    fn counts(&self, name: &str) -> (usize, usize) {
        let before = mentions(self.body.text(), name);
        let old = |edit: &Edit| self.body.file.text.get(edit.bytes.clone()).map_or(0, |text| mentions(text, name));
        let added: usize = self.edits.iter().map(|edit| mentions(&edit.text, name)).sum();
        (before, (before + added).saturating_sub(self.edits.iter().map(old).sum()))
    }

    /// A macro may use a variable without showing its name.
    fn is_used_elsewhere(&self, variable: VariableId, declaration: RegionId) -> bool {
        let (facts, program) = (self.text.facts, self.text.facts.program);
        let is_outside = |&region: &RegionId| facts.flow.parents().ancestors(region).all(|it| it != declaration);
        program.regions_in(self.root).filter(is_outside).filter(|&it| facts.names(it, variable)).any(|region| {
            self.text.loaded.locate_enclosing(program[region].span).is_none_or(|location| !self.is_edited(&location))
        })
    }

    fn edit(&self, declaration: RegionId) -> Option<Edit> {
        let program = self.text.facts.program;
        let declared = program.instructions_in(declaration).filter_map(|id| match program[id].kind {
            InstructionKind::Declare { variable, .. } => Some((variable, program[variable].name.as_deref()?)),
            _ => None,
        });
        let declared: Vec<(VariableId, &str)> = declared.collect();
        let counts: Vec<(usize, usize)> = declared.iter().map(|(_, name)| self.counts(name)).collect();
        counts.iter().find(|(before, after)| after < before)?;
        let location = self.text.locate_statements(&[declaration]).ok().filter(|it| !self.is_edited(it))?;
        let is_pure = program.instructions_in(declaration).all(|id| {
            let is_own = |&place: &PlaceId| declared.iter().any(|it| Some(it.0) == program.root_variable(place));
            program[id].call().is_none() && program[id].outputs().iter().all(is_own)
        });
        let is_bare = |variable: VariableId| {
            let is_fixed = program.types.size(program[variable].ty).is_some();
            is_fixed && !program.regions_in(declaration).any(|region| self.text.facts.names(region, variable))
        };
        let is_kept = |(&(variable, _), &(before, after)): (&(VariableId, &str), &(usize, usize))| {
            !(is_pure || is_bare(variable))
                || after != 1
                || before == 1
                || self.is_used_elsewhere(variable, declaration)
        };
        let kept: Vec<bool> = declared.iter().zip(&counts).map(is_kept).collect();
        if !kept.contains(&true) {
            return self.text.replace(&[declaration], &[]).ok();
        }
        // An edit that changes nothing makes another replacement in the function wait, and then count afresh.
        let shortened = shortened(location.text(), declared[0].1, &kept);
        Some(Edit::over(&location, shortened.unwrap_or_else(|| location.text().to_vec())))
    }
}

/// A declaration with only the declarators that are `kept`. `first` is the name in its first one.
fn shortened(declaration: &[u8], first: &str, kept: &[bool]) -> Option<Vec<u8>> {
    let list =
        declaration.strip_suffix(b";").filter(|list| kept.contains(&false) && without_comments(list) == *list)?;
    let parts = split_list(list).into_iter().map(|part| str::from_utf8(part).ok()).collect::<Option<Vec<&str>>>()?;
    let head = parts[0].split(['=', '[']).next()?.trim_end().strip_suffix(first)?.trim_end_matches(['*', ' ']);
    let declarators = std::iter::once(&parts[0][head.len()..]).chain(parts[1..].iter().copied());
    let declarators: Vec<&str> = declarators.zip(kept).filter(|(_, is_kept)| **is_kept).map(|(text, _)| text).collect();
    let is_simple = parts.len() == kept.len() && !head.contains(['*', '(']);
    is_simple.then(|| format!("{head} {};", declarators.join(",").trim_start()).into_bytes())
}
