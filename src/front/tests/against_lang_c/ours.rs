//! Our syntax tree in the common notation.

use super::{listed, optional};
use crate::front::lex::{Symbol, TokenKind, Tokens};
use crate::front::preprocess::Unit;
use crate::front::syntax::ast::*;
use crate::front::syntax::{Bodies, parse};

struct Notation<'a> {
    tokens: &'a Tokens,
    labels: &'a [Label],
}

pub fn external(unit: &Unit, first: u32) -> String {
    let tokens = &unit.tokens;
    match parse(tokens, &unit.outline, 0, first, Bodies::Read) {
        Ok(External::Declaration(declaration)) => Notation { tokens, labels: &[] }.declaration(&declaration),
        Ok(External::Function(function)) => {
            let notation = Notation { tokens, labels: &function.labels };
            let head = notation.typed(&function.specifiers, &function.declarator);
            format!("{head}\n{}", notation.statement(&function.body))
        }
        Err(failure) => failure.message,
    }
}

fn qualifiers(given: Qualifiers) -> String {
    let all = [
        (given.atomic, "atomic "),
        (given.constant, "const "),
        (given.restrict, "restrict "),
        (given.volatile, "volatile "),
    ];
    all.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect()
}

impl Notation<'_> {
    fn name(&self, name: impl Into<Option<Symbol>>) -> String {
        optional(name.into(), |name| self.tokens.name(name).to_string())
    }

    fn base(&self, base: &BaseType) -> String {
        match base {
            BaseType::Void => "void".into(),
            BaseType::Int { rank: rank @ (IntRank::Bool | IntRank::PlainChar), .. }
            | BaseType::Int { rank, signed: true } => format!("{rank:?}"),
            BaseType::Int { rank, .. } => format!("unsigned {rank:?}"),
            BaseType::Float(rank) => format!("{rank:?}"),
            BaseType::Complex(rank) => format!("complex {rank:?}"),
            BaseType::VaList => "type __builtin_va_list".into(),
            BaseType::Typedef(name) => format!("type {}", self.name(*name)),
            BaseType::Record(record) => {
                let member =
                    |it: &Member| format!("{}:{}", self.typed(&it.specifiers, &it.declarator), self.maybe(&it.width));
                let members =
                    optional(record.members.as_ref(), |all| format!("{{{}}}", listed(all.iter().map(member))));
                format!("{} {}{members}", if record.is_union { "Union" } else { "Struct" }, self.name(record.tag))
            }
            BaseType::Enum(enumeration) => {
                let enumerator = |it: &Enumerator| format!("{}={}", self.name(it.name), self.maybe(&it.value));
                let enumerators = listed(enumeration.enumerators.iter().flatten().map(enumerator));
                format!("enum {}{{{enumerators}}}", self.name(enumeration.tag))
            }
            BaseType::OfType { name, .. } => format!("typeof({})", self.type_name(name)),
            BaseType::OfExpr { operand, .. } => format!("typeof({})", self.expression(operand)),
            BaseType::Inferred => "inferred".into(),
        }
    }

    fn specifiers(&self, given: &Specifiers) -> String {
        let storage = optional(given.storage, |class| format!("{class:?} "));
        let flags = [(given.thread_local, "ThreadLocal "), (given.inline, "inline ")];
        let flags: String = flags.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect();
        format!("{storage}{flags}{}{}", qualifiers(given.qualifiers), self.base(&given.base))
    }

    fn declarator(&self, declarator: &Declarator) -> String {
        let derivation = |derivation: &Derivation| match derivation {
            Derivation::Pointer(given) => format!("{}pointer to ", qualifiers(*given)),
            Derivation::Array { length, qualifiers: given } => {
                format!("{}array[{}] of ", qualifiers(*given), self.maybe(length))
            }
            Derivation::Function(Parameters { list, variadic, prototype }) => {
                let list = listed(list.iter().map(|it| self.type_name(it)).chain(variadic.then(|| "...".into())));
                format!("{}({list}) of ", if *prototype { "function" } else { "old function" })
            }
        };
        format!(
            "{} is {}",
            self.name(declarator.name),
            declarator.derivations.iter().rev().map(derivation).collect::<String>()
        )
    }

    fn typed(&self, specifiers: &Specifiers, declarator: &Declarator) -> String {
        self.declarator(declarator) + &self.specifiers(specifiers)
    }

    fn type_name(&self, name: &TypeName) -> String {
        self.typed(&name.specifiers, &name.declarator)
    }

    fn declaration(&self, declaration: &Declaration) -> String {
        match declaration {
            Declaration::Names { specifiers, declarators } => {
                let one = |(declarator, value): &(Declarator, Option<Initializer>)| {
                    format!("{}= {}", self.declarator(declarator), optional(value.as_ref(), |it| self.initializer(it)))
                };
                format!("declare {}: {}\n", self.specifiers(specifiers), listed(declarators.iter().map(one)))
            }
            Declaration::StaticAssert(condition) => format!("assert {}\n", self.expression(condition)),
            Declaration::Empty => ";\n".into(),
        }
    }

    fn designators(&self, path: &[Designator]) -> String {
        let designator = |designator: &Designator| match designator {
            Designator::Member(name) => format!(".{}", self.name(*name)),
            Designator::Index { first, last } => format!("[{}..{}]", self.expression(first), self.maybe(last)),
        };
        path.iter().map(designator).collect()
    }

    fn initializer(&self, initializer: &Initializer) -> String {
        match initializer {
            Initializer::Expr(value) => self.expression(value),
            Initializer::List(list) => self.list(list),
        }
    }

    fn list(&self, list: &InitializerList) -> String {
        let items =
            list.items.iter().map(|(path, value)| format!("{}={}", self.designators(path), self.initializer(value)));
        format!("{{{}}}", listed(items))
    }

    fn maybe(&self, expr: &Option<Expr>) -> String {
        optional(expr.as_ref(), |expr| self.expression(expr))
    }

    fn type_or_expression(&self, either: &TypeOrExpr) -> String {
        match either {
            TypeOrExpr::Type(name) => format!("<{}>", self.type_name(name)),
            TypeOrExpr::Expr(expr) => self.expression(expr),
        }
    }

    fn expression(&self, expr: &Expr) -> String {
        let of = |operand: &Expr| self.expression(operand);
        let inner = match &expr.kind {
            ExprKind::Name(name) => return self.name(*name),
            ExprKind::Parenthesized(inner) => return of(inner),
            ExprKind::Strings => return "string".into(),
            ExprKind::Number | ExprKind::Character => {
                let literal =
                    (expr.span.first..).find(|&token| self.tokens.kind(token) != TokenKind::OpenParen).unwrap();
                return String::from_utf8_lossy(self.tokens.spelling(literal)).into_owned();
            }
            ExprKind::Unary(op, operand) => format!("{}{}", op.symbol(), of(operand)),
            ExprKind::Plus(operand) => format!("+{}", of(operand)),
            ExprKind::AddressOf(operand) => format!("&{}", of(operand)),
            ExprKind::Deref(operand) => format!("*{}", of(operand)),
            ExprKind::Step { op, postfix: true, operand } => format!("{}{}", of(operand), op.symbol().repeat(2)),
            ExprKind::Step { op, operand, .. } => format!("{}{}", op.symbol().repeat(2), of(operand)),
            ExprKind::Binary(op, left, right) => format!("{} {} {}", of(left), op.symbol(), of(right)),
            ExprKind::Assign(op, left, right) => {
                format!("{} {}= {}", of(left), op.map_or("", |op| op.symbol()), of(right))
            }
            ExprKind::Comma(left, right) => format!("{} , {}", of(left), of(right)),
            ExprKind::Index(base, index) => format!("{} at {}", of(base), of(index)),
            ExprKind::Conditional { condition, then, otherwise } => {
                format!("{} ? {} : {}", of(condition), optional(then.as_deref(), of), of(otherwise))
            }
            ExprKind::Member { base, name, through_pointer } => {
                format!("{}{}{}", of(base), if *through_pointer { "->" } else { "." }, self.name(*name))
            }
            ExprKind::Call(callee, arguments) => {
                format!("call {} with {}", of(callee), listed(arguments.iter().map(of)))
            }
            ExprKind::Cast(name, operand) => format!("cast <{}> {}", self.type_name(name), of(operand)),
            ExprKind::CompoundLiteral(name, list) => format!("literal <{}> {}", self.type_name(name), self.list(list)),
            ExprKind::SizeOf(operand) => format!("sizeof {}", self.type_or_expression(operand)),
            ExprKind::AlignOf(operand) => format!("alignof {}", self.type_or_expression(operand)),
            ExprKind::Generic(subject, choices) => {
                let choice = |(name, value): &(Option<TypeName>, Expr)| {
                    format!("<{}> {}", optional(name.as_ref(), |name| self.type_name(name)), of(value))
                };
                format!("generic {} {}", self.type_or_expression(subject), listed(choices.iter().map(choice)))
            }
            ExprKind::Statements(body) => self.statement(body),
            ExprKind::VaArg(list, name) => format!("va_arg {} <{}>", of(list), self.type_name(name)),
            ExprKind::OffsetOf(name, path) => format!("offsetof <{}> {}", self.type_name(name), self.designators(path)),
            ExprKind::Bool(_)
            | ExprKind::Nullptr
            | ExprKind::ComplexPart(..)
            | ExprKind::LabelAddress(_)
            | ExprKind::TypesCompatible(..) => "not C11".into(),
        };
        format!("({inner})")
    }

    fn statement(&self, statement: &Statement) -> String {
        let (of, body) = (|expr: &Expr| self.expression(expr), |inner: &Statement| self.statement(inner));
        match &statement.kind {
            StatementKind::Compound(items) => format!("{{\n{}}}\n", items.iter().map(body).collect::<String>()),
            StatementKind::Declaration(declaration) => self.declaration(declaration),
            StatementKind::Expression(expr) => format!("{};\n", self.maybe(expr)),
            StatementKind::If { condition, then, otherwise } => {
                format!("if {}\n{}else\n{}end\n", of(condition), body(then), optional(otherwise.as_deref(), body))
            }
            StatementKind::Switch { value, body: inner } => format!("switch {}\n{}", of(value), body(inner)),
            StatementKind::While { condition, body: inner } => format!("while {}\n{}", of(condition), body(inner)),
            StatementKind::DoWhile { body: inner, condition } => format!("do while {}\n{}", of(condition), body(inner)),
            StatementKind::For(it) => {
                format!(
                    "for {}; {}\n{}{}",
                    self.maybe(&it.condition),
                    self.maybe(&it.step),
                    body(&it.first),
                    body(&it.body)
                )
            }
            StatementKind::Labelled(marker, inner) => {
                let marker = match &**marker {
                    Marker::Label(label) => self.name(self.labels[*label].name),
                    Marker::Case { first, last } => format!("case {}..{}", of(first), self.maybe(last)),
                    Marker::Default => "default".into(),
                };
                format!("{marker}:\n{}", optional(inner.as_deref(), body))
            }
            StatementKind::Goto(label) => format!("goto {}\n", self.name(self.labels[*label].name)),
            StatementKind::ComputedGoto(_) => "not C11".into(),
            StatementKind::Break => "break\n".into(),
            StatementKind::Continue => "continue\n".into(),
            StatementKind::Return(value) => format!("return {}\n", self.maybe(value)),
            StatementKind::Asm(asm) => {
                format!("asm {}\n", listed(asm.outputs.iter().map(|(output, _)| output).chain(&asm.inputs).map(of)))
            }
        }
    }
}
