//! Ties the preprocessed tokens of one inclusion of a file to the file's bytes.
//!
//! The line numbers in the preprocessor's output tell which `#if` arms were compiled. The tokens of those arms are
//! expanded and compared with the output one by one. Where they differ, the rest of the line stays unlocated.

use std::ops::Range;

use super::expand::{ExpandingToken, MacroExpander, MacroIndex, MacroInvocation, TokenStream};
use super::{DirectiveKind, SourceFile};
use crate::front::lex::Tokens;
use crate::source::Renumbering;

/// One token of the file, or one outermost macro invocation, with what it became.
struct WrittenRun {
    /// Indices into [`TokenAlignment::origins`].
    results: Range<usize>,
    invocations: Vec<MacroInvocation>,
}

#[derive(Default)]
pub struct TokenAlignment {
    /// The unit's tokens that come from this inclusion, in order.
    tokens: Vec<u32>,
    /// For each, the bytes that it comes from and the index of its expansion.
    origins: Vec<Option<(Range<usize>, usize)>>,
    expansions: Vec<WrittenRun>,
    /// The outermost arms that hold code or an `#include`, and gave no token of their own.
    pub inactive: Vec<Range<usize>>,
    /// The tokens that hold the number of their line, each with where its invocation ends.
    pub line_numbers: Vec<(u32, usize)>,
}

/// Bytes that expand to a run of tokens.
pub struct TokenExtent {
    pub bytes: Range<usize>,
    /// Whether they expand to nothing else.
    pub is_exact: bool,
    /// The outermost invocation that they are a strict part of.
    pub invocation: Option<Range<usize>>,
}

fn holds(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn hull(first: &Range<usize>, second: &Range<usize>) -> Range<usize> {
    first.start.min(second.start)..first.end.max(second.end)
}

/// The line numbers that the preprocessor gives to a file's bytes.
struct Numbering<'a> {
    file: &'a SourceFile,
    /// The `#line` directives in effect: where each ends, and what is added to the lines after it.
    shifts: Vec<(usize, u32)>,
}

impl Numbering<'_> {
    fn line(&self, offset: usize) -> u32 {
        let earlier = &self.shifts[..self.shifts.partition_point(|shift| shift.0 <= offset)];
        self.file.line(offset).wrapping_add(earlier.last().map_or(0, |shift| shift.1))
    }
}

/// Decides for each arm whether it gave tokens: it did if a line of the output has the number of a line of it.
/// `numbers` is sorted. Gives the active tokens, with the numbering under the active `#line` directives.
fn active_tokens<'a>(
    file: &'a SourceFile,
    numbers: &[u32],
    inactive: &mut Vec<Range<usize>>,
) -> (Vec<usize>, Numbering<'a>) {
    let shifts_outside = |skipped: &[Range<usize>]| {
        let active = file.renumberings.iter().filter(|line| !skipped.iter().any(|arm| arm.contains(&line.offset)));
        let shift = |line: &Renumbering| Some((line.offset, line.line?.wrapping_sub(file.line(line.offset) + 1)));
        active.filter_map(shift).collect()
    };
    let mut numbering = Numbering { file, shifts: shifts_outside(&[]) };
    let mut taken_groups = rustc_hash::FxHashSet::default();
    for arm in &file.arms {
        let tokens = &file.tokens[file.tokens_in(&arm.bytes)];
        let includes =
            || file.directives(arm.bytes.clone()).iter().any(|directive| directive.kind == DirectiveKind::Include);
        if tokens.is_empty() && !includes() || inactive.last().is_some_and(|skipped| holds(skipped, &arm.bytes)) {
            continue;
        }
        let gave_tokens = tokens.iter().any(|token| numbers.binary_search(&numbering.line(token.bytes.start)).is_ok());
        if !(gave_tokens && taken_groups.insert(arm.group)) {
            inactive.push(arm.bytes.clone());
            if file.renumberings.iter().any(|line| arm.bytes.contains(&line.offset)) {
                numbering.shifts = shifts_outside(inactive);
            }
        }
    }
    let mut active = Vec::with_capacity(file.tokens.len());
    let mut next = 0;
    for skipped in inactive.iter().map(|arm| file.tokens_in(arm)) {
        active.extend(next..skipped.start);
        next = skipped.end;
    }
    active.extend(next..file.tokens.len());
    (active, numbering)
}

