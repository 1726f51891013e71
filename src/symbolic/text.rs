//! Terms as text: C that computes them in some scope, or for a reader, who is told what has no C by its name.

use rustc_hash::FxHashMap;

use super::library::MOST_COORDINATES;
use super::scope::NameScope;
use super::term::{INT, Query, Sort, Term, TermNode, TermSymbol, Terms};
use crate::ir::{BinaryOp, Storage, Type, TypeId, VariableId};

/// How tightly a piece of text binds, on the scale of [`BinaryOp::precedence`].
const CONDITIONAL: u8 = 2;
const PREFIX: u8 = 13;
const POSTFIX: u8 = 14;

struct WrittenTerm(u8, String);

impl WrittenTerm {
    /// The text, in parentheses unless it binds at least so tightly.
    fn at(self, binding: u8) -> String {
        if self.0 >= binding { self.1 } else { format!("({})", self.1) }
    }
}

fn name(text: impl Into<String>) -> Option<WrittenTerm> {
    Some(WrittenTerm(POSTFIX, text.into()))
}

#[derive(Clone, Copy)]
pub struct Writer<'w, 'a> {
    pub terms: &'w Terms<'a>,
    /// `None` for a reader.
    pub scope: Option<NameScope<'w>>,
    /// The terms that variables hold.
    pub names: &'w FxHashMap<Term, String>,
}

impl Terms<'_> {
    pub fn describe(&self, term: Term) -> String {
        Writer { terms: self, scope: None, names: &FxHashMap::default() }.text(term).unwrap_or_else(|| "?".into())
    }

    /// Whether C in that scope can compute a term, given variables for what loops carry.
    pub fn is_writable(&self, term: Term, scope: NameScope) -> bool {
        !self.facts(term).unknown
            && Writer { terms: self, scope: Some(scope), names: &FxHashMap::default() }.piece(term).is_some()
    }
}

impl Writer<'_, '_> {
    pub fn text(&self, term: Term) -> Option<String> {
        Some(self.piece(term)?.1)
    }

    /// As an operand of `op`.
    pub fn operand(&self, term: Term, op: BinaryOp) -> Option<String> {
        let piece = self.piece(term)?;
        let is_chain = matches!(op, BinaryOp::And | BinaryOp::Or) && piece.0 == op.precedence();
        Some(if is_chain { piece.1 } else { piece.at(least_binding(op, false)) })
    }

    /// As a factor of a `double`, with a cast where `-Wconversion` or `-Wdouble-promotion` asks for one.
    pub fn as_double(&self, term: Term) -> Option<String> {
        match self.terms.sort(term) {
            Sort::Int { bytes: ..=4, .. } | Sort::Float { bytes: 8 } => self.operand(term, BinaryOp::Multiply),
            _ => Some(format!("(double){}", self.piece(term)?.at(PREFIX))),
        }
    }

    pub fn guard(&self, guard: &[Term]) -> Option<String> {
        match guard {
            [only] => self.text(*only),
            _ => {
                Some(guard.iter().map(|&it| self.operand(it, BinaryOp::And)).collect::<Option<Vec<_>>>()?.join(" && "))
            }
        }
    }

    /// A declaration of `variable`, or the sort's own name if that is empty.
    pub fn declaration(&self, sort: Sort, variable: &str) -> Option<String> {
        let base = match sort {
            Sort::Int { bytes: 1, signed: true } => "signed char".into(),
            Sort::Int { bytes: 4, signed: false } => "unsigned".into(),
            Sort::Int { bytes, signed } => {
                format!(
                    "{}{}",
                    if signed { "" } else { "unsigned " },
                    ["char", "short", "int", "long"][bytes.ilog2() as usize]
                )
            }
            Sort::Float { bytes } => if bytes == 4 { "float" } else { "double" }.into(),
            Sort::Pointer(target) if self.sees_type(target) => {
                return self.terms.program.types.c_declaration(target, &format!("*{variable}"));
            }
            Sort::Pointer(_) | Sort::Place(_) | Sort::Other => return None,
        };
        Some(format!("{base} {variable}").trim_end().into())
    }

    /// An incomplete record is not enough: it may be a handle, whose type differs between vendors.
    fn sees_type(&self, ty: TypeId) -> bool {
        let (Some(scope), types) = (self.scope, &self.terms.program.types) else { return true };
        match types[ty] {
            Type::Pointer(target) => self.sees_type(target),
            Type::Record(record) => {
                let (tag, typedef) = (&types.records[record].tag, &types.records[record].typedef);
                scope.sees_members(record)
                    && (tag.is_some() || typedef.as_ref().is_some_and(|it| scope.sees_type_name(it)))
            }
            Type::Array { .. } | Type::Function { .. } => false,
            _ => true,
        }
    }

