//! A nest of counted loops, and the text of their bounds.

use std::ops::Range;

use super::bound::Bound;
use super::clauses::LoopClauses;
use crate::flow::sections::{Fact, FrameId, LoopId, Poly, SectionEvent, SectionSymbol};
use crate::ir::*;
use crate::rewrite::scene::{FunctionEditor, Scene};
use crate::source::{Edit, words};

/// Three dimensions, and one more over variables or blocks.
const MOST_LEVELS: usize = 4;
/// A number below this is far from the ends of an `int`.
const SMALL: i128 = 1 << 30;

/// `for (index = first; index < bound; index++) body`, or with `<=`, or the same downwards, or as a `while`.
pub struct NestLevel {
    /// As in its [`LoopClauses`].
    pub opening: RegionId,
    pub statement: RegionId,
    pub repeated: RegionId,
    pub body: RegionId,
    pub stepping: RegionId,
    pub turn: LoopId,
    pub index: VariableId,
    pub symbol: SectionSymbol,
    /// How far the index is from its first value, and from its last.
    pub room: [Poly; 2],
    /// The first value of the index, if that may be the width of the halo.
    pub halo: Option<Poly>,
    /// The variables that the two bounds name.
    pub operands: Vec<VariableId>,
    name: String,
    first: Bound,
    bound: Bound,
    condition: Range<usize>,
    /// 1 or -1.
    step: i128,
    is_inclusive: bool,
    /// Compared as unsigned numbers, from which nothing may be subtracted.
    pub is_unsigned: bool,
    /// What keeps a comparison of the index with its first value free of warnings.
    first_cast: String,
    /// The test of the first value, if the loop may be empty with that at an end of its type, as `lo = INT_MAX` is.
    /// A margin would then overflow.
    pub entry_test: Option<String>,
    /// Whether a margin can be taken off the bound without overflow.
    can_move_bound: bool,
}

/// How many iterations at one end of a level stay out of the interior.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MarginWidth {
    Cells(i128),
    /// As many as the first value of the index.
    Halo,
}

/// At the start of a level, and at its end.
pub type Margin = [MarginWidth; 2];

pub const NO_MARGIN: Margin = [MarginWidth::Cells(0); 2];

/// The loops that stand one inside the other, of which the first opens with `opening`.
pub fn levels(scene: &Scene, editor: &FunctionEditor, frame: FrameId, opening: RegionId) -> Vec<NestLevel> {
    let next = editor.items_after(opening).first().copied();
    let next = next.filter(|&it| scene.program[it].statement == Some(Statement::While));
    let mut candidates = [opening].into_iter().chain(next).filter_map(|it| NestLevel::read(scene, editor, frame, it));
    let inner = |outer: &NestLevel| {
        let items =
            if editor.block(outer.body).is_some() { editor.items(outer.body).to_vec() } else { vec![outer.body] };
        let [only] = items.into_iter().filter(|&item| scene.is_work(scene.events(frame, item))).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        NestLevel::read(scene, editor, frame, only)
    };
    std::iter::successors(candidates.find(|level| level.opening == opening), inner).take(MOST_LEVELS).collect()
}

