//! `__attribute__((...))`, `[[...]]` and `asm("name")`.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use super::ast::{Attribute, Expr};
use super::{Parser, TokenKind, Understood, fail};
use crate::front::lex::Tokens;
use crate::front::lex::literal::plain_string;
use crate::ir::Name;

/// Without the underscores that may stand around them.
const UNDERSTOOD: [&str; 5] = [
    // Modelled.
    "alias aligned cleanup constructor destructor gcc_struct mode ms_struct noreturn Noreturn optimize overloadable \
     packed target target_clones transparent_union vector_size weak weakref",
    // They concern messages.
    "access annotate availability btf_decl_tag btf_type_tag deprecated designated_init diagnose_if enum_extensibility \
     error fallthrough fd_arg fd_arg_read fd_arg_write flag_enum format format_arg maybe_unused nodiscard nonstring \
     null_terminated_string_arg ownership_holds ownership_returns ownership_takes sentinel tainted_args unavailable \
     unused warn_if_not_aligned warn_unused warn_unused_result warning analyzer_noreturn argument_with_type_tag \
     pointer_with_type_tag type_tag_for_datatype",
    // Promises, which a correct program keeps.
    "align_value alloc_align alloc_size assume assume_aligned const counted_by leaf malloc may_alias noescape nonnull \
     nonnull_if_nonzero nothrow pure reproducible returns_nonnull strict_flex_array unsequenced",
    // They concern how code is made.
    "always_inline artificial cdecl cf_check cold flatten force_align_arg_pointer gnu_inline hot likely \
     min_vector_width minsize musttail no_address_safety_analysis no_icf no_instrument_function \
     no_profile_instrument_function no_reorder no_sanitize no_sanitize_address no_sanitize_coverage no_sanitize_memory \
     no_sanitize_thread no_sanitize_undefined no_split_stack no_stack_limit no_stack_protector nocf_check noclone \
     nodebug noinline noipa nomerge noplt optnone patchable_function_entry regparm simd stack_protect stdcall sysv_abi \
     uninitialized unlikely zero_call_used_regs",
    // They concern where a symbol lies, and who sees it.
    "common dllexport dllimport externally_visible nocommon retain section tls_model used visibility",
];

/// Whether an attribute is modelled, or known not to bear on meaning.
pub fn is_understood_attribute(name: &str) -> bool {
    static NAMES: LazyLock<FxHashSet<&str>> =
        LazyLock::new(|| UNDERSTOOD.iter().flat_map(|it| it.split(' ')).collect());
    NAMES.contains(name)
}

/// The names of the attributes outside system headers, each after its token.
pub fn attribute_names(tokens: &Tokens) -> Vec<(u32, &str)> {
    let mut names = Vec::new();
    for first in 0..tokens.end() {
        let opener = match (tokens.kind(first), tokens.kind(first + 1)) {
            (TokenKind::Attribute, TokenKind::OpenParen) if !tokens.line(first).system => first + 2,
            (TokenKind::OpenBracket, TokenKind::OpenBracket) if !tokens.line(first).system => first + 1,
            _ => continue,
        };
        let end = if tokens.kind(opener).closer().is_some() { tokens.partner(opener).min(tokens.end()) } else { 0 };
        let mut token = opener + 1;
        while token < end {
            match tokens.kind(token) {
                kind if kind.closer().is_some() => token = tokens.partner(token).max(token),
                TokenKind::Comma | TokenKind::Colon => {}
                _ if tokens.kind(token + 1) == TokenKind::Colon => {}
                _ => names.push((token, str::from_utf8(tokens.spelling(token)).unwrap_or("").trim_matches('_'))),
            }
            token += 1;
        }
    }
    names
}

impl<'a> Parser<'a> {
    /// The first token from `token` on that is not part of an attribute.
    pub(super) fn past_attributes(&self, mut token: u32) -> u32 {
        loop {
            token = match (self.tokens.kind(token), self.tokens.kind(token + 1)) {
                (TokenKind::Attribute, TokenKind::OpenParen) => self.tokens.partner(token + 1) + 1,
                (TokenKind::OpenBracket, TokenKind::OpenBracket) => self.tokens.partner(token) + 1,
                _ => return token,
            };
        }
    }

    pub(super) fn at_attribute(&self) -> bool {
        self.past_attributes(self.at) != self.at
    }

