//! The user's part of a unit in all configurations at once: words, and choices between runs of words.
//!
//! An `#if` is a choice, and so is each use of a macro that stands for other code in another build. A constant or a
//! type that may differ keeps its words, with a mark.

use std::cell::RefCell;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lift::LiftedItems;
use super::macros::{Configurable, MacroShape, Macros};
use super::survey::{self, SurveyedPart, SurveyedText};
use super::switches::{ConfigurationSwitch, ConfigurationSwitches, History};
use crate::files::real_path;
use crate::front::lex::{ConfigurationDoubt, MacroDirective, RebuiltWord, StandIn, WordMark, literal};
use crate::front::locate::Locator;
use crate::front::locate::expand::{ExpandingToken, MacroExpander, Redefiner, TokenStream};
use crate::front::preprocess::Unit;
use crate::ir::Name;
use crate::source::{Scanner, TokenKind};

/// A use of macros that can expand in more ways is not understood.
const MOST_EXPANSIONS: usize = 32;

/// An index into [`ChoiceTree::needs`]: the switches that together settle something as it is in this build.
pub type Needs = usize;

pub enum ChoiceNode {
    /// Its mark goes once the switches hold.
    Word(RebuiltWord, Needs),
    Choice(Choice),
    /// The end of an arm.
    Jump(usize),
    MissingHeader,
}

pub struct Choice {
    /// Choices that share it go the same way.
    pub setting: u32,
    /// Where each starts.
    pub arms: Vec<usize>,
    pub taken: usize,
    pub end: usize,
    pub needs: Needs,
}

#[derive(Default)]
pub struct ChoiceTree {
    /// The text could not be matched with the preprocessor's output, and the rest is empty.
    pub is_lost: bool,
    pub nodes: Vec<ChoiceNode>,
    pub needs: IndexSet<Vec<ConfigurationSwitch>>,
    pub switches: ConfigurationSwitches,
    /// The arms that were compiled, by the real paths of their files.
    pub arms: Vec<(PathBuf, Range<usize>, Vec<ConfigurationSwitch>)>,
    /// Without these the unit may have another `mpi.h`, or none.
    pub for_mpi: Vec<ConfigurationSwitch>,
    /// All that the user's text defines as macros, in any arm.
    pub macro_names: FxHashSet<Box<[u8]>>,
    pub setting_names: FxHashMap<u32, (Name, u32)>,
    /// With no switch held.
    pub(super) lifted: OnceLock<Option<LiftedItems>>,
}

#[derive(PartialEq, Eq, Hash)]
enum ChoiceKey {
    Conditions(Vec<Option<String>>, usize),
    /// A word of what a definition expands to.
    Constant(u32, usize),
    Own(usize),
}

/// Picks one definition for each configurable macro that an expansion meets.
struct Chooser<'a> {
    unit: &'a Unit,
    history: &'a History<'a>,
    macros: &'a Macros<'a>,
    is_compiled: std::cell::Cell<bool>,
    /// The macros met so far, each with the index of its pick and how many there are.
    picks: RefCell<Vec<(usize, usize, usize)>>,
    /// The constants and types met so far.
    marked: RefCell<Vec<usize>>,
    /// What holds at the text in hand, by the arms that it stands in.
    holding: RefCell<Vec<ConfigurationSwitch>>,
}

impl Chooser<'_> {
    fn may_be_foreign(&self, known: &Configurable) -> bool {
        known.may_be_foreign && !known.switches.iter().all(|it| self.holding.borrow().contains(it))
    }
}

