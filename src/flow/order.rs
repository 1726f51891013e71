//! Whether anything in the program can tell in which order ranks get ahead of each other.
//!
//! Without such a witness each rank is a function of the messages on its channels, so no change of timing changes
//! a result, as long as each channel keeps its order.

use super::epochs::EpochRange;
use super::library::{Callee, mpi_callee};
use super::sections::{MpiCall, Poly, ROOT, SectionEvent};
use super::{Flow, Footprint};
use crate::ir::*;
use crate::mpi::{self, Completion, Kind, Quantity, Role, SendMode, Tie};

#[derive(Clone, Debug)]
pub struct Witness {
    pub span: Span,
    /// As in "a wildcard receive".
    pub what: String,
}

/// What a rank learns from the end of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    /// A standard send may end before anyone has received it.
    #[default]
    Nothing,
    Data,
    /// Only that another rank has got somewhere. The message exists to order something, such as printing.
    Signal,
}

impl<'a> Flow<'a> {
    /// What could tell that a call no longer orders the ranks as it did. `None` stands for any call.
    pub fn order_witness(&self, call: Option<InstructionId>) -> Option<Witness> {
        let threads = || Some(Witness { span: self.talking_threads()?, what: "threads that communicate".into() });
        let find = || self.missing_code().or_else(|| self.witness_call()).or_else(|| self.wildcard()).or_else(threads);
        self.known.witness.get_or_init(find).clone().or_else(|| self.shared_file(call))
    }

    /// Of an MPI call that communicates.
    pub fn news(&self, id: InstructionId) -> News {
        *self.known.news.borrow_mut().entry(id).or_insert_with(|| self.find_news(id, None).unwrap_or(News::Signal))
    }

    /// The same for one caller of a helper, which may pass it data in one place and a token in another.
    pub fn news_at(&self, event: &SectionEvent) -> News {
        let (Some(id), Some(call)) = (event.instruction, event.mpi()) else { return News::Signal };
        if event.frame == ROOT || self.news(id) != News::Data {
            return self.news(id);
        }
        let mut data = Footprint::default();
        call.through(Role::ReceiveBuffer)
            .for_each(|it| data.union_with(&Footprint::new(&it.section.objects, it.section.part)));
        let is_empty = call.argument(Role::ReceiveCount).and_then(Poly::as_constant) == Some(0);
        self.find_news(id, Some(data)).filter(|_| !is_empty).unwrap_or(News::Signal)
    }

    /// The same where data that is never read counts as a signal only if there is something for it to order.
    pub fn telling_news_at(&self, event: &SectionEvent) -> News {
        let is_idle = |(id, call): (InstructionId, &MpiCall)| {
            matches!(call.known.kind, Kind::Receive(_) | Kind::Sendrecv { .. })
                && call.argument(Role::ReceiveCount).and_then(Poly::as_constant) != Some(0)
                && !self.may_order_output(id)
        };
        match self.news_at(event) {
            News::Signal if event.instruction.zip(event.mpi()).is_some_and(is_idle) => News::Data,
            news => news,
        }
    }

    /// Whether a rank may do input or output after it has communicated, with no barrier between that and a call.
    fn may_order_output(&self, call: InstructionId) -> bool {
        let awaiting = self.known.awaiting_output.get_or_init(|| {
            let moment = |&(id, function): &(InstructionId, FunctionId)| match Callee::of(self.program, function) {
                Callee::Unlisted | Callee::Missing => Some(EpochRange::ANY),
                Callee::Libc(known) if known.input || known.output => Some(self.moment(id)),
                _ => None,
            };
            self.library_calls().iter().filter_map(moment).filter(|it| it.before.talks).collect()
        });
        let moment = self.moment(call);
        awaiting.iter().any(|it| it.may_share_epoch(moment))
    }