    pub(super) fn attributes(&mut self, found: &mut Vec<Attribute>) -> Understood<()> {
        while self.at_attribute() {
            let (opener, closer) = match self.eat(TokenKind::Attribute) {
                true => (TokenKind::OpenParen, TokenKind::CloseParen),
                false => (TokenKind::OpenBracket, TokenKind::CloseBracket),
            };
            self.expect(opener)?;
            self.expect(opener)?;
            while !self.eat(closer) {
                if !self.eat(TokenKind::Comma) {
                    self.attribute(opener == TokenKind::OpenBracket, found)?;
                }
            }
            self.expect(closer)?;
        }
        Ok(())
    }

    pub(super) fn skip_attributes(&mut self) {
        self.at = self.past_attributes(self.at);
    }

    /// A word, which may be a keyword, without the underscores that may stand around it.
    fn attribute_word(&mut self) -> Understood<&'a str> {
        let tokens = self.tokens;
        let word =
            if self.peek() == TokenKind::End { "" } else { str::from_utf8(tokens.spelling(self.at)).unwrap_or("") };
        if !word.starts_with(|letter: char| letter == '_' || letter.is_alphabetic()) {
            return self.unexpected();
        }
        self.at += 1;
        Ok(word.trim_matches('_'))
    }

    /// Between brackets, compilers ignore the attributes of GNU C unless `gnu::` stands before them.
    fn attribute(&mut self, is_bracketed: bool, found: &mut Vec<Attribute>) -> Understood<()> {
        let mut name = self.attribute_word()?;
        let mut is_obeyed = !is_bracketed || matches!(name, "noreturn" | "Noreturn");
        if self.eat(TokenKind::Colon) {
            self.expect(TokenKind::Colon)?;
            is_obeyed = name == "gnu" || self.tokens.dialect.clang && name == "clang";
            name = self.attribute_word()?;
        }
        // The user's own are judged for the whole unit.
        if self.skim.is_none() && self.tokens.line(self.at - 1).system && !is_understood_attribute(name) {
            return fail(self.at - 1, format!("the attribute `{name}` is not understood"));
        }
        found.extend((name == "weakref").then_some(Attribute::Weak));
        found.extend(self.attribute_named(name)?.filter(|_| is_obeyed));
        Ok(())
    }

    fn attribute_named(&mut self, name: &str) -> Understood<Option<Attribute>> {
        let has_arguments = self.peek() == TokenKind::OpenParen;
        let plain = match name {
            "aligned" => return Ok(Some(Attribute::Aligned(self.optional_argument()?))),
            "constructor" => return Ok(Some(Attribute::Constructor(self.optional_argument()?))),
            "destructor" => return Ok(Some(Attribute::Destructor(self.optional_argument()?))),
            "cleanup" => return Ok(self.optional_argument()?.map(Attribute::Cleanup)),
            "vector_size" => return Ok(self.optional_argument()?.map(Attribute::VectorSize)),
            "mode" => return Ok(Some(Attribute::Mode(self.in_parentheses(Self::attribute_word)?.into()))),
            "alias" | "weakref" if has_arguments => {
                return Ok(Some(Attribute::Alias(self.in_parentheses(Self::strings)?)));
            }
            "overloadable" if self.skim.is_none() => return fail(self.at, "overloaded functions are not supported"),
            "packed" => Some(Attribute::Packed),
            "noreturn" | "Noreturn" => Some(Attribute::NoReturn),
            "weak" => Some(Attribute::Weak),
            "ms_struct" | "gcc_struct" => Some(Attribute::MicrosoftLayout(name == "ms_struct")),
            _ => None,
        };
        if has_arguments {
            self.skip_group(TokenKind::OpenParen)?;
        }
        Ok(plain)
    }

    fn optional_argument(&mut self) -> Understood<Option<Expr>> {
        if !self.eat(TokenKind::OpenParen) {
            return Ok(None);
        }
        Ok(self.list(TokenKind::CloseParen, Self::assignment)?.into_iter().next())
    }

    /// What may follow a declarator.
    pub(super) fn trailing_attributes(&mut self, found: &mut Vec<Attribute>) -> Understood<()> {
        self.attributes(found)?;
        if self.eat(TokenKind::Asm) {
            found.push(Attribute::LinkName(self.in_parentheses(Self::strings)?));
        }
        self.attributes(found)
    }

    /// Adjacent string literals, joined.
    pub(super) fn strings(&mut self) -> Understood<Name> {
        self.expect(TokenKind::String)?;
        let mut bytes = plain_string(self.tokens.spelling(self.at - 1));
        while self.eat(TokenKind::String) {
            bytes.extend(plain_string(self.tokens.spelling(self.at - 1)));
        }
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}
