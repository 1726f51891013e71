//! What a rank does with a message that it receives into a temporary: add it to a total, or file it in an array.

use super::facts::Facts;
use super::site::{Part, Site};
use super::term::{Head, Term};
use super::{Verdict, refuse};
use crate::flow::Point;
use crate::ir::*;
use crate::mpi::{ElementKind, Op};
use crate::rewrite::Rule;

#[derive(Clone)]
pub struct Consumer {
    pub statement: RegionId,
    /// `None` if the value is stored as it is.
    pub op: Option<Op>,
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
    pub fn of(facts: &Facts, receive: Site) -> Verdict<Option<Consumer>> {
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

    fn read(facts: &Facts, receive: Site, statement: RegionId) -> Option<Consumer> {
        let (program, element) = (facts.program, receive.element(facts)?);
        let count = receive.value(facts, Part::Count);
        let (body, offset) = match program.regions_in(statement).find(|&region| facts.as_loop(region).is_some()) {
            Some(region) => {
                let (counter, first, bound) = facts.range(region)?;
                let mut outer = facts
                    .flow
                    .parents()
                    .ancestors(region)
                    .skip(1)
                    .take_while(|&it| Some(it) != facts.flow.parents().parent(statement));
                (first.constant() == Some(0) && bound.equals(&count) && outer.all(|it| facts.is_straight(it)))
                    .then_some(())?;
                (facts.as_loop(region)?.body, counter.times(&Term::int(element.bytes.into())))
            }
            None => (count.constant() == Some(1)).then_some((statement, Term::int(0)))?,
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
                && facts.address(place, point).equals(&receive.value(facts, Part::Buffer).plus(&offset))
        };
        let inputs = program.instructions_in(body).flat_map(|it| program[it].inputs());
        let message = inputs.flat_map(|input| program.loads(input)).find(is_message)?;
        let start = facts.address(target, point).minus(&offset).simplified();
        let followers = followers(facts, receive.id).into_iter().take_while(|&it| it != statement);
        let mut between = followers.flat_map(|it| program.instructions_in(it));
        let is_sound = program.calls_in(statement).next().is_none()
            && program.types.size(program[target].ty) == Some(element.bytes.into())
            && !facts.flow.objects(target).overlaps(&receive.data(facts))
            && between.all(|it| {
                !facts.may_write(it, message) && facts.is_unchanged(&receive.value(facts, Part::Buffer), [it])
            });
        let is_copy = guards.is_empty() && matches!(program[value].kind, ExprKind::Load(place) if is_message(&place));
        let op = match is_copy {
            true => None,
            false => {
                let width = facts.width(program[target].ty)?;
                let kind = if width.signed { ElementKind::Signed } else { ElementKind::Unsigned };
                (kind == element.kind).then_some(())?;
                Some(operation(facts, [target, message], facts.term(value, point), &guards, point)?)
            }
        };
        is_sound.then_some(Consumer { statement, op, target, point, start, is_loop: body != statement })
    }
}

/// The operation that gives the new value of `places[0]` from both places.
fn operation(facts: &Facts, places: [PlaceId; 2], value: Term, guards: &[RegionId], point: Point) -> Option<Op> {
    let [old, message] = [facts.content(places[0], point)?, facts.content(places[1], point)?];
    let value = match *guards {
        [] => value,
        [guard] => {
            let RegionKind::If { condition, otherwise: None, .. } = facts.program[guard].kind else { return None };
            Term::new(Head::Select, [facts.term(condition, CfgNode::Decide(guard)), value, old.clone()])
        }
        _ => return None,
    };
    let is_both =
        |left: &Term, right: &Term| (*left == old && *right == message) || (*left == message && *right == old);
    match (&value.head, &value.operands[..]) {
        (Head::Binary(op, _), [left, right]) if is_both(left, right) => match op {
            BinaryOp::Add => Some(Op::Sum),
            BinaryOp::Multiply => Some(Op::Product),
            BinaryOp::And => Some(Op::LogicalAnd),
            BinaryOp::Or => Some(Op::LogicalOr),
            BinaryOp::BitAnd => Some(Op::BitAnd),
            BinaryOp::BitOr => Some(Op::BitOr),
            BinaryOp::BitXor => Some(Op::BitXor),
            _ => None,
        },
        (Head::Select, [condition, then, otherwise]) if is_both(then, otherwise) => {
            let (Head::Binary(op, _), [left, right]) = (&condition.head, &condition.operands[..]) else { return None };
            let left_is_larger = match op {
                BinaryOp::Greater | BinaryOp::GreaterEqual => true,
                BinaryOp::Less | BinaryOp::LessEqual => false,
                _ => return None,
            };
            is_both(left, right).then_some(if left_is_larger == (then == left) { Op::Max } else { Op::Min })
        }
        _ => None,
    }
}
