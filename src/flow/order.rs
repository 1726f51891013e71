//! Whether anything in the program can tell in which order ranks get ahead of each other.
//!
//! Without such a witness each rank is a function of the messages on its channels, so no change of timing changes
//! a result, as long as each channel keeps its order.

use super::Flow;
use super::library::{Callee, constant, literal, mpi_callee};
use crate::ir::*;
use crate::mpi::{self, Completion, Kind, Quantity, Role, SendMode};

#[derive(Clone, Debug)]
pub struct Witness {
    pub span: Span,
    /// As in "a wildcard receive".
    pub what: String,
}

/// A call that names a file.
struct FileUse<'a> {
    call: InstructionId,
    writes: bool,
    name: FileName<'a>,
    /// The one rank that makes the call.
    rank: Option<i128>,
}

#[derive(PartialEq)]
enum FileName<'a> {
    Literal(&'a [u8]),
    /// Printed from the rank's number, by a format with this text before its first conversion.
    Ranked(&'a [u8]),
    Unknown,
}

impl FileUse<'_> {
    fn may_share_with(&self, other: &FileUse) -> bool {
        let differ = match (&self.name, &other.name) {
            (FileName::Literal(one), FileName::Literal(another)) => one != another,
            (FileName::Ranked(_), FileName::Ranked(_)) => true,
            (FileName::Literal(name), FileName::Ranked(prefix))
            | (FileName::Ranked(prefix), FileName::Literal(name)) => !name.starts_with(prefix),
            _ => false,
        };
        (self.writes || other.writes) && !differ && (self.rank.is_none() || self.rank != other.rank)
    }
}

