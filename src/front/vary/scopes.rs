//! Joins the items of all configurations into one block, or into the members of one struct.

use rustc_hash::{FxHashMap, FxHashSet};

use super::declaration::{self, DeclarationWords};
use super::item::{ItemForm, LiftedItem, WordWriter, copy};
use crate::front::lex::{ConfigurationDoubt, RebuiltWord};
use crate::source::TokenKind;

/// The first declaration of a name in a block.
struct First {
    /// Of its name among the block's words.
    place: usize,
    type_words: Vec<RebuiltWord>,
}

struct BlockWriter<'a> {
    writer: WordWriter<'a>,
    words: Vec<RebuiltWord>,
    declared: FxHashMap<Vec<u8>, First>,
}

/// Statements run under their guards. Declarations stand bare, so that later code sees them.
pub fn block(writer: WordWriter, items: Vec<LiftedItem>) -> Vec<RebuiltWord> {
    if items.iter().all(|item| item.guards.is_empty()) {
        return items.into_iter().flat_map(|item| item.words).collect();
    }
    let mut block = BlockWriter { writer, words: Vec::new(), declared: FxHashMap::default() };
    let run_together = |one: &LiftedItem, other: &LiftedItem| {
        (one.form, other.form) == (ItemForm::Statement, ItemForm::Statement) && one.guards == other.guards
    };
    for run in items.chunk_by(run_together) {
        let words: Vec<RebuiltWord> = run.iter().flat_map(|item| item.words.clone()).collect();
        match (run[0].form, &run[0].guards[..]) {
            (ItemForm::Declaration, _) => block.declare(&run[0]),
            (_, []) => block.words.extend(words),
            (_, guards) => block.words.extend(writer.write("if (#) { # }", &[&writer.condition(guards), &words])),
        }
    }
    block.words
}

fn has_effect(value: &[RebuiltWord]) -> bool {
    let calls = |pair: &[RebuiltWord]| {
        matches!(pair[0].kind, TokenKind::Identifier | TokenKind::CloseParen) && pair[1].kind == TokenKind::OpenParen
    };
    value.windows(2).any(calls) || value.iter().any(|it| it.kind.is_assignment())
}

/// Gives every use of a name another, from a place on.
pub fn rename(writer: WordWriter, words: &mut [RebuiltWord], place: usize, other: &RebuiltWord) {
    let name = writer.text(&words[place]).to_vec();
    for at in place..words.len() {
        let is_member = at > place && matches!(words[at - 1].kind, TokenKind::Dot | TokenKind::Arrow);
        if writer.text(&words[at]) == name && !is_member {
            words[at] = other.clone();
        }
    }
}

impl BlockWriter<'_> {
    /// A second declaration of a name declares another, whose value the first then takes.
    fn declare(&mut self, item: &LiftedItem) {
        let (writer, parts, mut words) = (self.writer, declaration::read(&item.words), item.words.clone());
        let is_known = |at: &usize| self.declared.contains_key(writer.text(&item.words[*at]));
        if parts.has(&words, TokenKind::Typedef) && parts.names().any(|at| is_known(&at))
            || parts.defined.iter().any(is_known)
        {
            return self.words.extend(writer.write("@", &[]));
        }
        let is_static = parts.has(&words, TokenKind::Static);
        let is_linked = |it: &declaration::DeclaratorWords| it.is_function || parts.has(&item.words, TokenKind::Extern);
        let (mut copies, mut firsts) = (Vec::new(), Vec::new());
        for declarator in parts.declarators.iter().filter(|it| !is_linked(it)) {
            let (name, type_words) = (copy(&item.words[declarator.name]), parts.type_words(&item.words, declarator));
            let Some(first) = self.declared.get(writer.text(&name)) else {
                words[declarator.name].mark.is_optional |= !item.guards.is_empty();
                firsts.push((declarator.name, type_words));
                continue;
            };
            let lasts = |words: &[RebuiltWord]| words.iter().any(|it| it.kind == TokenKind::Static);
            if lasts(&first.type_words) != lasts(&type_words) {
                return self.words.extend(writer.write("@", &[]));
            }
            // The length of an array may come from its initialiser.
            let is_array = type_words.iter().any(|it| it.kind == TokenKind::OpenBracket);
            let own = if is_array { ConfigurationDoubt::Size } else { ConfigurationDoubt::None };
            let mark = &mut self.words[first.place].mark;
            mark.doubt = mark.doubt.max(if writer.is_same(&first.type_words, &type_words) {
                own
            } else {
                ConfigurationDoubt::Type
            });
            let other = writer.other_name(&name, self.words.len());
            rename(writer, &mut words, declarator.name, &other);
            // A static variable is given its value once, and so may or may not be here.
            let condition = writer.condition(if is_static { &[] } else { &item.guards });
            let (name, other) = (&[name][..], &[other][..]);
            copies.extend(match is_array {
                _ if declarator.value.is_none() && !is_static => Vec::new(),
                true => writer.write("if (#) __builtin_memcpy(&#, &#, sizeof #);", &[&condition, name, other, other]),
                false => writer.write("if (#) # = #;", &[&condition, name, other]),
            });
        }
        firsts.extend(parts.defined.iter().map(|&at| (at, Vec::new())));
        let places = self.append(&words, &parts, if is_static { None } else { Some(item) });
        for (at, type_words) in firsts {
            self.declared.insert(writer.text(&words[at]).to_vec(), First { place: places[at], type_words });
        }
        self.words.extend(copies);
    }

    /// An initialiser runs only under the guards of the item. Gives the place of each word.
    fn append(&mut self, words: &[RebuiltWord], parts: &DeclarationWords, guarded: Option<&LiftedItem>) -> Vec<usize> {
        let (writer, mut places) = (self.writer, Vec::new());
        let guards = guarded.map_or(&[][..], |item| &item.guards);
        let values = parts.declarators.iter().filter_map(|it| Some((it.name, it.value.clone()?)));
        let values: Vec<_> =
            values.filter(|(_, value)| !guards.is_empty() && has_effect(&words[value.clone()])).collect();
        for (at, word) in words.iter().enumerate() {
            for (name, value) in &values {
                if at == value.start {
                    self.words.extend(writer.write("# ? (", &[&writer.condition(guards)]));
                } else if at == value.end {
                    self.words.extend(writer.write(") : #", &[&[copy(&words[*name])]]));
                }
            }
            places.push(self.words.len());
            self.words.push(word.clone());
        }
        places
    }
}

/// Adds the members to words that end in the opening brace. Those of other configurations come last.
pub fn members(writer: WordWriter, items: Vec<LiftedItem>, words: &mut Vec<RebuiltWord>) {
    if items.iter().all(|item| item.guards.is_empty()) {
        return words.extend(items.into_iter().flat_map(|item| item.words));
    }
    words.iter_mut().rev().take(1).for_each(|brace| brace.mark.doubt = ConfigurationDoubt::Type);
    let (others, own): (Vec<LiftedItem>, Vec<LiftedItem>) = items.into_iter().partition(LiftedItem::is_other);
    let mut declared = FxHashSet::default();
    for mut item in own.into_iter().chain(others) {
        let parts = declaration::read(&item.words);
        for declarator in &parts.declarators {
            if !declared.insert(writer.text(&item.words[declarator.name]).to_vec()) {
                item.words[declarator.name] = writer.other_name(&item.words[declarator.name], words.len());
            }
        }
        if !item.is_other() || item.words.iter().all(|it| it.kind != TokenKind::Stray) {
            words.extend(item.words);
        }
    }
}