impl<'a> Redefiner<'a> for Chooser<'a> {
    fn choose(&self, name: &[u8], actual: Option<u32>) -> Option<u32> {
        let Some((index, _, known)) = self.macros.by_name.get_full(name) else { return actual };
        let symbol = str::from_utf8(name).ok().and_then(|name| self.unit.tokens.find(name));
        let is_declared = symbol.is_some_and(|it| self.unit.outline.declarations.contains_key(&it));
        let is_plain_word = actual.is_none() && (self.is_compiled.get() || is_declared);
        let own = if is_plain_word { None } else { actual.or(known.definitions.first().copied()) };
        if known.shape != MacroShape::Code && !is_plain_word {
            self.marked.borrow_mut().push(index);
            return own;
        }
        let text = |number: u32| Scanner::new(self.text(number)).map(move |it| &self.text(number)[it.start..it.end]);
        let others = known.definitions.iter().filter(|&&it| own.is_none_or(|own| !text(own).eq(text(it))));
        let absent = (own.is_some()
            && (known.may_be_absent && is_declared || actual.is_some() && self.may_be_foreign(known)))
        .then_some(None);
        let all: Vec<Option<u32>> = [own].into_iter().chain(others.map(|&it| Some(it))).chain(absent).collect();
        let mut picks = self.picks.borrow_mut();
        let pick = picks.iter().find(|it| it.0 == index).map(|it| it.1);
        picks.extend(pick.is_none().then_some((index, 0, all.len())));
        all[pick.unwrap_or(0)]
    }

    fn text(&self, number: u32) -> &'a [u8] {
        self.macros.text(self.history, number)
    }
}

/// All that some written tokens can expand to, with this build's expansion first.
struct MacroExpansions<'a> {
    length: usize,
    all: Vec<Vec<ExpandingToken<'a>>>,
    /// Those of which other definitions were tried.
    macros: IndexSet<usize>,
    is_complete: bool,
}

struct ChoiceTreeBuilder<'a> {
    unit: &'a Unit,
    chooser: &'a Chooser<'a>,
    expander: MacroExpander<'a>,
    by_number: FxHashMap<u32, &'a Configurable>,
    of_groups: &'a [Vec<ConfigurationSwitch>],
    settings: IndexSet<ChoiceKey>,
    /// The switches of a part of a type that is empty here. The word beside it takes its mark.
    unwritten: Vec<ConfigurationSwitch>,
    tree: ChoiceTree,
}

impl ChoiceTree {
    pub fn new(locator: &Locator, number: usize) -> ChoiceTree {
        let Some(survey) = survey::survey(locator, number) else {
            return ChoiceTree { is_lost: true, ..ChoiceTree::default() };
        };
        let (unit, mut switches) = (&*locator.units[number], ConfigurationSwitches::default());
        let history = History::new(&unit.tokens, locator.macros(number), &survey);
        let groups = survey.groups.iter().enumerate();
        let of_groups: Vec<Vec<ConfigurationSwitch>> =
            groups.map(|(at, group)| switches.of_group(&history, at, group)).collect();
        let macros = Macros::new(unit, &history, &of_groups, &mut switches);
        let arms = survey.groups.iter().zip(&of_groups);
        let arms = arms.filter_map(|(it, own)| Some((real_path(&it.file.path), it.compiled.clone()?, own.clone())));
        let tree = ChoiceTree {
            switches,
            arms: arms.collect(),
            for_mpi: survey.around_mpi.iter().flat_map(|&group| of_groups[group].clone()).collect(),
            macro_names: survey.definitions.iter().map(|it| it.name.clone()).collect(),
            ..ChoiceTree::default()
        };
        let (is_compiled, picks, marked, holding) = Default::default();
        let chooser = Chooser { unit, history: &history, macros: &macros, is_compiled, picks, marked, holding };
        let mut expander = MacroExpander::new(&unit.tokens, history.index);
        expander.redefiner = Some(&chooser);
        let by_number = macros.by_name.values().flat_map(|it| it.definitions.iter().map(move |&number| (number, it)));
        let (by_number, of_groups, settings) = (by_number.collect(), &of_groups[..], IndexSet::default());
        let mut builder = ChoiceTreeBuilder {
            unit,
            chooser: &chooser,
            expander,
            by_number,
            of_groups,
            settings,
            unwritten: Vec::new(),
            tree,
        };
        builder.needs([]);
        builder.parts(&survey.parts);
        builder.pragmas(unit.tokens.end());
        builder.tree
    }

    /// Whether another build can differ at all.
    pub fn varies(&self) -> bool {
        let varies = |node: &ChoiceNode| !matches!(node, ChoiceNode::Word(word, _) if word.mark == WordMark::default());
        self.is_lost || self.nodes.iter().any(varies)
    }
}

impl<'a> ChoiceTreeBuilder<'a> {
    fn needs(&mut self, switches: impl IntoIterator<Item = ConfigurationSwitch>) -> Needs {
        let mut switches: Vec<ConfigurationSwitch> = switches.into_iter().collect();
        switches.sort_unstable();
        switches.dedup();
        self.tree.needs.insert_full(switches).0
    }