impl<'a> Flow<'a> {
    pub fn order_witness(&self) -> Option<&Witness> {
        let find = || {
            self.missing_code()
                .or_else(|| self.witness_call())
                .or_else(|| self.wildcard())
                .or_else(|| self.shared_file())
        };
        self.witness.get_or_init(find).as_ref()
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
                Callee::Unlisted if ["mmap", "shmat", "popen", "fork", "socket"].contains(&&*self.program[function].name) => "a channel outside MPI",
                _ => return None,
            };
            Some(Witness { span: self.program[id].span, what: what.into() })
        })
    }

    pub fn takes_communicator(&self, function: FunctionId) -> bool {
        self.callers(function).iter().filter_map(|&id| self.program[id].call()).flat_map(|call| &call.arguments).any(|&argument| {
            let named = matches!(&self.program[self.program.unconverted(argument)].kind, ExprKind::Int { name: Some(name), .. } if name.starts_with("MPI_COMM_"));
            named || self.program.types.c_declaration(self.program[argument].ty, "").is_some_and(|ty| ty.to_lowercase().contains("comm"))
        })
    }

    /// A test whose flag decides only whether to test again, and whose status nobody reads.
    fn only_drives_progress(&self, call: &Call, known: &mpi::Call) -> bool {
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
            let Node::Expr(expr) = node else { return None };
            matches!(&program[expr].kind, ExprKind::Int { name: Some(name), .. } if &**name == "MPI_ANY_SOURCE")
                .then(|| Witness { span: program[expr].span, what: "a wildcard receive".into() })
        })
    }

    fn shared_file(&self) -> Option<Witness> {
        let uses: Vec<FileUse> =
            self.library_calls().iter().filter_map(|&(call, function)| self.file_use(call, function)).collect();
        let shared = uses.iter().find(|one| one.writes && uses.iter().any(|other| one.may_share_with(other)))?;
        Some(Witness { span: self.program[shared.call].span, what: "a file that several ranks may use".into() })
    }

    fn file_use(&self, id: InstructionId, function: FunctionId) -> Option<FileUse<'a>> {
        let (program, call) = (self.program, self.program[id].call()?);
        let Callee::Libc(_) = Callee::of(program, function) else { return None };
        let second = call.arguments.get(1).copied();
        let called = mpi::libc_name(&program[function].name);
        let writes = match called {
            "fopen" | "freopen" => !matches!(literal(program, second?), Some(b"r" | b"rb" | b"rt")),
            "open" => constant(program, second?) != Some(0),
            "access" | "stat" | "lstat" => false,
            "remove" | "unlink" | "rmdir" | "mkdir" | "creat" | "truncate" | "rename" | "system" => true,
            _ => return None,
        };
        let name = if matches!(called, "rename" | "system") {
            FileName::Unknown
        } else {
            self.file_name(*call.arguments.first()?)
        };
        let rank = self.only_rank(id, 6);
        (name != FileName::Literal(b"/dev/null")).then_some(FileUse { call: id, writes, name, rank })
    }

    fn file_name(&self, name: ExprId) -> FileName<'a> {
        let program = self.program;
        if let Some(text) = literal(program, name) {
            return FileName::Literal(text);
        }
        let memory = self.points_to(name);
        let prefix = |writer: InstructionId| {
            let call = program[writer].call()?;
            let Callee::Libc(known) = Callee::of(program, program.direct_callee(call)?) else { return None };
            let format = literal(program, *call.arguments.get(known.format?)?)?;
            let has_rank =
                call.arguments[known.format?..].iter().any(|&value| self.is_world_query(value, "MPI_Comm_rank"));
            format.split(|&byte| byte == b'%').next().filter(|_| has_rank)
        };
        let is_buffer =
            |&(object, _): &(u32, u64)| self.is_blank_heap(object) || self.automatic_variable(object).is_some();
        let writers = self
            .writers(&memory)
            .into_iter()
            .filter(|&it| !matches!(program[it].kind, InstructionKind::Declare { .. }));
        match writers.map(prefix).collect::<Option<Vec<_>>>().as_deref() {
            Some([only]) if memory.entries().iter().all(is_buffer) => FileName::Ranked(only),
            Some([_, _, ..]) if memory.entries().iter().all(is_buffer) => FileName::Ranked(b""),
            _ => FileName::Unknown,
        }
    }

    /// The one world rank that can run an instruction, going by the tests around it and around its callers.
    fn only_rank(&self, id: InstructionId, depth: u32) -> Option<i128> {
        let (program, parents) = (self.program, self.parents());
        let block = parents.block(id)?;
        let guarded = parents.ancestors(block).find_map(|region| match program[parents.parent(region)?].kind {
            RegionKind::If { condition, then, .. } => self.rank_where(condition, region == then),
            _ => None,
        });
        guarded.or_else(|| {
            let depth = depth.checked_sub(1)?;
            let mut ranks =
                self.all_callers(parents.function(block))?.iter().map(|&caller| self.only_rank(caller, depth));
            let first = ranks.next()??;
            ranks.all(|other| other == Some(first)).then_some(first)
        })
    }

    fn rank_where(&self, condition: ExprId, holds: bool) -> Option<i128> {
        let equal = |value, other| match self.constant(other)? {
            rank if self.is_world_query(value, "MPI_Comm_rank") => Some(rank),
            1 if self.is_world_query(value, "MPI_Comm_size") => Some(0),
            _ => None,
        };
        match (&self.program[condition].kind, holds) {
            (&ExprKind::Unary(UnaryOp::Not, operand), _) => self.rank_where(operand, !holds),
            (&ExprKind::Binary(BinaryOp::And, left, right), true)
            | (&ExprKind::Binary(BinaryOp::Or, left, right), false) => {
                self.rank_where(left, holds).or_else(|| self.rank_where(right, holds))
            }
            (&ExprKind::Binary(BinaryOp::Equal, left, right), true)
            | (&ExprKind::Binary(BinaryOp::NotEqual, left, right), false) => {
                equal(left, right).or_else(|| equal(right, left))
            }
            (_, false) => self.is_world_query(condition, "MPI_Comm_rank").then_some(0),
            _ => None,
        }
    }
}
