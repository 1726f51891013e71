//! Which names code can use if it is inserted just before a statement.

use crate::front::{Loaded, NameMeaning};
use crate::ir::{FunctionId, RecordId, RegionId, Span, VariableId};

#[derive(Clone, Copy)]
pub struct NameScope<'a> {
    pub loaded: &'a Loaded,
    pub statement: RegionId,
}

impl NameScope<'_> {
    pub fn span(&self) -> Span {
        self.loaded.program[self.statement].span
    }

    pub fn is_macro(&self, name: &str) -> bool {
        self.loaded.is_macro(name, self.span())
    }

    pub fn sees_variable(&self, variable: VariableId) -> bool {
        let name = self.loaded.program[variable].name.as_deref();
        name.is_some_and(|name| !self.is_macro(name)) && self.loaded.is_visible(variable, self.span())
    }

    pub fn sees_function(&self, function: FunctionId) -> bool {
        let name = &self.loaded.program[function].name;
        self.loaded.meaning(name, self.span()) == Some(NameMeaning::Function(function)) && !self.is_macro(name)
    }

    pub fn sees_enumerator(&self, name: &str, value: i128) -> bool {
        let is_enumerator =
            matches!(self.loaded.meaning(name, self.span()), Some(NameMeaning::Enumerator(it)) if it == value);
        is_enumerator && !self.is_macro(name)
    }

    pub fn sees_type_name(&self, name: &str) -> bool {
        self.loaded.meaning(name, self.span()) == Some(NameMeaning::Other) && !self.is_macro(name)
    }

    pub fn sees_members(&self, record: RecordId) -> bool {
        self.loaded.is_complete(record, self.span())
    }
}
