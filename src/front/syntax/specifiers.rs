//! Declaration specifiers, with the bodies of structs, unions and enumerations.

use std::rc::Rc;

use super::ast::*;
use super::{Parser, TokenKind, Understood, fail};
use crate::front::lex::{Dialect, Symbol};

/// The keywords of a basic type, which may come in any order.
#[derive(Default)]
struct TypeWords {
    main: Option<TokenKind>,
    longs: u8,
    short: bool,
    signed: Option<bool>,
    complex: bool,
}

impl TypeWords {
    fn is_empty(&self) -> bool {
        self.main.is_none() && self.longs == 0 && !self.short && self.signed.is_none() && !self.complex
    }

    /// Whether the keyword is one of a basic type, and can be added to those so far.
    fn add(&mut self, word: TokenKind) -> bool {
        use TokenKind::*;
        match word {
            Long if self.longs < 2 => self.longs += 1,
            Short => self.short = true,
            Signed | Unsigned if self.signed.is_none() => self.signed = Some(word == Signed),
            Complex => self.complex = true,
            Uint128 => return self.add(Unsigned) && self.add(Int128),
            Void | Bool | Char | Int | Int128 | Float | Double | Float16 | Float32 | Float64 | Float64x | Float128
            | VaList | AutoType
                if self.main.is_none() =>
            {
                self.main = Some(word)
            }
            _ => return false,
        }
        true
    }

    /// With no word at all it is `int`. `None` for a complex integer.
    fn base(&self, dialect: &Dialect) -> Option<BaseType> {
        let float = |rank| Some(if self.complex { BaseType::Complex(rank) } else { BaseType::Float(rank) });
        let int = |rank, signed| (!self.complex).then_some(BaseType::Int { rank, signed });
        let signed = self.signed.unwrap_or(true);
        match self.main {
            Some(TokenKind::Void) => Some(BaseType::Void),
            Some(TokenKind::VaList) => Some(BaseType::VaList),
            Some(TokenKind::AutoType) => Some(BaseType::Inferred),
            Some(TokenKind::Float16) => float(FloatRank::Half),
            Some(TokenKind::Float | TokenKind::Float32) => float(FloatRank::Float),
            Some(TokenKind::Double) if self.longs > 0 => float(FloatRank::long_double(dialect)),
            Some(TokenKind::Double | TokenKind::Float64) => float(FloatRank::Double),
            None if self.complex => float(FloatRank::Double),
            Some(TokenKind::Float64x) => float(FloatRank::LongDouble),
            Some(TokenKind::Float128) => float(FloatRank::Quad),
            Some(TokenKind::Bool) => int(IntRank::Bool, false),
            Some(TokenKind::Char) if self.signed.is_none() => int(IntRank::PlainChar, !dialect.unsigned_char),
            Some(TokenKind::Char) => int(IntRank::Char, signed),
            Some(TokenKind::Int128) => int(IntRank::Int128, signed),
            _ if self.short => int(IntRank::Short, signed),
            _ => int([IntRank::Int, IntRank::Long, IntRank::LongLong][usize::from(self.longs)], signed),
        }
    }
}

