//! Reads a [`ChoiceTree`] as statements and declarations, widening each choice until its arms are whole ones.
//!
//! A choice that stands inside a statement stops the reading. The statement is then read once for each arm, with as
//! much after it as the readings need to meet again. If they do not meet, the statement around it is tried.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};

use super::declaration;
use super::item::{ChosenArm, ItemForm, LiftedItem, WordWriter};
use super::scopes;
use super::switches::ConfigurationSwitch;
use super::tree::{Choice, ChoiceNode, ChoiceTree};
use crate::front::lex::{ConfigurationDoubt, RebuiltWord, WordMark};
use crate::front::limits::TREE_DEPTH;
use crate::source::TokenKind;

/// How many words the readings of one function or declaration may take, beyond ten times those of the unit.
const EFFORT: usize = 200_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum SyntaxPlace {
    File,
    Block,
    Members,
    /// The one statement of an `if` or a loop.
    Body,
}

enum LiftStop<'t> {
    At(&'t Choice),
    Broken,
}

type Reading<'t, T> = Result<T, LiftStop<'t>>;

#[derive(Clone)]
pub struct LiftedItems {
    pub items: Vec<LiftedItem>,
    /// Tokens that other configurations compile differently or not at all, so that no edit within them is proved.
    pub released: Vec<RangeInclusive<u32>>,
}

struct Lifter<'t> {
    writer: WordWriter<'t>,
    tree: &'t ChoiceTree,
    /// For each of the tree's needs.
    is_held: Vec<bool>,
    /// The arms of the reading in hand, by setting.
    chosen: FxHashMap<u32, usize>,
    at: usize,
    effort: usize,
    depth: u32,
    typedefs: FxHashSet<Vec<u8>>,
    released: Vec<RangeInclusive<u32>>,
}

/// `None` if some configuration cannot be read as declarations.
pub fn lift(writer: WordWriter, tree: &ChoiceTree, held: &BTreeSet<ConfigurationSwitch>) -> Option<LiftedItems> {
    // Most units have no switch held in any trial of any round.
    let read = || read(writer, tree, held);
    if held.is_empty() { tree.lifted.get_or_init(read).clone() } else { read() }
}

fn read(writer: WordWriter, tree: &ChoiceTree, held: &BTreeSet<ConfigurationSwitch>) -> Option<LiftedItems> {
    let is_held = tree.needs.iter().map(|needs| needs.iter().all(|it| held.contains(it))).collect();
    let (chosen, typedefs, released) = Default::default();
    let mut lifter = Lifter { writer, tree, is_held, chosen, at: 0, effort: 0, depth: 0, typedefs, released };
    let mut items = Vec::new();
    while !matches!(lifter.peek(), Ok(TokenKind::End)) {
        lifter.refuel();
        items.extend(lifter.step(SyntaxPlace::File).ok()?);
    }
    (!tree.is_lost).then_some(LiftedItems { items, released: lifter.released })
}

fn live_tokens<'w>(words: impl IntoIterator<Item = &'w RebuiltWord>) -> Option<RangeInclusive<u32>> {
    let mut live = words.into_iter().filter_map(RebuiltWord::live);
    live.next().map(|first| first..=live.last().unwrap_or(first))
}

impl<'t> Lifter<'t> {
    fn refuel(&mut self) {
        self.effort = EFFORT + 10 * self.tree.nodes.len();
    }

    /// The next node that is a word or a choice that builds differ in.
    fn onward(&self, mut at: usize) -> usize {
        loop {
            at = match self.tree.nodes.get(at) {
                Some(ChoiceNode::Jump(end)) => *end,
                Some(ChoiceNode::Choice(choice)) if self.is_held[choice.needs] => choice.arms[choice.taken],
                _ => return at,
            }
        }
    }

    /// Where the reading in hand goes from a choice that it has made.
    fn chosen_arm(&self, at: usize) -> Option<usize> {
        let ChoiceNode::Choice(choice) = self.tree.nodes.get(at)? else { return None };
        Some(self.onward(choice.arms[*self.chosen.get(&choice.setting)?]))
    }

    fn resolved(&self, at: usize) -> usize {
        std::iter::successors(Some(self.onward(at)), |&at| self.chosen_arm(at)).last().unwrap_or(at)
    }

