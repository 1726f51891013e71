//! Fewer collectives: neighbouring reductions or broadcasts become one, and so do a reduction and its broadcast.
//!
//! The new call stands where the last one stood. Each of the old ones must be exact and meet only itself, so that all
//! members make the same change, and the statements between must leave alone what the earlier ones use.

use std::cell::LazyCell;
use std::ops::Range;
use std::rc::Rc;

use super::scene::{
    Agenda, BlockingOperation, COPY_NAMES, CollectiveCall, EAGER_BYTES, FunctionEditor, MoveDirection, Rearrangement,
    Scene, communication_is_known,
};
use super::{Context, Obstacle, PassOutcome, Rule, Saving};
use crate::flow::sections::{Poly, ROOT};
use crate::flow::{Actions, News, Origin};
use crate::ir::*;
use crate::mpi::{self, CollectiveOp, Completion, ElementKind, Kind, Role};
use crate::source::{Edit, words};

/// So many statements may stand between two calls.
const MOST_BETWEEN: usize = 4;
const MOST_CALLS: usize = 16;

fn operation(known: &mpi::MpiFunction) -> Option<CollectiveOp> {
    use CollectiveOp::{Allreduce, Broadcast, Reduce};
    let Kind::Collective(op @ (Allreduce | Broadcast | Reduce), _, Completion::Blocking) = known.kind else {
        return None;
    };
    Some(op)
}

pub fn run(context: &Context) -> PassOutcome {
    let (flow, agenda) = (&context.flow, Agenda::new(context, |it| operation(it).is_some()));
    let all: Vec<CollectiveCall> = agenda.reachable().map(|(id, _)| CollectiveCall { flow, id }).collect();
    let block = |call: InstructionId| {
        let statement = flow.parents().statement(context.program, flow.parents().block(call)?)?;
        flow.parents()
            .ancestors(statement)
            .skip(1)
            .filter(|&it| context.program[it].statement == Some(Statement::Compound))
            .nth(usize::from(context.loaded.locate(context.program[statement].span).is_none()))
    };
    let blocks: Vec<Option<RegionId>> = all.iter().map(|it| block(it.id)).collect();
    let has_neighbour = |call: InstructionId| {
        let own = block(call);
        (blocks.iter().filter(|&&it| it == own).count() > 1).then_some(()).ok_or_else(alone)
    };
    let program_is_known = LazyCell::new(|| communication_is_known(flow));
    let mut outcome = agenda.plan_each(has_neighbour, |scene, index| {
        let fusion = Fusion { scene, editor: &scene.editor(ROOT)?, all: &all };
        let (first, second) =
            fusion.member(index).ok().and_then(|it| Some((it.clone(), fusion.next(&it)?))).ok_or_else(alone)?;
        (*program_is_known).clone()?;
        match (first.op, second.op) {
            (CollectiveOp::Reduce, CollectiveOp::Broadcast) => fusion.reduce_to_all(&first, &second),
            (one, other) if one == other => fusion.fuse(first, second),
            _ => Err(alone()),
        }
    });
    outcome.refusals.retain(|it| !matches!(it.obstacle.rule, Rule::NoPattern | Rule::NeverRuns));
    outcome
}

fn alone() -> Obstacle {
    Obstacle::new(Rule::NoPattern, "no collective of its kind follows", None)
}

#[derive(Clone)]
struct Member<'f> {
    call: Rc<BlockingOperation>,
    collective: CollectiveCall<'f>,
    op: CollectiveOp,
}

/// A member's part of the fused message.
struct Share {
    /// The bytes of the arguments that it is read from and written to.
    source: Range<usize>,
    target: Range<usize>,
    /// `None` for one element.
    count: Option<String>,
    bytes: i128,
    datatype: &'static str,
}

struct Fusion<'f> {
    scene: &'f Scene<'f>,
    editor: &'f FunctionEditor<'f>,
    all: &'f [CollectiveCall<'f>],
}

