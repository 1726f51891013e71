//! Expands the macros of a file once more, to learn which bytes of it each resulting token comes from.
//!
//! Meaning never comes from here: the result counts only where it equals the real preprocessor's. The algorithm is
//! the usual one with hide sets.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::SourceFile;
use crate::front::lex::{Kind, Scanner, Tokens};

/// Tokens that one invocation may handle, and how deeply arguments may nest, before it is left unlocated.
const STEPS: usize = 2_000_000;
const DEPTH: u32 = 200;

/// Macros that expand to one token which only the preprocessor knows.
const DYNAMIC: [&[u8]; 9] = [
    b"__LINE__",
    b"__FILE__",
    b"__FILE_NAME__",
    b"__BASE_FILE__",
    b"__COUNTER__",
    b"__DATE__",
    b"__TIME__",
    b"__TIMESTAMP__",
    b"__INCLUDE_LEVEL__",
];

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
        self.0.contains_key(name.as_bytes()) || DYNAMIC.contains(&name.as_bytes())
    }
}

/// A token on its way through expansion.
#[derive(Clone)]
pub struct Piece<'a> {
    pub kind: Kind,
    /// `None` where only the preprocessor knows it.
    pub text: Option<Cow<'a, [u8]>>,
    /// The token itself if it is written in the file, and otherwise the invocation whose macro body it comes from.
    pub origin: Range<usize>,
    is_written: bool,
    hidden: Hidden,
}

/// The macros that a token may not invoke.
type Hidden = Rc<[u32]>;

/// An invocation that is written in the file.
#[derive(Debug)]
pub struct Invocation {
    pub bytes: Range<usize>,
    /// Where its parentheses, and the commas between its arguments, start.
    pub separators: Vec<usize>,
}

struct Macro<'a> {
    number: u32,
    parameters: Option<Vec<&'a [u8]>>,
    variadic: bool,
    body: Vec<(Kind, &'a [u8])>,
}

impl<'a> Macro<'a> {
    fn parse(number: u32, text: &'a [u8]) -> Macro<'a> {
        let mut lexemes = Scanner::new(text).peekable();
        let name_end = lexemes.next().map_or(0, |name| name.end);
        let (mut parameters, mut variadic) = (None, false);
        if lexemes.next_if(|next| next.kind == Kind::OpenParen && next.start == name_end).is_some() {
            let (list, mut previous) = (parameters.insert(Vec::new()), Kind::Comma);
            for lexeme in lexemes.by_ref().take_while(|lexeme| lexeme.kind != Kind::CloseParen) {
                match (lexeme.kind, previous) {
                    (Kind::Identifier, _) => list.push(&text[lexeme.start..lexeme.end]),
                    (Kind::Ellipsis, Kind::Comma) => list.push(b"__VA_ARGS__"),
                    _ => {}
                }
                variadic |= lexeme.kind == Kind::Ellipsis;
                previous = lexeme.kind;
            }
        }
        let body = lexemes.map(|lexeme| (lexeme.kind, &text[lexeme.start..lexeme.end])).collect();
        Macro { number, parameters, variadic, body }
    }

    fn parameter(&self, name: &[u8]) -> Option<usize> {
        self.parameters.as_ref()?.iter().position(|parameter| *parameter == name)
    }
}

/// Tokens to read: first those pushed back, last first, and then those of the file.
pub struct Stream<'a> {
    pending: Vec<Piece<'a>>,
    file: &'a SourceFile,
    /// The indices of the file's active tokens that are still to be read.
    pub rest: &'a [usize],
    nothing_hidden: Hidden,
}

impl<'a> Stream<'a> {
    pub fn new(file: &'a SourceFile, rest: &'a [usize]) -> Stream<'a> {
        Stream { pending: Vec::new(), file, rest, nothing_hidden: Rc::new([]) }
    }

    fn is_at(&self, kind: Kind) -> bool {
        self.pending.last().map(|piece| piece.kind).or(self.rest.first().map(|&index| self.file.tokens[index].kind))
            == Some(kind)
    }

    fn next(&mut self) -> Option<Piece<'a>> {
        self.pending.pop().or_else(|| {
            let token = &self.file.tokens[*self.rest.split_off_first()?];
            let (text, hidden) = (Some(self.file.spelling(token).into()), self.nothing_hidden.clone());
            Some(Piece { kind: token.kind, text, origin: token.bytes.clone(), is_written: true, hidden })
        })
    }
}

