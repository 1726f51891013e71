//! Expands the macros of a file once more, to learn which bytes of it each resulting token comes from.
//!
//! Meaning never comes from here: the result counts only where it equals the real preprocessor's. The algorithm is
//! the usual one with hide sets.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::SourceFile;
use crate::front::lex::{Scanner, TokenKind, Tokens, identifier_text};
use crate::source::MacroDefinition;

/// Tokens that one invocation may handle, and how deeply arguments may nest, before it is left unlocated.
const STEPS: usize = 2_000_000;
const DEPTH: u32 = 200;

/// The kind of the one token, known only to the preprocessor, that a macro of this name expands to.
fn dynamic(name: &[u8]) -> Option<TokenKind> {
    match name {
        b"__LINE__" | b"__COUNTER__" | b"__INCLUDE_LEVEL__" => Some(TokenKind::Number),
        b"__FILE__" | b"__FILE_NAME__" | b"__BASE_FILE__" => Some(TokenKind::String),
        b"__DATE__" | b"__TIME__" | b"__TIMESTAMP__" => Some(TokenKind::String),
        _ => None,
    }
}

/// The `#define` and `#undef` directives of a unit, as indices into its list, by name.
#[derive(Default)]
pub struct MacroIndex(FxHashMap<Box<[u8]>, Vec<u32>>);

impl MacroIndex {
    pub fn new(tokens: &Tokens) -> MacroIndex {
        let mut index = MacroIndex::default();
        for (number, directive) in (0..).zip(&tokens.macros) {
            let text = &tokens.text[directive.bytes.clone()];
            let name = text.split(|byte| matches!(byte, b' ' | b'(' | b'\r')).next().unwrap_or(text);
            index.0.entry(name.into()).or_default().push(number);
        }
        index
    }

    /// Whether, at a token, the name is a macro without parameters that stands for something else.
    pub fn replaces(&self, tokens: &Tokens, name: &str, token: u32) -> bool {
        let directives =
            self.0.get(name.as_bytes()).into_iter().flatten().map(|&number| &tokens.macros[number as usize]);
        directives.take_while(|directive| directive.token <= token).last().is_some_and(|directive| {
            let rest = &tokens.text[directive.bytes.clone()][name.len()..];
            directive.defines && !rest.starts_with(b"(") && rest.trim_ascii() != name.as_bytes()
        })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name.as_bytes()) || dynamic(name.as_bytes()).is_some()
    }

    /// The numbers of the directives that define or remove a name, in order.
    pub fn directives(&self, name: &[u8]) -> &[u32] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// The directive that defines a name once so many have taken effect.
    pub fn definition(&self, tokens: &Tokens, name: &[u8], directives: u32) -> Option<u32> {
        let numbers = self.directives(name);
        let last = numbers[..numbers.partition_point(|&number| number < directives)].last();
        last.copied().filter(|&number| tokens.macros[number as usize].defines)
    }
}

/// A token on its way through expansion.
#[derive(Clone)]
pub struct ExpandingToken<'a> {
    pub kind: TokenKind,
    /// `None` where only the preprocessor knows it.
    pub text: Option<Cow<'a, [u8]>>,
    /// The token itself if it is written in the file, and otherwise the invocation whose macro body it comes from.
    pub origin: Range<usize>,
    /// It is what `__LINE__` gives.
    pub is_line: bool,
    is_written: bool,
    /// The definitions that it has come through, outermost first.
    pub hidden: Hidden,
}

impl ExpandingToken<'_> {
    /// Whether a token of the preprocessor's output can be this one.
    pub fn is(&self, tokens: &Tokens, token: u32) -> bool {
        let spelling = tokens.spelling(token);
        self.text.as_deref().is_none_or(|text| {
            text == spelling || self.kind == TokenKind::Identifier && identifier_text(text) == identifier_text(spelling)
        })
    }
}

/// Definitions other than those that the preprocessor met.
pub trait Redefiner<'a> {
    /// The definition to use for a name, given the preprocessor's.
    fn choose(&self, name: &[u8], actual: Option<u32>) -> Option<u32>;
    /// From the macro's name on. Such definitions are numbered after the unit's directives.
    fn text(&self, number: u32) -> &'a [u8];
}

/// The macros that a token may not invoke.
type Hidden = Rc<[u32]>;

/// An invocation that is written in the file.
#[derive(Debug)]
pub struct MacroInvocation {
    pub bytes: Range<usize>,
    /// Where its parentheses, and the commas between its arguments, start.
    pub separators: Vec<usize>,
}

