//! Joins the functions and variables of all configurations into one program.
//!
//! A second definition of a name gets another. The first function may then hand its call on to the second, and the
//! first variable may be given the second's value before `main`.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::declaration::{self, DeclarationWords};
use super::item::{ItemForm, LiftedItem, WordWriter, copy};
use super::lift::LiftedItems;
use super::scopes::rename;
use crate::front::lex::{ConfigurationDoubt, RebuiltWord, Spelling, WordMark};
use crate::ir::{Body, Program, Storage};
use crate::source::TokenKind;

type NameBytes = Vec<u8>;

/// The first item that declares each name, and the type that it gives.
type Declarations = FxHashMap<NameBytes, (usize, Vec<RebuiltWord>)>;

/// What is known of a unit apart from the others. Clones share all that they do not change.
#[derive(Clone)]
pub struct LiftedUnit {
    /// `None` if something at its file scope is not understood.
    items: Option<Vec<Arc<LiftedItem>>>,
    released: Vec<RangeInclusive<u32>>,
    /// Those of this build, which joining does not change.
    declared: Arc<Declarations>,
}

impl LiftedUnit {
    pub fn new(writer: WordWriter, lifted: Option<LiftedItems>) -> LiftedUnit {
        let (items, released) = lifted.map(|it| (it.items, it.released)).unzip();
        let mut declared = Declarations::default();
        for (index, item) in items.iter().flatten().enumerate().filter(|(_, item)| !item.is_other()) {
            note_declarations(writer, item, index, &mut declared);
        }
        let items = items.map(|items| items.into_iter().map(Arc::new).collect());
        LiftedUnit { items, released: released.unwrap_or_default(), declared: Arc::new(declared) }
    }
}

fn note_declarations(writer: WordWriter, item: &LiftedItem, index: usize, declared: &mut Declarations) {
    let (words, parts) = (&item.words, head(item));
    let declarators = parts.declarators.iter().map(|it| (it.name, Some(it)));
    for (name, declarator) in declarators.chain(parts.defined.iter().map(|&at| (at, None))) {
        declared.entry(key(writer, words, name)).or_insert_with(|| {
            (
                index,
                declarator.map_or_else(|| words[parts.specifiers.clone()].to_vec(), |it| parts.type_words(words, it)),
            )
        });
    }
}

/// One unit on its way to words.
pub struct JoinedUnit<'a> {
    writer: WordWriter<'a>,
    items: Vec<Arc<LiftedItem>>,
    pub released: Vec<RangeInclusive<u32>>,
    /// Something at its file scope is not understood.
    pub is_lost: bool,
    /// For every mention of a name.
    marks: FxHashMap<NameBytes, WordMark>,
    /// What runs before `main`.
    start_up: Vec<RebuiltWord>,
    declared: Arc<Declarations>,
    /// By the items of other builds that have been joined so far.
    declared_by_others: Declarations,
}

