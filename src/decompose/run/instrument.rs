//! Adds probes to the preprocessed text of a program, where no macro hides an access.
//!
//! Text is only inserted or blanked, never moved to another line, so the compiler's messages keep their positions.

use std::cmp::Reverse;
use std::ops::Range;

use super::strides::strided_body;
use crate::decompose::macros::{hash_lines, is_directive};
use crate::decompose::mapping::{Mapping, MappingAction, WorkPlacement};
use crate::decompose::references::{Reference, References, bulk, contains, is_users, library_callee, token};
use crate::front::Loaded;
use crate::ir::*;
use crate::mpi::Computation;

const LOOP_PRAGMAS: [&str; 6] = ["omp", "acc", "GCC ivdep", "GCC unroll", "clang loop", "unroll"];

/// A loop with fixed strides probes this many turns in a row before it looks ahead, so that a short one never does.
const PROBED_TURNS: u32 = 4;

/// Site `2n` is the read at source `n`, and site `2n + 1` the write.
#[derive(Default)]
pub struct Probes {
    pub sources: Vec<(FunctionId, Span)>,
    /// The directive of each placement.
    pub placements: Vec<Span>,
}

/// Text to put around a run of bytes. Wraps nest as their runs do, and of equal runs the first made is outermost.
struct Wrap {
    bytes: Range<usize>,
    before: String,
    after: String,
}

/// A loop with fixed strides, and the sites that each of its turns passes.
struct Strided {
    whole: Span,
    body: Span,
    sites: Vec<usize>,
}

struct Instrumenter<'a> {
    loaded: &'a Loaded,
    mapping: &'a Mapping,
    probes: &'a mut Probes,
    text: Vec<u8>,
    wraps: Vec<Wrap>,
    strided: Vec<Strided>,
}

/// The instrumented text of one translation unit.
pub fn instrument(
    loaded: &Loaded,
    mapping: &Mapping,
    references: &References,
    unit: u32,
    probes: &mut Probes,
) -> Vec<u8> {
    let (program, original) = (&loaded.program, loaded.preprocessed(unit));
    let mut instrumenter =
        Instrumenter { loaded, mapping, probes, text: original.to_vec(), wraps: Vec::new(), strided: Vec::new() };
    for (bytes, rest) in hash_lines(original) {
        let pragma = rest.strip_prefix(b"pragma").map(String::from_utf8_lossy);
        // The counts are not safe for threads, and a hint on a loop must stand just before it.
        let is_dropped =
            |text: &str| is_directive(text) || LOOP_PRAGMAS.iter().any(|name| text.trim_start().starts_with(name));
        if rest.starts_with(b"define") || rest.starts_with(b"undef") || pragma.is_some_and(|text| is_dropped(&text)) {
            instrumenter.text[bytes].fill(b' ');
        }
    }
    let mut nests: Vec<Span> = Vec::new();
    for (function, definition) in program.definitions() {
        if is_users(program, function) && program[definition.root].span.unit == unit {
            for region in program.regions_in(definition.root) {
                mapping.actions(region).iter().for_each(|action| instrumenter.action(action, region, function));
                if let Some(body) = strided_body(loaded, mapping, references, region) {
                    instrumenter.strided.push(Strided {
                        whole: program[region].span,
                        body: program[body].span,
                        sites: Vec::new(),
                    });
                }
                nests.extend(
                    mapping
                        .actions(region)
                        .iter()
                        .any(|action| matches!(action, MappingAction::Place(_)))
                        .then_some(program[region].span),
                );
                program[region].instructions().iter().for_each(|&id| instrumenter.instruction(&program[id], function));
            }
        }
    }
    let in_unit: Vec<(Span, &Reference)> =
        references.by_span.iter().filter(|(span, _)| span.unit == unit).map(|(&span, one)| (span, one)).collect();
    let is_placed = |span: Span| nests.iter().any(|&nest| contains(nest, span));
    let moving: Vec<Span> = in_unit
        .iter()
        .filter(|(span, one)| one.assignment.is_some() && !is_placed(*span))
        .map(|entry| entry.0)
        .collect();
    let is_inside = |outer: Span, inner: Span| outer != inner && contains(outer, inner);
    for &(span, reference) in &in_unit {
        match reference.assignment {
            Some(assignment) => {
                let has_reads_inside = in_unit.iter().any(|&(other, _)| is_inside(span, other));
                instrumenter.assignment(reference, assignment, !is_placed(span), has_reads_inside);
            }
            None => instrumenter.read(reference, moving.iter().any(|&target| is_inside(target, span))),
        }
    }
    instrumenter.skip_turns();
    let mut text = [include_bytes!("probes.h").as_slice(), &instrumenter.finish()].concat();
    for (index, array) in
        mapping.arrays.iter().enumerate().filter(|(_, array)| array.at_file_scope.is_some_and(|span| span.unit == unit))
    {
        text.extend(format!("\n__attribute__((constructor(102))) static void __mw_bind_{index}(void) {{ __mw_bind({index}, {}); }}\n", array.name).bytes());
    }
    text
}

