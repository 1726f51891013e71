//! Expressions, by precedence climbing.

use super::ast::*;
use super::{Kind, Outcome, Parser};
use crate::ir::{BinaryOp, UnaryOp};

fn binary_operator(token: Kind) -> Option<BinaryOp> {
    Some(match token {
        Kind::Star => BinaryOp::Multiply,
        Kind::Slash => BinaryOp::Divide,
        Kind::Percent => BinaryOp::Remainder,
        Kind::Plus => BinaryOp::Add,
        Kind::Minus => BinaryOp::Subtract,
        Kind::ShiftLeft => BinaryOp::ShiftLeft,
        Kind::ShiftRight => BinaryOp::ShiftRight,
        Kind::Less => BinaryOp::Less,
        Kind::LessEqual => BinaryOp::LessEqual,
        Kind::Greater => BinaryOp::Greater,
        Kind::GreaterEqual => BinaryOp::GreaterEqual,
        Kind::Equal => BinaryOp::Equal,
        Kind::NotEqual => BinaryOp::NotEqual,
        Kind::Ampersand => BinaryOp::BitAnd,
        Kind::Caret => BinaryOp::BitXor,
        Kind::Bar => BinaryOp::BitOr,
        Kind::And => BinaryOp::And,
        Kind::Or => BinaryOp::Or,
        _ => return None,
    })
}

fn compound_assignment(token: Kind) -> Option<BinaryOp> {
    Some(match token {
        Kind::StarAssign => BinaryOp::Multiply,
        Kind::SlashAssign => BinaryOp::Divide,
        Kind::PercentAssign => BinaryOp::Remainder,
        Kind::PlusAssign => BinaryOp::Add,
        Kind::MinusAssign => BinaryOp::Subtract,
        Kind::ShiftLeftAssign => BinaryOp::ShiftLeft,
        Kind::ShiftRightAssign => BinaryOp::ShiftRight,
        Kind::AmpersandAssign => BinaryOp::BitAnd,
        Kind::CaretAssign => BinaryOp::BitXor,
        Kind::BarAssign => BinaryOp::BitOr,
        _ => return None,
    })
}

fn step(token: Kind, postfix: bool, operand: Box<Expr>) -> ExprKind {
    ExprKind::Step { op: if token == Kind::Increment { BinaryOp::Add } else { BinaryOp::Subtract }, postfix, operand }
}

/// The depth of the deepest operand.
fn depth_below(kind: &ExprKind) -> u32 {
    use ExprKind::*;
    match kind {
        Parenthesized(operand) | Unary(_, operand) | Plus(operand) | AddressOf(operand) | Deref(operand) => {
            operand.depth
        }
        Step { operand, .. } | Member { base: operand, .. } | Cast(_, operand) => operand.depth,
        Binary(_, left, right) | Assign(_, left, right) | Comma(left, right) | Index(left, right) => {
            left.depth.max(right.depth)
        }
        Conditional { condition, then, otherwise } => {
            condition.depth.max(otherwise.depth).max(then.as_ref().map_or(0, |then| then.depth))
        }
        Call(callee, arguments) => arguments.iter().fold(callee.depth, |depth, argument| depth.max(argument.depth)),
        _ => 0,
    }
}

