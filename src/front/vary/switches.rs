//! Facts about this build that an edit can rely on: because it stands where they hold, or because it tests them.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::survey::{IfGroup, MacroMoment, UnitSurvey, WrittenDefine};
use crate::front::lex::Tokens;
use crate::front::locate::expand::MacroIndex;
use crate::source::{condition, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConfigurationSwitch(u32);

#[derive(PartialEq, Eq, Hash)]
enum SwitchSubject {
    Test(String),
    /// Known to hold only inside an arm of this group.
    Arm(usize),
    Never,
}

/// Those of one unit, each with the token from which its test can be written.
#[derive(Default)]
pub struct ConfigurationSwitches(IndexMap<SwitchSubject, u32>);

impl ConfigurationSwitches {
    fn add(&mut self, fact: SwitchSubject, from: u32) -> ConfigurationSwitch {
        ConfigurationSwitch(self.0.insert_full(fact, from).0 as u32)
    }

    /// One on which no edit can rely.
    pub fn never(&mut self) -> ConfigurationSwitch {
        self.add(SwitchSubject::Never, 0)
    }

    pub fn tested(&mut self, test: String, from: u32) -> ConfigurationSwitch {
        self.add(SwitchSubject::Test(test), from)
    }

    /// The condition for an `#if` that stands before a token, or later.
    pub fn test(&self, switch: ConfigurationSwitch, token: u32) -> Option<&str> {
        match self.0.get_index(switch.0 as usize)? {
            (SwitchSubject::Test(test), &from) if from <= token => Some(test),
            _ => None,
        }
    }

    /// What tells that a group takes the arm that it takes here.
    pub fn of_group(&mut self, history: &History, index: usize, group: &IfGroup) -> Vec<ConfigurationSwitch> {
        let tests = group.chosen.and_then(|chosen| {
            let conditions = &group.conditions[..=chosen];
            let names: Vec<String> = conditions.iter().flatten().flat_map(|it| condition::names(it)).collect();
            let from = history.settled(&names, Some(group.moment))?;
            let earlier = conditions[..chosen].iter().flatten().map(|it| condition::negation(it));
            let tests = earlier.chain(conditions[chosen].clone()).flat_map(|it| condition::conjuncts(&it));
            (!conditions.iter().flatten().any(|it| condition::calls(it))).then(|| (tests.collect::<Vec<_>>(), from))
        });
        match tests {
            Some((tests, from)) => tests.into_iter().map(|test| self.tested(test, from)).collect(),
            None => vec![self.add(SwitchSubject::Arm(index), 0)],
        }
    }
}

/// All that is known of how the macros of a unit are defined, in any configuration.
pub struct History<'a> {
    pub tokens: &'a Tokens,
    pub index: &'a MacroIndex,
    pub survey: &'a UnitSurvey,
    /// Indices into the survey's definitions.
    written: FxHashMap<&'a [u8], Vec<usize>>,
}

impl<'a> History<'a> {
    pub fn new(tokens: &'a Tokens, index: &'a MacroIndex, survey: &'a UnitSurvey) -> History<'a> {
        let mut written = FxHashMap::<&[u8], Vec<usize>>::default();
        survey.definitions.iter().enumerate().for_each(|(at, it)| written.entry(&it.name).or_default().push(at));
        History { tokens, index, survey, written }
    }

    /// The user's directives for a name, with their places among all of them.
    pub fn written(&self, name: &[u8]) -> impl Iterator<Item = (usize, &'a WrittenDefine)> + Clone {
        self.written.get(name).into_iter().flatten().map(|&at| (at, &self.survey.definitions[at]))
    }

    /// The token from which the names, and all in their bodies, keep their meanings to the end of the unit. `None` if
    /// that is after the moment.
    pub fn settled(&self, names: &[String], moment: Option<MacroMoment>) -> Option<u32> {
        let mut pending: Vec<&[u8]> = names.iter().map(String::as_bytes).collect();
        let (mut seen, mut from) = (FxHashSet::default(), 0);
        while let Some(name) = pending.pop() {
            if !seen.insert(name) {
                continue;
            }
            let compiled = self.index.directives(name).iter().map(|&number| {
                let directive = &self.tokens.macros[number as usize];
                let is_late = moment.is_some_and(|it| number >= it.directives);
                (is_late, directive.token, &self.tokens.text[directive.bytes.clone()])
            });
            let written = self.written(name).map(|(at, definition)| {
                let is_late = moment.is_some_and(|it| at >= it.definitions);
                (is_late, definition.token, definition.text.as_deref().unwrap_or_default())
            });
            for (is_late, token, text) in compiled.chain(written) {
                from = Some(from.max(token)).filter(|_| !is_late)?;
                pending.extend(words::names(text, 0..text.len()).map(str::as_bytes));
            }
        }
        let moves = [&b"__LINE__"[..], b"__COUNTER__", b"__INCLUDE_LEVEL__"].iter().any(|name| seen.contains(name));
        (!moves).then_some(from)
    }
}
