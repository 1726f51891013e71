//! Constants and types that other build configurations may change. Only the tokens of a widened program have marks.
//!
//! Where C demands an integer constant, this build's value is used, and the doubt passes to what is declared with it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::emit::Rvalue;
use super::scope::Binding;
use super::{CType, Lowerer};
use crate::front::lex::{ConfigurationDoubt, StandIn, Symbol};
use crate::front::syntax::ast::{
    BaseType, Declarator, Derivation, Expr, ExprKind, Specifiers, StorageClass, TypeOrExpr,
};
use crate::front::syntax::{Understood, fail};
use crate::ir::{self, PlaceKind, Span, Storage, VariableId};

const CAUSE: &str = "a setting of the build";

#[derive(PartialEq, Eq, Hash)]
enum UnsettledKey {
    Marked(u32),
    Named(Symbol, i128),
    Size(Vec<u8>, i128),
    At(u32),
}

/// Of one unit.
#[derive(Default)]
pub struct Unsettled {
    /// Scopes are not told apart, but a function's own names are forgotten at its end.
    names: FxHashMap<Symbol, ConfigurationDoubt>,
    local_names: FxHashMap<(u32, Symbol), ConfigurationDoubt>,
    /// Lengths on which the layout of a type depends.
    strides: FxHashSet<u32>,
    settings: FxHashMap<(UnsettledKey, ir::TypeId), VariableId>,
}