impl<'a> JoinedUnit<'a> {
    pub fn new(writer: WordWriter<'a>, LiftedUnit { items, released, declared }: LiftedUnit) -> JoinedUnit<'a> {
        let (is_lost, items) = (items.is_none(), items.unwrap_or_default());
        let (marks, start_up, declared_by_others) = Default::default();
        JoinedUnit { writer, items, released, is_lost, marks, start_up, declared, declared_by_others }
    }

    fn words_of(&mut self, index: usize) -> &mut Vec<RebuiltWord> {
        &mut Arc::make_mut(&mut self.items[index]).words
    }

    /// The type of a name, if an item before this one declares it.
    fn declared_before(&self, index: usize, key: &[u8]) -> Option<&[RebuiltWord]> {
        let both = self.declared.get(key).into_iter().chain(self.declared_by_others.get(key));
        both.min_by_key(|(first, _)| *first).filter(|(first, _)| *first < index).map(|(_, words)| &words[..])
    }

    /// Has code without source run before `main`, which may set every external variable.
    pub fn admit_other_files(&mut self) {
        self.start_up.extend(self.writer.write("{ void __other_files(void); __other_files(); }", &[]));
    }

    pub fn words(&mut self) -> Vec<RebuiltWord> {
        let mut words = Vec::with_capacity(self.items.iter().map(|item| item.words.len()).sum());
        self.items.iter().for_each(|item| words.extend_from_slice(&item.words));
        if !self.start_up.is_empty() {
            let template = "__attribute__((constructor)) static void __other_values(void) { # }";
            words.extend(self.writer.write(template, &[&self.start_up]));
        }
        for word in words.iter_mut().filter(|word| word.kind == TokenKind::Identifier && !self.marks.is_empty()) {
            if let Some(mark) = self.marks.get(self.writer.text(word)) {
                word.mark.doubt = word.mark.doubt.max(mark.doubt);
                word.mark.is_optional |= mark.is_optional;
            }
        }
        words
    }

    fn doubt(&mut self, name: &[u8], doubt: ConfigurationDoubt, is_optional: bool) {
        let mark = self.marks.entry(name.to_vec()).or_default();
        (mark.doubt, mark.is_optional) = (mark.doubt.max(doubt), mark.is_optional || is_optional);
    }

    /// Whether this build declares the name at file scope: `Some(true)` if a system header does.
    fn is_of_system(&self, name: &[u8], is_tag: bool) -> Option<bool> {
        let unit = self.writer.unit;
        let symbol = unit.tokens.find(str::from_utf8(name).ok()?)?;
        let entry = match is_tag {
            true => unit.outline.tags.get(&symbol)?,
            false => unit.outline.declarations.get(&symbol)?.first()?,
        };
        Some(unit.outline.entries[*entry as usize].system)
    }

    fn is_static(&self, name: &[u8]) -> bool {
        let unit = self.writer.unit;
        str::from_utf8(name)
            .ok()
            .and_then(|name| unit.tokens.find(name))
            .is_some_and(|it| unit.outline.statics.contains(&it))
    }
}

#[derive(Clone, Copy)]
struct DefiningItem {
    unit: usize,
    item: usize,
    is_static: bool,
}

struct Linkage<'a, 'u> {
    units: &'u mut [JoinedUnit<'a>],
    definitions: FxHashMap<NameBytes, Vec<DefiningItem>>,
    /// What this build uses and does not define, and whether a system header declares it.
    undefined: FxHashMap<&'a [u8], bool>,
    /// The functions that other arms define too.
    with_others: FxHashSet<NameBytes>,
    /// What has been renamed so far.
    count: usize,
    /// What stands in the place of an item that is left out.
    nothing: Arc<LiftedItem>,
}

/// `replaced` names the functions that files outside the program define too.
pub fn join<'a>(units: &mut [JoinedUnit<'a>], program: &'a Program, replaced: &FxHashSet<String>) {
    let functions = program.functions.values().filter(|it| matches!(it.body, Body::External));
    let variables = program.variables.values().filter(|it| matches!(it.storage, Storage::External));
    let undefined =
        functions.map(|it| (&it.name, it.span)).chain(variables.filter_map(|it| Some((it.name.as_ref()?, it.span))));
    let undefined = undefined.map(|(name, span)| (name.as_bytes(), program.sources.is_system(span))).collect();
    let places = units.iter().enumerate().flat_map(|(unit, it)| (0..it.items.len()).map(move |item| (unit, item)));
    let places: Vec<(usize, usize)> = places.collect();
    let (definitions, with_others) = Default::default();
    let nothing = Arc::new(LiftedItem::new(ItemForm::Statement, Vec::new()));
    let mut linkage = Linkage { units, definitions, undefined, with_others, count: 0, nothing };
    for &(unit, item) in &places {
        if !linkage.units[unit].items[item].is_other() {
            linkage.note_definitions(unit, item);
        }
    }
    for (unit, index) in places {
        let item = &linkage.units[unit].items[index];
        if item.is_other() {
            match item.form {
                ItemForm::Function(body) => linkage.other_function(unit, index, body),
                ItemForm::Declaration => linkage.other_declaration(unit, index),
                ItemForm::Statement | ItemForm::MissingHeader => {}
            }
            let JoinedUnit { writer, items, declared_by_others, .. } = &mut linkage.units[unit];
            if !items[index].words.is_empty() {
                note_declarations(*writer, &items[index], index, declared_by_others);
                linkage.note_definitions(unit, index);
            }
        }
    }
    for unit in 0..linkage.units.len() {
        linkage.admit_strangers(unit, replaced);
    }
}