impl Parser<'_> {
    /// An expression that reaches from the token `first` to the last one taken.
    pub(super) fn node(&self, kind: ExprKind, first: u32) -> Outcome<Expr> {
        let depth = depth_below(&kind) + 1;
        self.check_depth(depth)?;
        Ok(Expr { kind, span: self.span_from(first), depth })
    }

    fn boxed(&mut self, parse: fn(&mut Self) -> Outcome<Expr>) -> Outcome<Box<Expr>> {
        self.nested(parse).map(Box::new)
    }

    pub(super) fn expression(&mut self) -> Outcome<Expr> {
        let first = self.at;
        let mut left = self.assignment()?;
        while self.eat(Kind::Comma) {
            let right = self.boxed(Self::assignment)?;
            left = self.node(ExprKind::Comma(Box::new(left), right), first)?;
        }
        Ok(left)
    }

    pub(super) fn assignment(&mut self) -> Outcome<Expr> {
        let first = self.at;
        let left = self.conditional()?;
        let op = compound_assignment(self.peek());
        if op.is_none() && self.peek() != Kind::Assign {
            return Ok(left);
        }
        self.at += 1;
        let right = self.boxed(Self::assignment)?;
        self.node(ExprKind::Assign(op, Box::new(left), right), first)
    }

    pub(super) fn conditional(&mut self) -> Outcome<Expr> {
        let first = self.at;
        let condition = self.binary(0)?;
        if !self.eat(Kind::Question) {
            return Ok(condition);
        }
        let then = if self.peek() == Kind::Colon { None } else { Some(self.boxed(Self::expression)?) };
        self.expect(Kind::Colon)?;
        let otherwise = self.boxed(Self::conditional)?;
        self.node(ExprKind::Conditional { condition: Box::new(condition), then, otherwise }, first)
    }

    /// A chain of operators that bind more tightly than `precedence`.
    fn binary(&mut self, precedence: u8) -> Outcome<Expr> {
        let first = self.at;
        let mut left = self.unary()?;
        while let Some(op) = binary_operator(self.peek()).filter(|op| op.precedence() > precedence) {
            self.at += 1;
            let right = self.binary(op.precedence())?;
            left = self.node(ExprKind::Binary(op, Box::new(left), Box::new(right)), first)?;
        }
        Ok(left)
    }

    /// Casts too.
    fn unary(&mut self) -> Outcome<Expr> {
        let (first, token) = (self.at, self.peek());
        let prefix: fn(Box<Expr>) -> ExprKind = match token {
            Kind::Minus => |operand| ExprKind::Unary(UnaryOp::Negate, operand),
            Kind::Tilde => |operand| ExprKind::Unary(UnaryOp::Complement, operand),
            Kind::Bang => |operand| ExprKind::Unary(UnaryOp::Not, operand),
            Kind::Plus => ExprKind::Plus,
            Kind::Ampersand => ExprKind::AddressOf,
            Kind::Star => ExprKind::Deref,
            Kind::Real => |operand| ExprKind::ComplexPart(0, operand),
            Kind::Imaginary => |operand| ExprKind::ComplexPart(1, operand),
            Kind::Increment => |operand| step(Kind::Increment, false, operand),
            Kind::Decrement => |operand| step(Kind::Decrement, false, operand),
            Kind::Extension => ExprKind::Parenthesized,
            Kind::Sizeof | Kind::Alignof => return self.nested(Self::size_or_alignment),
            Kind::OpenParen if self.at_type_in_parentheses() => return self.cast(),
            _ => return self.postfix(),
        };
        self.at += 1;
        let operand = self.boxed(Self::unary)?;
        self.node(prefix(operand), first)
    }

    /// At `(type)`, which is not the start of a compound literal.
    fn at_type_in_parentheses(&self) -> bool {
        self.peek() == Kind::OpenParen
            && self.starts_type_name(self.at + 1)
            && self.tokens.kind(self.tokens.partner(self.at) + 1) != Kind::OpenBrace
    }

    fn cast(&mut self) -> Outcome<Expr> {
        let first = self.at;
        let ty = Box::new(self.in_parentheses(Self::type_name)?);
        let operand = self.boxed(Self::unary)?;
        self.node(ExprKind::Cast(ty, operand), first)
    }

    fn size_or_alignment(&mut self) -> Outcome<Expr> {
        let first = self.at;
        let kind = if self.peek() == Kind::Sizeof { ExprKind::SizeOf } else { ExprKind::AlignOf };
        self.at += 1;
        let operand = match self.at_type_in_parentheses() {
            true => TypeOrExpr::Type(self.in_parentheses(Self::type_name)?),
            false => TypeOrExpr::Expr(self.unary()?),
        };
        self.node(kind(Box::new(operand)), first)
    }

    pub(super) fn type_or_expression(&mut self) -> Outcome<TypeOrExpr> {
        match self.starts_type_name(self.at) {
            true => self.type_name().map(TypeOrExpr::Type),
            false => self.expression().map(TypeOrExpr::Expr),
        }
    }

    fn postfix(&mut self) -> Outcome<Expr> {
        let first = self.at;
        let primary = self.primary()?;
        let mut expr = self.node(primary, first)?;
        loop {
            let token = self.peek();
            self.at += 1;
            let kind = match token {
                Kind::OpenBracket => {
                    let index = self.boxed(Self::expression)?;
                    self.expect(Kind::CloseBracket)?;
                    ExprKind::Index(Box::new(expr), index)
                }
                Kind::OpenParen => ExprKind::Call(Box::new(expr), self.list(Kind::CloseParen, Self::assignment)?),
                Kind::Dot | Kind::Arrow => {
                    let name = self.identifier()?;
                    ExprKind::Member { base: Box::new(expr), name, through_pointer: token == Kind::Arrow }
                }
                Kind::Increment | Kind::Decrement => step(token, true, Box::new(expr)),
                _ => {
                    self.at -= 1;
                    return Ok(expr);
                }
            };
            expr = self.node(kind, first)?;
        }
    }

    fn primary(&mut self) -> Outcome<ExprKind> {
        let token = self.peek();
        if token == Kind::OpenParen {
            return self.parenthesized();
        }
        if self.is_typedef_at(self.at) {
            return self.unexpected();
        }
        self.at += 1;
        Ok(match token {
            Kind::Identifier => ExprKind::Name(self.tokens.symbol(self.at - 1)),
            Kind::Number => ExprKind::Number,
            Kind::Character => ExprKind::Character,
            Kind::String => {
                while self.eat(Kind::String) {}
                ExprKind::Strings
            }
            Kind::True | Kind::False => ExprKind::Bool(token == Kind::True),
            Kind::Nullptr => ExprKind::Nullptr,
            Kind::And => ExprKind::LabelAddress(self.label_address()?),
            Kind::Generic => self.generic()?,
            Kind::VaArg | Kind::ConvertVector | Kind::Offsetof | Kind::TypesCompatible => {
                self.in_parentheses(|parser| parser.builtin_with_type(token))?
            }
            _ => {
                self.at -= 1;
                return self.unexpected();
            }
        })
    }

    fn parenthesized(&mut self) -> Outcome<ExprKind> {
        if self.peek_ahead(1) == Kind::OpenBrace {
            Ok(ExprKind::Statements(Box::new(self.in_parentheses(Self::compound)?)))
        } else if self.starts_type_name(self.at + 1) {
            let ty = Box::new(self.in_parentheses(Self::type_name)?);
            Ok(ExprKind::CompoundLiteral(ty, self.initializer_list()?))
        } else {
            Ok(ExprKind::Parenthesized(self.in_parentheses(|parser| parser.boxed(Self::expression))?))
        }
    }

    fn generic(&mut self) -> Outcome<ExprKind> {
        self.expect(Kind::OpenParen)?;
        let subject = match self.starts_type_name(self.at) {
            true => TypeOrExpr::Type(self.type_name()?),
            false => TypeOrExpr::Expr(self.assignment()?),
        };
        self.expect(Kind::Comma)?;
        let associations = self.list(Kind::CloseParen, |parser| {
            let ty = if parser.eat(Kind::Default) { None } else { Some(parser.type_name()?) };
            parser.expect(Kind::Colon)?;
            Ok((ty, parser.assignment()?))
        })?;
        Ok(ExprKind::Generic(Box::new(subject), associations))
    }

    /// The two arguments of a builtin that takes a type.
    fn builtin_with_type(&mut self, builtin: Kind) -> Outcome<ExprKind> {
        if matches!(builtin, Kind::VaArg | Kind::ConvertVector) {
            let operand = self.boxed(Self::assignment)?;
            self.expect(Kind::Comma)?;
            let ty = Box::new(self.type_name()?);
            return Ok(if builtin == Kind::VaArg { ExprKind::VaArg(operand, ty) } else { ExprKind::Cast(ty, operand) });
        }
        let ty = Box::new(self.type_name()?);
        self.expect(Kind::Comma)?;
        if builtin == Kind::TypesCompatible {
            return Ok(ExprKind::TypesCompatible(ty, Box::new(self.type_name()?)));
        }
        let mut path = vec![Designator::Member(self.identifier()?)];
        path.extend(self.designators()?);
        Ok(ExprKind::OffsetOf(ty, path))
    }
}
