//! Statements, and the labels of a function.

use rustc_hash::FxHashMap;

use super::ast::*;
use super::{Parser, TokenKind, Understood, fail};
use crate::front::lex::Symbol;

#[derive(Default)]
pub(super) struct Labels {
    all: Vec<Label>,
    of_function: FxHashMap<Symbol, LabelIndex>,
    /// Those declared by `__label__` in the enclosing blocks, innermost last.
    of_blocks: Vec<LabelIndex>,
}

impl Labels {
    fn add(&mut self, name: Symbol) -> LabelIndex {
        self.all.push(Label { name, token: None, address_taken: false });
        self.all.len() - 1
    }

    fn find_or_add(&mut self, name: Symbol) -> LabelIndex {
        let local = self.of_blocks.iter().rfind(|&&label| self.all[label].name == name);
        local.or(self.of_function.get(&name)).copied().unwrap_or_else(|| {
            let label = self.add(name);
            self.of_function.insert(name, label);
            label
        })
    }
}

impl Parser<'_> {
    fn label(&mut self) -> Understood<LabelIndex> {
        let name = self.identifier()?;
        Ok(self.labels.find_or_add(name))
    }

    pub(super) fn label_address(&mut self) -> Understood<LabelIndex> {
        let label = self.label()?;
        self.labels.all[label].address_taken = true;
        Ok(label)
    }

    pub(super) fn finish_labels(&mut self, body: u32) -> Understood<Vec<Label>> {
        let labels = std::mem::take(&mut self.labels).all;
        match labels.iter().find(|label| label.token.is_none()) {
            Some(label) => fail(body, format!("the label `{}` is not defined", self.tokens.name(label.name))),
            None => Ok(labels),
        }
    }

    pub(super) fn compound(&mut self) -> Understood<Statement> {
        let first = self.at;
        self.expect(TokenKind::OpenBrace)?;
        let outer_labels = self.labels.of_blocks.len();
        while self.eat(TokenKind::LocalLabel) {
            for name in self.list(TokenKind::Semicolon, Self::identifier)? {
                let label = self.labels.add(name);
                self.labels.of_blocks.push(label);
            }
        }
        let statements = self.scoped(|parser| {
            let mut statements = Vec::new();
            while !parser.eat(TokenKind::CloseBrace) {
                statements.push(parser.block_item()?);
            }
            Ok(statements)
        })?;
        self.labels.of_blocks.truncate(outer_labels);
        Ok(Statement { kind: StatementKind::Compound(statements), span: self.span_from(first) })
    }

    fn at_declaration(&self) -> bool {
        let mut token = self.past_attributes(self.at);
        while self.tokens.kind(token) == TokenKind::Extension {
            token = self.past_attributes(token + 1);
        }
        let is_label =
            self.tokens.kind(token + 1) == TokenKind::Colon && self.tokens.kind(token) == TokenKind::Identifier;
        self.tokens.kind(token) == TokenKind::StaticAssert || self.starts_specifiers(token) && !is_label
    }

    fn block_item(&mut self) -> Understood<Statement> {
        let first = self.at;
        let kind = if self.at_declaration() {
            while self.eat(TokenKind::Extension) {}
            StatementKind::Declaration(self.declaration()?)
        } else {
            self.nested(Self::statement_kind)?
        };
        Ok(Statement { kind, span: self.span_from(first) })
    }

    /// The body of an `if`, a `switch` or a loop.
    fn substatement(&mut self) -> Understood<Box<Statement>> {
        if self.at_declaration() { self.unexpected() } else { self.scoped(Self::block_item).map(Box::new) }
    }

    fn statement_kind(&mut self) -> Understood<StatementKind> {
        self.skip_attributes();
        let parse = match self.peek() {
            TokenKind::OpenBrace => return Ok(self.compound()?.kind),
            TokenKind::Identifier if self.peek_ahead(1) == TokenKind::Colon => return self.labelled(),
            TokenKind::Case | TokenKind::Default => return self.labelled(),
            TokenKind::Goto | TokenKind::Break | TokenKind::Continue | TokenKind::Return => return self.jump(),
            TokenKind::If => Self::if_statement,
            TokenKind::Switch => Self::switch_statement,
            TokenKind::While => Self::while_statement,
            TokenKind::Do => Self::do_statement,
            TokenKind::For => Self::for_statement,
            TokenKind::Asm => Self::asm_statement,
            _ => return self.expression_before(TokenKind::Semicolon).map(StatementKind::Expression),
        };
        self.at += 1;
        self.scoped(parse)
    }

    /// An optional expression, and the token that ends it.
    fn expression_before(&mut self, end: TokenKind) -> Understood<Option<Expr>> {
        let expr = if self.peek() == end { None } else { Some(self.expression()?) };
        self.expect(end)?;
        Ok(expr)
    }

    fn if_statement(&mut self) -> Understood<StatementKind> {
        let condition = self.in_parentheses(Self::expression)?;
        let then = self.substatement()?;
        let otherwise = if self.eat(TokenKind::Else) { Some(self.substatement()?) } else { None };
        Ok(StatementKind::If { condition, then, otherwise })
    }

    fn switch_statement(&mut self) -> Understood<StatementKind> {
        Ok(StatementKind::Switch { value: self.in_parentheses(Self::expression)?, body: self.substatement()? })
    }

    fn while_statement(&mut self) -> Understood<StatementKind> {
        Ok(StatementKind::While { condition: self.in_parentheses(Self::expression)?, body: self.substatement()? })
    }

    fn do_statement(&mut self) -> Understood<StatementKind> {
        let body = self.substatement()?;
        self.expect(TokenKind::While)?;
        let condition = self.in_parentheses(Self::expression)?;
        self.expect(TokenKind::Semicolon)?;
        Ok(StatementKind::DoWhile { body, condition })
    }

    fn for_statement(&mut self) -> Understood<StatementKind> {
        self.expect(TokenKind::OpenParen)?;
        let start = self.at;
        let kind = match self.at_declaration() {
            true => StatementKind::Declaration(self.declaration()?),
            false => StatementKind::Expression(self.expression_before(TokenKind::Semicolon)?),
        };
        let first = Statement { kind, span: self.span_from(start) };
        let condition = self.expression_before(TokenKind::Semicolon)?;
        let step = self.expression_before(TokenKind::CloseParen)?;
        Ok(StatementKind::For(Box::new(For { first, condition, step, body: *self.substatement()? })))
    }

    fn labelled(&mut self) -> Understood<StatementKind> {
        let token = self.at;
        let marker = if self.eat(TokenKind::Default) {
            Marker::Default
        } else if self.eat(TokenKind::Case) {
            let (first, last) = self.constant_range()?;
            Marker::Case { first, last }
        } else {
            let label = self.label()?;
            if self.labels.all[label].token.replace(token).is_some() {
                return fail(token, "the label is defined twice");
            }
            Marker::Label(label)
        };
        self.expect(TokenKind::Colon)?;
        let statement = if self.peek() == TokenKind::CloseBrace { None } else { Some(Box::new(self.block_item()?)) };
        Ok(StatementKind::Labelled(Box::new(marker), statement))
    }

    fn jump(&mut self) -> Understood<StatementKind> {
        let keyword = self.peek();
        self.at += 1;
        let kind = match keyword {
            TokenKind::Return => return self.expression_before(TokenKind::Semicolon).map(StatementKind::Return),
            TokenKind::Break => StatementKind::Break,
            TokenKind::Continue => StatementKind::Continue,
            _ if self.eat(TokenKind::Star) => StatementKind::ComputedGoto(self.expression()?),
            _ => StatementKind::Goto(self.label()?),
        };
        self.expect(TokenKind::Semicolon)?;
        Ok(kind)
    }

    fn asm_statement(&mut self) -> Understood<StatementKind> {
        while self.eat(TokenKind::Volatile) || self.eat(TokenKind::Inline) || self.eat(TokenKind::Goto) {}
        self.expect(TokenKind::OpenParen)?;
        let text = self.strings()?;
        let words = text
            .split(|it: char| !it.is_alphanumeric() && it != '_')
            .filter_map(|word| self.tokens.find(word))
            .collect();
        // Without operands, gcc takes the text to touch any memory.
        let is_basic = self.peek() == TokenKind::CloseParen;
        let outputs = self.asm_section(Self::asm_operand)?;
        let inputs = self.asm_section(Self::asm_operand)?.into_iter().map(|(input, _)| input).collect();
        let clobbers_memory = is_basic || self.asm_section(Self::strings)?.iter().any(|name| &**name == "memory");
        let labels = self.asm_section(Self::label)?;
        self.expect(TokenKind::CloseParen)?;
        self.expect(TokenKind::Semicolon)?;
        Ok(StatementKind::Asm(Box::new(Asm { outputs, inputs, clobbers_memory, words, labels })))
    }

    fn asm_section<T>(&mut self, item: fn(&mut Self) -> Understood<T>) -> Understood<Vec<T>> {
        let mut items = Vec::new();
        let mut more = self.eat(TokenKind::Colon) && !matches!(self.peek(), TokenKind::Colon | TokenKind::CloseParen);
        while more {
            items.push(item(self)?);
            more = self.eat(TokenKind::Comma);
        }
        Ok(items)
    }

    /// The operand, and whether its constraint makes it both read and written.
    fn asm_operand(&mut self) -> Understood<(Expr, bool)> {
        if self.peek() == TokenKind::OpenBracket {
            self.skip_group(TokenKind::OpenBracket)?;
        }
        let constraint = self.strings()?;
        Ok((self.in_parentheses(Self::expression)?, constraint.contains('+')))
    }
}
