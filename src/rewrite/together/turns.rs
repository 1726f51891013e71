//! The turns of a loop of exchanges: later ones are posted before earlier ones are completed and unpacked.
//!
//! One turn is gathered as any sequence is. What goes ahead in it must then also leave alone what any earlier turn holds
//! or defers. Where two turns may have the same buffer, a small message of a fixed size goes through spare memory.
//! Otherwise a loop that runs first can test that each turn's buffer lies above the last one's.

use std::rc::Rc;

use super::batches;
use super::gather::{Gathered, Gatherer};
use super::later::LaterTurn;
use super::replay::Replay;
use super::step::Step;
use crate::flow::Actions;
use crate::flow::sections::{LoopId, ROOT, SectionEvent, SectionSymbol, simplified};
use crate::ir::*;
use crate::mpi::Role;
use crate::rewrite::scene::{HeldMemory, LONGEST_WINDOW, MessageSide, Rearrangement, ScanPolicy, Scene};
use crate::rewrite::{Obstacle, Rule};

/// A loop of the root frame that stands in a block.
#[derive(Clone, Copy)]
pub struct ExchangeLoop<'s> {
    pub statement: RegionId,
    pub region: RegionId,
    pub parts: &'s Loop,
    pub turn: LoopId,
}

/// A loop whose turns can be pending together.
pub struct Turns<'s> {
    pub repeated: ExchangeLoop<'s>,
    pub gathered: Gathered,
    /// The messages that go through spare memory.
    pub staged: Vec<MessageSide>,
    /// Those whose buffers are tested to lie in ascending order, and what the loop that tests them repeats.
    pub ordered: Vec<MessageSide>,
    pub survey: Option<Replay>,
    /// `None` if nothing is left of a turn but its wait.
    pub second_loop: Option<Replay>,
    pub condition: Option<String>,
}

/// One side of a message that becomes a request.
pub struct PendingBuffer {
    pub event: usize,
    pub is_sent: bool,
    arguments: Vec<std::ops::Range<usize>>,
    pub held: Vec<HeldMemory>,
}

/// The innermost loop around an event, if that is one of the root frame which some other loop repeats.
pub fn loop_around<'s>(scene: &Scene<'s>, index: usize) -> Option<ExchangeLoop<'s>> {
    let turn = scene.timeline.events[index].turn.filter(|&turn| scene.timeline.loops[turn].frame == ROOT)?;
    let (program, parents, region) = (scene.program, scene.parents(), scene.timeline.loops[turn].region);
    let (statement, RegionKind::Loop(parts)) = (parents.statement(program, region)?, &program[region].kind) else {
        return None;
    };
    let block = scene.editor(ROOT).ok()?.block_around(statement).filter(|&it| Some(it) == parents.parent(statement))?;
    let is_plain = matches!(program[statement].statement, Some(Statement::For | Statement::While | Statement::DoWhile))
        && parents.ancestors(region).all(|it| program[it].pragmas.is_empty())
        && scene.timeline.events_of(ROOT, statement).len() <= LONGEST_WINDOW
        && scene.most_turns(turn).is_none_or(|turns| turns > 1);
    (is_plain && scene.context.flow.paths().may_repeat(block)).then_some(ExchangeLoop {
        statement,
        region,
        parts,
        turn,
    })
}

pub fn plan(scene: &Scene, repeated: ExchangeLoop) -> Result<Rearrangement, Obstacle> {
    let attempt = |posts_sends: bool| {
        let gathered = gather(scene, repeated, posts_sends)?;
        pays(scene, repeated, &gathered)?;
        batches::write(scene, &Turns::new(scene, repeated, gathered)?)
    };
    // A large send that stays blocking holds up the turns, but holds no buffer.
    attempt(true).or_else(|obstacle| attempt(false).or(Err(obstacle)))
}

fn gather(scene: &Scene, repeated: ExchangeLoop, posts_sends: bool) -> Result<Gathered, Obstacle> {
    let (editor, body) = (scene.editor(ROOT)?, repeated.parts.body);
    let items = if editor.block(body).is_some() { editor.items(body).to_vec() } else { vec![body] };
    let first = *items.first().ok_or_else(|| Obstacle::uneditable(scene.program[body].span))?;
    scene.can_be_crossed(ROOT, repeated.statement, editor.statement(repeated.statement).map_or(0, |it| it.start))?;
    let gatherer = Gatherer::new(scene, first, body, ScanPolicy { posts_sends, ..ScanPolicy::default() }, true);
    let (mut gathered, mut done) = (gatherer.start(first)?, 0);
    while done < items.len() {
        let step = Rc::new(Step::new(scene, &items[done..], None));
        (done, gathered) = (done + step.statements.len(), gatherer.add(&gathered, &step)?);
    }
    Ok(gathered)
}

