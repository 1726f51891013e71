//! Removes the declarations that a replacement leaves unused, so that the compiler has nothing new to warn of.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::text::CallWriter;
use crate::front::Location;
use crate::ir::*;
use crate::source::{Edit, words};

/// How often each name stands in some text.
type NameCounts = FxHashMap<Vec<u8>, usize>;

fn mentions<'t>(texts: impl IntoIterator<Item = &'t [u8]>) -> NameCounts {
    let mut mentions = NameCounts::default();
    for text in texts {
        for word in words::names(text, 0..text.len()) {
            *mentions.entry(word.into()).or_default() += 1;
        }
    }
    mentions
}

fn declared(program: &Program, declaration: RegionId) -> Vec<(VariableId, &str)> {
    let declared = program.instructions_in(declaration).filter_map(|id| match program[id].kind {
        InstructionKind::Declare { variable, .. } => Some((variable, program[variable].name.as_deref()?)),
        _ => None,
    });
    declared.collect()
}

/// The declarations of one function, as the replacements of one round find them.
pub struct Declarations<'a> {
    text: &'a CallWriter<'a>,
    root: RegionId,
    body: Location,
    mentions: NameCounts,
    by_name: FxHashMap<&'a [u8], Vec<RegionId>>,
    /// How many replacements so far have taken uses from each name.
    takers: FxHashMap<Vec<u8>, usize>,
    /// The names that one of them has taken all uses from.
    unused: FxHashSet<Vec<u8>>,
}

struct Leftovers<'a> {
    function: &'a Declarations<'a>,
    edits: &'a [Edit],
    removed: NameCounts,
    added: NameCounts,
}

impl<'a> Declarations<'a> {
    pub fn of(text: &'a CallWriter<'a>, root: RegionId) -> Option<Declarations<'a>> {
        let (program, mut by_name) = (text.facts.program, FxHashMap::<_, Vec<_>>::default());
        let body = text.locate(program[root].span).ok()?;
        for declaration in program.regions_in(root).filter(|&it| program[it].statement == Some(Statement::Declaration))
        {
            for (_, name) in declared(program, declaration) {
                by_name.entry(name.as_bytes()).or_default().push(declaration);
            }
        }
        Some(Declarations {
            text,
            root,
            mentions: mentions([body.text()]),
            body,
            by_name,
            takers: FxHashMap::default(),
            unused: FxHashSet::default(),
        })
    }

    /// The further edits that go with `edits`.
    ///
    /// The first two replacements that take uses from a name both edit its declaration, if only to what it was. So one
    /// of them waits for a later round, where it counts afresh, and until then its uses keep the name for all others.
    /// So does one that uses a name which an earlier one left unused.
    pub fn tidy(&mut self, edits: &[Edit]) -> Vec<Edit> {
        let removed = mentions(edits.iter().filter_map(|edit| self.body.file.text.get(edit.bytes.clone())));
        let (added, mut concerned) = (mentions(edits.iter().map(|edit| &edit.text[..])), BTreeSet::<RegionId>::new());
        for (name, &count) in removed.iter().filter(|&(name, count)| added.get(name).is_none_or(|added| added < count))
        {
            let takers = self.takers.entry(name.clone()).or_default();
            *takers += 1;
            concerned.extend(self.by_name.get(&name[..]).filter(|_| *takers <= 2).into_iter().flatten());
            self.unused.extend((self.mentions.get(name) == Some(&(count + 1))).then(|| name.clone()));
        }
        let new: Vec<Vec<u8>> = added.keys().filter(|name| !removed.contains_key(*name)).cloned().collect();
        let missed = new.iter().filter(|name| self.unused.contains(*name));
        concerned.extend(missed.filter_map(|name| self.by_name.get(&name[..])).flatten());
        let leftovers = Leftovers { function: self, edits, removed, added };
        let tidied = concerned.into_iter().filter_map(|declaration| leftovers.edit(declaration)).collect();
        new.into_iter().for_each(|name| *self.mentions.entry(name).or_default() += 1);
        tidied
    }
}