/// A statement with which a function may hand its call on to another. It is not understood without the parameters.
fn forwarding(
    writer: WordWriter,
    name: &RebuiltWord,
    other: &RebuiltWord,
    parameters: Option<Vec<RebuiltWord>>,
) -> Vec<RebuiltWord> {
    let Some(parameters) = parameters else { return writer.write("@", &[]) };
    let arguments = parameters.iter().map(|it| vec![copy(it)]).reduce(|all, it| writer.write("#, #", &[&all, &it]));
    let (name, other) = (std::slice::from_ref(name), std::slice::from_ref(other));
    writer.write("if (1) { __typeof__(#) #; return #(#); }", &[name, other, other, &arguments.unwrap_or_default()])
}

fn is_tag(words: &[RebuiltWord], name: usize) -> bool {
    words.get(name + 1).is_some_and(|it| it.kind == TokenKind::OpenBrace)
        && declaration::awaited_body(&words[..=name]).is_some()
}

/// Tags are names of their own.
fn key(writer: WordWriter, words: &[RebuiltWord], name: usize) -> NameBytes {
    [writer.text(&words[name]), if is_tag(words, name) { b" " } else { b"" }].concat()
}

/// The declaration of an item. That of a function is its head, with one declarator.
fn head(item: &LiftedItem) -> DeclarationWords {
    let ItemForm::Function(body) = item.form else { return declaration::read(&item.words) };
    let mut parts = declaration::read(&item.words[..body]);
    parts.declarators.truncate(1);
    parts
}

impl Linkage<'_, '_> {
    fn note_definitions(&mut self, unit: usize, index: usize) {
        let (joined, item) = (&self.units[unit], &self.units[unit].items[index]);
        let parts = head(item);
        let only_declares = parts.has(&item.words, TokenKind::Extern) || parts.has(&item.words, TokenKind::Typedef);
        let defines = |it: &&declaration::DeclaratorWords| {
            matches!(item.form, ItemForm::Function(_)) || it.value.is_some() || !it.is_function && !only_declares
        };
        for name in parts.declarators.iter().filter(defines).map(|it| joined.writer.text(&item.words[it.name])) {
            let is_static = parts.has(&item.words, TokenKind::Static) || joined.is_static(name);
            self.definitions.entry(name.to_vec()).or_default().push(DefiningItem { unit, item: index, is_static });
        }
    }

    /// The definitions that a name means so far, where a unit defines it anew.
    fn rivals(&self, unit: usize, name: &[u8], is_static: bool) -> Vec<DefiningItem> {
        let all = self.definitions.get(name).into_iter().flatten().copied();
        let own: Vec<DefiningItem> = all.clone().filter(|it| it.unit == unit).collect();
        let is_apart = is_static && self.units[unit].is_of_system(name, false).is_none();
        if own.is_empty() && !is_apart { all.filter(|it| !it.is_static).collect() } else { own }
    }