struct Macro<'a> {
    number: u32,
    written: MacroDefinition<'a>,
}

/// Tokens to read: first those pushed back, last first, and then those of the file.
pub struct TokenStream<'a, 'r> {
    pending: Vec<ExpandingToken<'a>>,
    file: Option<&'a SourceFile>,
    /// The indices of the file's active tokens that are still to be read.
    pub rest: &'r [usize],
    nothing_hidden: Hidden,
}

impl<'a, 'r> TokenStream<'a, 'r> {
    pub fn new(file: &'a SourceFile, rest: &'r [usize]) -> TokenStream<'a, 'r> {
        TokenStream { pending: Vec::new(), file: Some(file), rest, nothing_hidden: Rc::new([]) }
    }

    fn is_at(&self, kind: TokenKind) -> bool {
        let written = || Some(self.file?.tokens[*self.rest.first()?].kind);
        self.pending.last().map(|piece| piece.kind).or_else(written) == Some(kind)
    }

    fn next(&mut self) -> Option<ExpandingToken<'a>> {
        self.pending.pop().or_else(|| {
            let file = self.file?;
            let token = &file.tokens[*self.rest.split_off_first()?];
            let (text, hidden) = (Some(file.spelling(token).into()), self.nothing_hidden.clone());
            Some(ExpandingToken {
                kind: token.kind,
                text,
                origin: token.bytes.clone(),
                is_line: false,
                is_written: true,
                hidden,
            })
        })
    }
}

/// A macro's arguments, and the bytes and hide set that the tokens of its body get.
struct MacroCall<'a> {
    arguments: Vec<Vec<ExpandingToken<'a>>>,
    expanded: Vec<Option<Vec<ExpandingToken<'a>>>>,
    origin: Range<usize>,
    hidden: Hidden,
}

impl<'a> MacroCall<'a> {
    fn piece(&self, kind: TokenKind, text: Option<Cow<'a, [u8]>>) -> ExpandingToken<'a> {
        ExpandingToken {
            kind,
            text,
            origin: self.origin.clone(),
            is_line: false,
            is_written: false,
            hidden: self.hidden.clone(),
        }
    }
}

pub struct MacroExpander<'a> {
    tokens: &'a Tokens,
    index: &'a MacroIndex,
    /// With one, `_Pragma` gives a piece of the kind `Hash`, with the text of its string if that is known.
    pub redefiner: Option<&'a dyn Redefiner<'a>>,
    /// The definitions that the operands of `##` had come through.
    pub pasted: Vec<u32>,
    pub has_met_pragma: bool,
    parsed: FxHashMap<u32, Rc<Macro<'a>>>,
    /// How many of the unit's macro directives have taken effect.
    pub directives: u32,
    pub invocations: Vec<MacroInvocation>,
    steps: usize,
}