    fn symbol(&self, symbol: TermSymbol) -> Option<WrittenTerm> {
        let origin = self.terms.origin(symbol);
        match &origin.name {
            Some((own, _)) if matches!(&own[..], "rank" | "size") => name(format!("{own}'")),
            Some((own, _)) => Some(WrittenTerm(if own.starts_with('*') { PREFIX } else { POSTFIX }, own.clone())),
            None => name(format!("<line {}>", self.terms.program.sources.position(origin.span).line)),
        }
    }

    fn piece(&self, term: Term) -> Option<WrittenTerm> {
        if let Some(known) = self.names.get(&term) {
            return name(known);
        }
        let piece = self.bare_piece(term)?;
        // A reader is spared the conversions that keep a value, so an operation that wraps must show its type.
        if self.scope.is_none() && self.may_wrap(term) && !self.has_unsigned_operand(term) {
            return Some(WrittenTerm(
                PREFIX,
                format!("({}){}", self.declaration(self.terms.sort(term), "")?, piece.at(PREFIX)),
            ));
        }
        Some(piece)
    }

    fn may_wrap(&self, term: Term) -> bool {
        let (node, sort) = (self.terms.node(term), self.terms.sort(term));
        matches!(node, TermNode::Sum(..) | TermNode::Unary(..) | TermNode::Binary(..) | TermNode::Query(..))
            && sort.is_int()
            && !sort.is_signed()
            && self.terms.range(term) == sort.range()
    }

    /// Whether a reader's text for an unsigned operation has an operand of that type.
    fn has_unsigned_operand(&self, term: Term) -> bool {
        let sort = self.terms.sort(term);
        let mut operands = self.terms.node(term).operands().into_iter().filter(|&it| self.terms.sort(it) == sort);
        operands.any(|operand| match *self.terms.node(operand) {
            TermNode::Int(_) | TermNode::Enumerator(..) | TermNode::Alias(..) => false,
            TermNode::Convert(inner) => !self.terms.loses_nothing(inner, sort),
            TermNode::Sum(..)
            | TermNode::Unary(..)
            | TermNode::Binary(..)
            | TermNode::Select(..)
            | TermNode::Query(..) => self.may_wrap(operand) || self.has_unsigned_operand(operand),
            _ => true,
        })
    }

    fn bare_piece(&self, term: Term) -> Option<WrittenTerm> {
        let (terms, program, sort) = (self.terms, self.terms.program, self.terms.sort(term));
        match *terms.node(term) {
            TermNode::Carried(symbol) if self.scope.is_none() => match &terms.origin(symbol).name {
                Some((own, _)) => name(own),
                None => self.symbol(symbol),
            },
            TermNode::Carried(_) => name(self.declaration(sort, "")?),
            TermNode::Unknown(_) | TermNode::Fresh(_) | TermNode::Undefined | TermNode::Load(Some(_), _)
                if self.scope.is_some() =>
            {
                None
            }
            TermNode::Unknown(symbol) | TermNode::Fresh(symbol) => self.symbol(symbol),
            TermNode::Undefined => name("<unset>"),
            TermNode::Placeholder(_) => None,
            TermNode::Int(value) => self.integer(value, sort),
            TermNode::Float(bits) => {
                let value = Some(f64::from_bits(bits)).filter(|value| value.is_finite())?;
                let text = if sort.bits() == 32 { format!("{:?}f", value as f32) } else { format!("{value:?}") };
                Some(WrittenTerm(if value.is_sign_negative() { PREFIX } else { POSTFIX }, text))
            }
            TermNode::Enumerator(ref own, _) | TermNode::Constant(ref own, _) | TermNode::Alias(ref own, _) => {
                name(&**own)
            }
            TermNode::Function(function) => {
                self.scope.is_none_or(|scope| scope.sees_function(function)).then(|| name(&*program[function].name))?
            }
            TermNode::Query(query, ref operands) => self.query(query, operands),
            TermNode::Sum(constant, ref parts) => self.sum(constant, parts, sort),
            TermNode::Unary(op, operand) => {
                Some(WrittenTerm(PREFIX, format!("{}{}", op.symbol(), self.piece(operand)?.at(POSTFIX))))
            }
            TermNode::Binary(BinaryOp::Multiply, left, right) if left == right && self.scope.is_none() => {
                Some(WrittenTerm(PREFIX, format!("{}²", self.piece(left)?.at(POSTFIX))))
            }
            TermNode::Binary(op, left, right) => {
                let is_chain = matches!(op, BinaryOp::And | BinaryOp::Or);
                let left =
                    if is_chain { self.operand(left, op)? } else { self.piece(left)?.at(least_binding(op, true)) };
                Some(WrittenTerm(op.precedence(), format!("{left} {} {}", op.symbol(), self.operand(right, op)?)))
            }
            TermNode::Convert(operand) => self.conversion(operand, sort),
            TermNode::Select(condition, then, otherwise) => {
                let (condition, then) =
                    (self.piece(condition)?.at(CONDITIONAL + 1), self.piece(then)?.at(CONDITIONAL + 1));
                Some(WrittenTerm(CONDITIONAL, format!("{condition} ? {then} : {}", self.text(otherwise)?)))
            }
            TermNode::Call(ref operands) => self.call(&self.piece(operands[0])?.at(POSTFIX), &operands[1..]),
            TermNode::Address(place) => match *terms.node(place) {
                TermNode::Element(array, index) if terms.constant(index) == Some(0) => self.piece(array),
                _ => Some(WrittenTerm(PREFIX, format!("&{}", self.piece(place)?.at(PREFIX)))),
            },
            TermNode::Load(_, place) => self.piece(place),
            TermNode::Variable(variable) => match self.scope {
                _ if matches!(program[variable].storage, Storage::Literal(_)) => self.string(variable),
                Some(scope) if !scope.sees_variable(variable) => None,
                _ => name(program[variable].name.as_deref().unwrap_or("…")),
            },
            TermNode::Member(..) => self.member(term),
            TermNode::Pointee(pointer, _) if self.scope.is_some() && !self.has_known_target(pointer) => None,
            TermNode::Element(base, index) | TermNode::Pointee(base, index) => {
                name(format!("{}[{}]", self.piece(base)?.at(POSTFIX), self.text(index)?))
            }
        }
    }

