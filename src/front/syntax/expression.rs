//! Expressions, by precedence climbing.

use super::ast::*;
use super::{Parser, TokenKind, Understood};
use crate::ir::{BinaryOp, UnaryOp};

fn binary_operator(token: TokenKind) -> Option<BinaryOp> {
    Some(match token {
        TokenKind::Star => BinaryOp::Multiply,
        TokenKind::Slash => BinaryOp::Divide,
        TokenKind::Percent => BinaryOp::Remainder,
        TokenKind::Plus => BinaryOp::Add,
        TokenKind::Minus => BinaryOp::Subtract,
        TokenKind::ShiftLeft => BinaryOp::ShiftLeft,
        TokenKind::ShiftRight => BinaryOp::ShiftRight,
        TokenKind::Less => BinaryOp::Less,
        TokenKind::LessEqual => BinaryOp::LessEqual,
        TokenKind::Greater => BinaryOp::Greater,
        TokenKind::GreaterEqual => BinaryOp::GreaterEqual,
        TokenKind::Equal => BinaryOp::Equal,
        TokenKind::NotEqual => BinaryOp::NotEqual,
        TokenKind::Ampersand => BinaryOp::BitAnd,
        TokenKind::Caret => BinaryOp::BitXor,
        TokenKind::Bar => BinaryOp::BitOr,
        TokenKind::And => BinaryOp::And,
        TokenKind::Or => BinaryOp::Or,
        _ => return None,
    })
}

fn compound_assignment(token: TokenKind) -> Option<BinaryOp> {
    Some(match token {
        TokenKind::StarAssign => BinaryOp::Multiply,
        TokenKind::SlashAssign => BinaryOp::Divide,
        TokenKind::PercentAssign => BinaryOp::Remainder,
        TokenKind::PlusAssign => BinaryOp::Add,
        TokenKind::MinusAssign => BinaryOp::Subtract,
        TokenKind::ShiftLeftAssign => BinaryOp::ShiftLeft,
        TokenKind::ShiftRightAssign => BinaryOp::ShiftRight,
        TokenKind::AmpersandAssign => BinaryOp::BitAnd,
        TokenKind::CaretAssign => BinaryOp::BitXor,
        TokenKind::BarAssign => BinaryOp::BitOr,
        _ => return None,
    })
}