    fn other_function(&mut self, unit: usize, index: usize, body: usize) {
        let (writer, item) = (self.units[unit].writer, &self.units[unit].items[index]);
        let (parts, words) = (head(item), item.words.clone());
        let Some(place) = parts.declarators.first().map(|it| it.name) else { return self.units[unit].is_lost = true };
        let name = writer.text(&words[place]);
        let rivals = self.rivals(unit, name, parts.has(&words, TokenKind::Static));
        let undefined = self.undefined.get(name).copied();
        let own = &mut self.units[unit];
        if rivals.is_empty() {
            match undefined.or(own.is_of_system(name, false).filter(|&it| it)) {
                // A stand-in for a function of the system keeps its contract.
                Some(true) => own.items[index] = self.nothing.clone(),
                Some(false) => *own.words_of(index) = writer.write("# { @ }", &[&words[..body]]),
                None => {}
            }
            return;
        }
        self.count += 1;
        self.with_others.insert(name.to_vec());
        let (other, parameters) =
            (writer.other_name(&words[place], self.count), declaration::parameters(&words, place));
        let other_text = writer.text(&other).to_vec();
        self.units[unit].words_of(index)[place] = other;
        let is_shared = rivals.iter().any(|it| it.unit != unit);
        for rival in rivals {
            let first = &mut self.units[rival.unit];
            let (own, item) = (first.writer, &first.items[rival.item]);
            let (ItemForm::Function(start), Some(at)) = (item.form, head(item).declarators.first().map(|it| it.name))
            else {
                first.is_lost = true;
                continue;
            };
            let passed = declaration::parameters(&item.words, at);
            let has_same_names = parameters
                .as_ref()
                .zip(passed.as_ref())
                .map_or(parameters.is_none() && passed.is_none(), |(one, other)| {
                    one.iter().map(|it| writer.text(it)).eq(other.iter().map(|it| own.text(it)))
                });
            let is_understood = words[..body].iter().all(|it| it.kind != TokenKind::Stray);
            if rival.unit == unit
                && has_same_names
                && is_understood
                && own.is_same(&item.words[start..], &words[body..])
            {
                first.words_of(rival.item)[start].mark.doubt = ConfigurationDoubt::Type;
                first.items[index] = self.nothing.clone();
                return;
            }
            let tokens = words[body..]
                .iter()
                .filter_map(|it| if let Spelling::Token(it) = it.spelling { Some(it) } else { None });
            self.units[unit].released.extend(tokens.clone().min().zip(tokens.max()).map(|(first, last)| first..=last));
            let first = &mut self.units[rival.unit];
            let item = Arc::make_mut(&mut first.items[rival.item]);
            let fits = |passed: &Vec<RebuiltWord>| {
                name == b"main" || parameters.as_ref().is_some_and(|it| it.len() == passed.len())
            };
            let other = own.unit.tokens.new_word(TokenKind::Identifier, &other_text);
            let call = forwarding(own, &copy(&item.words[at]), &other, passed.filter(|it| is_understood && fits(it)));
            item.words.splice(start + 1..start + 1, call);
        }
        // The first may be in another file, which must be able to name this one.
        let specifiers = self.units[unit].words_of(index)[parts.specifiers].iter_mut();
        specifiers.filter(|it| is_shared && it.kind == TokenKind::Static).for_each(|it| it.kind = TokenKind::Extern);
    }

    /// Lets a function be one without source where other builds may take it from a header or file that is not read.
    fn admit_strangers(&mut self, unit: usize, replaced: &FxHashSet<String>) {
        let joined = &mut self.units[unit];
        let (writer, lacks_header) = (joined.writer, joined.items.iter().any(|it| it.form == ItemForm::MissingHeader));
        for index in 0..joined.items.len() {
            let item = &joined.items[index];
            let (ItemForm::Function(start), false) = (item.form, item.is_other()) else { continue };
            let parts = head(item);
            let Some(name) = parts.declarators.first().map(|it| it.name) else { continue };
            let (word, text) = (copy(&item.words[name]), writer.text(&item.words[name]));
            let is_static = parts.has(&item.words, TokenKind::Static) || joined.is_static(text);
            let is_used_beyond = || {
                let mut beyond = joined
                    .items
                    .iter()
                    .filter(|it| matches!(it.form, ItemForm::Function(_)) && !it.guards.starts_with(&item.guards));
                beyond.any(|it| it.words.iter().any(|word| writer.text(word) == text))
            };
            let is_alone =
                lacks_header && !item.guards.is_empty() && !self.with_others.contains(text) && is_used_beyond();
            if is_alone || !is_static && str::from_utf8(text).is_ok_and(|it| replaced.contains(it)) {
                self.count += 1;
                let call = forwarding(
                    writer,
                    &word,
                    &writer.other_name(&word, self.count),
                    declaration::parameters(&item.words, name),
                );
                joined.words_of(index).splice(start + 1..start + 1, call);
            }
        }
    }