    /// Only one that needs no escapes, and so cannot upset the marks around a block.
    fn string(&self, literal: VariableId) -> Option<WrittenTerm> {
        let Storage::Literal(bytes) = &self.terms.program[literal].storage else { return None };
        let text = std::str::from_utf8(bytes.strip_suffix(&[0])?).ok();
        match text.filter(|text| text.chars().all(|it| it.is_ascii_alphanumeric() || " -_.,:=+".contains(it))) {
            Some(text) if !text.is_empty() => name(format!("\"{text}\"")),
            _ => self.scope.is_none().then(|| name("…"))?,
        }
    }

    fn has_known_target(&self, pointer: Term) -> bool {
        match (self.terms.sort(pointer), self.scope) {
            (Sort::Pointer(target), Some(scope)) => match self.terms.program.types[target] {
                Type::Record(record) => scope.sees_members(record),
                Type::Void => false,
                _ => true,
            },
            _ => true,
        }
    }

    fn member(&self, term: Term) -> Option<WrittenTerm> {
        let TermNode::Member(mut base, record, index) = *self.terms.node(term) else { return None };
        let field = self.terms.field(record, index).name.as_deref()?;
        if self.scope.is_some_and(|scope| !scope.sees_members(record) || scope.is_macro(field)) {
            return None;
        }
        while let TermNode::Member(outer, record, index) = *self.terms.node(base)
            && self.terms.field(record, index).name.is_none()
        {
            base = outer;
        }
        match *self.terms.node(base) {
            TermNode::Pointee(pointer, index) if self.terms.constant(index) == Some(0) => {
                name(format!("{}->{field}", self.piece(pointer)?.at(POSTFIX)))
            }
            _ => name(format!("{}.{field}", self.piece(base)?.at(POSTFIX))),
        }
    }

    fn integer(&self, value: i128, sort: Sort) -> Option<WrittenTerm> {
        let suffix = match sort {
            _ if self.scope.is_none() => "",
            Sort::Pointer(_) if value != 0 => return None,
            Sort::Int { bytes: 4, signed: false } => "u",
            Sort::Int { bytes: 8, signed } => {
                if signed {
                    "L"
                } else {
                    "UL"
                }
            }
            _ => "",
        };
        if sort.is_signed() && sort.bits() >= 32 && value == sort.range().low {
            return name(format!("({}{suffix} - 1)", value + 1));
        }
        Some(WrittenTerm(if value < 0 { PREFIX } else { POSTFIX }, format!("{value}{suffix}")))
    }

    fn conversion(&self, operand: Term, sort: Sort) -> Option<WrittenTerm> {
        let from = self.terms.sort(operand);
        let is_promotion = from.is_int() && from.bits() < 32 && sort == INT;
        let is_plain = self.terms.loses_nothing(operand, sort) || matches!(sort, Sort::Pointer(_));
        let is_redeclared =
            matches!((from, sort), (Sort::Pointer(a), Sort::Pointer(b)) if self.terms.is_same_type(a, b));
        if is_promotion || is_redeclared || (self.scope.is_none() && is_plain) {
            return self.piece(operand);
        }
        Some(WrittenTerm(PREFIX, format!("({}){}", self.declaration(sort, "")?, self.piece(operand)?.at(PREFIX))))
    }