impl NestLevel {
    fn read(scene: &Scene, editor: &FunctionEditor, frame: FrameId, statement: RegionId) -> Option<NestLevel> {
        let (program, text) = (scene.program, &editor.file.text);
        let LoopClauses { opening, start, repeated, step: stepping, start_bytes, test_bytes: test } =
            LoopClauses::read(editor, statement)?;
        let RegionKind::Loop(Loop { head: None, condition: Some(condition), body, .. }) = program[repeated].kind else {
            return None;
        };
        let paths = scene.context.flow.paths();
        let [moved_by] = paths.straight_instructions(stepping)?[..] else { return None };
        let (index, step @ (1 | -1)) = scene.context.flow.step_of(moved_by)? else { return None };
        let is_index = |place: PlaceId| matches!(program[place].kind, PlaceKind::Variable(it) if it == index);
        let assignments = paths
            .straight_instructions(start)?
            .into_iter()
            .filter(|&it| !matches!(program[it].kind, InstructionKind::Declare { variable, .. } if variable == index));
        let [initial] = assignments.collect::<Vec<_>>()[..] else { return None };
        let InstructionKind::Assign { place, value: first } = program[initial].kind else { return None };
        let ExprKind::Binary(op, counter, bound) = program[condition].kind else { return None };
        let Type::Int { signed, .. } = program.types[program[bound].ty] else { return None };
        let is_inclusive = match (op, step, signed) {
            (BinaryOp::Less, 1, _) | (BinaryOp::Greater, -1, true) => false,
            (BinaryOp::LessEqual, 1, _) | (BinaryOp::GreaterEqual, -1, true) => true,
            _ => return None,
        };
        let counts = matches!(program[program.unconverted(counter)].kind, ExprKind::Load(place) if is_index(place));
        let is_only_stepped = program
            .instructions_in(body)
            .all(|it| it == moved_by || !program[it].outputs().iter().any(|&place| is_index(place)));
        let Type::Int { signed: starts_signed, .. } = program.types[program[program.unconverted(first)].ty] else {
            return None;
        };
        (is_index(place) && counts && is_only_stepped).then_some(())?;
        let equals = words::outer_tokens(text, start_bytes.clone()).find(|token| text[token.start] == b'=')?;
        let name = program[index].name.as_deref()?.to_owned();
        let parts: Vec<Range<usize>> = words::tokens(text, test.clone()).collect();
        let rest = parts
            .get(2)
            .filter(|_| editor.text(parts[0].clone()) == name && matches!(text[parts[1].start], b'<' | b'>'))?;
        let turn = scene.timeline.loops.iter().position(|turn| turn.frame == frame && turn.region == repeated)?;
        let (_, symbol, entry) = scene.timeline.loops[turn].counters.iter().find(|counter| counter.0 == index)?;
        let [Fact::NotNegative(left)] = &scene.timeline.loops[turn].facts[..] else { return None };
        let index_type = program[index].ty;
        let changes_sign = !matches!(program.types[index_type], Type::Int { signed, .. } if signed == starts_signed);
        let first_bytes = words::tokens(text, equals.end..start_bytes.end).next()?.start..start_bytes.end;
        let operands = program.variables_in(first).chain(program.variables_in(bound)).collect();
        let is_converted = program.types[program[program.unconverted(first)].ty] != program.types[index_type];
        let (first, bound) = (Bound::new(editor, first_bytes, first), Bound::new(editor, rest.start..test.end, bound));
        let is_small = |value: Option<i128>| value.is_some_and(|it| it.abs() < SMALL);
        let has_small_bound = is_small(left.split(*symbol).1.as_constant());
        // OpenMP does not allow a margin on the side of the index.
        let needs_test = !is_small(entry.as_constant()) || !(has_small_bound || program[statement].pragmas.is_empty());
        let start = match is_converted {
            true => format!("({}){}", program.types.c_declaration(index_type, "")?, first.operand()),
            false => first.plus(0),
        };
        let entry_test = needs_test.then(|| format!("{start} {} {}", editor.text(parts[1].clone()), bound.plus(0)));
        (left.split(*symbol).0.as_constant() == Some(-step)).then_some(NestLevel {
            opening,
            statement,
            repeated,
            body,
            stepping,
            turn,
            index,
            symbol: *symbol,
            room: [&(&Poly::from(*symbol) - entry) * &step.into(), left.clone()],
            halo: (step == 1 && starts_signed == signed && !changes_sign).then(|| entry.clone()),
            operands,
            name,
            first,
            bound,
            condition: test.clone(),
            step,
            is_inclusive,
            is_unsigned: !signed,
            entry_test,
            can_move_bound: signed && (needs_test || has_small_bound),
            first_cast: if changes_sign { program.types.c_declaration(index_type, "")? } else { String::new() },
        })
    }