impl ExchangeLoop<'_> {
    fn messages<'e>(&self, scene: &'e Scene) -> impl Iterator<Item = &'e SectionEvent> {
        scene.events(ROOT, self.statement).iter().filter(|it| it.actions().any(Actions::SEND | Actions::RECEIVE))
    }

    /// Such a loop is more likely a pipeline, one over time or a benchmark than one over neighbours.
    fn has_fixed_peers(&self, scene: &Scene) -> bool {
        let calls = self.messages(scene).filter_map(SectionEvent::mpi);
        let peers = calls.flat_map(|call| [Role::Source, Role::Destination].map(|role| call.argument(role)));
        peers.flatten().all(|peer| scene.is_invariant(peer, self.turn))
    }

    /// Whether a message's size can be worked out before the loop, also if that never turns.
    fn has_fixed_size(&self, scene: &Scene, side: &MessageSide) -> bool {
        let program = scene.program;
        let may_fail = |node: DataNode| match node {
            DataNode::Expr(expr) => match program[expr].kind {
                ExprKind::Binary(BinaryOp::Divide | BinaryOp::Remainder, _, divisor) => {
                    !matches!(program[divisor].kind, ExprKind::Int { value: 1.., .. })
                }
                _ => false,
            },
            DataNode::Place(place) => matches!(program[place].kind, PlaceKind::Deref(_) | PlaceKind::Element { .. }),
        };
        let (count, before) = (program[side.count].span, program[self.statement].span);
        scene.context.flow.paths().is_invariant(side.count, self.statement)
            && !program.nodes(side.count).any(may_fail)
            && scene.means_the_same(&side.count_text, program.variables_in(side.count), count, before)
    }
}

fn pays(scene: &Scene, repeated: ExchangeLoop, gathered: &Gathered) -> Result<(), Obstacle> {
    let calls = || repeated.messages(scene).filter_map(SectionEvent::mpi);
    let is_held_up = calls().any(|call| call.actions.any(Actions::SEND) || call.may_receive_much());
    let has_work = gathered.ahead.iter().any(|it| scene.is_work(&scene.timeline.events[it.events.clone()]));
    let reason = if gathered.window.slots_before(usize::MAX) == 0 || !is_held_up {
        "the turns of the loop do not hold each other up"
    } else if has_work && calls().any(|call| call.may_send_much()) && repeated.has_fixed_peers(scene) {
        "the loop feeds a pipeline, whose large messages would stop moving while it computes"
    } else {
        return Ok(());
    };
    Err(Obstacle::new(Rule::NoGain, reason, None))
}

fn pending_buffers(scene: &Scene, gathered: &Gathered) -> Vec<PendingBuffer> {
    let members = gathered.window.members.iter().map(|it| (it.call.event, &it.call.text.arguments, it.posts_send));
    let own = gathered.window.taken.iter().flat_map(|it| &it.posts).map(|it| (it.event, &it.arguments, true));
    let mut buffers = Vec::new();
    for (event, arguments, posts_send) in members.chain(own) {
        for is_sent in [false, true].into_iter().filter(|&is_sent| posts_send || !is_sent) {
            let role = if is_sent { Role::SendBuffer } else { Role::ReceiveBuffer };
            let (held, arguments) = (scene.held_by(&scene.timeline.events[event], role), arguments.clone());
            buffers.extend((!held.is_empty()).then_some(PendingBuffer { event, is_sent, arguments, held }));
        }
    }
    buffers
}

impl<'s> Turns<'s> {
    fn new(scene: &Scene, repeated: ExchangeLoop<'s>, gathered: Gathered) -> Result<Turns<'s>, Obstacle> {
        let names = scene.names_before(repeated.statement);
        let is_testable = |symbol: SectionSymbol| names.has(symbol);
        let (mut later, buffers) =
            (LaterTurn::new(scene, repeated, &gathered, &is_testable), pending_buffers(scene, &gathered));
        let shared: Vec<_> = buffers.iter().filter_map(|it| Some((it, later.leaves_alone(&it.held).err()?))).collect();
        let (mut staged, mut ordered) = (Vec::new(), Vec::new());
        for (buffer, obstacle) in shared {
            let side =
                MessageSide::new(scene, buffer.event, &buffer.arguments, buffer.is_sent).or(Err(obstacle.clone()))?;
            let moves = |held: &HeldMemory| {
                held.access.section.address.as_ref().is_some_and(|it| !scene.is_invariant(it, repeated.turn))
            };
            if repeated.has_fixed_size(scene, &side) && !repeated.has_fixed_peers(scene) {
                later.stage(buffer);
                staged.push(side);
            } else if buffer.held.iter().all(moves) && is_sure_to_run(scene, &gathered, buffer.event) {
                later.keep_apart(buffer);
                ordered.push(side);
            } else {
                return Err(obstacle);
            }
        }
        let has_tail = !staged.is_empty() || !gathered.deferred.is_empty();
        let second_loop = has_tail.then(|| Replay::after_wait(scene, repeated, &gathered, &staged)).transpose()?;
        let survey =
            (!ordered.is_empty()).then(|| Replay::before_loop(scene, repeated, &gathered, &ordered)).transpose()?;
        let tests = later.check(&gathered, &buffers, second_loop.as_ref().map_or(&[], |it| &it.variables))?;
        let tests = simplified(&scene.timeline.symbols, &tests);
        let untestable = || Obstacle::new(Rule::BufferInUse, "two turns may use the same memory", None);
        let condition = (!tests.is_empty()).then(|| names.condition(&tests).ok_or_else(untestable)).transpose()?;
        Ok(Turns { repeated, gathered, staged, ordered, survey, second_loop, condition })
    }
}

/// Whether a call runs whenever its step does.
fn is_sure_to_run(scene: &Scene, gathered: &Gathered, call: usize) -> bool {
    let (paths, step) = (scene.context.flow.paths(), gathered.ahead.iter().find(|it| it.events.contains(&call)));
    let mut regions = step.into_iter().flat_map(|it| &it.statements).flat_map(|&it| scene.program.regions_in(it));
    step.is_some() && regions.all(|it| paths.is_straight(it) || scene.timeline.events_of(ROOT, it).start > call)
}