    fn setting(&mut self, setting: ChoiceKey) -> u32 {
        self.settings.insert_full(setting).0 as u32
    }

    fn own_setting(&mut self) -> u32 {
        self.setting(ChoiceKey::Own(self.settings.len()))
    }

    fn push(&mut self, word: RebuiltWord) {
        self.push_marked(word, 0);
    }

    fn push_marked(&mut self, word: RebuiltWord, needs: Needs) {
        let ends =
            matches!(word.kind, TokenKind::Semicolon | TokenKind::Comma | TokenKind::Assign | TokenKind::CloseParen);
        self.tree.nodes.push(ChoiceNode::Word(word, needs));
        if !self.unwritten.is_empty() {
            let mut words =
                (0..self.tree.nodes.len()).rev().filter(|&at| matches!(self.tree.nodes[at], ChoiceNode::Word(..)));
            let (at, switches) = (words.nth(usize::from(ends)), std::mem::take(&mut self.unwritten));
            at.into_iter().for_each(|at| self.add_doubt(at, ConfigurationDoubt::Type, &switches));
        }
    }

    fn add_doubt(&mut self, at: usize, doubt: ConfigurationDoubt, switches: &[ConfigurationSwitch]) {
        let ChoiceNode::Word(_, own) = self.tree.nodes[at] else { return };
        let all = self.needs([&self.tree.needs[own], switches].concat());
        if let ChoiceNode::Word(word, needs) = &mut self.tree.nodes[at] {
            (word.mark.doubt, *needs) = (word.mark.doubt.max(doubt), all);
        }
    }

    fn pragmas(&mut self, token: u32) {
        for pragma in self.unit.tokens.pragmas_before(token).iter().filter(|it| !it.system) {
            self.push(self.unit.tokens.new_word(TokenKind::Hash, pragma.text.as_bytes()));
        }
    }

    fn choice(&mut self, mut choice: Choice, count: usize, mut fill: impl FnMut(&mut Self, usize)) {
        let (start, mut ends) = (self.tree.nodes.len(), Vec::new());
        self.tree.nodes.push(ChoiceNode::Jump(0));
        for arm in 0..count {
            choice.arms.push(self.tree.nodes.len());
            fill(self, arm);
            ends.push(self.tree.nodes.len());
            self.tree.nodes.push(ChoiceNode::Jump(0));
        }
        choice.end = self.tree.nodes.len();
        if choice.end == start + 1 + count {
            return self.tree.nodes.truncate(start);
        }
        ends.into_iter().for_each(|end| self.tree.nodes[end] = ChoiceNode::Jump(choice.end));
        self.tree.nodes[start] = ChoiceNode::Choice(choice);
    }

    fn new_choice(&mut self, switches: impl IntoIterator<Item = ConfigurationSwitch>) -> Choice {
        Choice { setting: self.own_setting(), arms: Vec::new(), taken: 0, end: 0, needs: self.needs(switches) }
    }

    /// Unless the switches hold, the code here may be anything.
    fn unknown(&mut self, switches: Option<Vec<ConfigurationSwitch>>) {
        let switches = switches.unwrap_or_else(|| vec![self.tree.switches.never()]);
        let (choice, stray) = (self.new_choice(switches), self.unit.tokens.new_word(TokenKind::Stray, b"@"));
        self.choice(choice, 2, |this, arm| {
            this.tree.nodes.extend((arm == 1).then(|| ChoiceNode::Word(stray.clone(), 0)))
        });
    }

