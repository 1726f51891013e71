//! Facts about the control flow of compiled code: fates, meeting points, live slots and the shape of loops.

use petgraph::algo::dominators::simple_fast;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::evaluate::code::{Code, CodeLoop, CodeOp, Destination, Fate, Formula, Pc, Slot, Survey, TurnCounter};
use crate::evaluate::values::Shape;
use crate::ir::{BinaryOp, FunctionId, Place, PlaceKind, Program, RegionId, Type, TypeId};

struct Graph {
    next: Vec<Vec<Pc>>,
    previous: Vec<Vec<Pc>>,
}

impl Graph {
    /// Whether each operation can reach one of `goals`, passing only those that `allowed` accepts.
    fn reaching(&self, goals: impl Iterator<Item = Pc>, allowed: impl Fn(Pc) -> bool) -> Vec<bool> {
        let mut reaches = vec![false; self.next.len()];
        let mut pending: Vec<Pc> = goals.collect();
        while let Some(pc) = pending.pop() {
            if allowed(pc) && !std::mem::replace(&mut reaches[pc as usize], true) {
                pending.extend(&self.previous[pc as usize]);
            }
        }
        reaches
    }
}

pub fn analyse(code: &mut Code, program: &Program, survey: &Survey, is_main: bool) {
    let all = 0..code.ops.len() as Pc;
    let ending = |op: &CodeOp| match op {
        CodeOp::Exit => Some(Fate::Returns),
        CodeOp::Fail(_) => Some(Fate::Aborts),
        CodeOp::Call(call) => {
            let fate = program[call.instruction].call().map(|call| survey.fate(program, call));
            fate.filter(|&fate| fate != Fate::Returns)
        }
        _ => None,
    };
    let endings: Vec<Option<Fate>> = code.ops.iter().map(ending).collect();
    let leads = |(op, pc): (&CodeOp, Pc)| if endings[pc as usize].is_some() { Vec::new() } else { op.successors(pc) };
    let mut graph =
        Graph { next: code.ops.iter().zip(0..).map(leads).collect(), previous: vec![Vec::new(); all.len()] };
    for pc in all.clone() {
        graph.next[pc as usize].iter().for_each(|&next| graph.previous[next as usize].push(pc));
    }

    let ends_in = |fate| graph.reaching(all.clone().filter(|&pc| endings[pc as usize] == Some(fate)), |_| true);
    let (returns, exits, aborts) = (ends_in(Fate::Returns), ends_in(Fate::Exits), ends_in(Fate::Aborts));
    // Code that never ends is not taken for an error path: a callee may end it.
    let fate = |pc: usize| match () {
        _ if returns[pc] => Fate::Returns,
        _ if exits[pc] || !aborts[pc] => Fate::Exits,
        _ => Fate::Aborts,
    };
    code.fates = (0..all.len()).map(fate).collect();
    code.meetings = meetings(&graph, &code.fates);
    let talks = |op: &CodeOp| matches!(op, CodeOp::Call(call) if program[call.instruction].call().is_some_and(|call| survey.call_talks(program, call)));
    let leads_to_talk = |&pc: &Pc| talks(&code.ops[pc as usize]) || !is_main && pc + 1 == all.end;
    code.talk_follows = graph.reaching(all.clone().filter(leads_to_talk), |_| true);

    let live = if code.loops.is_empty() { Vec::new() } else { liveness(code, &graph) };
    let is_nest = |it: &&CodeLoop| code.loops.iter().filter(|other| it.range.contains(&other.range.start)).count() > 1;
    let builders = code.loops.iter().filter(is_nest).filter(|it| stores_only_fields(program, it.region));
    let builders: Vec<_> = builders.map(|it| it.range.clone()).collect();
    for it in &mut code.loops {
        it.builds_field = builders.iter().any(|nest| nest.contains(&it.range.start));
        let (header, range) = (it.range.start, it.range.clone());
        let ops = &code.ops[header as usize..range.end as usize];
        it.talks = range.clone().any(|pc| code.fates[pc as usize] != Fate::Aborts && talks(&code.ops[pc as usize]));
        it.computes = ops.iter().any(stores_into_float_array);
        it.goes_round = graph.reaching([header].into_iter(), |pc| range.contains(&pc))
            [header as usize..range.end as usize]
            .to_vec();
        let leaving = range.clone().filter(|&pc| it.continues_from(pc)).flat_map(|pc| &graph.next[pc as usize]);
        it.has_one_exit = leaving.filter(|&&pc| !it.continues_from(pc)).count() == 1;
        let mut later = std::iter::successors(Some(header), |&pc| code.meetings[pc as usize]);
        it.meeting = later.find(|pc| !range.contains(pc));
        it.live = (0..code.slots).filter(|&slot| has(&live[header as usize], slot)).collect();
        let exits: Vec<Pc> =
            range.clone().flat_map(|pc| &graph.next[pc as usize]).copied().filter(|pc| !range.contains(pc)).collect();
        it.live_after = (0..code.slots).filter(|&slot| exits.iter().any(|&pc| has(&live[pc as usize], slot))).collect();
        let assigned = ops.iter().filter_map(|op| match op.destination() {
            Some(&Destination::Slot(slot, shape)) if shape != Shape::Pointer => Some((slot, shape)),
            _ => None,
        });
        it.assigned = assigned.filter(|&(slot, _)| has(&live[header as usize], slot)).collect();
        it.assigned.sort_unstable_by_key(|it| it.0);
        it.assigned.dedup();
        let tests = ops.iter().filter_map(|op| match op {
            CodeOp::Branch { condition, arms, .. } if it.continues_from(arms[0]) && !it.continues_from(arms[1]) => {
                Some(condition)
            }
            _ => None,
        });
        it.counter = tests.into_iter().find_map(|test| counter(test, ops));
        it.index = it.counter.as_ref().and_then(|counter| slot_in(&counter.variable)).filter(|&it| is_index(it, ops));
    }
}

