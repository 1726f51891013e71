//! What a rank does with a message that it receives into a temporary: add it to a total, or file it in an array.

use super::facts::Facts;
use super::site::{MessageArgument, MpiSite};
use super::{Verdict, refuse};
use crate::flow::Point;
use crate::ir::*;
use crate::mpi::{ElementKind, ReductionOp};
use crate::rewrite::Rule;
use crate::symbolic::Term;

#[derive(Clone)]
pub struct Consumer {
    pub statement: RegionId,
    /// `None` if the value is stored as it is.
    pub op: Option<ReductionOp>,
    /// The place that is assigned, and the point of that.
    pub target: PlaceId,
    pub point: Point,
    /// The address of the first element that is assigned.
    pub start: Term,
    pub is_loop: bool,
}

/// The statements that run after an instruction, once for each time that it runs, in the same turn of any loop.
pub fn followers(facts: &Facts, id: InstructionId) -> Vec<RegionId> {
    let mut followers = Vec::new();
    for region in facts.around(id) {
        let Some(parent) = facts.flow.parents().parent(region).filter(|&it| facts.is_straight(it)) else { break };
        for later in facts.program[parent].children().into_iter().skip_while(|&it| it != region).skip(1) {
            let is_failure = |jump| {
                facts.flow.parents().ancestors(jump).take_while(|&it| it != parent).any(|it| facts.flow.fails(it))
            };
            if !facts.escapes(later).all(is_failure) {
                return followers;
            }
            followers.push(later);
        }
    }
    followers
}

impl Consumer {
    /// `None` if no statement that follows the receive reads it.
    pub fn of(facts: &Facts, receive: MpiSite) -> Verdict<Option<Consumer>> {
        let data = receive.data(facts);
        let reads = |&region: &RegionId| facts.flow.region_effects(region).reads.overlaps(&data);
        let Some(statement) = followers(facts, receive.id).into_iter().find(reads) else { return Ok(None) };
        let span = facts.program[statement].span;
        let element = receive.element(facts);
        let consumer = Consumer::read(facts, receive, statement);
        match (consumer, element.map(|it| (it.kind, it.bytes))) {
            (Some(consumer), _) if consumer.op.is_none() => Ok(Some(consumer)),
            (_, Some((ElementKind::Float, _))) => refuse(
                Rule::InexactReduction,
                "floating-point values are combined, and another order could round differently",
                span,
            ),
            (Some(consumer @ Consumer { op: Some(op), .. }), Some((_, 4 | 8))) => match receive.reduced_type(facts, op)
            {
                Some(_) => Ok(Some(consumer)),
                None => {
                    let reason =
                        format!("MPI does not define `{}` on this datatype, or a library gets it wrong", op.name());
                    refuse(Rule::InexactReduction, reason, span)
                }
            },
            _ => refuse(
                Rule::NotAReduction,
                "what is done with each message is no reduction that MPI defines on its type",
                span,
            ),
        }
    }