impl Lowerer<'_> {
    pub(super) fn is_widened(&self) -> bool {
        !self.tokens().marks.is_empty()
    }

    /// The most that may change about anything that the span mentions.
    pub(super) fn doubt(&self, span: Span) -> ConfigurationDoubt {
        let (tokens, known) = (self.tokens(), &self.files[self.frame.unit as usize].unsettled);
        let of_token = |token: u32| {
            let name = (tokens.kind(token) == crate::source::TokenKind::Identifier).then(|| tokens.symbol(token));
            let declared = name.map(|it| [known.names.get(&it), known.local_names.get(&(self.frame.entry, it))]);
            let own = if known.strides.contains(&token) { ConfigurationDoubt::Type } else { tokens.mark(token).doubt };
            declared.into_iter().flatten().flatten().fold(own, |most, &it| most.max(it))
        };
        (span.first..=span.last).take_while(|_| self.is_widened()).map(of_token).max().unwrap_or_default()
    }

    pub(super) fn pass_doubt(&mut self, name: Symbol, doubt: ConfigurationDoubt) {
        let (is_local, entry) = (!self.frame.scopes.is_empty(), self.frame.entry);
        let known = &mut self.file().unsettled;
        if doubt > ConfigurationDoubt::None {
            let own = if is_local {
                known.local_names.entry((entry, name)).or_default()
            } else {
                known.names.entry(name).or_default()
            };
            *own = doubt.max(*own);
        }
    }

    /// The elements of an array, and the members of a struct, lie where the lengths inside them put them.
    pub(super) fn note_strides(&mut self, derivations: &[Derivation]) {
        for derivation in derivations {
            if let Derivation::Array { length: Some(length), .. } = derivation
                && self.doubt(length.span) > ConfigurationDoubt::None
            {
                self.file().unsettled.strides.insert(length.span.first);
            }
        }
    }

    /// Passes the doubt of a declaration's type on to its tag, and to the name of a declarator.
    pub(super) fn declare_doubt(&mut self, specifiers: &Specifiers, declarator: Option<&Declarator>) -> Understood<()> {
        if !self.is_widened() {
            return Ok(());
        }
        let doubt = self.doubt(specifiers.span);
        if let BaseType::Record(record) = &specifiers.base {
            record.tag.filter(|_| record.members.is_some()).into_iter().for_each(|tag| self.pass_doubt(tag, doubt));
        }
        let Some((name, declarator)) = declarator.and_then(|it| Some((it.name?, it))) else { return Ok(()) };
        if specifiers.storage == Some(StorageClass::Typedef) {
            self.note_strides(&declarator.derivations);
        }
        let hides = !self.frame.scopes.is_empty() && self.is_optional(declarator.span) && self.lookup(name).is_some();
        if hides {
            return fail(declarator.span.first, "a name means two things in two configurations");
        }
        self.pass_doubt(name, doubt.max(self.doubt(declarator.span)));
        Ok(())
    }

    /// Whether a declarator's variable may have another declaration in another configuration.
    pub(super) fn is_optional(&self, declarator: Span) -> bool {
        self.is_widened() && (declarator.first..=declarator.last).any(|token| self.tokens().mark(token).is_optional)
    }

    /// The unknown that stands for a constant of this build, if the expression is one that may differ.
    pub(super) fn unsettled(
        &mut self,
        expr: &Expr,
        lower: impl FnOnce(&mut Self) -> Understood<Rvalue>,
    ) -> Understood<Option<Rvalue>> {
        let (span, tokens) = (expr.span, self.tokens());
        let mark = tokens.mark(span.first).value;
        let is_doubted = |this: &Self| this.doubt(span) > ConfigurationDoubt::None;
        let value = match &expr.kind {
            ExprKind::Number | ExprKind::Character if mark.is_some() => lower(self)?,
            ExprKind::Name(name) => match self.lookup(*name) {
                Some(Binding::Enumerator(..)) if is_doubted(self) => lower(self)?,
                // A header that is not at hand has such names for its constants.
                None if self.is_foreign_macro(*name, span) => self.integer(1, CType::int(), span),
                _ if mark.is_some() => return fail(span.first, "a configurable macro names a variable"),
                _ => return Ok(None),
            },
            ExprKind::SizeOf(_) | ExprKind::AlignOf(_) | ExprKind::OffsetOf(..) | ExprKind::TypesCompatible(..)
                if is_doubted(self) =>
            {
                lower(self)?
            }
            ExprKind::Generic(..) if self.doubt(span) == ConfigurationDoubt::Type => {
                return fail(span.first, "`_Generic` may choose otherwise");
            }
            _ => return Ok(None),
        };
        let setting = match (mark, &expr.kind, self.integer_of(&value)) {
            _ if self.frame.mode.integer => return Ok(Some(value)),
            _ if self.frame.mode.constant => None,
            (Some(StandIn::Setting(number)), ..) => Some(UnsettledKey::Marked(number)),
            (Some(StandIn::Any | StandIn::Line), ..) | (_, _, None) => None,
            (_, ExprKind::Name(name), Some(own)) => Some(UnsettledKey::Named(*name, own)),
            (_, ExprKind::SizeOf(operand), Some(own)) if matches!(**operand, TypeOrExpr::Type(_)) => Some(
                UnsettledKey::Size((span.first..=span.last).flat_map(|it| tokens.spelling(it)).copied().collect(), own),
            ),
            _ => Some(UnsettledKey::At(span.first)),
        };
        match setting {
            Some(setting) => self.setting(setting, value.ty, span).map(Some),
            None => Ok(Some(self.unmodelled(CAUSE, &[], value.ty, span))),
        }
    }

    /// Whether an undeclared name in text that was not compiled is spelled as a macro.
    pub(super) fn is_foreign_macro(&self, name: Symbol, span: Span) -> bool {
        let name = self.name(name);
        self.is_added(span) && !name.ends_with("__") && !name.contains(|letter: char| letter.is_lowercase())
    }

    /// Whether the value may be the `int` that an undeclared function gives, in text that was not compiled.
    pub(super) fn is_foreign_result(&self, value: &Rvalue) -> bool {
        let ir::Expr { kind: ir::ExprKind::Load(place), span, .. } = self.program[value.expr] else { return false };
        let is_temporary = |it: VariableId| self.program[it].name.is_none() && !self.program[it].is_setting();
        self.is_added(span) && value.ty.is_integer() && self.program.root_variable(place).is_some_and(is_temporary)
    }

    pub(super) fn is_added(&self, span: Span) -> bool {
        self.tokens().origins.get(span.first as usize).is_some_and(|(_, is_own)| !is_own)
    }

    /// It is read from a constant variable whose value nobody knows: one on all ranks, and the same at each use.
    fn setting(&mut self, setting: UnsettledKey, ty: CType, span: Span) -> Understood<Rvalue> {
        let key = (setting, self.intern(&ty));
        let variable = match self.file().unsettled.settings.get(&key) {
            Some(&variable) => variable,
            None => {
                let variable = self.new_variable(None, &ty, span, Storage::External);
                let (place, value) = (
                    self.make_place(PlaceKind::Variable(variable), ty.clone(), span),
                    self.unmodelled(CAUSE, &[], ty.clone(), span),
                );
                let kind = ir::InstructionKind::Assign { place: place.place, value: value.expr };
                let initializer = vec![self.program.instructions.alloc(ir::Instruction { kind, span })];
                let name = match key.0 {
                    UnsettledKey::Marked(number) => {
                        self.tokens().setting_names.get(&number).map(|it| ir::setting_name(&it.0))
                    }
                    _ => None,
                };
                let defined = &mut self.program.variables[variable];
                defined.name = name;
                (defined.storage, defined.qualifiers.constant) = (Storage::Static { initializer }, true);
                *self.file().unsettled.settings.entry(key).or_insert(variable)
            }
        };
        let place = self.make_place(PlaceKind::Variable(variable), ty, span);
        Ok(self.load(&place, span))
    }

    /// An index, which tells no place if the size of the elements may change.
    pub(super) fn unsettled_offset(&mut self, index: Rvalue, array: Span) -> Rvalue {
        let (span, is_unknown) =
            (self.span_of(&index), index.ty.is_integer() && self.doubt(array) == ConfigurationDoubt::Type);
        self.unknown_if(index, is_unknown, span)
    }

    /// What an assignment stores, which tells nothing if another build may compute it in another type.
    pub(super) fn unsettled_number(&mut self, value: Rvalue, span: Span) -> Rvalue {
        let may_be_real =
            || (span.first..=span.last).any(|token| self.tokens().mark(token).value == Some(StandIn::Any));
        let is_unknown = self.is_widened()
            && value.ty.is_integer()
            && (self.doubt(span) == ConfigurationDoubt::Type || may_be_real());
        self.unknown_if(value, is_unknown, span)
    }

    /// An array without a length takes one from its initialiser.
    pub(super) fn declare_length(&mut self, declarator: &Declarator, initializer: Span) {
        if let (Some(name), Some(Derivation::Array { length: None, .. })) =
            (declarator.name, declarator.derivations.last())
        {
            self.pass_doubt(name, self.doubt(initializer).min(ConfigurationDoubt::Size));
        }
    }

    pub(super) fn unknown_if(&mut self, value: Rvalue, is_unknown: bool, span: Span) -> Rvalue {
        if is_unknown { self.unmodelled(CAUSE, std::slice::from_ref(&value), value.ty.clone(), span) } else { value }
    }
}