impl Leftovers<'_> {
    fn is_edited(&self, location: &Location) -> bool {
        self.edits.iter().any(|edit| edit.bytes.start < location.bytes.end && location.bytes.start < edit.bytes.end)
    }

    /// How often the function's text holds a name, before the edits and after.
    fn counts(&self, name: &str) -> (usize, usize) {
        let count = |mentions: &NameCounts| mentions.get(name.as_bytes()).copied().unwrap_or(0);
        let before = count(&self.function.mentions);
        (before, (before + count(&self.added)).saturating_sub(count(&self.removed)))
    }

    /// A macro may use a variable without showing its name.
    fn is_used_elsewhere(&self, variable: VariableId, declaration: RegionId) -> bool {
        let (facts, program) = (self.function.text.facts, self.function.text.facts.program);
        let is_outside = |&region: &RegionId| facts.flow.parents().ancestors(region).all(|it| it != declaration);
        program.regions_in(self.function.root).filter(is_outside).filter(|&it| facts.names(it, variable)).any(
            |region| {
                self.function
                    .text
                    .loaded
                    .locate_enclosing(program[region].span)
                    .is_none_or(|location| !self.is_edited(&location))
            },
        )
    }

    fn edit(&self, declaration: RegionId) -> Option<Edit> {
        let program = self.function.text.facts.program;
        let declared = declared(program, declaration);
        let counts: Vec<(usize, usize)> = declared.iter().map(|(_, name)| self.counts(name)).collect();
        let location = self.function.text.locate_statements(&[declaration]).ok().filter(|it| !self.is_edited(it))?;
        let is_pure = program.instructions_in(declaration).all(|id| {
            let is_own = |&place: &PlaceId| declared.iter().any(|it| Some(it.0) == program.root_variable(place));
            program[id].call().is_none() && program[id].outputs().iter().all(is_own)
        });
        let is_bare = |variable: VariableId| {
            let is_fixed = program.types.size(program[variable].ty).is_some();
            is_fixed && !program.regions_in(declaration).any(|region| self.function.text.facts.names(region, variable))
        };
        let is_kept = |(&(variable, _), &(before, after)): (&(VariableId, &str), &(usize, usize))| {
            !(is_pure || is_bare(variable))
                || after != 1
                || before == 1
                || self.is_used_elsewhere(variable, declaration)
        };
        let kept: Vec<bool> = declared.iter().zip(&counts).map(is_kept).collect();
        if !kept.contains(&true) {
            return self.function.text.replace(&[declaration], &[]).ok();
        }
        let shortened = shortened(location.text(), declared[0].1, &kept);
        Some(Edit::replace(
            &location.file,
            location.bytes.clone(),
            shortened.unwrap_or_else(|| location.text().to_vec()),
        ))
    }
}

/// A declaration with only the declarators that are `kept`. `first` is the name in its first one.
fn shortened(declaration: &[u8], first: &str, kept: &[bool]) -> Option<Vec<u8>> {
    let list = declaration
        .strip_suffix(b";")
        .filter(|list| kept.contains(&false) && words::comments(list).next().is_none())?;
    let parts =
        words::split_list(list).into_iter().map(|part| str::from_utf8(part).ok()).collect::<Option<Vec<&str>>>()?;
    let head = parts[0].split(['=', '[']).next()?.trim_end().strip_suffix(first)?.trim_end_matches(['*', ' ']);
    let declarators = std::iter::once(&parts[0][head.len()..]).chain(parts[1..].iter().copied());
    let declarators: Vec<&str> = declarators.zip(kept).filter(|(_, is_kept)| **is_kept).map(|(text, _)| text).collect();
    let is_simple = parts.len() == kept.len() && !head.contains(['*', '(']);
    is_simple.then(|| format!("{head} {};", declarators.join(",").trim_start()).into_bytes())
}