    fn read(facts: &Facts, receive: MpiSite, statement: RegionId) -> Option<Consumer> {
        let (program, element) = (facts.program, receive.element(facts)?);
        let count = receive.value(facts, MessageArgument::Count);
        let (body, offset) = match program.regions_in(statement).find(|&region| facts.as_loop(region).is_some()) {
            Some(region) => {
                let (counter, first, bound) = facts.range(region)?;
                let mut outer = facts
                    .flow
                    .parents()
                    .ancestors(region)
                    .skip(1)
                    .take_while(|&it| Some(it) != facts.flow.parents().parent(statement));
                (facts.constant(first) == Some(0)
                    && facts.equals(bound, count)
                    && outer.all(|it| facts.is_straight(it)))
                .then_some(())?;
                (facts.as_loop(region)?.body, facts.times(counter, facts.number(element.bytes.into())))
            }
            None => (facts.constant(count) == Some(1)).then_some((statement, facts.number(0)))?,
        };
        let is_named = |&id: &InstructionId| {
            program[id].outputs().iter().any(|&it| facts.as_variable(it).is_none_or(|it| program[it].name.is_some()))
        };
        let [id] = program.instructions_in(body).filter(is_named).collect::<Vec<_>>()[..] else { return None };
        let InstructionKind::Assign { place: target, value } = program[id].kind else { return None };
        let point = CfgNode::Instruction(id);
        let guards = facts.around(id).take_while(|&it| Some(it) != facts.flow.parents().parent(body));
        let guards: Vec<RegionId> = guards.filter(|&it| !facts.is_straight(it)).collect();

        let is_message = |&place: &PlaceId| {
            program[place].ty == program[target].ty
                && facts.equals(
                    facts.address(place, point),
                    facts.plus(receive.value(facts, MessageArgument::Buffer), offset),
                )
        };
        let inputs = program.instructions_in(body).flat_map(|it| program[it].inputs());
        let message = inputs.flat_map(|input| program.loads(input)).find(is_message)?;
        let start = facts.minus(facts.address(target, point), offset);
        let followers = followers(facts, receive.id).into_iter().take_while(|&it| it != statement);
        let mut between = followers.flat_map(|it| program.instructions_in(it));
        let is_sound = program.calls_in(statement).next().is_none()
            && program.types.size(program[target].ty) == Some(element.bytes.into())
            && !facts.flow.objects(target).overlaps(&receive.data(facts))
            && between.all(|it| {
                !facts.may_write(it, message) && facts.is_unchanged(receive.value(facts, MessageArgument::Buffer), [it])
            });
        let is_copy = guards.is_empty() && matches!(program[value].kind, ExprKind::Load(place) if is_message(&place));
        let op = match is_copy {
            true => None,
            false => {
                let is_signed = facts.sort_of(program[target].ty)?.is_signed();
                let kind = if is_signed { ElementKind::Signed } else { ElementKind::Unsigned };
                (kind == element.kind).then_some(())?;
                Some(operation(facts, [target, message], facts.term(value, point), &guards, point)?)
            }
        };
        is_sound.then_some(Consumer { statement, op, target, point, start, is_loop: body != statement })
    }
}

const OPERATORS: [(BinaryOp, ReductionOp); 7] = [
    (BinaryOp::Add, ReductionOp::Sum),
    (BinaryOp::Multiply, ReductionOp::Product),
    (BinaryOp::And, ReductionOp::LogicalAnd),
    (BinaryOp::Or, ReductionOp::LogicalOr),
    (BinaryOp::BitAnd, ReductionOp::BitAnd),
    (BinaryOp::BitOr, ReductionOp::BitOr),
    (BinaryOp::BitXor, ReductionOp::BitXor),
];

/// Each comparison with what `a OP b ? a : b` gives, and what `a OP b ? b : a` does.
const CHOICES: [(BinaryOp, ReductionOp, ReductionOp); 4] = [
    (BinaryOp::Greater, ReductionOp::Max, ReductionOp::Min),
    (BinaryOp::GreaterEqual, ReductionOp::Max, ReductionOp::Min),
    (BinaryOp::Less, ReductionOp::Min, ReductionOp::Max),
    (BinaryOp::LessEqual, ReductionOp::Min, ReductionOp::Max),
];

/// The operation that gives the new value of `places[0]` from both places.
fn operation(
    facts: &Facts,
    places: [PlaceId; 2],
    value: Term,
    guards: &[RegionId],
    point: Point,
) -> Option<ReductionOp> {
    let [old, message] = [facts.content(places[0], point)?, facts.content(places[1], point)?];
    let value = match *guards {
        [] => value,
        [guard] => {
            let RegionKind::If { condition, otherwise: None, .. } = facts.program[guard].kind else { return None };
            let condition = facts.term(condition, CfgNode::Decide(guard));
            facts.build(|terms| terms.select(condition, value, old))
        }
        _ => return None,
    };
    facts.build(|terms| {
        let mut spellings = Vec::new();
        for (left, right) in [(old, message), (message, old)] {
            spellings.extend(OPERATORS.map(|(operator, op)| (terms.binary(operator, left, right), op)));
            for (comparison, keeping, crossing) in CHOICES {
                let holds = terms.compare(comparison, left, right);
                spellings.extend([
                    (terms.select(holds, left, right), keeping),
                    (terms.select(holds, right, left), crossing),
                ]);
            }
        }
        spellings.into_iter().find(|&(spelling, _)| spelling == value).map(|(_, op)| op)
    })
}