impl<'f> Fusion<'f> {
    fn member(&self, index: usize) -> Result<Member<'f>, Obstacle> {
        let (scene, call) = (self.scene, self.scene.operation(index)?);
        let op = operation(call.parts[0].blocking).filter(|_| call.frame == ROOT && scene.can_be_replaced(&call));
        let collective = CollectiveCall { flow: &scene.context.flow, id: call.instruction };
        Ok(Member { call, collective, op: op.ok_or_else(alone)? })
    }

    /// The collective that follows with only computation between.
    fn next(&self, member: &Member) -> Option<Member<'f>> {
        let (scene, events) = (self.scene, &self.scene.timeline.events);
        for &item in self.editor.items_after(member.call.statement).iter().take(MOST_BETWEEN + 1) {
            let mut own = scene.timeline.events_of(ROOT, item);
            if let Some(index) = own.find(|&it| events[it].actions().without(Actions::LOOP) != Actions::NONE) {
                return self.member(index).ok().filter(|next| next.call.statement == item);
            }
            scene.context.flow.paths().escapes(item).next().is_none().then_some(())?;
        }
        None
    }

    fn value(&self, member: &Member, role: Role) -> Option<&'f Poly> {
        self.scene.timeline.events[member.call.event].mpi()?.argument(role)
    }

    fn bytes(&self, member: &Member, role: Role) -> Option<Range<usize>> {
        Some(member.call.text.arguments[member.call.parts[0].blocking.position(role)?].clone())
    }

    fn text(&self, member: &Member, role: Role) -> Option<String> {
        Some(self.editor.text(self.bytes(member, role)?))
    }

    /// Checks that two calls agree in some arguments, and that each can change.
    fn are_alike(&self, members: [&Member; 2], roles: &[Role]) -> Result<(), Obstacle> {
        let [one, other] = members;
        let agree = |&role: &Role| {
            self.value(one, role) == self.value(other, role)
                && (self.value(one, role).is_some() || self.bytes(one, role).is_none())
        };
        if !roles.iter().all(agree) {
            let reason = "the next collective may have another communicator, root, operation or buffer";
            return Err(Obstacle::new(Rule::DifferentLayout, reason, self.scene.program[other.call.instruction].span));
        }
        members.into_iter().try_for_each(|member| {
            if member.op != CollectiveOp::Broadcast {
                member.collective.is_exact()?;
            }
            member.collective.meets_only_itself(self.all)
        })
    }

    /// Checks that a call can be made where a later one stands, if that takes the events up to `end` with it.
    fn can_sink(&self, member: &Member, later: &Member, end: usize) -> Result<(), Obstacle> {
        let (scene, program, call) = (self.scene, self.scene.program, &member.call);
        let (events, place) = (&scene.timeline.events, program[later.call.statement].span);
        let held = scene
            .held_by_all(&events[scene.timeline.events_of(ROOT, call.statement).start..=call.event], Rule::BufferInUse);
        let start = scene.timeline.events_of(ROOT, call.statement).end;
        for event in events[start..end].iter().filter(|it| !it.is_failing) {
            scene.leaves_alone(event, &held)?;
            if event.mpi().is_none() {
                scene.lets_pass(event, MoveDirection::Later(News::Signal))?;
            }
        }
        scene.keeps_macros(ROOT, call.statement_bytes.start..later.call.statement_bytes.end, place)?;
        let variables = program[call.instruction].inputs().into_iter().flat_map(|it| program.variables_in(it));
        match scene.means_the_same(
            &self.editor.text(call.text.bytes.clone()),
            variables,
            program[call.instruction].span,
            place,
        ) {
            true => Ok(()),
            false => Err(Obstacle::new(Rule::BufferInUse, "a name in the call means something else here", place)),
        }
    }

    /// Whether a buffer is certain not to be `MPI_IN_PLACE`.
    fn is_memory(&self, buffer: ExprId) -> bool {
        let program = self.scene.program;
        let is_address = |value: ExprId| {
            matches!(program[program.unconverted(value)].kind, ExprKind::Address(_) | ExprKind::Offset { .. })
        };
        let is_memory = |origin: &Origin| match *origin {
            Origin::Computed(value) => is_address(value),
            Origin::Call(id) => {
                program[id].call().and_then(|it| crate::flow::libc_callee(program, it)).is_some_and(|it| it.allocates())
            }
            Origin::Zero => true,
        };
        is_address(buffer)
            || self.scene.context.flow.origins(program.unconverted(buffer)).is_some_and(|all| all.iter().all(is_memory))
    }

    fn reduce_to_all(&self, reduce: &Member, broadcast: &Member) -> Result<Rearrangement, Obstacle> {
        use Role::*;
        let (scene, editor, event) = (self.scene, self.editor, &self.scene.timeline.events[reduce.call.event]);
        self.are_alike([reduce, broadcast], &[Communicator, Root, ReceiveBuffer, ReceiveCount, ReceiveType])?;
        self.can_sink(reduce, broadcast, broadcast.call.event)?;
        // Only the root's two buffers had to differ.
        let [sent, received] = [SendBuffer, ReceiveBuffer].map(|role| scene.held_by(event, role));
        let are_apart = |one: &super::scene::HeldMemory| {
            received.iter().all(|other| {
                scene.separation(None).between(&one.access.section, &other.access.section, &|| event.facts()).is_some()
            })
        };
        if !reduce.collective.argument(SendBuffer).is_some_and(|it| self.is_memory(it)) || !sent.iter().all(are_apart) {
            return Err(Obstacle::new(Rule::BufferInUse, "some rank may send from the buffer of the result", None));
        }
        let arguments = [SendBuffer, ReceiveBuffer, ReceiveCount, ReceiveType, Op, Communicator]
            .map(|role| self.text(reduce, role).unwrap_or_default());
        let call = format!("MPI_Allreduce({})", arguments.join(", "));
        let edits = vec![
            editor.replace_statements(reduce.call.statement_bytes.clone(), &[], true),
            editor.replace_expression(broadcast.call.text.bytes.clone(), call),
        ];
        self.plan(
            "make one MPI_Allreduce of a reduction and its broadcast".into(),
            &[reduce.clone(), broadcast.clone()],
            edits,
            Vec::new(),
        )
    }

    fn plan(
        &self,
        title: String,
        members: &[Member],
        mut edits: Vec<Edit>,
        names: Vec<String>,
    ) -> Result<Rearrangement, Obstacle> {
        let (scene, last) = (self.scene, &members[members.len() - 1]);
        let variables: Vec<VariableId> = members.iter().flat_map(|it| scene.variables(it.call.statement)).collect();
        edits.extend(scene.retire(self.editor, &variables, &edits)?);
        let (sites, events) =
            (members.iter().map(|it| it.call.instruction).collect(), members[0].call.event..last.call.event + 1);
        let plan = Rearrangement::new(scene, title, sites, events, edits, &[], Vec::new());
        Ok(Rearrangement { names, ..plan }.saving(Saving::Collectives((members.len() - 1) as f64)))
    }

    /// A constant number of elements of a predefined datatype, in memory of that type.
    fn share(&self, member: &Member) -> Option<Share> {
        let (program, call) = (self.scene.program, member.collective);
        let literal = |role| match &program[program.unconverted(call.argument(role)?)].kind {
            ExprKind::Int { value, name } => Some((*value, name.as_deref())),
            _ => None,
        };
        let (datatype, element) = (mpi::handle_name(literal(Role::ReceiveType)?.0 as i64)?, call.element()?);
        let count = literal(Role::ReceiveCount)?.0;
        let is_in_place = member.op == CollectiveOp::Allreduce
            && literal(Role::SendBuffer).is_some_and(|it| it.1 == Some("MPI_IN_PLACE"));
        let source = if is_in_place { Role::ReceiveBuffer } else { Role::SendBuffer };
        let has_elements = |role: Role| {
            let buffer = call.argument(role)?;
            let Type::Pointer(item) = program.types[program[program.unconverted(buffer)].ty] else { return None };
            let fits = match (&program.types[item], element.kind) {
                (Type::Int { signed: true, .. }, ElementKind::Signed)
                | (Type::Int { signed: false, .. }, ElementKind::Unsigned)
                | (Type::Float { .. }, ElementKind::Float) => program.types.size(item) == Some(element.bytes.into()),
                _ => false,
            };
            let is_written = role == Role::ReceiveBuffer;
            let is_usable = if is_written {
                !call.flow.may_be_read_only(buffer) && call.flow.is_ever_read(&call.flow.points_to(buffer))
            } else {
                member.op == CollectiveOp::Broadcast || self.is_memory(buffer)
            };
            // A cast, which a macro may hide, would give the text another type than the memory has.
            let first = words::tokens(&self.editor.file.text, self.bytes(member, role)?).next()?;
            let (first, span) = (self.editor.text(first), program[buffer].span);
            let is_bare = first != "(" && !self.scene.context.loaded.is_macro(&first, span);
            (is_usable && (count > 1 || (fits && is_bare))).then_some(())
        };
        has_elements(source).and(has_elements(Role::ReceiveBuffer)).and(mpi::c_type(datatype)).filter(|_| count > 0)?;
        Some(Share {
            source: self.bytes(member, source)?,
            target: self.bytes(member, Role::ReceiveBuffer)?,
            count: self.bytes(member, Role::ReceiveCount).filter(|_| count > 1).map(|it| self.editor.operand(it)),
            bytes: count * i128::from(element.bytes),
            datatype,
        })
    }

    fn fuse(&self, first: Member<'f>, second: Member<'f>) -> Result<Rearrangement, Obstacle> {
        let unlike = |it: &Member| {
            let reason = "only a few elements of one predefined datatype are worth a copy into one message";
            Obstacle::new(Rule::DifferentLayout, reason, self.scene.program[it.call.instruction].span)
        };
        if !self.scene.context.flow.paths().may_repeat(first.call.statement) {
            return Err(alone());
        }
        let (mut shares, mut members) = (vec![self.share(&first).ok_or_else(|| unlike(&first))?], vec![first]);
        let mut next = Some(second);
        while let Some(member) = next.filter(|it| it.op == members[0].op && members.len() < MOST_CALLS) {
            let joins = || {
                self.are_alike([&members[0], &member], &[Role::Communicator, Role::Root, Role::Op])?;
                members.iter().try_for_each(|it| self.can_sink(it, &member, member.call.event + 1))?;
                let share = self.share(&member).ok_or_else(|| unlike(&member))?;
                let all: Vec<&Share> = shares.iter().chain([&share]).collect();
                let fits = all.iter().map(|it| it.bytes).sum::<i128>() <= EAGER_BYTES
                    && common_datatype(member.op, &all).is_some();
                fits.then_some(share).ok_or_else(|| unlike(&member))
            };
            match joins() {
                Ok(share) => shares.push(share),
                Err(obstacle) if members.len() == 1 => return Err(obstacle),
                Err(_) => break,
            }
            next = self.next(&member);
            members.push(member);
        }
        self.write(&members, &shares)
    }

    fn write(&self, members: &[Member], shares: &[Share]) -> Result<Rearrangement, Obstacle> {
        let (scene, editor, last) = (self.scene, self.editor, &members[members.len() - 1]);
        let place = scene.program[last.call.statement].span;
        let datatype = common_datatype(last.op, &shares.iter().collect::<Vec<_>>()).ok_or_else(alone)?;
        let element = mpi::c_type(datatype).ok_or_else(alone)?;
        let [values, results, member] =
            ["values", "results", "member"].map(|stem| editor.unused_name(stem, &scene.given_names));
        let results = if last.op == CollectiveOp::Broadcast { values.clone() } else { results };
        let (mut length, mut packing, mut unpacking) = (CountSum::default(), Vec::new(), Vec::new());
        for Share { source, target, count, datatype: own, .. } in shares {
            let at = length.to_string();
            let cast = mpi::c_type(own).filter(|&it| it != element).map(|it| format!("({it})")).unwrap_or_default();
            let bytes = count.as_ref().map(|count| format!("{count} * sizeof({element})"));
            packing.push(match &bytes {
                Some(bytes) => format!("memcpy(&{values}[{at}], {}, {bytes});", editor.text(source.clone())),
                None => format!("{values}[{at}] = {};", editor.pointee(source.clone())),
            });
            unpacking.push(match &bytes {
                Some(bytes) => format!("memcpy({}, &{results}[{at}], {bytes});", editor.text(target.clone())),
                None => format!("{} = {cast}{results}[{at}];", editor.pointee(target.clone())),
            });
            length.add(count.as_deref().unwrap_or("1"));
        }
        let arrays = if results == values { vec![&values] } else { vec![&values, &results] };
        let mut declarations = vec![format!(
            "{element} {};",
            arrays.iter().map(|it| format!("{it}[{length}]")).collect::<Vec<_>>().join(", ")
        )];
        let own_datatype = members
            .iter()
            .zip(shares)
            .find(|it| it.1.datatype == datatype)
            .and_then(|it| self.text(it.0, Role::ReceiveType));
        let shared = [Role::Op, Role::Root, Role::Communicator].into_iter().filter_map(|role| self.text(last, role));
        let arguments: Vec<String> =
            arrays.into_iter().cloned().chain([length.to_string()]).chain(own_datatype).chain(shared).collect();
        let name = &last.call.parts[0].blocking.name;
        packing.push(last.call.code.statement(&format!("{name}({})", arguments.join(", "))));
        if let Some(root) = self.bytes(last, Role::Root).filter(|_| last.op == CollectiveOp::Reduce) {
            declarations.push(format!("int {member};"));
            packing.push(format!(
                "MPI_Comm_rank({}, &{member});",
                self.text(last, Role::Communicator).unwrap_or_default()
            ));
            unpacking = vec![editor.nested(&format!("if ({member} == {})", editor.operand(root)), &unpacking)];
        }
        let lines = [declarations, packing, unpacking].concat();
        let lines = if scene.context.loaded.declares_first(place) { vec![editor.braced(&lines)] } else { lines };
        let earlier = members[..members.len() - 1]
            .iter()
            .map(|it| editor.replace_statements(it.call.statement_bytes.clone(), &[], true));
        let mut edits: Vec<Edit> =
            earlier.chain([editor.replace_statements(last.call.statement_bytes.clone(), &lines, true)]).collect();
        for member in members.iter().filter(|it| it.op != CollectiveOp::Allreduce) {
            edits.extend(self.initial_value(member)?.filter(|it| !edits.contains(it)));
        }
        let copies = shares.iter().any(|it| it.count.is_some());
        let shared_edits = scene.library_headers(if copies { COPY_NAMES } else { &[] }, &[place])?;
        let plan = self.plan(
            format!("fuse {} calls of {name} into one", members.len()),
            members,
            edits,
            vec![values, results, member],
        )?;
        Ok(Rearrangement { shared_edits, ..plan })
    }

    /// A variable that only the root, or only the call, gave a value gets one, since the compiler now sees that.
    fn initial_value(&self, member: &Member) -> Result<Option<Edit>, Obstacle> {
        let (scene, paths, file) = (self.scene, self.scene.context.flow.paths(), &self.editor.file);
        let variable =
            member.collective.argument(Role::ReceiveBuffer).and_then(|it| paths.as_variable(paths.addressed(it)?));
        let is_unset = |&it: &VariableId| {
            let reaching = paths
                .place_of(it)
                .and_then(|place| paths.reaching(place, CfgNode::Instruction(member.call.instruction), usize::MAX));
            !matches!(scene.program.types[scene.program[it].ty], Type::Array { .. } | Type::Record(_))
                && reaching.is_some_and(|it| it.may_be_unset)
        };
        let Some(span) = variable.filter(is_unset).map(|it| scene.program[it].span) else { return Ok(None) };
        let end = scene
            .context
            .loaded
            .locate(span)
            .filter(|it| it.invocation.is_none() && self.editor.is_here(it))
            .map(|it| it.bytes.end);
        let end = end.filter(|&end| matches!(file.text[file.next_token(end)], b',' | b';'));
        end.map(|end| Some(self.editor.replace(end..end, " = 0"))).ok_or_else(|| Obstacle::uneditable(span))
    }
}

/// A broadcast can carry an `int` in a wider type that holds all of its values.
fn common_datatype(op: CollectiveOp, shares: &[&Share]) -> Option<&'static str> {
    let carries = |wide: &'static str, share: &Share| {
        let widens =
            op == CollectiveOp::Broadcast && share.count.is_none() && matches!(wide, "MPI_LONG" | "MPI_DOUBLE");
        share.datatype == wide || (widens && share.datatype == "MPI_INT")
    };
    shares.iter().map(|it| it.datatype).find(|&wide| shares.iter().all(|it| carries(wide, it)))
}

/// A sum of counts, as C text.
#[derive(Default)]
struct CountSum {
    named: Vec<String>,
    number: u64,
}

impl CountSum {
    fn add(&mut self, count: &str) {
        match count.parse::<u64>().ok().filter(|_| !count.starts_with('0')) {
            Some(number) => self.number += number,
            None => self.named.push(count.to_owned()),
        }
    }
}

impl std::fmt::Display for CountSum {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let number = (self.number > 0 || self.named.is_empty()).then(|| self.number.to_string());
        write!(out, "{}", self.named.iter().cloned().chain(number).collect::<Vec<_>>().join(" + "))
    }
}