impl Parser<'_> {
    /// Whether specifiers start at a token, which is past any attributes.
    pub(super) fn starts_specifiers(&self, token: u32) -> bool {
        use TokenKind::*;
        match self.tokens.kind(token) {
            Typedef | Extern | Static | Auto | Register | ThreadLocal | Constexpr | Inline | Noreturn | Const
            | Volatile | Restrict | Atomic | Struct | Union | Enum | Typeof | TypeofUnqual | Alignas => true,
            Identifier => self.is_typedef_at(token),
            word => TypeWords::default().add(word),
        }
    }

    pub(super) fn qualifier(&mut self, qualifiers: &mut Qualifiers) -> bool {
        match self.peek() {
            TokenKind::Const => qualifiers.constant = true,
            TokenKind::Volatile => qualifiers.volatile = true,
            TokenKind::Restrict => qualifiers.restrict = true,
            TokenKind::Atomic if self.peek_ahead(1) != TokenKind::OpenParen => qualifiers.atomic = true,
            TokenKind::Nullability => {}
            _ => return false,
        }
        self.at += 1;
        true
    }

    /// Takes no token where there are none, and then gives an implicit `int`.
    pub(super) fn specifiers(&mut self) -> Understood<Specifiers> {
        let first = self.at;
        let mut specifiers = self.implicit_int();
        let (mut words, mut named, mut auto) = (TypeWords::default(), None, false);
        loop {
            self.attributes(&mut specifiers.attributes)?;
            if self.qualifier(&mut specifiers.qualifiers) {
                continue;
            }
            let untyped = named.is_none() && words.is_empty();
            if untyped && let Some(base) = self.named_type(&mut specifiers.qualifiers)? {
                named = Some(base);
                continue;
            }
            match self.peek() {
                TokenKind::Typedef => specifiers.storage = Some(StorageClass::Typedef),
                TokenKind::Extern => specifiers.storage = Some(StorageClass::Extern),
                TokenKind::Static => specifiers.storage = Some(StorageClass::Static),
                TokenKind::Auto => auto = true,
                TokenKind::Register | TokenKind::Extension => {}
                TokenKind::ThreadLocal => specifiers.thread_local = true,
                TokenKind::Constexpr => {
                    specifiers.qualifiers.constant = true;
                    specifiers.storage = Some(StorageClass::Static);
                }
                TokenKind::Inline => specifiers.inline = true,
                TokenKind::Noreturn => specifiers.attributes.push(Attribute::NoReturn),
                TokenKind::Alignas => {
                    specifiers.attributes.push(Attribute::Aligned(Some(self.alignas()?)));
                    continue;
                }
                word if named.is_none() && words.add(word) => {}
                _ => break,
            }
            self.at += 1;
        }
        let dialect = &self.tokens.dialect;
        let inferred = auto && words.is_empty() && dialect.c23_keywords;
        let base = named.or(inferred.then_some(BaseType::Inferred)).or_else(|| words.base(dialect));
        let Some(base) = base else { return fail(first, "complex integers are not supported") };
        Ok(Specifiers { base, says_signed: words.signed == Some(true), span: self.span_from(first), ..specifiers })
    }

    pub(super) fn implicit_int(&self) -> Specifiers {
        Specifiers {
            storage: None,
            thread_local: false,
            inline: false,
            says_signed: false,
            qualifiers: Qualifiers::default(),
            base: BaseType::Int { rank: IntRank::Int, signed: true },
            attributes: Vec::new(),
            span: self.span_from(self.at),
        }
    }

    fn alignas(&mut self) -> Understood<Expr> {
        let first = self.at;
        self.at += 1;
        match self.in_parentheses(Self::type_or_expression)? {
            TypeOrExpr::Expr(alignment) => Ok(alignment),
            ty => self.node(ExprKind::AlignOf(Box::new(ty)), first),
        }
    }

    /// A type that is not made of keywords alone, if one stands here.
    fn named_type(&mut self, qualifiers: &mut Qualifiers) -> Understood<Option<BaseType>> {
        Ok(Some(match self.peek() {
            TokenKind::Identifier if self.is_typedef_at(self.at) => BaseType::Typedef(self.identifier()?),
            TokenKind::Struct | TokenKind::Union => BaseType::Record(self.record()?),
            TokenKind::Enum => BaseType::Enum(self.nested(Self::enumeration)?),
            word @ (TokenKind::Typeof | TokenKind::TypeofUnqual | TokenKind::Atomic) => {
                self.at += 1;
                qualifiers.atomic |= word == TokenKind::Atomic;
                let keeps_qualifiers = word != TokenKind::TypeofUnqual;
                match self.in_parentheses(Self::type_or_expression)? {
                    TypeOrExpr::Type(name) => BaseType::OfType { name: Box::new(name), keeps_qualifiers },
                    TypeOrExpr::Expr(operand) => BaseType::OfExpr { operand: Box::new(operand), keeps_qualifiers },
                }
            }
            _ => return Ok(None),
        }))
    }

    /// The keyword, attributes and tag of a struct, union or enumeration.
    fn tag(&mut self, attributes: &mut Vec<Attribute>) -> Understood<Option<Symbol>> {
        self.at += 1;
        self.attributes(attributes)?;
        let tag = self.optional_identifier();
        match self.peek() {
            TokenKind::OpenBrace | TokenKind::Colon => self.skim.iter_mut().for_each(|nested| nested.tags.extend(tag)),
            _ if tag.is_none() => return self.unexpected(),
            _ => {}
        }
        Ok(tag)
    }

    fn record(&mut self) -> Understood<RecordSpecifier> {
        let is_union = self.peek() == TokenKind::Union;
        let follows_declaration = matches!(
            self.tokens.kind(self.at.wrapping_sub(1)),
            TokenKind::Semicolon | TokenKind::OpenBrace | TokenKind::CloseBrace
        );
        let mut attributes = Vec::new();
        let tag = self.tag(&mut attributes)?;
        let stands_alone = follows_declaration && self.peek() == TokenKind::Semicolon;
        let mut members = None;
        if self.eat(TokenKind::OpenBrace) {
            let members = members.insert(Vec::new());
            while !self.eat(TokenKind::CloseBrace) {
                self.members(members)?;
            }
            self.attributes(&mut attributes)?;
        }
        Ok(RecordSpecifier { is_union, tag, members, attributes, stands_alone })
    }

    /// The members of one declaration in a struct or union.
    fn members(&mut self, members: &mut Vec<Member>) -> Understood<()> {
        while self.eat(TokenKind::Extension) {}
        if self.eat(TokenKind::Semicolon) {
            return Ok(());
        }
        if self.peek() == TokenKind::StaticAssert {
            return self.static_assertion().map(drop);
        }
        if !self.starts_specifiers(self.past_attributes(self.at)) {
            return self.unexpected();
        }
        let specifiers = Rc::new(self.specifiers()?);
        loop {
            let mut declarator = self.declarator()?;
            let width = if self.eat(TokenKind::Colon) { Some(self.conditional()?) } else { None };
            self.attributes(&mut declarator.attributes)?;
            members.push(Member { specifiers: specifiers.clone(), declarator, width });
            if !self.eat(TokenKind::Comma) {
                break;
            }
        }
        // gcc only warns of a missing last semicolon.
        if self.peek() == TokenKind::CloseBrace { Ok(()) } else { self.expect(TokenKind::Semicolon) }
    }

    fn enumeration(&mut self) -> Understood<EnumSpecifier> {
        let mut attributes = Vec::new();
        let tag = self.tag(&mut attributes)?;
        let mut underlying = None;
        if self.peek() == TokenKind::Colon && self.starts_specifiers(self.at + 1) {
            self.at += 1;
            underlying = Some(Box::new(self.specifiers()?));
        }
        let mut enumerators = None;
        if self.eat(TokenKind::OpenBrace) {
            enumerators = Some(self.list(TokenKind::CloseBrace, Self::enumerator)?);
            self.attributes(&mut attributes)?;
        }
        Ok(EnumSpecifier { tag, underlying, enumerators, attributes })
    }

    fn enumerator(&mut self) -> Understood<Enumerator> {
        let first = self.at;
        let name = self.identifier()?;
        self.skip_attributes();
        let value = if self.eat(TokenKind::Assign) { Some(self.conditional()?) } else { None };
        self.declare(Some(name), false);
        self.skim.iter_mut().for_each(|nested| nested.enumerators.push(name));
        Ok(Enumerator { name, value, span: self.span_from(first) })
    }
}