    fn other_declaration(&mut self, unit: usize, index: usize) {
        let joined = &mut self.units[unit];
        let item = std::mem::replace(&mut joined.items[index], self.nothing.clone());
        let (writer, words, parts) = (joined.writer, &item.words, declaration::read(&item.words));
        let text = |at: usize| writer.text(&words[at]);
        let is_known = |&at: &usize| {
            joined.declared_before(index, &key(writer, words, at)).is_some()
                || joined.is_of_system(text(at), is_tag(words, at)).is_some()
        };
        let is_typedef = parts.has(words, TokenKind::Typedef);
        let redefines = parts.defined.iter().any(is_known) || is_typedef && parts.names().any(|at| is_known(&at));
        let is_understood = words.iter().all(|it| it.kind != TokenKind::Stray);
        if redefines || !is_understood {
            let has_type = |at: usize, type_words: &[RebuiltWord]| {
                joined.declared_before(index, &key(writer, words, at)).is_some_and(|it| writer.is_same(it, type_words))
            };
            let is_repeat = parts.defined.iter().all(|&at| has_type(at, &words[parts.specifiers.clone()]))
                && parts.declarators.iter().all(|it| has_type(it.name, &parts.type_words(words, it)));
            joined.is_lost |= parts.declarators.iter().any(|it| it.value.is_some()) || parts.names().next().is_none();
            return parts
                .names()
                .filter(|_| !is_repeat)
                .for_each(|at| joined.doubt(text(at), ConfigurationDoubt::Type, false));
        }
        let (mut renamed, mut after, mut is_needed) =
            (Vec::new(), Vec::new(), parts.declarators.is_empty() || !parts.defined.is_empty());
        let mut seen = FxHashSet::default();
        for declarator in parts.declarators.iter().filter(|it| seen.insert(text(it.name))) {
            let name = text(declarator.name);
            let only_declares =
                declarator.value.is_none() && (declarator.is_function || parts.has(words, TokenKind::Extern));
            let rivals = (!only_declares).then(|| self.rivals(unit, name, parts.has(words, TokenKind::Static)));
            let (joined, rivals) = (&mut self.units[unit], rivals.unwrap_or_default());
            let origin = joined.is_of_system(name, false);
            let is_declared = joined.declared_before(index, name).is_some() || origin == Some(true);
            let is_foreign = !only_declares && self.undefined.contains_key(name);
            if is_typedef || !is_declared && origin.is_none() && !is_foreign && rivals.is_empty() {
                is_needed = true;
                continue;
            }
            self.count += 1;
            renamed.push((declarator, self.count));
            if is_declared && only_declares && declarator.is_function {
                continue;
            }
            let (other, type_words) =
                (writer.other_name(&words[declarator.name], self.count), parts.type_words(words, declarator));
            let (own, other) = (&[copy(&words[declarator.name])][..], &[other][..]);
            let is_same = joined.declared_before(index, name).is_some_and(|it| writer.is_same(it, &type_words));
            if !is_declared {
                after.extend(writer.write("extern __typeof__(#) #;", &[other, own]));
            }
            is_needed |= !is_declared || !only_declares;
            let doubt = if is_same || declarator.is_function || !is_declared && origin.is_none() {
                ConfigurationDoubt::None
            } else {
                ConfigurationDoubt::Type
            };
            joined.doubt(name, doubt, false);
            if !only_declares {
                joined
                    .start_up
                    .extend(writer.write("if (1) __builtin_memcpy(&#, &#, sizeof #);", &[own, other, other]));
                rivals.iter().for_each(|it| self.units[it.unit].doubt(name, doubt.max(ConfigurationDoubt::Size), true));
            }
        }
        if is_needed {
            let mut kept = words.clone();
            for (declarator, number) in renamed {
                let other = writer.other_name(&words[declarator.name], number);
                rename(writer, &mut kept[..declarator.words.end], declarator.name, &other);
            }
            kept.append(&mut after);
            self.units[unit].items[index] =
                Arc::new(LiftedItem { form: item.form, words: kept, guards: item.guards.clone() });
        }
    }
}
