//! The external declarations of a unit, and which names each of them declares and defines.

use rustc_hash::{FxHashMap, FxHashSet};

use super::ast::*;
use super::{Parser, TokenKind};
use crate::front::lex::{Symbol, Tokens};
use crate::ir::Name;

/// One external declaration.
#[derive(Debug)]
pub struct OutlineEntry {
    pub first: u32,
    pub system: bool,
    /// Ordinary identifiers: variables, functions, typedefs and enumerators.
    pub names: Vec<Symbol>,
    /// The function that it defines, if any.
    pub function: Option<Symbol>,
}

/// Of several definitions of one external name, the strongest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    Weak,
    Inline,
    /// A variable without an initialiser.
    Tentative,
    Strong,
}

#[derive(Debug, Default)]
pub struct Outline {
    pub entries: Vec<OutlineEntry>,
    /// For each symbol, the token from which it is a typedef name, or `u32::MAX`.
    pub(super) typedefs: Vec<u32>,
    /// The entries that declare an ordinary identifier, in order.
    pub declarations: FxHashMap<Symbol, Vec<u32>>,
    /// The entry that gives a tag its body.
    pub tags: FxHashMap<Symbol, u32>,
    /// The strongest definition of each variable and function, with its entry.
    pub definitions: FxHashMap<Symbol, (Strength, u32)>,
    /// The names with internal linkage.
    pub statics: FxHashSet<Symbol>,
    /// The user's `asm("name")` labels and their like. Those of system headers only choose between versions of one function.
    pub link_names: FxHashMap<Symbol, Name>,
    pub aliases: FxHashMap<Symbol, Symbol>,
    pub weak: FxHashSet<Symbol>,
    initialized: FxHashSet<Symbol>,
    enumerators: FxHashSet<Symbol>,
}

/// What a declaration defines inside its specifiers.
#[derive(Default)]
pub(super) struct Nested {
    pub tags: Vec<Symbol>,
    pub enumerators: Vec<Symbol>,
}

impl Outline {
    pub fn new(tokens: &Tokens) -> Outline {
        let mut outline = Outline { typedefs: vec![u32::MAX; tokens.names.len()], ..Outline::default() };
        let mut first = 0;
        while first < tokens.end() {
            let mut parser = Parser::new(tokens, &outline.typedefs, 0, first);
            parser.skim = Some(Nested::default());
            let parsed = parser.external();
            let (end, nested) = (parser.at, parser.skim.unwrap_or_default());
            let index = outline.entries.len() as u32;
            outline.enumerators.extend(&nested.enumerators);
            outline.tags.extend(nested.tags.iter().map(|&tag| (tag, index)));
            let mut entry =
                OutlineEntry { first, system: tokens.line(first).system, names: nested.enumerators, function: None };
            first = match parsed {
                Ok(external) => {
                    outline.note(tokens, &external, &mut entry);
                    end
                }
                Err(_) => outline.recover(tokens, &mut entry),
            };
            entry.names.iter().for_each(|&name| outline.declarations.entry(name).or_default().push(index));
            outline.entries.push(entry);
        }
        outline.note_pragmas(tokens);
        for name in &outline.weak {
            outline.definitions.entry(*name).and_modify(|(strength, _)| *strength = Strength::Weak);
        }
        outline
    }

    /// Whether some declaration gives the variable an initialiser.
    pub fn is_initialized(&self, name: Symbol) -> bool {
        self.initialized.contains(&name)
    }

    pub fn is_typedef(&self, name: Symbol) -> bool {
        self.typedefs[name.0 as usize] != u32::MAX
    }

    pub fn is_enumerator(&self, name: Symbol) -> bool {
        self.enumerators.contains(&name)
    }