/// A macro's arguments, and the bytes and hide set that the tokens of its body get.
struct Call<'a> {
    arguments: Vec<Vec<Piece<'a>>>,
    expanded: Vec<Option<Vec<Piece<'a>>>>,
    origin: Range<usize>,
    hidden: Hidden,
}

impl<'a> Call<'a> {
    fn piece(&self, kind: Kind, text: Option<Cow<'a, [u8]>>) -> Piece<'a> {
        Piece { kind, text, origin: self.origin.clone(), is_written: false, hidden: self.hidden.clone() }
    }
}

pub struct Expander<'a> {
    tokens: &'a Tokens,
    index: &'a MacroIndex,
    file: &'a SourceFile,
    parsed: FxHashMap<u32, Rc<Macro<'a>>>,
    /// How many of the unit's macro directives have taken effect.
    pub directives: u32,
    pub invocations: Vec<Invocation>,
    steps: usize,
}

impl<'a> Expander<'a> {
    pub fn new(tokens: &'a Tokens, index: &'a MacroIndex, file: &'a SourceFile) -> Expander<'a> {
        Expander { tokens, index, file, parsed: FxHashMap::default(), directives: 0, invocations: Vec::new(), steps: 0 }
    }

    /// The expansion of the stream's next token, with all that it takes as arguments. `None` if it cannot be made.
    pub fn expand_next(&mut self, stream: &mut Stream<'a>) -> Option<Vec<Piece<'a>>> {
        self.steps = STEPS;
        let expanded = self.expand(stream, 0);
        stream.pending.clear();
        expanded
    }

    fn expand(&mut self, stream: &mut Stream<'a>, depth: u32) -> Option<Vec<Piece<'a>>> {
        let mut output = Vec::new();
        while let Some(mut piece) = stream.next() {
            match self
                .definition(&piece)
                .filter(|definition| definition.parameters.is_none() || stream.is_at(Kind::OpenParen))
            {
                Some(definition) => {
                    let mut call = self.call(&definition, &piece, stream)?;
                    let result = self.substitute(&definition, 0..definition.body.len(), &mut call, depth)?;
                    self.steps = self.steps.checked_sub(result.len() + call.hidden.len())?;
                    stream.pending.extend(result.into_iter().rev());
                }
                None if depth == 0 && piece.text.as_deref() == Some(b"_Pragma") => {
                    while stream.next()?.kind != Kind::CloseParen {}
                }
                None => {
                    piece.text.take_if(|text| DYNAMIC.contains(&&**text));
                    output.push(piece);
                }
            }
            if stream.pending.is_empty() {
                break;
            }
        }
        Some(output)
    }

    fn definition(&mut self, piece: &Piece) -> Option<Rc<Macro<'a>>> {
        let numbers = self.index.0.get(piece.text.as_deref().filter(|_| piece.kind == Kind::Identifier)?)?;
        let number = *numbers[..numbers.partition_point(|&number| number < self.directives)].last()?;
        let (tokens, directive) = (self.tokens, &self.tokens.macros[number as usize]);
        let parse = || Rc::new(Macro::parse(number, &tokens.text[directive.bytes.clone()]));
        (directive.defines && !piece.hidden.contains(&number))
            .then(|| self.parsed.entry(number).or_insert_with(parse).clone())
    }

    /// Reads the arguments of the macro that `name` invokes.
    fn call(&mut self, definition: &Macro, name: &Piece<'a>, stream: &mut Stream<'a>) -> Option<Call<'a>> {
        let (mut arguments, mut separators, mut last) = (Vec::<Vec<Piece>>::new(), Vec::new(), name.clone());
        if let Some(parameters) = &definition.parameters {
            let mut depth = 0;
            loop {
                last = stream.next()?;
                self.steps = self.steps.checked_sub(1)?;
                let is_full = definition.variadic && arguments.len() == parameters.len();
                let separates = matches!((last.kind, depth), (Kind::OpenParen, 0) | (Kind::CloseParen, 1))
                    || last.kind == Kind::Comma && depth == 1 && !is_full;
                depth += i32::from(last.kind == Kind::OpenParen) - i32::from(last.kind == Kind::CloseParen);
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
            self.invocations.push(Invocation { bytes: origin.clone(), separators });
        }
        let shared = name.hidden.iter().filter(|number| last.hidden.contains(number));
        let hidden = shared.copied().chain([definition.number]).collect();
        Some(Call { expanded: vec![None; arguments.len()], arguments, origin, hidden })
    }

    fn expanded_argument(&mut self, call: &mut Call<'a>, index: usize, depth: u32) -> Option<Vec<Piece<'a>>> {
        if call.expanded[index].is_none() && depth < DEPTH {
            let pending = call.arguments[index].iter().rev().cloned().collect();
            let mut stream = Stream { pending, file: self.file, rest: &[], nothing_hidden: call.hidden.clone() };
            call.expanded[index] = Some(self.expand(&mut stream, depth + 1)?);
        }
        call.expanded[index].clone()
    }

    /// A part of the macro's body, with the arguments put in and `#` and `##` carried out.
    fn substitute(
        &mut self,
        definition: &Macro<'a>,
        part: Range<usize>,
        call: &mut Call<'a>,
        depth: u32,
    ) -> Option<Vec<Piece<'a>>> {
        let body = &definition.body[..part.end];
        let (mut output, mut at) = (Vec::<Piece>::new(), part.start);
        // Whether `##` came last, and whether its left operand was empty.
        let (mut pastes, mut left_is_empty) = (false, true);
        while let Some(&(kind, text)) = body.get(at) {
            at += 1;
            let is_pasted = pastes || body.get(at).is_some_and(|next| next.0 == Kind::HashHash);
            let parameter = definition.parameter(text);
            let mut operand = match (kind, parameter) {
                (Kind::HashHash, _) => {
                    pastes = true;
                    continue;
                }
                (Kind::Hash, _) if definition.parameters.is_some() => {
                    at += 1;
                    vec![call.piece(Kind::String, None)]
                }
                (_, Some(index)) if is_pasted => call.arguments[index].clone(),
                (_, Some(index)) => self.expanded_argument(call, index, depth)?,
                _ if text == b"__VA_OPT__" && definition.variadic => {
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
                let is_variadic = definition.variadic && parameter == Some(call.arguments.len() - 1);
                paste(&mut output, &mut operand, is_variadic, call)?;
            }
            output.extend(operand);
            (left_is_empty, pastes) = (is_empty && (left_is_empty || !pastes), false);
        }
        Some(output)
    }
}

/// The place of the parenthesis that closes the one with which `tokens` start.
fn group_length(tokens: &[(Kind, &[u8])]) -> Option<usize> {
    let mut depth = 0;
    let length = tokens.iter().position(|&(kind, _)| {
        depth += i32::from(kind == Kind::OpenParen) - i32::from(kind == Kind::CloseParen);
        depth == 0
    });
    length.filter(|&length| length > 0)
}

fn hide(pieces: &mut [Piece], hidden: &Hidden) {
    for piece in pieces.iter_mut().filter(|piece| !Rc::ptr_eq(&piece.hidden, hidden)) {
        let own = piece.hidden.iter().filter(|number| !hidden.contains(number));
        piece.hidden =
            if piece.hidden.is_empty() { hidden.clone() } else { hidden.iter().chain(own).copied().collect() };
    }
}

/// Joins the last of `output` with the first of `right`. In GNU C, `, ## __VA_ARGS__` drops the comma or does nothing.
fn paste<'a>(
    output: &mut Vec<Piece<'a>>,
    right: &mut Vec<Piece<'a>>,
    is_variadic: bool,
    call: &Call<'a>,
) -> Option<()> {
    if is_variadic && output.last()?.kind == Kind::Comma {
        output.truncate(output.len() - usize::from(right.is_empty()));
    } else if !right.is_empty() {
        let (left, right) = (output.pop()?, right.remove(0));
        let text = left.text.zip(right.text).map(|(left, right)| [&left[..], &right[..]].concat());
        let kind = text.as_ref().and_then(|text| Scanner::new(text).next()).map_or(left.kind, |lexeme| lexeme.kind);
        output.push(call.piece(kind, text.map(Cow::Owned)));
    }
    Some(())
}
