//! Declarations, declarators, initialisers and function definitions.

use std::rc::Rc;

use super::ast::*;
use super::{Bodies, Parser, TokenKind, Understood, fail};

impl Parser<'_> {
    pub(super) fn external(&mut self) -> Understood<External> {
        while self.eat(TokenKind::Extension) {}
        if self.eat(TokenKind::Asm) {
            self.skip_group(TokenKind::OpenParen)?;
        }
        if let Some(declaration) = self.nameless_declaration()? {
            return Ok(External::Declaration(declaration));
        }
        let specifiers = self.specifiers()?;
        if self.peek() == TokenKind::Semicolon {
            return self.declarators(specifiers, None).map(External::Declaration);
        }
        let declarator = self.named_declarator()?;
        if self.at_function_body(&declarator) {
            self.function(specifiers, declarator).map(|definition| External::Function(Box::new(definition)))
        } else {
            self.declarators(specifiers, Some(declarator)).map(External::Declaration)
        }
    }

    /// A declaration inside a function.
    pub(super) fn declaration(&mut self) -> Understood<Declaration> {
        if let Some(declaration) = self.nameless_declaration()? {
            return Ok(declaration);
        }
        let specifiers = self.specifiers()?;
        let first = if self.peek() == TokenKind::Semicolon { None } else { Some(self.named_declarator()?) };
        match &first {
            Some(declarator) if declarator.parameters().is_some() && self.peek() == TokenKind::OpenBrace => {
                fail(declarator.span.first, "nested functions are not supported")
            }
            _ => self.declarators(specifiers, first),
        }
    }

    fn nameless_declaration(&mut self) -> Understood<Option<Declaration>> {
        if self.peek() == TokenKind::StaticAssert {
            return Ok(Some(Declaration::StaticAssert(self.static_assertion()?)));
        }
        Ok(self.eat(TokenKind::Semicolon).then_some(Declaration::Empty))
    }

    pub(super) fn static_assertion(&mut self) -> Understood<Expr> {
        self.at += 1;
        self.expect(TokenKind::OpenParen)?;
        let condition = self.assignment()?;
        if self.eat(TokenKind::Comma) {
            self.strings()?;
        }
        self.expect(TokenKind::CloseParen)?;
        self.expect(TokenKind::Semicolon)?;
        Ok(condition)
    }

    /// The rest of a declaration whose first declarator, if it has any, has been read.
    fn declarators(&mut self, specifiers: Specifiers, mut next: Option<Declarator>) -> Understood<Declaration> {
        let mut declarators = Vec::new();
        while let Some(declarator) = next {
            self.declare(declarator.name, specifiers.storage == Some(StorageClass::Typedef));
            let initializer = if self.eat(TokenKind::Assign) { Some(self.initializer_or_skip()?) } else { None };
            declarators.push((declarator, initializer));
            next = if self.eat(TokenKind::Comma) { Some(self.named_declarator()?) } else { None };
        }
        self.expect(TokenKind::Semicolon)?;
        Ok(Declaration::Names { specifiers: Rc::new(specifiers), declarators })
    }

    fn at_function_body(&self, declarator: &Declarator) -> bool {
        declarator.parameters().is_some() && (self.peek() == TokenKind::OpenBrace || self.starts_specifiers(self.at))
    }

    fn function(&mut self, specifiers: Specifiers, mut declarator: Declarator) -> Understood<FunctionDefinition> {
        if let Some(Derivation::Function(parameters)) = declarator.derivations.last_mut() {
            parameters.list.iter().for_each(|parameter| self.declare(parameter.declarator.name, false));
            while self.peek() != TokenKind::OpenBrace {
                self.old_style_parameters(parameters)?;
            }
        }
        let first = self.at;
        let body = if self.bodies == Bodies::Skip {
            self.skip_group(TokenKind::OpenBrace)?;
            Statement { kind: StatementKind::Compound(Vec::new()), span: self.span_from(first) }
        } else {
            self.compound()?
        };
        Ok(FunctionDefinition { specifiers, declarator, body, labels: self.finish_labels(first)? })
    }

    /// One declaration between an identifier list and the function's body.
    fn old_style_parameters(&mut self, parameters: &mut Parameters) -> Understood<()> {
        if parameters.prototype || !self.starts_specifiers(self.at) {
            return self.unexpected();
        }
        let Declaration::Names { specifiers, declarators } = self.declaration()? else { return Ok(()) };
        for (declarator, _) in declarators {
            match parameters.list.iter_mut().find(|parameter| parameter.declarator.name == declarator.name) {
                Some(parameter) => *parameter = TypeName { specifiers: specifiers.clone(), declarator },
                None if self.skim.is_some() => {}
                None => return fail(declarator.span.first, "this is not one of the function's parameters"),
            }
        }
        Ok(())
    }

    fn named_declarator(&mut self) -> Understood<Declarator> {
        let mut declarator = self.declarator()?;
        if declarator.name.is_none() {
            return self.unexpected();
        }
        self.trailing_attributes(&mut declarator.attributes)?;
        Ok(declarator)
    }

    /// A declarator with or without a name. It may be empty.
    pub(super) fn declarator(&mut self) -> Understood<Declarator> {
        self.declarator_where(false)
    }

    /// In a parameter or type name, `(T)` with a typedef `T` is a list of parameters and not a name in parentheses.
    fn declarator_where(&mut self, may_be_abstract: bool) -> Understood<Declarator> {
        let first = self.at;
        let (mut derivations, mut attributes) = (Vec::new(), Vec::new());
        self.attributes(&mut attributes)?;
        while self.eat(TokenKind::Star) {
            derivations.push(Derivation::Pointer(self.pointer_qualifiers(&mut attributes)?));
        }
        let inside = self.past_attributes(self.at + 1);
        let groups = self.peek() == TokenKind::OpenParen
            && match self.tokens.kind(inside) {
                TokenKind::Star | TokenKind::OpenParen | TokenKind::OpenBracket => true,
                TokenKind::Identifier => !(may_be_abstract && self.is_typedef_at(inside)),
                _ => false,
            };
        let (name, inner) = if groups {
            let inner = self.in_parentheses(|parser| parser.declarator_where(may_be_abstract))?;
            attributes.extend(inner.attributes);
            (inner.name, inner.derivations)
        } else {
            (self.optional_identifier(), Vec::new())
        };
        let pointers = derivations.len();
        loop {
            match (self.peek(), self.peek_ahead(1)) {
                (TokenKind::OpenBracket, TokenKind::OpenBracket) => self.attributes(&mut attributes)?,
                (TokenKind::OpenBracket, _) => derivations.push(self.array_suffix()?),
                (TokenKind::OpenParen, _) => derivations.push(Derivation::Function(self.scoped(Self::parameters)?)),
                _ => break,
            }
        }
        derivations[pointers..].reverse();
        derivations.extend(inner);
        self.check_depth(u32::try_from(derivations.len()).unwrap_or(u32::MAX))?;
        Ok(Declarator { name, derivations, attributes, span: self.span_from(first) })
    }

    fn pointer_qualifiers(&mut self, attributes: &mut Vec<Attribute>) -> Understood<Qualifiers> {
        let mut qualifiers = Qualifiers::default();
        loop {
            self.attributes(attributes)?;
            if !self.qualifier(&mut qualifiers) {
                return Ok(qualifiers);
            }
        }
    }

    fn array_suffix(&mut self) -> Understood<Derivation> {
        self.at += 1;
        let mut qualifiers = Qualifiers::default();
        while self.eat(TokenKind::Static) || self.qualifier(&mut qualifiers) {}
        if self.peek_ahead(1) == TokenKind::CloseBracket {
            self.eat(TokenKind::Star);
        }
        let length = if self.peek() == TokenKind::CloseBracket { None } else { Some(self.assignment()?) };
        self.expect(TokenKind::CloseBracket)?;
        Ok(Derivation::Array { length, qualifiers })
    }

    fn parameters(&mut self) -> Understood<Parameters> {
        if self.skim.is_some() {
            self.skip_group(TokenKind::OpenParen)?;
            return Ok(Parameters::default());
        }
        self.at += 1;
        if self.eat(TokenKind::CloseParen) {
            return Ok(Parameters { prototype: self.tokens.dialect.c23_keywords, ..Parameters::default() });
        }
        let prototype = self.peek() != TokenKind::Identifier
            || self.is_typedef_at(self.at)
            || !matches!(self.peek_ahead(1), TokenKind::Comma | TokenKind::CloseParen);
        let mut parameters = Parameters { prototype, ..Parameters::default() };
        loop {
            if self.eat(TokenKind::Ellipsis) {
                parameters.variadic = true;
                break;
            }
            if prototype && !self.starts_specifiers(self.past_attributes(self.at)) {
                return self.unexpected();
            }
            let mut parameter = self.parameter()?;
            self.attributes(&mut parameter.declarator.attributes)?;
            self.declare(parameter.declarator.name, false);
            parameters.list.push(parameter);
            if !self.eat(TokenKind::Comma) {
                break;
            }
        }
        self.expect(TokenKind::CloseParen)?;
        Ok(parameters)
    }

    fn parameter(&mut self) -> Understood<TypeName> {
        Ok(TypeName { specifiers: Rc::new(self.specifiers()?), declarator: self.declarator_where(true)? })
    }

    pub(super) fn starts_type_name(&self, token: u32) -> bool {
        self.starts_specifiers(self.past_attributes(token))
    }

    pub(super) fn type_name(&mut self) -> Understood<TypeName> {
        if !self.starts_type_name(self.at) {
            return self.unexpected();
        }
        let name = self.parameter()?;
        match name.declarator.name {
            Some(_) => fail(name.declarator.span.first, "a type name declares nothing"),
            None => Ok(name),
        }
    }

    fn initializer_or_skip(&mut self) -> Understood<Initializer> {
        if self.skim.is_none() {
            return self.initializer();
        }
        let first = self.at;
        while !matches!(self.peek(), TokenKind::Comma | TokenKind::Semicolon | TokenKind::End) {
            match self.peek() {
                opener if opener.closer().is_some() => self.skip_group(opener)?,
                _ => self.at += 1,
            }
        }
        Ok(Initializer::List(InitializerList { items: Vec::new(), span: self.span_from(first) }))
    }

    fn initializer(&mut self) -> Understood<Initializer> {
        match self.peek() {
            TokenKind::OpenBrace => self.initializer_list().map(Initializer::List),
            _ => self.assignment().map(Initializer::Expr),
        }
    }

    pub(super) fn initializer_list(&mut self) -> Understood<InitializerList> {
        let first = self.at;
        self.expect(TokenKind::OpenBrace)?;
        let items = self.list(TokenKind::CloseBrace, |parser| Ok((parser.designation()?, parser.initializer()?)))?;
        Ok(InitializerList { items, span: self.span_from(first) })
    }

    /// Old GNU C also writes `member: value` and `[index] value`.
    fn designation(&mut self) -> Understood<Vec<Designator>> {
        if self.peek() == TokenKind::Identifier && self.peek_ahead(1) == TokenKind::Colon {
            let member = self.identifier()?;
            self.at += 1;
            return Ok(vec![Designator::Member(member)]);
        }
        let designators = self.designators()?;
        if !designators.is_empty() {
            self.eat(TokenKind::Assign);
        }
        Ok(designators)
    }

    pub(super) fn designators(&mut self) -> Understood<Vec<Designator>> {
        let mut designators = Vec::new();
        loop {
            if self.eat(TokenKind::Dot) {
                designators.push(Designator::Member(self.identifier()?));
            } else if self.eat(TokenKind::OpenBracket) {
                let (first, last) = self.constant_range()?;
                self.expect(TokenKind::CloseBracket)?;
                designators.push(Designator::Index { first, last });
            } else {
                return Ok(designators);
            }
        }
    }

    /// `first`, or `first ... last`.
    pub(super) fn constant_range(&mut self) -> Understood<(Expr, Option<Expr>)> {
        let first = self.conditional()?;
        Ok((first, if self.eat(TokenKind::Ellipsis) { Some(self.conditional()?) } else { None }))
    }
}