fn slot_in(formula: &Formula) -> Option<Slot> {
    match formula {
        Formula::Slot(slot) => Some(*slot),
        Formula::Convert(_, _, inner) => slot_in(inner),
        _ => None,
    }
}

/// Whether the operations add the slot to a pointer that they assign.
fn is_index(slot: Slot, ops: &[CodeOp]) -> bool {
    let is_assigned =
        |pointer| ops.iter().any(|op| matches!(op.destination(), Some(&Destination::Slot(it, _)) if it == pointer));
    let mut pending: Vec<&Formula> = ops.iter().flat_map(inputs).collect();
    while let Some(formula) = pending.pop() {
        if matches!(formula, Formula::Offset(it) if slot_in(&it[1]) == Some(slot) && slot_in(&it[0]).is_some_and(is_assigned))
        {
            return true;
        }
        pending.extend(formula.operands());
    }
    false
}

/// What the operation evaluates, apart from the result of a function.
fn inputs(op: &CodeOp) -> Vec<&Formula> {
    let mut read: Vec<&Formula> = match op {
        CodeOp::Assign { value, .. } | CodeOp::Switch { value, .. } => vec![value],
        CodeOp::Branch { condition: value, .. } | CodeOp::Allocate { bytes: value, .. } => vec![value],
        CodeOp::Zero { address, bytes } => vec![address, bytes],
        CodeOp::Clobber { roots, .. } => roots.iter().collect(),
        CodeOp::Call(call) => call.arguments.iter().map(|argument| &argument.value).chain([&call.callee]).collect(),
        CodeOp::Jump(_) | CodeOp::Enter(_) | CodeOp::Header(_) | CodeOp::Fail(_) | CodeOp::Exit => Vec::new(),
    };
    read.extend(op.destination().and_then(Destination::address));
    read
}

/// Post-dominators, in the graph without the edges that lead to a worse fate.
fn meetings(graph: &Graph, fates: &[Fate]) -> Vec<Option<Pc>> {
    let end = fates.len() as Pc;
    let mut reversed: DiGraph<(), ()> = DiGraph::new();
    for (next, pc) in graph.next.iter().zip(0..) {
        let kept = next.iter().copied().filter(|&next| fates[next as usize] == fates[pc as usize]);
        reversed.extend_with_edges(kept.chain(next.is_empty().then_some(end)).map(|next| (next, pc)));
    }
    while reversed.node_count() <= end as usize {
        reversed.add_node(());
    }
    let dominators = simple_fast(&reversed, NodeIndex::from(end));
    let meeting = |pc: Pc| dominators.immediate_dominator(pc.into()).map(|node| node.index() as Pc);
    (0..end).map(|pc| meeting(pc).filter(|&meeting| meeting != end)).collect()
}

fn stores_into_float_array(op: &CodeOp) -> bool {
    matches!(op.destination(), Some(Destination::Scalar(address, shape)) if shape.is_floating() && {
        let element = if let Formula::Shifted(element, _) = address { element } else { address };
        matches!(element, Formula::Offset(_) | Formula::Element { .. })
    })
}