    /// A block's own pointers are to `const`, and a function's parameter need not be.
    fn argument(&self, term: Term) -> Option<String> {
        let is_pointer = |term: Term| matches!(self.terms.sort(term), Sort::Pointer(_));
        let is_own = |&part: &Term| is_pointer(part) && matches!(self.terms.node(part), TermNode::Carried(_));
        let is_followed = |part: Term| !matches!(self.terms.node(part), TermNode::Load(..));
        if self.scope.is_some() && is_pointer(term) && self.terms.subterms([term], is_followed).iter().any(is_own) {
            return Some(format!("({}){}", self.declaration(self.terms.sort(term), "")?, self.piece(term)?.at(PREFIX)));
        }
        self.text(term)
    }

    fn call(&self, callee: &str, arguments: &[Term]) -> Option<WrittenTerm> {
        let arguments: Vec<String> = arguments.iter().map(|&it| self.argument(it)).collect::<Option<_>>()?;
        name(format!("{callee}({})", arguments.join(", ")))
    }

    fn query(&self, query: Query, operands: &[Term]) -> Option<WrittenTerm> {
        let (for_reader, in_c) = match query {
            Query::Rank => ("rank", Some("mpiweave_rank")),
            Query::Size => ("size", Some("mpiweave_size")),
            Query::Shift => ("cart_shift", Some("mpiweave_shift")),
            Query::CartRank => ("cart_rank", Some("mpiweave_cart_rank")),
            Query::TypeSize => ("type_size", Some("mpiweave_type_size")),
            Query::Dimension => ("dims_create", None),
            Query::Power => ("pow", None),
        };
        match (self.scope, query) {
            (Some(_), Query::CartRank) if self.is_handle(operands[0]) => {
                let given = self.call(in_c?, operands)?.1;
                name(format!("{}{})", given.strip_suffix(')')?, ", 0".repeat(1 + MOST_COORDINATES - operands.len())))
            }
            (Some(_), _) => self.is_handle(operands[0]).then(|| self.call(in_c?, operands))?,
            (None, Query::Rank | Query::Size) if self.terms.is_world(operands[0]) => name(for_reader),
            (None, Query::Dimension) => {
                name(format!("{}[{}]", self.call(for_reader, &operands[..2])?.1, self.text(operands[2])?))
            }
            (None, _) => self.call(for_reader, operands),
        }
    }

    /// Whether the C for a handle has the handle's type under every vendor.
    pub fn is_handle(&self, term: Term) -> bool {
        match *self.terms.node(term) {
            TermNode::Select(_, then, otherwise) => self.is_handle(then) && self.is_handle(otherwise),
            TermNode::Constant(..) | TermNode::Load(..) | TermNode::Call(_) => true,
            _ => false,
        }
    }

    /// What is added comes before what is subtracted, as people write it.
    fn sum(&self, constant: i128, parts: &[(Term, i128)], sort: Sort) -> Option<WrittenTerm> {
        let (additive, multiplicative) = (BinaryOp::Add.precedence(), BinaryOp::Multiply.precedence());
        let number = |value: i128| Some(self.integer(value.abs(), if sort.is_signed() { INT } else { sort })?.1);
        let mut pieces = Vec::new();
        for &(atom, factor) in parts {
            let text = match factor.abs() {
                1 => self.piece(atom)?.at(multiplicative),
                _ => format!("{} * {}", number(factor)?, self.piece(atom)?.at(PREFIX)),
            };
            pieces.push((factor < 0, text));
        }
        pieces.sort_by_key(|piece| piece.0);
        if constant != 0 {
            pieces
                .insert(if constant > 0 && pieces[0].0 { 0 } else { pieces.len() }, (constant < 0, number(constant)?));
        }
        let binding = if pieces.len() == 1 { multiplicative } else { additive };
        let signed = pieces.iter().enumerate().map(|(index, (is_negative, text))| match (index, is_negative) {
            (0, false) => text.clone(),
            (0, true) => format!("-{text}"),
            (_, false) => format!(" + {text}"),
            (_, true) => format!(" - {text}"),
        });
        Some(WrittenTerm(binding, signed.collect()))
    }
}

/// How tightly an operand must bind to stand without parentheses, by C's grammar and by `-Wparentheses`.
fn least_binding(op: BinaryOp, is_left: bool) -> u8 {
    use BinaryOp::*;
    match op {
        And | Or => Equal.precedence(),
        ShiftLeft | ShiftRight | BitAnd | BitOr | BitXor => PREFIX,
        _ if op.is_comparison() => Add.precedence(),
        _ => op.precedence() + u8::from(!is_left),
    }
}