fn step(token: TokenKind, postfix: bool, operand: Box<Expr>) -> ExprKind {
    ExprKind::Step {
        op: if token == TokenKind::Increment { BinaryOp::Add } else { BinaryOp::Subtract },
        postfix,
        operand,
    }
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
    pub(super) fn node(&self, kind: ExprKind, first: u32) -> Understood<Expr> {
        let depth = depth_below(&kind) + 1;
        self.check_depth(depth)?;
        Ok(Expr { kind, span: self.span_from(first), depth })
    }

    fn boxed(&mut self, parse: fn(&mut Self) -> Understood<Expr>) -> Understood<Box<Expr>> {
        self.nested(parse).map(Box::new)
    }

    pub(super) fn expression(&mut self) -> Understood<Expr> {
        let first = self.at;
        let mut left = self.assignment()?;
        while self.eat(TokenKind::Comma) {
            let right = self.boxed(Self::assignment)?;
            left = self.node(ExprKind::Comma(Box::new(left), right), first)?;
        }
        Ok(left)
    }

    pub(super) fn assignment(&mut self) -> Understood<Expr> {
        let first = self.at;
        let left = self.conditional()?;
        let op = compound_assignment(self.peek());
        if op.is_none() && self.peek() != TokenKind::Assign {
            return Ok(left);
        }
        self.at += 1;
        let right = self.boxed(Self::assignment)?;
        self.node(ExprKind::Assign(op, Box::new(left), right), first)
    }

    pub(super) fn conditional(&mut self) -> Understood<Expr> {
        let first = self.at;
        let condition = self.binary(0)?;
        if !self.eat(TokenKind::Question) {
            return Ok(condition);
        }
        let then = if self.peek() == TokenKind::Colon { None } else { Some(self.boxed(Self::expression)?) };
        self.expect(TokenKind::Colon)?;
        let otherwise = self.boxed(Self::conditional)?;
        self.node(ExprKind::Conditional { condition: Box::new(condition), then, otherwise }, first)
    }

    /// A chain of operators that bind more tightly than `precedence`.
    fn binary(&mut self, precedence: u8) -> Understood<Expr> {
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
    fn unary(&mut self) -> Understood<Expr> {
        let (first, token) = (self.at, self.peek());
        let prefix: fn(Box<Expr>) -> ExprKind = match token {
            TokenKind::Minus => |operand| ExprKind::Unary(UnaryOp::Negate, operand),
            TokenKind::Tilde => |operand| ExprKind::Unary(UnaryOp::Complement, operand),
            TokenKind::Bang => |operand| ExprKind::Unary(UnaryOp::Not, operand),
            TokenKind::Plus => ExprKind::Plus,
            TokenKind::Ampersand => ExprKind::AddressOf,
            TokenKind::Star => ExprKind::Deref,
            TokenKind::Real => |operand| ExprKind::ComplexPart(0, operand),
            TokenKind::Imaginary => |operand| ExprKind::ComplexPart(1, operand),
            TokenKind::Increment => |operand| step(TokenKind::Increment, false, operand),
            TokenKind::Decrement => |operand| step(TokenKind::Decrement, false, operand),
            TokenKind::Extension => ExprKind::Parenthesized,
            TokenKind::Sizeof | TokenKind::Alignof => return self.nested(Self::size_or_alignment),
            TokenKind::OpenParen if self.at_type_in_parentheses() => return self.cast(),
            _ => return self.postfix(),
        };
        self.at += 1;
        let operand = self.boxed(Self::unary)?;
        self.node(prefix(operand), first)
    }

    /// At `(type)`, which is not the start of a compound literal.
    fn at_type_in_parentheses(&self) -> bool {
        self.peek() == TokenKind::OpenParen
            && self.starts_type_name(self.at + 1)
            && self.tokens.kind(self.tokens.partner(self.at) + 1) != TokenKind::OpenBrace
    }

    fn cast(&mut self) -> Understood<Expr> {
        let first = self.at;
        let ty = Box::new(self.in_parentheses(Self::type_name)?);
        let operand = self.boxed(Self::unary)?;
        self.node(ExprKind::Cast(ty, operand), first)
    }

    fn size_or_alignment(&mut self) -> Understood<Expr> {
        let first = self.at;
        let kind = if self.peek() == TokenKind::Sizeof { ExprKind::SizeOf } else { ExprKind::AlignOf };
        self.at += 1;
        let operand = match self.at_type_in_parentheses() {
            true => TypeOrExpr::Type(self.in_parentheses(Self::type_name)?),
            false => TypeOrExpr::Expr(self.unary()?),
        };
        self.node(kind(Box::new(operand)), first)
    }

    pub(super) fn type_or_expression(&mut self) -> Understood<TypeOrExpr> {
        match self.starts_type_name(self.at) {
            true => self.type_name().map(TypeOrExpr::Type),
            false => self.expression().map(TypeOrExpr::Expr),
        }
    }

    fn postfix(&mut self) -> Understood<Expr> {
        let first = self.at;
        let primary = self.primary()?;
        let mut expr = self.node(primary, first)?;
        loop {
            let token = self.peek();
            self.at += 1;
            let kind = match token {
                TokenKind::OpenBracket => {
                    let index = self.boxed(Self::expression)?;
                    self.expect(TokenKind::CloseBracket)?;
                    ExprKind::Index(Box::new(expr), index)
                }
                TokenKind::OpenParen => {
                    ExprKind::Call(Box::new(expr), self.list(TokenKind::CloseParen, Self::assignment)?)
                }
                TokenKind::Dot | TokenKind::Arrow => {
                    let name = self.identifier()?;
                    ExprKind::Member { base: Box::new(expr), name, through_pointer: token == TokenKind::Arrow }
                }
                TokenKind::Increment | TokenKind::Decrement => step(token, true, Box::new(expr)),
                _ => {
                    self.at -= 1;
                    return Ok(expr);
                }
            };
            expr = self.node(kind, first)?;
        }
    }

    fn primary(&mut self) -> Understood<ExprKind> {
        let token = self.peek();
        if token == TokenKind::OpenParen {
            return self.parenthesized();
        }
        if self.is_typedef_at(self.at) {
            return self.unexpected();
        }
        self.at += 1;
        Ok(match token {
            TokenKind::Identifier => ExprKind::Name(self.tokens.symbol(self.at - 1)),
            TokenKind::Number => ExprKind::Number,
            TokenKind::Character => ExprKind::Character,
            TokenKind::String => {
                while self.eat(TokenKind::String) {}
                ExprKind::Strings
            }
            TokenKind::True | TokenKind::False => ExprKind::Bool(token == TokenKind::True),
            TokenKind::Nullptr => ExprKind::Nullptr,
            TokenKind::And => ExprKind::LabelAddress(self.label_address()?),
            TokenKind::Generic => self.generic()?,
            TokenKind::VaArg | TokenKind::ConvertVector | TokenKind::Offsetof | TokenKind::TypesCompatible => {
                self.in_parentheses(|parser| parser.builtin_with_type(token))?
            }
            _ => {
                self.at -= 1;
                return self.unexpected();
            }
        })
    }

    fn parenthesized(&mut self) -> Understood<ExprKind> {
        if self.peek_ahead(1) == TokenKind::OpenBrace {
            Ok(ExprKind::Statements(Box::new(self.in_parentheses(Self::compound)?)))
        } else if self.starts_type_name(self.at + 1) {
            let ty = Box::new(self.in_parentheses(Self::type_name)?);
            Ok(ExprKind::CompoundLiteral(ty, self.initializer_list()?))
        } else {
            Ok(ExprKind::Parenthesized(self.in_parentheses(|parser| parser.boxed(Self::expression))?))
        }
    }

    fn generic(&mut self) -> Understood<ExprKind> {
        self.expect(TokenKind::OpenParen)?;
        let subject = match self.starts_type_name(self.at) {
            true => TypeOrExpr::Type(self.type_name()?),
            false => TypeOrExpr::Expr(self.assignment()?),
        };
        self.expect(TokenKind::Comma)?;
        let associations = self.list(TokenKind::CloseParen, |parser| {
            let ty = if parser.eat(TokenKind::Default) { None } else { Some(parser.type_name()?) };
            parser.expect(TokenKind::Colon)?;
            Ok((ty, parser.assignment()?))
        })?;
        Ok(ExprKind::Generic(Box::new(subject), associations))
    }

    /// The two arguments of a builtin that takes a type.
    fn builtin_with_type(&mut self, builtin: TokenKind) -> Understood<ExprKind> {
        if matches!(builtin, TokenKind::VaArg | TokenKind::ConvertVector) {
            let operand = self.boxed(Self::assignment)?;
            self.expect(TokenKind::Comma)?;
            let ty = Box::new(self.type_name()?);
            return Ok(if builtin == TokenKind::VaArg {
                ExprKind::VaArg(operand, ty)
            } else {
                ExprKind::Cast(ty, operand)
            });
        }
        let ty = Box::new(self.type_name()?);
        self.expect(TokenKind::Comma)?;
        if builtin == TokenKind::TypesCompatible {
            return Ok(ExprKind::TypesCompatible(ty, Box::new(self.type_name()?)));
        }
        let mut path = vec![Designator::Member(self.identifier()?)];
        path.extend(self.designators()?);
        Ok(ExprKind::OffsetOf(ty, path))
    }
}