impl<'a> MacroExpander<'a> {
    pub fn new(tokens: &'a Tokens, index: &'a MacroIndex) -> MacroExpander<'a> {
        let (redefiner, pasted, has_met_pragma, parsed, invocations) = Default::default();
        MacroExpander { tokens, index, redefiner, pasted, has_met_pragma, parsed, directives: 0, invocations, steps: 0 }
    }

    pub fn is_defined(&self, name: &[u8]) -> bool {
        self.index.definition(self.tokens, name, self.directives).is_some() || dynamic(name).is_some()
    }

    /// The expansion of text that stands in no file.
    pub fn expand_text(&mut self, text: &[u8]) -> Option<Vec<ExpandingToken<'a>>> {
        let hidden: Hidden = Rc::new([]);
        let piece = |it: crate::source::Lexeme| ExpandingToken {
            kind: it.kind,
            text: Some(text[it.start..it.end].to_vec().into()),
            origin: 0..0,
            is_line: false,
            is_written: false,
            hidden: hidden.clone(),
        };
        let mut pending: Vec<ExpandingToken> = Scanner::new(text).map(piece).collect();
        pending.reverse();
        self.expand_next(&mut TokenStream { pending, file: None, rest: &[], nothing_hidden: hidden })
    }

    /// The expansion of the stream's next token, with all that it takes as arguments. `None` if it cannot be made.
    pub fn expand_next(&mut self, stream: &mut TokenStream<'a, '_>) -> Option<Vec<ExpandingToken<'a>>> {
        self.steps = STEPS;
        let expanded = self.expand(stream, 0);
        stream.pending.clear();
        expanded
    }

    fn expand(&mut self, stream: &mut TokenStream<'a, '_>, depth: u32) -> Option<Vec<ExpandingToken<'a>>> {
        let mut output = Vec::new();
        while let Some(mut piece) = stream.next() {
            match self
                .definition(&piece)
                .filter(|definition| definition.written.parameters.is_none() || stream.is_at(TokenKind::OpenParen))
            {
                Some(definition) => {
                    let mut call = self.call(&definition, &piece, stream)?;
                    let result = self.substitute(&definition, 0..definition.written.body.len(), &mut call, depth)?;
                    self.steps = self.steps.checked_sub(result.len() + call.hidden.len())?;
                    stream.pending.extend(result.into_iter().rev());
                }
                None if depth == 0 && piece.text.as_deref() == Some(b"_Pragma") => {
                    self.has_met_pragma = true;
                    let mut inside = std::iter::from_fn(|| stream.next()).skip(1);
                    let string = inside.next()?;
                    inside.find(|it| it.kind == TokenKind::CloseParen)?;
                    let text = string.text.filter(|_| string.kind == TokenKind::String);
                    output.extend(self.redefiner.map(|_| ExpandingToken { kind: TokenKind::Hash, text, ..piece }));
                }
                None => {
                    if let Some(kind) = piece.text.as_deref().and_then(dynamic) {
                        piece.is_line = piece.text.take().is_some_and(|name| *name == *b"__LINE__");
                        piece.kind = kind;
                    }
                    output.push(piece);
                }
            }
            if stream.pending.is_empty() {
                break;
            }
        }
        Some(output)
    }

    fn definition(&mut self, piece: &ExpandingToken) -> Option<Rc<Macro<'a>>> {
        let (tokens, redefiner) = (self.tokens, self.redefiner);
        let name = piece.text.as_deref().filter(|_| piece.kind == TokenKind::Identifier)?;
        let actual = self.index.definition(tokens, name, self.directives);
        let number = redefiner.map_or(actual, |it| it.choose(name, actual)).filter(|it| !piece.hidden.contains(it))?;
        let text = match tokens.macros.get(number as usize) {
            Some(directive) => &tokens.text[directive.bytes.clone()],
            None => redefiner?.text(number),
        };
        Some(
            self.parsed
                .entry(number)
                .or_insert_with(|| Rc::new(Macro { number, written: MacroDefinition::parse(text) }))
                .clone(),
        )
    }

    /// Reads the arguments of the macro that `name` invokes.
    fn call(
        &mut self,
        definition: &Macro,
        name: &ExpandingToken<'a>,
        stream: &mut TokenStream<'a, '_>,
    ) -> Option<MacroCall<'a>> {
        let (mut arguments, mut separators, mut last) = (Vec::<Vec<ExpandingToken>>::new(), Vec::new(), name.clone());
        if let Some(parameters) = &definition.written.parameters {
            let mut depth = 0;
            loop {
                last = stream.next()?;
                self.steps = self.steps.checked_sub(1)?;
                let is_full = definition.written.is_variadic && arguments.len() == parameters.len();
                let separates = matches!((last.kind, depth), (TokenKind::OpenParen, 0) | (TokenKind::CloseParen, 1))
                    || last.kind == TokenKind::Comma && depth == 1 && !is_full;
                depth += i32::from(last.kind == TokenKind::OpenParen) - i32::from(last.kind == TokenKind::CloseParen);
                if !separates {
                    arguments.last_mut()?.push(last.clone());
                    continue;
                }
                separators.push(last.origin.start);
                if depth == 0 {
                    break;
                }
                arguments.push(Vec::new());
            }
            arguments.resize_with(parameters.len(), Vec::new);
        }
        let origin = name.origin.start.min(last.origin.start)..name.origin.end.max(last.origin.end);
        if last.is_written {
            self.invocations.push(MacroInvocation { bytes: origin.clone(), separators });
        }
        let shared = name.hidden.iter().filter(|number| last.hidden.contains(number));
        let hidden = shared.copied().chain([definition.number]).collect();
        Some(MacroCall { expanded: vec![None; arguments.len()], arguments, origin, hidden })
    }

    fn expanded_argument(
        &mut self,
        call: &mut MacroCall<'a>,
        index: usize,
        depth: u32,
    ) -> Option<Vec<ExpandingToken<'a>>> {
        if call.expanded[index].is_none() && depth < DEPTH {
            let pending = call.arguments[index].iter().rev().cloned().collect();
            let mut stream = TokenStream { pending, file: None, rest: &[], nothing_hidden: call.hidden.clone() };
            call.expanded[index] = Some(self.expand(&mut stream, depth + 1)?);
        }
        call.expanded[index].clone()
    }

    /// A part of the macro's body, with the arguments put in and `#` and `##` carried out.
    fn substitute(
        &mut self,
        definition: &Macro<'a>,
        part: Range<usize>,
        call: &mut MacroCall<'a>,
        depth: u32,
    ) -> Option<Vec<ExpandingToken<'a>>> {
        let body = &definition.written.body[..part.end];
        let (mut output, mut at) = (Vec::<ExpandingToken>::new(), part.start);
        // Whether `##` came last, and whether its left operand was empty.
        let (mut pastes, mut left_is_empty) = (false, true);
        while let Some(&(kind, text)) = body.get(at) {
            at += 1;
            let is_pasted = pastes || body.get(at).is_some_and(|next| next.0 == TokenKind::HashHash);
            let parameter = definition.written.parameter(text);
            let mut operand = match (kind, parameter) {
                (TokenKind::HashHash, _) => {
                    pastes = true;
                    continue;
                }
                (TokenKind::Hash, _) if definition.written.parameters.is_some() => {
                    at += 1;
                    vec![call.piece(TokenKind::String, None)]
                }
                (_, Some(index)) if is_pasted => call.arguments[index].clone(),
                (_, Some(index)) => self.expanded_argument(call, index, depth)?,
                _ if text == b"__VA_OPT__" && definition.written.is_variadic => {
                    let inside = at + 1..at + group_length(&body[at..])?;
                    at = inside.end + 1;
                    let is_absent = self.expanded_argument(call, call.arguments.len() - 1, depth)?.is_empty();
                    if is_absent { Vec::new() } else { self.substitute(definition, inside, call, depth + 1)? }
                }
                _ => vec![call.piece(kind, Some(text.into()))],
            };
            self.steps = self.steps.checked_sub(operand.len())?;
            hide(&mut operand, &call.hidden);
            let is_empty = operand.is_empty();
            if pastes && !left_is_empty {
                let is_variadic = definition.written.is_variadic && parameter == Some(call.arguments.len() - 1);
                let operands = output.last().into_iter().chain(operand.first()).filter(|_| !is_variadic);
                self.pasted.extend(operands.flat_map(|it| it.hidden.iter()).filter(|it| !call.hidden.contains(it)));
                paste(&mut output, &mut operand, is_variadic, call)?;
            }
            output.extend(operand);
            (left_is_empty, pastes) = (is_empty && (left_is_empty || !pastes), false);
        }
        Some(output)
    }
}