    fn parts(&mut self, parts: &'a [SurveyedPart]) {
        for part in parts {
            match part {
                SurveyedPart::Text(text) => self.text(text),
                SurveyedPart::Pragma(text) => self.push(self.unit.tokens.new_word(TokenKind::Hash, text)),
                SurveyedPart::Missing => self.tree.nodes.push(ChoiceNode::MissingHeader),
                SurveyedPart::Computed(name) => {
                    if let Some(known) = self.chooser.macros.by_name.get(&name[..]) {
                        self.unknown(Some(known.switches.clone()));
                    }
                }
                SurveyedPart::Group(index, arms) => {
                    let (group, switches) = (&self.chooser.history.survey.groups[*index], &self.of_groups[*index]);
                    let mut choice = Choice { taken: group.taken, ..self.new_choice(switches.clone()) };
                    let names: Vec<String> =
                        group.conditions.iter().flatten().flat_map(|it| crate::source::condition::names(it)).collect();
                    if self.chooser.history.settled(&names, Some(group.moment)).is_some()
                        && arms.len() == group.conditions.len()
                    {
                        choice.setting = self.setting(ChoiceKey::Conditions(group.conditions.clone(), group.taken));
                    }
                    self.choice(choice, arms.len(), |this, arm| {
                        let outer = this.chooser.holding.borrow().len();
                        this.chooser.holding.borrow_mut().extend(switches.iter().filter(|_| arm == group.taken));
                        this.parts(&arms[arm]);
                        this.chooser.holding.borrow_mut().truncate(outer);
                    });
                }
            }
        }
    }

    fn is_macro(&self, text: &SurveyedText, token: usize) -> bool {
        let name = text.file.spelling(&text.file.tokens[token]);
        text.file.tokens[token].kind == TokenKind::Identifier
            && (name == b"_Pragma"
                || str::from_utf8(name).is_ok_and(|name| self.chooser.history.index.contains(name))
                || self.chooser.macros.by_name.contains_key(name))
    }

    fn text(&mut self, text: &'a SurveyedText) {
        let (tokens, written) = (&self.unit.tokens, text.written.clone().collect::<Vec<usize>>());
        let (mut rest, mut compiled) = (&written[..], text.compiled.clone());
        self.expander.directives = text.directives;
        self.chooser.is_compiled.set(compiled.is_some());
        while let Some(&first) = rest.first() {
            let token = &text.file.tokens[first];
            let length = match (self.is_macro(text, first), &mut compiled) {
                (true, compiled) => self.invocation(text, rest, compiled),
                (false, Some(compiled)) => compiled.next().map(|token| {
                    self.pragmas(token);
                    self.push(tokens.word(token));
                    1
                }),
                (false, None) => {
                    self.push(tokens.new_word(token.kind, text.file.spelling(token)));
                    Some(1)
                }
            };
            let Some(length) = length else { break };
            rest = &rest[length..];
        }
        // Past a use that is not understood, any statement may hold another.
        let is_lost = !rest.is_empty() || compiled.as_ref().is_some_and(|it| !it.is_empty());
        for token in compiled.into_iter().flatten() {
            self.pragmas(token);
            self.push(tokens.word(token));
            if tokens.kind(token) == TokenKind::OpenBrace {
                self.unknown(None);
            }
        }
        if is_lost {
            self.unknown(None);
        }
    }

