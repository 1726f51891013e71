//! Statements and declarations with the choices that lead to them, and the C that is written around them.

use super::macros::undecorated;
use crate::front::lex::{RebuiltWord, StandIn};
use crate::front::preprocess::Unit;
use crate::source::{Scanner, TokenKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ItemForm {
    Statement,
    Declaration,
    /// With the place of its opening brace.
    Function(usize),
    MissingHeader,
}

/// One arm of a choice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ChosenArm {
    pub setting: u32,
    pub taken: usize,
    pub arm: usize,
}

#[derive(Clone)]
pub struct LiftedItem {
    pub form: ItemForm,
    pub words: Vec<RebuiltWord>,
    pub guards: Vec<ChosenArm>,
}

impl LiftedItem {
    pub fn new(form: ItemForm, words: Vec<RebuiltWord>) -> LiftedItem {
        LiftedItem { form, words, guards: Vec::new() }
    }

    /// Whether only other configurations have it.
    pub fn is_other(&self) -> bool {
        self.guards.iter().any(|guard| guard.arm != guard.taken)
    }
}

#[derive(Clone, Copy)]
pub struct WordWriter<'a> {
    pub unit: &'a Unit,
}

impl<'a> WordWriter<'a> {
    pub fn text<'w>(self, word: &'w RebuiltWord) -> &'w [u8]
    where
        'a: 'w,
    {
        self.unit.tokens.text_of(word)
    }

    /// Each `#` in the template stands for the next of `parts`, and each number for any.
    pub fn write(self, template: &str, parts: &[&[RebuiltWord]]) -> Vec<RebuiltWord> {
        let (mut words, mut parts) = (Vec::new(), parts.iter());
        for lexeme in Scanner::new(template.as_bytes()) {
            let mut word = self.unit.tokens.new_word(lexeme.kind, &template.as_bytes()[lexeme.start..lexeme.end]);
            word.mark.value = (lexeme.kind == TokenKind::Number).then_some(StandIn::Any);
            match lexeme.kind {
                TokenKind::Hash => words.extend_from_slice(parts.next().copied().unwrap_or_default()),
                _ => words.push(word),
            }
        }
        words
    }

    /// True just in the builds that take these arms.
    pub fn condition(self, guards: &[ChosenArm]) -> Vec<RebuiltWord> {
        let number = |value: usize| self.unit.tokens.new_word(TokenKind::Number, value.to_string().as_bytes());
        let tests = guards.iter().map(|guard| {
            let mut setting = number(guard.taken);
            setting.mark.value = Some(StandIn::Setting(guard.setting));
            self.write("# == #", &[&[setting], &[number(guard.arm)]])
        });
        tests.reduce(|all, test| self.write("# && #", &[&all, &test])).unwrap_or_else(|| self.write("1", &[]))
    }

    /// A name for another configuration's version of something.
    pub fn other_name(self, name: &RebuiltWord, number: usize) -> RebuiltWord {
        self.unit
            .tokens
            .new_word(TokenKind::Identifier, &[self.text(name), format!("__other_{number}").as_bytes()].concat())
    }

    /// Whether two runs of words mean the same.
    pub fn is_same(self, one: &[RebuiltWord], other: &[RebuiltWord]) -> bool {
        let [one, other] = [one, other].map(|words| undecorated(self.unit, words));
        one.len() == other.len()
            && one.iter().zip(other).all(|(one, other)| self.text(one) == self.text(other) && one.mark == other.mark)
    }
}

pub fn copy(word: &RebuiltWord) -> RebuiltWord {
    RebuiltWord { is_live: false, ..word.clone() }
}