/// The place of the parenthesis that closes the one with which `tokens` start.
fn group_length(tokens: &[(TokenKind, &[u8])]) -> Option<usize> {
    let mut depth = 0;
    let length = tokens.iter().position(|&(kind, _)| {
        depth += i32::from(kind == TokenKind::OpenParen) - i32::from(kind == TokenKind::CloseParen);
        depth == 0
    });
    length.filter(|&length| length > 0)
}

fn hide(pieces: &mut [ExpandingToken], hidden: &Hidden) {
    for piece in pieces.iter_mut().filter(|piece| !Rc::ptr_eq(&piece.hidden, hidden)) {
        let own = piece.hidden.iter().filter(|number| !hidden.contains(number));
        piece.hidden =
            if piece.hidden.is_empty() { hidden.clone() } else { hidden.iter().chain(own).copied().collect() };
    }
}

/// Joins the last of `output` with the first of `right`. In GNU C, `, ## __VA_ARGS__` drops the comma or does nothing.
fn paste<'a>(
    output: &mut Vec<ExpandingToken<'a>>,
    right: &mut Vec<ExpandingToken<'a>>,
    is_variadic: bool,
    call: &MacroCall<'a>,
) -> Option<()> {
    if is_variadic && output.last()?.kind == TokenKind::Comma {
        output.truncate(output.len() - usize::from(right.is_empty()));
    } else if !right.is_empty() {
        let (left, right) = (output.pop()?, right.remove(0));
        let text = left.text.zip(right.text).map(|(left, right)| [&left[..], &right[..]].concat());
        let kind = text.as_ref().and_then(|text| Scanner::new(text).next()).map_or(left.kind, |lexeme| lexeme.kind);
        output.push(call.piece(kind, text.map(Cow::Owned)));
    }
    Some(())
}