    fn expansions(&mut self, text: &'a SurveyedText, written: &[usize]) -> Option<MacroExpansions<'a>> {
        let mut found = MacroExpansions { length: 1, all: Vec::new(), macros: IndexSet::default(), is_complete: true };
        let mut pending = vec![Vec::new()];
        while let Some(picks) = pending.pop() {
            let (fixed, mut stream, mut pieces) =
                (picks.len(), TokenStream::new(&text.file, written), Some(Vec::new()));
            self.chooser.picks.replace(picks);
            while pieces.is_some() && written.len() - stream.rest.len() < found.length {
                pieces = pieces.zip(self.expander.expand_next(&mut stream)).map(|(all, more)| [all, more].concat());
            }
            let (length, picks) = (written.len() - stream.rest.len(), self.chooser.picks.take());
            let varies =
                |&&(index, _, count): &&(usize, usize, usize)| count > 1 || self.chooser.macros.by_name[index].is_open;
            found.macros.extend(picks.iter().filter(varies).map(|it| it.0));
            let Some(pieces) = pieces.filter(|_| found.all.len() < MOST_EXPANSIONS) else {
                return (!found.all.is_empty()).then_some(MacroExpansions { is_complete: false, ..found });
            };
            // One definition takes arguments where another does not.
            if std::mem::replace(&mut found.length, length) < length && !found.all.is_empty() {
                (found.all, pending) = (Vec::new(), vec![Vec::new()]);
                continue;
            }
            found.all.push(pieces);
            for (at, &(index, _, count)) in picks.iter().enumerate().skip(fixed) {
                pending.extend((1..count).map(|pick| [&picks[..at], &[(index, pick, count)]].concat()));
            }
        }
        Some(found)
    }

    /// How many written tokens it takes. `None` if its expansion is not the preprocessor's.
    fn invocation(
        &mut self,
        text: &'a SurveyedText,
        written: &[usize],
        compiled: &mut Option<Range<u32>>,
    ) -> Option<usize> {
        let (tokens, macros) = (&self.unit.tokens, &self.chooser.macros.by_name);
        self.expander.pasted.clear();
        self.chooser.marked.take();
        let MacroExpansions { length, mut all, macros: met, is_complete } = self.expansions(text, written)?;
        self.expander.invocations.clear();
        let mut own = compiled.clone();
        if let Some(compiled) = compiled {
            all[0].retain(|piece| piece.kind != TokenKind::Hash);
            let mut next = compiled.clone();
            if !all[0].iter().all(|piece| next.next().is_some_and(|token| piece.is(tokens, token))) {
                return None;
            }
            *compiled = next;
        }
        let switches: Vec<ConfigurationSwitch> = met.iter().flat_map(|&index| macros[index].switches.clone()).collect();
        let is_open_code = |&index: &usize| macros[index].is_open && macros[index].shape == MacroShape::Code;
        let spelled =
            |at: Option<usize>| at.and_then(|at| text.file.tokens.get(at)).map(|it| (it.kind, text.file.spelling(it)));
        let starts_statement = |(kind, word): (TokenKind, &[u8])| {
            matches!(kind, TokenKind::Semicolon | TokenKind::OpenBrace | TokenKind::CloseBrace)
                || matches!(word, b"for" | b"while" | b"do" | b"if")
        };
        // Nothing at all, where a statement could stand, is a place for others to put code.
        let hook = macros.get(text.file.spelling(&text.file.tokens[written[0]])).filter(|it| {
            (it.is_open || it.shape == MacroShape::Decoration && self.chooser.may_be_foreign(it))
                && all[0].is_empty()
                && spelled(written.get(length).copied()).is_none_or(starts_statement)
                && spelled(written[0].checked_sub(1)).is_none_or(|it| it.0 != TokenKind::Identifier)
        });
        let is_written =
            |known: &&Configurable| all[0].iter().any(|it| it.hidden.iter().any(|it| known.definitions.contains(it)));
        let marked: Vec<&Configurable> =
            self.chooser.marked.take().into_iter().map(|it| &macros[it]).filter(|it| !is_written(it)).collect();
        let switches_of = |is_type: bool| {
            let own = marked
                .iter()
                .filter(|it| it.shape != MacroShape::Decoration && (it.shape == MacroShape::Type) == is_type);
            own.flat_map(|it| it.switches.clone()).collect::<Vec<ConfigurationSwitch>>()
        };
        let (start, of_strings) = (self.tree.nodes.len(), switches_of(false));
        self.unwritten.extend(switches_of(true));
        let pasted = self.expander.pasted.iter().filter_map(|number| self.by_number.get(number));
        let pasted: Vec<ConfigurationSwitch> =
            pasted.filter(|it| it.shape != MacroShape::Code).flat_map(|it| it.switches.clone()).collect();
        let choice = self.new_choice(switches.clone());
        match all.len() {
            1 => self.pieces(&all[0], own),
            count => self.choice(choice, count, |this, arm| this.pieces(&all[arm], own.take())),
        }
        // A constant that left no word may have been made a string.
        for at in (start..self.tree.nodes.len()).filter(|_| !of_strings.is_empty()) {
            if matches!(&self.tree.nodes[at], ChoiceNode::Word(word, _) if word.kind == TokenKind::String) {
                self.add_doubt(at, ConfigurationDoubt::Size, &of_strings);
            }
        }
        if let Some(hook) = hook {
            self.unknown(Some(hook.switches.clone()));
        } else if !is_complete || met.iter().any(is_open_code) || !pasted.is_empty() {
            self.unknown(Some([switches, pasted].concat()));
        }
        Some(length)
    }

    /// `compiled` starts with the tokens that the pieces are, if they were compiled.
    fn pieces(&mut self, pieces: &[ExpandingToken], mut compiled: Option<Range<u32>>) {
        let tokens = &self.unit.tokens;
        let outermost = |this: &Self, piece: &ExpandingToken| {
            let is_marked = |number: &&u32| {
                this.by_number
                    .get(number)
                    .is_some_and(|it| !matches!(it.shape, MacroShape::Code | MacroShape::Decoration))
            };
            piece.hidden.iter().find(is_marked).copied()
        };
        let runs: Vec<&[ExpandingToken]> =
            pieces.chunk_by(|one, other| outermost(self, one) == outermost(self, other)).collect();
        for run in runs {
            let number = outermost(self, &run[0]);
            let is_formula = number.is_some_and(|it| self.by_number[&it].shape == MacroShape::Formula);
            if is_formula {
                self.any_value(b"( 1 ?", StandIn::Any);
            }
            for (at, piece) in run.iter().enumerate() {
                let mut word = match (compiled.as_mut().and_then(Iterator::next), piece.kind, piece.text.as_deref()) {
                    (Some(token), ..) => {
                        self.pragmas(token);
                        tokens.word(token)
                    }
                    (None, TokenKind::Hash, Some(string)) => {
                        tokens.new_word(TokenKind::Hash, &literal::plain_string(string))
                    }
                    // Nothing moves across it, and it takes any statement.
                    (None, TokenKind::Hash, None) => tokens.new_word(TokenKind::Hash, b"omp parallel"),
                    (None, kind, Some(text)) => tokens.new_word(kind, text),
                    (None, TokenKind::String, None) => tokens.new_word(TokenKind::String, b"\"\""),
                    (None, TokenKind::Number, None) => {
                        self.any_value(b"1", if piece.is_line { StandIn::Line } else { StandIn::Any });
                        continue;
                    }
                    (None, _, None) => tokens.new_word(TokenKind::Stray, b"@"),
                };
                let needs = number.filter(|_| !is_formula).map_or(0, |number| self.mark(&mut word, piece, number, at));
                self.push_marked(word, needs);
            }
            if is_formula {
                self.any_value(b": 0 )", StandIn::Any);
            }
        }
    }

    /// Words whose numbers stand for any.
    fn any_value(&mut self, text: &[u8], value: StandIn) {
        for lexeme in Scanner::new(text) {
            let mut word = self.unit.tokens.new_word(lexeme.kind, &text[lexeme.start..lexeme.end]);
            word.mark.value = (lexeme.kind == TokenKind::Number).then_some(value);
            let never = self.tree.switches.never();
            let needs = self.needs([never]);
            self.tree.nodes.push(ChoiceNode::Word(word, needs));
        }
    }

    /// Marks a word of what a constant or a type expands to.
    fn mark(&mut self, word: &mut RebuiltWord, piece: &ExpandingToken, number: u32, at: usize) -> Needs {
        let (tokens, known) = (&self.unit.tokens, self.by_number[&number]);
        let name = str::from_utf8(tokens.text_of(word)).ok().and_then(|name| tokens.find(name));
        let is_operand = matches!(word.kind, TokenKind::Number | TokenKind::Character)
            || word.kind == TokenKind::Identifier && name.is_some_and(|it| self.unit.outline.is_enumerator(it));
        word.mark.doubt = if matches!(known.shape, MacroShape::Type | MacroShape::Number) {
            ConfigurationDoubt::Type
        } else {
            ConfigurationDoubt::Size
        };
        if word.kind == TokenKind::Number && known.may_be_real {
            // Two uses of one integer would be known to leave no room between 0 and 1.
            word.mark.value = Some(StandIn::Any);
        } else if is_operand && known.shape != MacroShape::Type {
            let setting = self.setting(ChoiceKey::Constant(number, at));
            word.mark.value = Some(StandIn::Setting(setting));
            let is_whole = |it: &&MacroDirective| {
                known.is_held_by_value && Scanner::new(&tokens.text[it.bytes.clone()]).count() == 2
            };
            let directive =
                tokens.macros.get(number as usize).filter(is_whole).filter(|_| piece.hidden.last() == Some(&number));
            self.tree.setting_names.extend(directive.map(|it| (setting, (tokens.macro_name(it).into(), it.token))));
        }
        let chain = piece.hidden.iter().skip_while(|&&it| it != number).filter_map(|it| self.by_number.get(it));
        let chain = chain.take(if known.is_held_by_value { 1 } else { usize::MAX });
        let switches: Vec<ConfigurationSwitch> = chain.flat_map(|it| it.switches.clone()).collect();
        self.needs(switches)
    }
}