    fn find_news(&self, id: InstructionId, data: Option<Footprint>) -> Option<News> {
        let (program, paths, call) = (self.program, self.paths(), self.program[id].call()?);
        let known = mpi_callee(program, call)?;
        if matches!(known.kind, Kind::Send(SendMode::Standard, _)) {
            return Some(News::Nothing);
        }
        let argument = |role| call.arguments.get(known.position(role)?).copied();
        let buffer = argument(Role::ReceiveBuffer)?;
        let is_empty = argument(Role::ReceiveCount).and_then(|count| self.constant(count)) == Some(0);
        let data = data.or_else(|| Some(self.buffer(id, known.position(Role::ReceiveBuffer)?)))?;
        // A token is sent from the variable into which it is received.
        let sends = |region: RegionId| {
            let mut calls = program[region].instructions().iter().filter_map(|&it| program[it].call());
            calls.any(|call| {
                mpi_callee(program, call).is_some_and(|it| matches!(it.kind, Kind::Send(..) | Kind::Sendrecv { .. }))
            })
        };
        let variable = paths.addressed(buffer).and_then(|place| program.root_variable(place));
        let is_read = || paths.read_after(CfgNode::Instruction(id), &data, variable, &sends).is_some();
        (!is_empty && is_read()).then_some(News::Data)
    }

    fn missing_code(&self) -> Option<Witness> {
        match self.pointers().missing_call {
            Some((call, function)) => {
                let what = format!("`{}`, whose source is not at hand,", self.program[function].name);
                Some(Witness { span: self.program[call].span, what })
            }
            None if self.program.main.is_none() => {
                let (function, _) = self.reachable_definitions().next()?;
                Some(Witness {
                    span: self.program[function].span,
                    what: "the rest of the program, which is not at hand,".into(),
                })
            }
            None => None,
        }
    }

    fn witness_call(&self) -> Option<Witness> {
        self.library_calls().iter().find_map(|&(id, function)| {
            let call = self.program[id].call()?;
            let what = match Callee::of(self.program, function) {
                Callee::Mpi(known) => match known.kind {
                    Kind::Send(SendMode::Ready, _) => "a ready send",
                    Kind::Send(SendMode::Buffered, _) => "a buffered send, which fails when its buffer is full,",
                    Kind::Probe { completion: Completion::Immediate, .. } => "a nonblocking probe",
                    Kind::Test(_) if self.only_drives_progress(call, known) => return None,
                    Kind::Test(_) => "a test",
                    Kind::Wait(Quantity::Any | Quantity::Some) => "a wait for whichever request ends first",
                    Kind::Request | Kind::Partitioned => "a request that is freed, cancelled or inspected",
                    Kind::OneSided(..) | Kind::Window | Kind::WindowSync => "one-sided access",
                    Kind::File => "a shared file",
                    Kind::Process => "another job",
                    _ if known.communicator_hints().is_some() && self.habits().allows_overtaking => {
                        "a hint that lets messages overtake each other"
                    }
                    _ => {
                        // Whatever its name, a negative source other than `MPI_PROC_NULL` is a wildcard somewhere.
                        let source = self.program.unconverted(*call.arguments.get(known.position(Role::Source)?)?);
                        let is_wild = matches!(&self.program[source].kind, ExprKind::Int { value: ..0, name } if name.as_deref() != Some("MPI_PROC_NULL"));
                        is_wild.then_some("a wildcard receive")?
                    }
                },
                Callee::Unlisted if self.takes_communicator(function) => "a library that communicates",
                Callee::Unlisted if self.may_open_channel(function) => "a channel outside MPI",
                _ => return None,
            };
            Some(Witness { span: self.program[id].span, what: what.into() })
        })
    }

    /// Whether a function of an unlisted library may leave behind a way to other processes, such as shared memory.
    pub(super) fn may_open_channel(&self, function: FunctionId) -> bool {
        let (types, function) = (&self.program.types, &self.program[function]);
        let is_raw = |ty| matches!(types[ty], Type::Pointer(target) if types[target] == Type::Void);
        let gives_memory = matches!(types[function.ty], Type::Function { result, .. } if is_raw(result));
        mpi::libc_tie(&function.name).map_or(gives_memory, |tie| tie == Tie::Lasting)
    }