impl TokenAlignment {
    pub fn new(tokens: &Tokens, macros: &MacroIndex, inclusion: u32, file: &SourceFile) -> TokenAlignment {
        let mut alignment = TokenAlignment::default();
        // Each line of the output, with the index of its first token among ours.
        let mut lines: Vec<(usize, u32)> = Vec::new();
        for (pair, _) in tokens.lines.windows(2).zip(&tokens.line_inclusions).filter(|(_, own)| **own == inclusion) {
            lines.push((alignment.tokens.len(), pair[0].number));
            alignment.tokens.extend(pair[0].first_token..pair[1].first_token);
        }
        alignment.origins = vec![None; alignment.tokens.len()];
        let mut numbers: Vec<u32> = lines.iter().map(|&(_, number)| number).collect();
        numbers.sort_unstable();
        let (active, numbering) = active_tokens(file, &numbers, &mut alignment.inactive);
        let (mut expander, mut stream) = (MacroExpander::new(tokens, macros), TokenStream::new(file, &active));
        let mut at = 0;
        while let (Some(&first), Some(&next)) = (stream.rest.first(), alignment.tokens.get(at)) {
            let (rest, line) = (stream.rest, numbering.line(file.tokens[first].bytes.start));
            expander.directives = directives_in_effect(tokens, next, inclusion, line);
            let pieces = expander.expand_next(&mut stream);
            let invocations = std::mem::take(&mut expander.invocations);
            match pieces.filter(|pieces| alignment.matches(pieces, tokens, at)) {
                Some(pieces) => at = alignment.record(at, pieces, invocations),
                None => {
                    (stream.rest, at) =
                        resynchronize(&rest[1..], &lines[lines.partition_point(|line| line.0 < at)..], &numbering)
                }
            }
        }
        alignment
    }

    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    fn matches(&self, pieces: &[ExpandingToken], tokens: &Tokens, at: usize) -> bool {
        let results = self.tokens.get(at..at + pieces.len());
        results.is_some_and(|results| pieces.iter().zip(results).all(|(piece, &token)| piece.is(tokens, token)))
    }

    fn record(&mut self, at: usize, pieces: Vec<ExpandingToken>, invocations: Vec<MacroInvocation>) -> usize {
        let results = at..at + pieces.len();
        for (piece, &token) in pieces.iter().zip(&self.tokens[results.clone()]) {
            self.line_numbers.extend(piece.is_line.then_some((token, piece.origin.end)));
        }
        for (origin, piece) in self.origins[results.clone()].iter_mut().zip(pieces) {
            *origin = Some((piece.origin, self.expansions.len()));
        }
        self.expansions.push(WrittenRun { results: results.clone(), invocations });
        results.end
    }

    /// The least bytes whose expansion holds the tokens from `first` to `last`.
    pub fn extent(&self, first: u32, last: u32) -> Option<TokenExtent> {
        let (first, last) = (self.tokens.binary_search(&first).ok()?, self.tokens.binary_search(&last).ok()?);
        let origin = |index: usize| self.origins[index].as_ref().map(|(bytes, _)| bytes);
        // Only the expansions at the two ends can reach past the run.
        let ends =
            [self.origins[first].as_ref()?.1, self.origins[last].as_ref()?.1].map(|index| &self.expansions[index]);
        let (inside, outside): (Vec<usize>, Vec<usize>) =
            ends.iter().flat_map(|end| end.results.clone()).partition(|index| (first..=last).contains(index));
        let mut bytes = inside.into_iter().filter_map(origin).cloned().reduce(|so_far, next| hull(&so_far, &next))?;
        let invocations = || ends.iter().flat_map(|end| &end.invocations);
        while let Some(cut) = invocations().find(|invocation| invocation.is_cut_by(&bytes)) {
            bytes = hull(&bytes, &cut.bytes);
        }
        let around = invocations().filter(|invocation| holds(&invocation.bytes, &bytes) && invocation.bytes != bytes);
        let invocation = around.map(|invocation| invocation.bytes.clone()).reduce(|so_far, next| hull(&so_far, &next));
        let is_exact = !outside.into_iter().filter_map(origin).any(|other| holds(&bytes, other));
        Some(TokenExtent { bytes, is_exact, invocation })
    }
}

impl MacroInvocation {
    /// Whether the bytes take a part of it that is neither all of it nor within one argument.
    fn is_cut_by(&self, bytes: &Range<usize>) -> bool {
        let overlaps = bytes.start < self.bytes.end && self.bytes.start < bytes.end;
        let in_argument = self.separators.windows(2).any(|pair| holds(&(pair[0] + 1..pair[1]), bytes));
        overlaps && !holds(bytes, &self.bytes) && !in_argument
    }
}

/// How many macro directives precede the text on `line` whose expansion, unless it is empty, starts with `token`.
fn directives_in_effect(tokens: &Tokens, token: u32, inclusion: u32, line: u32) -> u32 {
    let passed = tokens.macros.partition_point(|directive| directive.token < token);
    let adjacent = &tokens.macros[passed..tokens.macros.partition_point(|directive| directive.token <= token)];
    let is_own_line = tokens.line(token).number == line;
    let later =
        adjacent.iter().position(|directive| !is_own_line && directive.inclusion == inclusion && directive.line > line);
    (passed + later.unwrap_or(adjacent.len())) as u32
}

/// The next line that both the file and the output start with a token, and that token's index in the output.
fn resynchronize<'a>(rest: &'a [usize], lines: &[(usize, u32)], numbering: &Numbering) -> (&'a [usize], usize) {
    let mut lines = lines.iter().peekable();
    for (skipped, &index) in rest.iter().enumerate().filter(|(_, index)| numbering.file.tokens[**index].starts_line) {
        let number = numbering.line(numbering.file.tokens[index].bytes.start);
        while lines.next_if(|line| line.1 < number).is_some() {}
        if let Some(&(at, _)) = lines.next_if(|line| line.1 == number) {
            return (&rest[skipped..], at);
        }
    }
    (&[], 0)
}