impl Instrumenter<'_> {
    fn wrap(&mut self, span: Span, before: String, after: impl Into<String>) {
        self.wraps.push(Wrap { bytes: self.loaded.preprocessed_bytes(span), before, after: after.into() });
    }

    /// Blanks the tokens from `first` up to `end`, and returns them.
    fn take(&mut self, span: Span, tokens: Range<u32>) -> String {
        let taken = tokens.map(|index| {
            self.text[self.loaded.preprocessed_bytes(Span { first: index, last: index, ..span })].fill(b' ');
            String::from_utf8_lossy(token(self.loaded, span, index)).into_owned()
        });
        taken.collect::<Vec<_>>().join(" ")
    }

    /// Returns the read site of a new source.
    fn source(&mut self, function: FunctionId, span: Span) -> usize {
        self.probes.sources.push((function, span));
        2 * (self.probes.sources.len() - 1)
    }

    /// The probe for a site at `span`, which is listed with its loop if that has fixed strides.
    fn probe(&mut self, site: usize, span: Span) -> &'static str {
        let around = self.strided.iter_mut().find(|strided| contains(strided.body, span));
        around.map(|strided| strided.sites.push(site)).map_or("__mw_touch", |()| "__mw_follow")
    }

    /// Lets each loop with fixed strides run its original body for as long as no owner changes, or owners repeat.
    fn skip_turns(&mut self) {
        for Strided { whole, body, sites } in std::mem::take(&mut self.strided) {
            let sites: String = sites.iter().map(|site| format!("{site}, ")).collect();
            let credit = "if (__mw_granted) __mw_credit(__mw_sites, __mw_granted - __mw_left);";
            let start = format!(
                "{{ static const int __mw_sites[] = {{{sites}-1}}; unsigned long __mw_granted = 0, __mw_left = 0, __mw_probed = 0; __mw_logging = 0; "
            );
            self.wrap(whole, start, format!(" {credit} }}"));
            let original =
                (body.first..=body.last).map(|index| String::from_utf8_lossy(token(self.loaded, body, index)));
            let original = original.collect::<Vec<_>>().join(" ");
            let before = format!(
                "{{ if (__builtin_expect(__mw_left != 0, 1)) {{ __mw_left--; {original} }} else {{ {credit} __mw_granted = 0; "
            );
            let after = format!(
                " if (__mw_logging || ++__mw_probed % {PROBED_TURNS} == 0) __mw_left = __mw_granted = __mw_runway(__mw_sites); }} }}"
            );
            self.wraps.insert(0, Wrap { bytes: self.loaded.preprocessed_bytes(body), before, after });
        }
    }

    /// The tokens that give a place's address, and the operators that take that address and go back from it. A
    /// bit-field has no address, so its record stands in.
    fn handle(&self, place: PlaceId) -> (Span, &'static str, &'static str) {
        let (program, span) = (&self.loaded.program, self.loaded.program[place].span);
        match program[place].kind {
            PlaceKind::Field { record, index, .. } if program.types.records[record].fields[index].bits.is_some() => {
                let holder = Span { last: span.last - 2, ..span };
                if token(self.loaded, span, span.last - 1) == b"->" { (holder, "", "") } else { (holder, "&", "*") }
            }
            _ => (span, "&", "*"),
        }
    }

    fn read(&mut self, reference: &Reference, is_deferred: bool) {
        let site = self.source(reference.function, self.loaded.program[reference.place].span);
        let (handle, address, back) = self.handle(reference.place);
        let probe = if is_deferred { "__mw_defer" } else { self.probe(site, handle) };
        let before = format!("({back}({{ __auto_type __mw_{site} = {address}(");
        self.wrap(handle, before, format!("); {probe}({site}, __mw_{site}); __mw_{site}; }}))"));
    }

    /// Finds the target first, moves to its owner, and then evaluates the assignment as it was written.
    fn assignment(&mut self, reference: &Reference, assignment: Span, may_move: bool, has_reads_inside: bool) {
        let site = self.source(reference.function, self.loaded.program[reference.place].span);
        let (handle, address, back) = self.handle(reference.place);
        let prefix = self.take(assignment, assignment.first..handle.first);
        let (write, target) = (site + 1, format!("__mw_{site}"));
        let when = |is_needed: bool, code: String| if is_needed { code } else { String::new() };
        let mark = when(may_move && has_reads_inside, format!("unsigned long {target}_mark = __mw_deferred;"));
        let enter = when(may_move, format!("unsigned long {target}_tag = __mw_enter({write}, {target});"));
        let settle = when(may_move && has_reads_inside, format!("__mw_settle({target}_mark);"));
        let read =
            if reference.reads { format!("{}({site}, {target});", self.probe(site, handle)) } else { String::new() };
        let leave = when(may_move, format!("__mw_tag = {target}_tag;"));
        // The comma keeps a bit-field's type from the declaration, which cannot have it.
        let end = format!("); {}({write}, {target}); {leave} {target}_value; }})", self.probe(write, handle));
        self.wrap(assignment, format!("({{ {mark}"), end);
        let middle =
            format!("); {enter} {settle} {read} __auto_type {target}_value = ((void)0, {prefix} ({back}{target})");
        self.wrap(handle, format!("__auto_type {target} = {address}("), middle);
    }

    fn instruction(&mut self, instruction: &Instruction, function: FunctionId) {
        let (program, span) = (&self.loaded.program, instruction.span);
        for &place in instruction.outputs() {
            let PlaceKind::Variable(variable) = program[place].kind else { continue };
            let Some(array) = self.mapping.array_of(variable).filter(|&array| self.mapping.arrays[array].is_pointer)
            else {
                continue;
            };
            let after = program[place].span.last + 1;
            let is_assignment = span.first < after && after < span.last && token(self.loaded, span, after) == b"=";
            let value = if instruction.call().is_some() {
                Some(span)
            } else {
                is_assignment.then_some(Span { first: after + 1, ..span })
            };
            // An initialiser comes before the directive, which binds it.
            if let Some(value) = value.filter(|_| !contains(program[variable].span, program[place].span)) {
                self.wrap(value, format!("__mw_bind({array}, "), ")");
            }
        }
        let Some(call) =
            instruction.call().filter(|_| span.first < span.last && token(self.loaded, span, span.first + 1) == b"(")
        else {
            return;
        };
        let replacement = match bulk(program, call) {
            Some(Computation::Copy) => format!("__mw_copy({0}, {0} + 1, ", self.source(function, span)),
            Some(Computation::Fill) => format!("__mw_fill({} + 1, ", self.source(function, span)),
            _ if library_callee(program, call) == Some("free") => "__mw_free(".to_owned(),
            _ => return,
        };
        self.take(span, span.first..span.first + 2);
        self.wrap(span, replacement, "");
    }

    fn action(&mut self, action: &MappingAction, region: RegionId, function: FunctionId) {
        let Region { span, statement, .. } = self.loaded.program[region];
        // Braces would end the scope of a declaration, and the place before a block's end holds no statement.
        let (open, close) =
            if matches!(statement, Some(Statement::Declaration) | None) { ("", "") } else { ("{", "}") };
        match action {
            MappingAction::Place(placement) => {
                let entry = self.placement(placement, function, span);
                self.wrap(span, format!("{{ {entry} "), " }");
            }
            &MappingAction::Bind(index) => {
                let name = &self.mapping.arrays[index].name;
                self.wrap(span, format!("void *__mw_array_{index} __attribute__((cleanup(__mw_unbind))) = __mw_bind_local({index}, {name}); "), "");
            }
            MappingAction::Invalidate(arrays) if arrays.is_empty() => {
                self.wrap(span, format!("{open} __mw_invalidate(-1); "), close)
            }
            MappingAction::Invalidate(arrays) => {
                let calls: String = arrays.iter().map(|array| format!("__mw_invalidate({array}); ")).collect();
                self.wrap(span, format!("{open} {calls}"), close);
            }
        }
    }

    /// Code that moves to the owner of the placement's element, until the block that it opens is left in any way.
    fn placement(&mut self, placement: &WorkPlacement, function: FunctionId, span: Span) -> String {
        let (number, nest) = (self.probes.placements.len(), placement.template + 1);
        self.probes.placements.push(placement.span);
        let (mut given, mut positions, mut outside) = (0u32, Vec::new(), Vec::new());
        let mut marks = String::new();
        for (index, position) in placement.positions.iter().enumerate() {
            given |= u32::from(position.is_some()) << index;
            positions.push(position.as_ref().map_or("0".into(), |position| format!("(long){position}")));
            outside.push(match position {
                Some(_) => format!(
                    "{} - __mw_boxes[{number}].low[{index}] >= __mw_boxes[{number}].length[{index}]",
                    positions[index]
                ),
                None => "1".into(),
            });
            // A position that moves by a fixed stride is followed like an address, with its block as the window.
            if position.is_some() && self.strided.last().is_some_and(|strided| strided.body == span) {
                let (site, position, block) =
                    (self.source(function, placement.span), &positions[index], format!("__mw_boxes[{number}]"));
                self.probe(site, span);
                let (template, axis) = (placement.template, index + 1);
                marks += &format!("__mw_trails[{site}].template = {template}; __mw_trails[{site}].axis = {axis}; ");
                marks += &format!(
                    "__mw_windows[{site}].length = {block}.length[{index}]; __mw_mark({site}, {position}, {position} - {block}.low[{index}]); "
                );
            }
        }
        format!(
            "struct __mw_context __mw_outer_{number} __attribute__((cleanup(__mw_restore))) = {{__mw_tag, __mw_nest}}; \
             if ({}) __mw_find_box({number}, {nest}, {given}, (long[]){{{}}}); \
             __mw_tag = __mw_boxes[{number}].tag; __mw_nest = {nest}; {marks}",
            outside.join(" || "),
            positions.join(", "),
        )
    }

    fn finish(self) -> Vec<u8> {
        let mut outermost_first: Vec<&Wrap> = self.wraps.iter().collect();
        outermost_first.sort_by_key(|wrap| (wrap.bytes.start, Reverse(wrap.bytes.end)));
        let closings = outermost_first.iter().rev().map(|wrap| (wrap.bytes.end, &wrap.after));
        let mut insertions: Vec<_> =
            closings.chain(outermost_first.iter().map(|wrap| (wrap.bytes.start, &wrap.before))).collect();
        insertions.sort_by_key(|&(offset, _)| offset);
        let (mut text, mut copied) = (Vec::with_capacity(self.text.len()), 0);
        for (offset, insertion) in insertions {
            text.extend([&self.text[copied..offset], insertion.as_bytes()].concat());
            copied = offset;
        }
        text.extend(&self.text[copied..]);
        text
    }
}