    /// From its opening to its end.
    pub fn events<'s>(&self, scene: &'s Scene, frame: FrameId) -> &'s [SectionEvent] {
        let [opening, own] = [self.opening, self.statement].map(|it| scene.timeline.events_of(frame, it));
        &scene.timeline.events[opening.start..own.end]
    }

    /// From its opening to its end.
    pub fn bytes(&self, editor: &FunctionEditor) -> Option<Range<usize>> {
        Some(editor.statement(self.opening)?.start..editor.statement(self.statement)?.end)
    }

    /// The text of both bounds.
    pub fn bounds(&self) -> String {
        format!("{} {} {}", self.name, self.first.text, self.bound.text)
    }

    pub fn iterations(&self, width: MarginWidth) -> Poly {
        match width {
            MarginWidth::Cells(cells) => cells.into(),
            MarginWidth::Halo => self.halo.clone().unwrap_or_default(),
        }
    }

    /// The operators that say that the index comes before a value, and after one.
    fn orders(&self) -> [char; 2] {
        if self.step > 0 { ['<', '>'] } else { ['>', '<'] }
    }

    /// The condition that the index is at least `width` from the end.
    fn before_end(&self, width: MarginWidth) -> String {
        let (name, bound, halo, [before, _]) = (&self.name, &self.bound, self.first.operand(), self.orders());
        let order = if self.is_inclusive { "<=" } else { "<" };
        match width {
            MarginWidth::Halo if self.is_unsigned => format!("{name} + {halo} {order} {}", bound.text),
            MarginWidth::Halo => format!("{name} {order} {} - {halo}", bound.plus(0)),
            MarginWidth::Cells(cells) => match cells - i128::from(self.is_inclusive) {
                gap @ 1.. if !self.can_move_bound => {
                    format!("{name} {} {gap} {before} {}", if self.step > 0 { '+' } else { '-' }, bound.text)
                }
                gap => format!("{name} {before} {}", bound.plus(-gap * self.step)),
            },
        }
    }

    fn interior_start(&self, width: MarginWidth) -> String {
        match width {
            MarginWidth::Cells(cells) => self.first.plus(cells * self.step),
            MarginWidth::Halo => format!("2 * {}", self.first.operand()),
        }
    }

    /// The condition that the index is at least `width` from the start.
    fn after_start(&self, width: MarginWidth) -> String {
        let MarginWidth::Cells(cells) = width else {
            return format!("{} >= {}", self.name, self.interior_start(width));
        };
        let last = self.interior_start(MarginWidth::Cells(cells - 1));
        let last = if self.first_cast.is_empty() { last } else { format!("({})({last})", self.first_cast) };
        format!("{} {} {last}", self.name, self.orders()[1])
    }

    /// Makes the loop run over its interior only.
    pub fn shrink(&self, editor: &FunctionEditor, [low, high]: Margin) -> Vec<Edit> {
        let start = low.if_any().map(|low| editor.replace(self.first.bytes.clone(), &self.interior_start(low)));
        let end = high.if_any().map(|high| editor.replace(self.condition.clone(), &self.before_end(high)));
        start.into_iter().chain(end).collect()
    }

    /// The conditions under which the index is in the interior.
    pub fn is_inside(&self, [low, high]: Margin) -> Vec<String> {
        let (start, end) = (low.if_any().map(|it| self.after_start(it)), high.if_any().map(|it| self.before_end(it)));
        start.into_iter().chain(end).collect()
    }

    /// Sets the index so that a `continue` leads to the first turn after the interior.
    pub fn jump_to_end(&self, [_, high]: Margin) -> String {
        let steps_to_come = i128::from(self.opening == self.statement);
        let short_of_end =
            |cells: i128| self.bound.plus((i128::from(self.is_inclusive) - steps_to_come - cells) * self.step);
        match high {
            MarginWidth::Cells(cells) => format!("{} = {};", self.name, short_of_end(cells)),
            MarginWidth::Halo => format!("{} = {} - {};", self.name, short_of_end(0), self.first.operand()),
        }
    }
}

impl MarginWidth {
    fn if_any(self) -> Option<MarginWidth> {
        (self != MarginWidth::Cells(0)).then_some(self)
    }

    pub fn narrower(self) -> Option<MarginWidth> {
        match self.if_any()? {
            MarginWidth::Cells(cells) => Some(MarginWidth::Cells(cells - 1)),
            MarginWidth::Halo => Some(MarginWidth::Cells(0)),
        }
    }
}