    pub fn takes_communicator(&self, function: FunctionId) -> bool {
        self.callers(function).iter().filter_map(|&id| self.program[id].call()).flat_map(|call| &call.arguments).any(|&argument| {
            let named = matches!(&self.program[self.program.unconverted(argument)].kind, ExprKind::Int { name: Some(name), .. } if name.starts_with("MPI_COMM_"));
            named || self.program.types.c_declaration(self.program[argument].ty, "").is_some_and(|ty| ty.to_lowercase().contains("comm"))
        })
    }

    /// A test whose flag decides only whether to test again, and whose status nobody reads.
    fn only_drives_progress(&self, call: &Call, known: &mpi::MpiFunction) -> bool {
        let program = self.program;
        let argument = |position: Option<usize>| call.arguments.get(position?).copied();
        let (Some(flag), Some(status)) = (argument(known.named("flag")), argument(known.position(Role::Status))) else {
            return false;
        };
        let ExprKind::Address(flag_place) = program[program.unconverted(flag)].kind else { return false };
        let PlaceKind::Variable(variable) = program[flag_place].kind else { return false };
        let Storage::Automatic(function) = program[variable].storage else { return false };
        let Some(definition) = program[function].definition() else { return false };
        let is_test = |other: InstructionId| {
            program[other]
                .call()
                .and_then(|call| mpi_callee(program, call))
                .is_some_and(|it| matches!(it.kind, Kind::Test(_)))
        };
        let only_tests = |region: RegionId| {
            program
                .regions_in(region)
                .all(|it| matches!(program[it].kind, RegionKind::Block(_) | RegionKind::Sequence(_)))
                && program.instructions_in(region).all(is_test)
        };
        let is_innocent = |region: RegionId| match &program[region].kind {
            RegionKind::If { then: body, otherwise: None, .. }
            | RegionKind::Loop(Loop { body, head: None, step: None, .. })
                if only_tests(*body) =>
            {
                true
            }
            RegionKind::Block(instructions) => instructions.iter().all(|&other| {
                is_test(other)
                    || !program[other]
                        .inputs()
                        .into_iter()
                        .any(|input| program.variables_in(input).any(|it| it == variable))
            }),
            _ => !program[region].expr().is_some_and(|expr| program.variables_in(expr).any(|it| it == variable)),
        };
        let is_of_all = matches!(known.kind, Kind::Test(Quantity::One | Quantity::All));
        is_of_all && program.regions_in(definition.root).all(is_innocent) && !self.is_ever_read(&self.points_to(status))
    }

    /// Any use of `MPI_ANY_SOURCE` as a value.
    fn wildcard(&self) -> Option<Witness> {
        let program = self.program;
        let regions = self.reachable_definitions().flat_map(|(_, definition)| program.regions_in(definition.root));
        let returned =
            |region: RegionId| program[region].expr().filter(|_| matches!(program[region].kind, RegionKind::Return(_)));
        let inputs = |instructions: &'a [InstructionId]| instructions.iter().flat_map(|&it| program[it].inputs());
        let initial = program.variables.values().flat_map(|variable| match &variable.storage {
            Storage::Static { initializer } => inputs(initializer),
            _ => inputs(&[]),
        });
        let values = regions.flat_map(|region| inputs(program[region].instructions()).chain(returned(region)));
        values.chain(initial).flat_map(|value| program.nodes(value)).find_map(|node| {
            let DataNode::Expr(expr) = node else { return None };
            matches!(&program[expr].kind, ExprKind::Int { name: Some(name), .. } if &**name == "MPI_ANY_SOURCE")
                .then(|| Witness { span: program[expr].span, what: "a wildcard receive".into() })
        })
    }
}