/// Whether all that the region stores through pointers is rows of floating-point numbers, or such numbers that none of
/// the program's functions helps to make. It must call something, since otherwise its sketch shows what it is.
fn stores_only_fields(program: &Program, region: RegionId) -> bool {
    let is_library = |function: FunctionId| program.sources.is_system(program[function].span);
    let calls_only_libraries = program.calls_in(region).all(|it| program.direct_callee(it.1).is_some_and(is_library));
    let pointee = |&ty: &TypeId| if let Type::Pointer(target) = program.types[ty] { Some(target) } else { None };
    let is_field = |place: &Place| {
        let mut types = std::iter::successors(Some(place.ty), pointee).skip(usize::from(!calls_only_libraries));
        types.any(|ty| matches!(program.types[ty], Type::Float { .. }))
    };
    let places = program.instructions_in(region).flat_map(|id| program[id].outputs()).map(|&place| &program[place]);
    let mut stores = places.filter(|place| !matches!(place.kind, PlaceKind::Variable(_))).peekable();
    program.calls_in(region).next().is_some() && stores.peek().is_some() && stores.all(is_field)
}

fn has(set: &[u64], slot: Slot) -> bool {
    set[slot as usize / 64] >> (slot % 64) & 1 == 1
}

/// For each operation, the slots that may be read from there on before they are written.
fn liveness(code: &Code, graph: &Graph) -> Vec<Vec<u64>> {
    let result = code.result.as_ref().map(Destination::read);
    let mut live = vec![vec![0u64; (code.slots as usize).div_ceil(64)]; code.ops.len()];
    let mut pending: Vec<Pc> = (0..code.ops.len() as Pc).collect();
    let mut is_pending = vec![true; code.ops.len()];
    while let Some(pc) = pending.pop().map(|pc| pc as usize) {
        is_pending[pc] = false;
        let mut set = vec![0u64; live[pc].len()];
        for &next in &graph.next[pc] {
            set.iter_mut().zip(&live[next as usize]).for_each(|(word, other)| *word |= other);
        }
        let op = &code.ops[pc];
        if let (Some(&Destination::Slot(slot, _)), _) | (_, &CodeOp::Allocate { slot, .. }) = (op.destination(), op) {
            set[slot as usize / 64] &= !(1 << (slot % 64));
        }
        let read = if matches!(op, CodeOp::Exit) { result.iter().collect() } else { inputs(op) };
        read.iter().for_each(|it| it.each_slot(&mut |slot| set[slot as usize / 64] |= 1 << (slot % 64)));
        if set != live[pc] {
            live[pc] = set;
            let woken = graph.previous[pc].iter().filter(|&&it| !std::mem::replace(&mut is_pending[it as usize], true));
            pending.extend(woken);
        }
    }
    live
}

/// Whether two expressions read one variable.
fn is_same_variable(left: &Formula, right: &Formula) -> bool {
    match (left, right) {
        (Formula::Convert(_, _, inner), other) | (other, Formula::Convert(_, _, inner)) => {
            is_same_variable(inner, other)
        }
        (Formula::Slot(left), Formula::Slot(right)) | (Formula::Local(left), Formula::Local(right)) => left == right,
        (Formula::Constant(left), Formula::Constant(right)) => left == right,
        (Formula::Load(left, _), Formula::Load(right, _)) => is_same_variable(left, right),
        (Formula::Shifted(left, by), Formula::Shifted(right, other)) => by == other && is_same_variable(left, right),
        _ => false,
    }
}

fn counter(test: &Formula, ops: &[CodeOp]) -> Option<TurnCounter> {
    use BinaryOp::*;
    let (op, [variable, bound]) = match test {
        Formula::Select(arms) if matches!(arms[2], Formula::Constant(it) if it.bits == 0) => {
            return counter(&arms[0], ops).or_else(|| counter(&arms[1], ops));
        }
        Formula::Binary(op, Shape::Int { .. }, operands) if op.is_comparison() => (*op, &**operands),
        _ => return None,
    };
    let step = ops.iter().rev().find_map(|it| {
        let CodeOp::Assign { to, value, .. } = it else { return None };
        match if let Formula::Convert(_, _, value) = value { value } else { value } {
            Formula::Binary(op @ (Add | Subtract), _, operands) if is_same_variable(&to.read(), variable) => {
                let [old, Formula::Constant(step)] = &**operands else { return None };
                let step = step.bits as i64;
                is_same_variable(old, variable).then_some(if *op == Add { step } else { step.wrapping_neg() })
            }
            _ => None,
        }
    });
    let inclusive = matches!(op, LessEqual | GreaterEqual);
    Some(TurnCounter { variable: variable.clone(), bound: bound.clone(), step: step.filter(|&it| it != 0)?, inclusive })
}