    fn note(&mut self, tokens: &Tokens, external: &External, entry: &mut OutlineEntry) {
        match external {
            External::Function(definition) => {
                let FunctionDefinition { specifiers, declarator, .. } = &**definition;
                entry.function = declarator.name;
                let strength = if specifiers.inline { Strength::Inline } else { Strength::Strong };
                self.note_name(tokens, specifiers, declarator, Some(strength), entry);
            }
            External::Declaration(Declaration::Names { specifiers, declarators }) => {
                for (declarator, initializer) in declarators {
                    let is_tentative = matches!(specifiers.storage, None | Some(StorageClass::Static))
                        && declarator.parameters().is_none();
                    self.initialized.extend(declarator.name.filter(|_| initializer.is_some()));
                    let strength = initializer.as_ref().map(|_| Strength::Strong);
                    let strength = strength.or(is_tentative.then_some(Strength::Tentative));
                    self.note_name(tokens, specifiers, declarator, strength, entry);
                }
            }
            External::Declaration(_) => {}
        }
    }

    fn note_name(
        &mut self,
        tokens: &Tokens,
        specifiers: &Specifiers,
        declarator: &Declarator,
        strength: Option<Strength>,
        entry: &mut OutlineEntry,
    ) {
        let Some(name) = declarator.name else { return };
        entry.names.push(name);
        match specifiers.storage {
            Some(StorageClass::Typedef) => {
                let since = &mut self.typedefs[name.0 as usize];
                *since = (*since).min(declarator.span.last + 1);
            }
            Some(StorageClass::Static) => _ = self.statics.insert(name),
            _ => {}
        }
        for attribute in specifiers.attributes.iter().chain(&declarator.attributes) {
            match attribute {
                Attribute::Weak => _ = self.weak.insert(name),
                Attribute::LinkName(label) if !entry.system => _ = self.link_names.insert(name, label.clone()),
                Attribute::Alias(target) => self.alias(tokens, name, target),
                _ => {}
            }
        }
        if let Some(strength) = strength {
            self.define(name, strength);
        }
    }

    fn define(&mut self, name: Symbol, strength: Strength) {
        if self.definitions.get(&name).is_none_or(|&(earlier, _)| earlier < strength) {
            self.definitions.insert(name, (strength, self.entries.len() as u32));
        }
    }

    /// A target that the unit does not otherwise name is a symbol of the linker's.
    fn alias(&mut self, tokens: &Tokens, name: Symbol, target: &str) {
        if let Some(target) = tokens.find(target) {
            self.aliases.insert(name, target);
            self.define(name, Strength::Strong);
        } else {
            self.statics.remove(&name);
            self.link_names.insert(name, target.into());
        }
    }

    fn note_pragmas(&mut self, tokens: &Tokens) {
        for pragma in &tokens.pragmas {
            let mut words = pragma.text.split([' ', '\t', '=']).filter(|word| !word.is_empty());
            match (words.next(), words.next().and_then(|name| tokens.find(name)), words.next()) {
                (Some("weak"), Some(name), target) => {
                    self.weak.insert(name);
                    target.into_iter().for_each(|target| self.alias(tokens, name, target));
                }
                (Some("redefine_extname"), Some(name), Some(label)) if !pragma.system => {
                    self.link_names.entry(name).or_insert_with(|| label.into());
                }
                _ => {}
            }
        }
    }

    /// Passes over a declaration that does not parse, and gives the token after it. If it looks like a function's
    /// definition it is noted as one, since a function without any would count as a harmless library function.
    fn recover(&mut self, tokens: &Tokens, entry: &mut OutlineEntry) -> u32 {
        let (mut token, mut called, mut is_static) = (entry.first, None, false);
        loop {
            let previous = if token > entry.first { tokens.kind(token - 1) } else { TokenKind::End };
            match tokens.kind(token) {
                TokenKind::End => return tokens.end(),
                TokenKind::Semicolon => return token + 1,
                TokenKind::Static => is_static = true,
                TokenKind::OpenParen if previous == TokenKind::Identifier => called = Some(tokens.symbol(token - 1)),
                TokenKind::OpenBrace if previous == TokenKind::CloseParen && called.is_some() => {
                    entry.function = called;
                    entry.names.extend(called);
                    self.statics.extend(called.filter(|_| is_static));
                    called.into_iter().for_each(|name| self.define(name, Strength::Strong));
                    return tokens.partner(token) + 1;
                }
                _ => {}
            }
            token = if tokens.kind(token).closer().is_some() { tokens.partner(token) + 1 } else { token + 1 };
        }
    }
}