    fn kind_at(&self, at: usize) -> Reading<'t, TokenKind> {
        match self.tree.nodes.get(self.resolved(at)) {
            Some(ChoiceNode::Word(word, _)) => Ok(word.kind),
            Some(ChoiceNode::Choice(choice)) => Err(LiftStop::At(choice)),
            Some(_) => Ok(TokenKind::Comment),
            None => Ok(TokenKind::End),
        }
    }

    fn peek(&self) -> Reading<'t, TokenKind> {
        self.kind_at(self.at)
    }

    fn take(&mut self, words: &mut Vec<RebuiltWord>) -> Reading<'t, TokenKind> {
        let (kind, at) = (self.peek()?, self.resolved(self.at));
        let Some(ChoiceNode::Word(word, needs)) = self.tree.nodes.get(at) else { return Err(LiftStop::Broken) };
        self.effort = self.effort.checked_sub(1).ok_or(LiftStop::Broken)?;
        words.push(RebuiltWord {
            mark: if self.is_held[*needs] { WordMark::default() } else { word.mark },
            ..word.clone()
        });
        self.at = at + 1;
        Ok(kind)
    }

    fn expect(&mut self, kind: TokenKind, words: &mut Vec<RebuiltWord>) -> Reading<'t, ()> {
        if self.take(words)? == kind { Ok(()) } else { Err(LiftStop::Broken) }
    }

    /// Whether some configuration has a word of this kind next.
    fn may_be_next(&self, kind: TokenKind) -> bool {
        let (mut pending, mut seen) = (vec![self.at], FxHashSet::default());
        while let Some(at) = pending.pop() {
            match self.kind_at(at) {
                Ok(found) if found == kind => return true,
                Err(LiftStop::At(choice)) if seen.insert(choice.arms[0]) => pending.extend(&choice.arms),
                _ => {}
            }
        }
        false
    }

    /// One item, or all that a choice gives.
    fn step(&mut self, place: SyntaxPlace) -> Reading<'t, Vec<LiftedItem>> {
        if self.depth > TREE_DEPTH {
            return Err(LiftStop::Broken);
        }
        let start = self.at;
        self.depth += 1;
        let items = match self.item(place) {
            Err(LiftStop::At(choice)) => self.fork(place, start, choice).map_err(|_| LiftStop::At(choice)),
            item => item.map(|item| vec![item]),
        };
        self.depth -= 1;
        items
    }

    fn under<T>(&mut self, choice: &Choice, arm: usize, read: impl FnOnce(&mut Self) -> T) -> T {
        self.chosen.insert(choice.setting, arm);
        let result = read(self);
        self.chosen.remove(&choice.setting);
        result
    }

    fn fork(&mut self, place: SyntaxPlace, start: usize, choice: &'t Choice) -> Reading<'t, Vec<LiftedItem>> {
        let arms = [choice.taken].into_iter().chain((0..choice.arms.len()).filter(|&arm| arm != choice.taken));
        let mut readings: Vec<(usize, usize, Vec<LiftedItem>)> =
            arms.map(|arm| (arm, self.onward(start), Vec::new())).collect();
        let is_single = place == SyntaxPlace::Body;
        while let Some(last) = readings.iter().map(|it| it.1).max() {
            let is_behind =
                |it: &&mut (usize, usize, Vec<LiftedItem>)| it.1 < last.max(choice.end) || is_single && it.2.is_empty();
            let Some((arm, at, items)) = readings.iter_mut().filter(is_behind).min_by_key(|it| it.1) else {
                self.at = last;
                break;
            };
            *at = self.under(choice, *arm, |this| match this.chosen_arm(*at) {
                Some(next) => Ok(next),
                None if is_single && !items.is_empty() => Err(LiftStop::Broken),
                None => {
                    this.at = *at;
                    if place == SyntaxPlace::File {
                        this.refuel_after_function(items);
                    }
                    items.extend(this.step(place)?);
                    Ok(this.onward(this.at))
                }
            })?;
        }
        Ok(self.join(place, choice, readings.into_iter().map(|(arm, _, items)| (arm, items)).collect()))
    }

    /// An arm at file scope may hold many functions, each with an effort of its own.
    fn refuel_after_function(&mut self, items: &[LiftedItem]) {
        if items
            .last()
            .is_some_and(|it| matches!(it.form, ItemForm::Function(_)) && it.words.iter().any(|it| it.is_live))
        {
            self.refuel();
        }
    }

    /// The first reading is that of this build.
    fn join(
        &mut self,
        place: SyntaxPlace,
        choice: &Choice,
        mut readings: Vec<(usize, Vec<LiftedItem>)>,
    ) -> Vec<LiftedItem> {
        let (writer, own) = (self.writer, &readings[0].1);
        let is_own = |items: &Vec<LiftedItem>| {
            let is_same = |(one, other): (&LiftedItem, &LiftedItem)| {
                one.guards == other.guards && writer.is_same(&one.words, &other.words)
            };
            items.len() == own.len() && items.iter().zip(own).all(is_same)
        };
        if readings[1..].iter().all(|(_, items)| is_own(items)) {
            return readings.swap_remove(0).1;
        }
        if place != SyntaxPlace::File {
            self.released.extend(live_tokens(own.iter().flat_map(|it| &it.words)));
        }
        let mut others = readings[1..].iter_mut().flat_map(|(_, items)| items);
        let has_header = others.by_ref().fold(false, |has_header, item| {
            item.words.iter_mut().for_each(|word| word.is_live = false);
            has_header || item.form == ItemForm::MissingHeader
        });
        let guard = |arm: usize| ChosenArm { setting: choice.setting, taken: choice.taken, arm };
        if matches!(place, SyntaxPlace::Block | SyntaxPlace::Body) && !self.declares_for_later(&readings) {
            let last = readings.len() - 1;
            let arms = readings.into_iter().enumerate().map(|(index, (arm, items))| match index == last {
                true => writer.write("{ # }", &[&scopes::block(writer, items)]),
                false => writer
                    .write("if (#) { # } else", &[&writer.condition(&[guard(arm)]), &scopes::block(writer, items)]),
            });
            let chain: Vec<RebuiltWord> = arms.flatten().collect();
            return vec![LiftedItem::new(
                ItemForm::Statement,
                writer.write(if place == SyntaxPlace::Body { "{ # }" } else { "#" }, &[&chain]),
            )];
        }
        if has_header {
            self.replace_by_header(&mut readings[0].1);
        }
        let guarded = |(arm, items): (usize, Vec<LiftedItem>)| {
            items.into_iter().map(move |item| LiftedItem { guards: [vec![guard(arm)], item.guards].concat(), ..item })
        };
        readings.into_iter().flat_map(guarded).collect()
    }

    /// Another build takes what these items define from a header that is not at hand.
    fn replace_by_header(&self, items: &mut Vec<LiftedItem>) {
        let mut others = Vec::new();
        for item in items.iter_mut() {
            match item.form {
                ItemForm::Function(body) => {
                    let head: Vec<RebuiltWord> = item.words[..body].iter().map(super::item::copy).collect();
                    let guards = vec![ChosenArm { setting: 0, taken: 0, arm: 1 }];
                    others.push(LiftedItem { form: item.form, words: self.writer.write("# { @ }", &[&head]), guards });
                }
                _ => item.words.iter_mut().take(1).for_each(|word| word.mark.doubt = ConfigurationDoubt::Type),
            }
        }
        items.extend(others);
    }

    /// Whether the rest of the block mentions a name that one of the readings declares.
    fn declares_for_later(&self, readings: &[(usize, Vec<LiftedItem>)]) -> bool {
        let declarations = readings.iter().flat_map(|it| &it.1).filter(|it| it.form == ItemForm::Declaration);
        let names = |item: &LiftedItem| {
            declaration::read(&item.words)
                .names()
                .map(|at| self.writer.text(&item.words[at]).to_vec())
                .collect::<Vec<_>>()
        };
        let names: FxHashSet<Vec<u8>> = declarations.flat_map(names).collect();
        // Of braces in arms, only those that open count, so the search does not end early.
        let (mut depth, mut arm_end) = (0, 0);
        for (at, node) in self.tree.nodes.iter().enumerate().skip(self.at).take_while(|_| !names.is_empty()) {
            match node {
                ChoiceNode::Choice(choice) => arm_end = arm_end.max(choice.end),
                ChoiceNode::Word(word, _) if word.kind == TokenKind::OpenBrace => depth += 1,
                ChoiceNode::Word(word, _) if word.kind == TokenKind::CloseBrace && depth > 0 => depth -= 1,
                ChoiceNode::Word(word, _) if word.kind == TokenKind::CloseBrace && at >= arm_end => return false,
                ChoiceNode::Word(word, _)
                    if word.kind == TokenKind::Identifier && names.contains(self.writer.text(word)) =>
                {
                    return true;
                }
                _ => {}
            }
        }
        false
    }

    /// After its opening brace, and up to its closing one.
    fn items(&mut self, place: SyntaxPlace) -> Reading<'t, Vec<LiftedItem>> {
        let mut items = Vec::new();
        while !matches!(self.peek(), Ok(TokenKind::CloseBrace)) {
            items.extend(self.step(place)?);
        }
        Ok(items)
    }

    fn block(&mut self, words: &mut Vec<RebuiltWord>) -> Reading<'t, ()> {
        self.expect(TokenKind::OpenBrace, words)?;
        words.extend(scopes::block(self.writer, self.items(SyntaxPlace::Block)?));
        self.expect(TokenKind::CloseBrace, words)
    }

    fn body(&mut self, words: &mut Vec<RebuiltWord>) -> Reading<'t, ()> {
        words.extend(self.step(SyntaxPlace::Body)?.into_iter().flat_map(|item| item.words));
        Ok(())
    }

    /// A word, or all from an opening bracket to its partner.
    fn operand(&mut self, words: &mut Vec<RebuiltWord>) -> Reading<'t, ()> {
        let mut depth = 0;
        loop {
            match (self.peek()?, declaration::awaited_body(&words[words.len().saturating_sub(32)..])) {
                (TokenKind::OpenBrace, Some(TokenKind::Struct | TokenKind::Union)) => {
                    self.take(words)?;
                    let members = self.items(SyntaxPlace::Members)?;
                    scopes::members(self.writer, members, words);
                    self.take(words)?;
                }
                (TokenKind::OpenBrace, _) if words.last().is_some_and(|it| it.kind == TokenKind::OpenParen) => {
                    self.block(words)?
                }
                (kind, _) => {
                    depth += i32::from(kind.closer().is_some()) - i32::from(kind.is_closer());
                    self.take(words)?;
                }
            }
            match depth {
                ..0 => return Err(LiftStop::Broken),
                0 => return Ok(()),
                _ => {}
            }
        }
    }

    fn item(&mut self, place: SyntaxPlace) -> Reading<'t, LiftedItem> {
        let mut words = Vec::new();
        if place == SyntaxPlace::File && self.peek()? == TokenKind::Comment {
            self.at = self.resolved(self.at) + 1;
            return Ok(LiftedItem::new(ItemForm::MissingHeader, words));
        }
        while self.peek()? == TokenKind::Hash {
            self.take(&mut words)?;
            if place == SyntaxPlace::File || matches!(self.peek(), Ok(TokenKind::CloseBrace)) {
                return Ok(LiftedItem::new(ItemForm::Statement, words));
            }
        }
        let form = match place {
            SyntaxPlace::File => self.external(&mut words)?,
            SyntaxPlace::Members => self.simple(&mut words).map(|()| ItemForm::Declaration)?,
            SyntaxPlace::Block | SyntaxPlace::Body => self.statement(place, &mut words)?,
        };
        if form == ItemForm::Declaration && words.iter().any(|it| it.kind == TokenKind::Typedef) {
            let declared = declaration::read(&words).declarators.into_iter();
            self.typedefs.extend(declared.map(|it| self.writer.text(&words[it.name]).to_vec()));
        }
        Ok(LiftedItem::new(form, words))
    }

    fn simple(&mut self, words: &mut Vec<RebuiltWord>) -> Reading<'t, ()> {
        while self.peek()? != TokenKind::Semicolon {
            self.operand(words)?;
        }
        self.take(words).map(drop)
    }

    fn statement(&mut self, place: SyntaxPlace, words: &mut Vec<RebuiltWord>) -> Reading<'t, ItemForm> {
        let first = self.peek()?;
        let is_label =
            first == TokenKind::Identifier && matches!(self.kind_at(self.resolved(self.at) + 1), Ok(TokenKind::Colon));
        match first {
            TokenKind::OpenBrace => self.block(words)?,
            TokenKind::If | TokenKind::For | TokenKind::While | TokenKind::Switch => {
                self.take(words)?;
                self.operand(words)?;
                self.body(words)?;
                if first == TokenKind::If && self.may_be_next(TokenKind::Else) {
                    self.take(words)?;
                    self.body(words)?;
                }
            }
            TokenKind::Do => {
                self.take(words)?;
                self.body(words)?;
                self.expect(TokenKind::While, words)?;
                self.simple(words)?;
            }
            TokenKind::Else => return Err(LiftStop::Broken),
            _ if is_label || matches!(first, TokenKind::Case | TokenKind::Default) => {
                while self.take(words)? != TokenKind::Colon {}
                if place == SyntaxPlace::Body {
                    self.body(words)?;
                }
            }
            _ => {
                self.simple(words)?;
                return Ok(if self.declares(words) { ItemForm::Declaration } else { ItemForm::Statement });
            }
        }
        Ok(ItemForm::Statement)
    }

    fn declares(&self, words: &[RebuiltWord]) -> bool {
        let unit = self.writer.unit;
        let is_typedef = |name: &[u8]| {
            let symbol = str::from_utf8(name).ok().and_then(|name| unit.tokens.find(name));
            self.typedefs.contains(name) || symbol.is_some_and(|it| unit.outline.is_typedef(it))
        };
        match &words[words.iter().take_while(|it| matches!(it.kind, TokenKind::Hash | TokenKind::Extension)).count()..]
        {
            [name, next, ..] if name.kind == TokenKind::Identifier => {
                let may_follow_type =
                    matches!(next.kind, TokenKind::Star | TokenKind::OpenParen) || next.kind.starts_declaration();
                next.kind == TokenKind::Identifier || may_follow_type && is_typedef(self.writer.text(name))
            }
            [first, ..] => first.kind.starts_declaration(),
            [] => false,
        }
    }

    fn external(&mut self, words: &mut Vec<RebuiltWord>) -> Reading<'t, ItemForm> {
        let (mut is_old_style, mut has_value) = (false, false);
        loop {
            let next = self.peek()?;
            let starts_type =
                next == TokenKind::Identifier || next.starts_declaration() && next != TokenKind::Attribute;
            is_old_style |= starts_type && !has_value && declaration::ends_in_names(words);
            has_value |= next == TokenKind::Assign;
            match next {
                TokenKind::Semicolon if !is_old_style => return self.take(words).map(|_| ItemForm::Declaration),
                TokenKind::OpenBrace if !has_value && declaration::awaited_body(words).is_none() => break,
                _ => self.operand(words)?,
            }
        }
        let (body, start) = (words.len(), self.at);
        if self.block(words).is_err() {
            words.truncate(body);
            self.at = start;
            self.unknown_body(words)?;
        }
        Ok(ItemForm::Function(body))
    }

    /// Passes a function's body as this build has it, and gives one that does not parse.
    fn unknown_body(&mut self, words: &mut Vec<RebuiltWord>) -> Reading<'t, ()> {
        let (mut depth, mut entered, mut live) = (0, None::<&Choice>, Vec::new());
        loop {
            self.at = self.resolved(self.at);
            match self.tree.nodes.get(self.at).ok_or(LiftStop::Broken)? {
                ChoiceNode::Choice(choice) => {
                    entered = entered.filter(|outer| outer.end >= choice.end).or(Some(choice));
                    self.at = choice.arms[choice.taken];
                    continue;
                }
                ChoiceNode::Word(word, _) => {
                    depth +=
                        i32::from(word.kind == TokenKind::OpenBrace) - i32::from(word.kind == TokenKind::CloseBrace);
                    live.push(word);
                }
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                break;
            }
        }
        if let Some(choice) = entered.filter(|choice| self.onward(self.at) < choice.end) {
            return Err(LiftStop::At(choice));
        }
        self.released.extend(live_tokens(live));
        words.extend(self.writer.write("{ @ }", &[]));
        Ok(())
    }
}
