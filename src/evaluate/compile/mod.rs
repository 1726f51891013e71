//! Turns a function of the IR into [`Code`].

mod assumption;
mod extended;
mod graph;
mod landing;
mod sharing;
mod team;
mod threads;
mod value;
mod wide;

use rustc_hash::FxHashMap;

pub use assumption::{ResolvedAssumption, resolve_assumptions};

use super::code::{
    Argument, CallOp, Code, CodeLoop, CodeOp, Concurrency, Destination, Formula, FurtherArgument, Pc, PeerCarrier,
    Slot, Survey,
};
use super::libc::rounds_to_integer;
use super::values::Shape;
use crate::ir::{
    self, BinaryOp, ExprKind, FunctionId, InstructionId, InstructionKind, LabelId, Program, RegionId, RegionKind, Span,
    Storage, VariableId,
};

/// A position that is not known yet. Jumps hold its number until the function is complete.
type JumpMark = Pc;

struct CodeCompiler<'a> {
    program: &'a Program,
    survey: &'a Survey,
    assumptions: &'a [ResolvedAssumption],
    function: Option<FunctionId>,
    code: Code,
    homes: FxHashMap<VariableId, Destination>,
    marks: Vec<Pc>,
    labels: FxHashMap<LabelId, JumpMark>,
    /// The loop that starts at each label that a later `goto` names.
    label_loops: FxHashMap<LabelId, Option<usize>>,
    exit: JumpMark,
    breaks: Vec<JumpMark>,
    continues: Vec<JumpMark>,
    threads: threads::Threads,
    /// The list of instructions that is being compiled.
    statement: Option<RegionId>,
    landings: Vec<landing::Landing>,
    /// Whether a `setjmp` is not among those.
    has_stray_landing: bool,
}

pub fn function(
    program: &Program,
    survey: &Survey,
    assumptions: &[ResolvedAssumption],
    function: FunctionId,
    threading: Concurrency,
) -> Code {
    let mut compiler = CodeCompiler::new(program, survey, assumptions, Some(function));
    if let (Some(definition), &ir::Type::Function { result, variadic, .. }) =
        (program[function].definition(), &program.types[program[function].ty])
    {
        compiler.code.parameters = definition.parameters.iter().map(|&parameter| compiler.home(parameter)).collect();
        if program.types[result] != ir::Type::Void {
            let home = compiler.new_home(result, false);
            compiler.note_peer_slot(&home, PeerCarrier::Result(function));
            compiler.code.result = Some(home);
        }
        compiler.code.further = variadic.then(|| compiler.new_slot());
        let mut seen = Vec::new();
        for region in program.regions_in(definition.root) {
            match program[region].kind {
                RegionKind::Label(label) => seen.push(label),
                RegionKind::Goto(label) if seen.contains(&label) => _ = compiler.label_loops.insert(label, None),
                _ => {}
            }
        }
        if survey.has_directives {
            compiler.start_threads(threading, definition.root, &definition.parameters);
        }
        compiler.region(definition.root);
    }
    compiler.finish()
}

/// What runs before any function: the initialisers of static variables.
pub fn initialisers(program: &Program, survey: &Survey) -> Code {
    let mut compiler = CodeCompiler::new(program, survey, &[], None);
    for &variable in &survey.statics {
        if let Storage::Static { initializer } = &program[variable].storage {
            initializer.iter().for_each(|&instruction| compiler.instruction(instruction));
        }
    }
    compiler.code.ops.push(CodeOp::Exit);
    compiler.code
}

impl<'a> CodeCompiler<'a> {
    fn new(
        program: &'a Program,
        survey: &'a Survey,
        assumptions: &'a [ResolvedAssumption],
        function: Option<FunctionId>,
    ) -> Self {
        CodeCompiler {
            program,
            survey,
            assumptions,
            function,
            code: Code::default(),
            homes: FxHashMap::default(),
            marks: vec![0],
            labels: FxHashMap::default(),
            label_loops: FxHashMap::default(),
            exit: 0,
            breaks: Vec::new(),
            continues: Vec::new(),
            threads: Default::default(),
            statement: None,
            landings: Vec::new(),
            has_stray_landing: false,
        }
    }

    fn finish(mut self) -> Code {
        self.place(self.exit);
        self.emit(CodeOp::Exit);
        if self.has_stray_landing {
            self.code.followed_jumps.clear();
        }
        let resolve = |mark: &mut JumpMark| *mark = self.marks[*mark as usize];
        for op in &mut self.code.ops {
            match op {
                CodeOp::Jump(target) => resolve(target),
                CodeOp::Branch { arms, .. } => arms.iter_mut().for_each(resolve),
                CodeOp::Switch { cases, default, .. } => {
                    cases.iter_mut().map(|it| &mut it.1).chain([default]).for_each(resolve)
                }
                _ => {}
            }
        }
        graph::analyse(&mut self.code, self.program, self.survey, self.function == self.program.main);
        self.code
    }

    fn here(&self) -> Pc {
        self.code.ops.len() as Pc
    }

    fn emit(&mut self, op: CodeOp) {
        self.code.ops.push(op);
    }

    fn new_mark(&mut self) -> JumpMark {
        self.marks.push(0);
        self.marks.len() as JumpMark - 1
    }

    fn place(&mut self, mark: JumpMark) {
        self.marks[mark as usize] = self.here();
    }

    fn label(&mut self, label: LabelId) -> JumpMark {
        let mark = self.labels.get(&label).copied().unwrap_or_else(|| self.new_mark());
        *self.labels.entry(label).or_insert(mark)
    }

    fn new_slot(&mut self) -> Slot {
        self.code.slots += 1;
        self.code.slots - 1
    }

    fn assign(&mut self, to: Destination, value: Formula, span: Span) {
        self.emit(CodeOp::Assign { to, value, named: None, span });
    }

    fn clobber(&mut self, roots: Vec<Formula>, what: &'static str, span: Span) {
        self.emit(CodeOp::Clobber { roots, functions: Vec::new(), what, span });
    }

    /// Goes on if the condition holds, and jumps otherwise.
    fn require(&mut self, condition: Formula, otherwise: JumpMark, span: Span) {
        let then = self.new_mark();
        self.emit(CodeOp::Branch { condition, arms: [then, otherwise], span });
        self.place(then);
    }

    fn region(&mut self, id: RegionId) {
        self.threaded_region(id);
        self.assume_values(id);
    }

    fn plain_region(&mut self, id: RegionId) {
        let region = &self.program[id];
        match &region.kind {
            RegionKind::Block(instructions) => {
                self.statement = Some(id);
                instructions.iter().for_each(|&it| self.threaded_instruction(it))
            }
            RegionKind::Sequence(children) => children.iter().for_each(|&child| self.region(child)),
            &RegionKind::If { condition, then, otherwise } => {
                let (other, test) = (self.new_mark(), self.condition(condition));
                self.require(test, other, self.program[condition].span);
                self.region(then);
                let end = otherwise.map(|_| self.new_mark());
                self.code.ops.extend(end.map(CodeOp::Jump));
                self.place(other);
                otherwise.into_iter().for_each(|otherwise| self.region(otherwise));
                end.into_iter().for_each(|end| self.place(end));
            }
            RegionKind::Loop(it) => self.source_loop(id, it),
            RegionKind::Switch { value, cases, default, body } => {
                let end = self.new_mark();
                let cases = cases.iter().map(|case| (case.values.clone(), self.label(case.label))).collect();
                let default = default.map_or(end, |label| self.label(label));
                let signed = self.shape(self.program[*value].ty).is_some_and(Shape::is_signed);
                let (span, value) = (self.program[*value].span, self.scalar(*value));
                self.emit(CodeOp::Switch { value, signed, cases, default, span });
                self.breaks.push(end);
                self.region(*body);
                self.breaks.pop();
                self.place(end);
            }
            &RegionKind::Label(label) => {
                let mark = self.label(label);
                self.place(mark);
                if self.label_loops.contains_key(&label) {
                    let (index, header) = self.open_loop(id, None);
                    self.label_loops.insert(label, Some(index));
                    self.labels.insert(label, header);
                }
            }
            &RegionKind::Goto(label) => {
                let mark = self.label(label);
                self.emit(CodeOp::Jump(mark));
                if let Some(&Some(index)) = self.label_loops.get(&label) {
                    self.code.loops[index].range.end = self.here();
                }
            }
            RegionKind::Break => self.emit(CodeOp::Jump(self.breaks.last().copied().unwrap_or(self.exit))),
            RegionKind::Continue => self.emit(CodeOp::Jump(self.continues.last().copied().unwrap_or(self.exit))),
            &RegionKind::Return(value) => self.leave(value, region.span),
        }
    }

    fn leave(&mut self, value: Option<ir::ExprId>, span: Span) {
        if let (Some(value), Some(result)) = (value, self.code.result.clone()) {
            let value = self.value(value);
            let is_failure = matches!(value, Formula::Constant(status) if status.bits as u8 != 0);
            if is_failure && self.function == self.program.main {
                return self.emit(CodeOp::Fail(span));
            }
            self.assign(result, value, span);
        }
        self.emit(CodeOp::Jump(self.exit));
    }

    /// Gives the loop's index and the mark of its header.
    fn open_loop(&mut self, region: RegionId, assumed: Option<(i64, Slot)>) -> (usize, JumpMark) {
        let (index, header) = (self.code.loops.len(), self.new_mark());
        self.emit(CodeOp::Enter(index));
        self.place(header);
        self.code.loops.push(CodeLoop {
            region,
            span: self.program[region].span,
            range: self.here()..self.here() + 1,
            meeting: None,
            talks: false,
            computes: false,
            builds_field: false,
            has_one_exit: false,
            goes_round: Vec::new(),
            live: Vec::new(),
            live_after: Vec::new(),
            assigned: Vec::new(),
            counter: None,
            index: None,
            assumed,
        });
        self.emit(CodeOp::Header(index));
        (index, header)
    }

    fn close_loop(&mut self, (index, header): (usize, JumpMark), end: JumpMark) {
        self.emit(CodeOp::Jump(header));
        self.code.loops[index].range.end = self.here();
        self.place(end);
    }

    fn source_loop(&mut self, id: RegionId, it: &ir::Loop) {
        let span = self.program[id].span;
        let (next, end) = (self.new_mark(), self.new_mark());
        let condition = it.condition.map(|condition| (self.condition(condition), self.program[condition].span));
        // `do ... while (0)` is how macros make a block.
        let is_block = it.body_first && matches!(condition, Some((Formula::Constant(test), _)) if test.bits == 0);
        let assumed = self.assumed_trips(id).map(|trips| (trips, self.new_slot()));
        if let Some((_, turns)) = assumed {
            self.assign(Destination::Slot(turns, Shape::LONG), Formula::int(0), span);
        }
        let opened = (!is_block).then(|| self.open_loop(id, assumed));
        let test = |this: &mut Self| {
            it.head.into_iter().for_each(|head| this.region(head));
            let condition = condition.clone().filter(|it| !matches!(it.0, Formula::Constant(test) if test.bits != 0));
            condition.into_iter().for_each(|(condition, span)| this.require(condition, end, span));
        };
        if !it.body_first {
            test(self);
        }
        if let Some((trips, turns)) = assumed {
            let with = |op, number| Formula::binary(op, Shape::LONG, Formula::Slot(turns), Formula::int(number));
            self.require(with(BinaryOp::Less, trips), end, span);
            self.assign(Destination::Slot(turns, Shape::LONG), with(BinaryOp::Add, 1), span);
        }
        self.breaks.push(end);
        self.continues.push(next);
        self.region(it.body);
        self.breaks.pop();
        self.continues.pop();
        self.place(next);
        it.step.into_iter().for_each(|step| self.region(step));
        if it.body_first {
            test(self);
        }
        match opened {
            Some(opened) => self.close_loop(opened, end),
            None => self.place(end),
        }
    }

    fn instruction(&mut self, id: InstructionId) {
        let span = self.program[id].span;
        match &self.program[id].kind {
            InstructionKind::Declare { bytes: None, .. } => {}
            &InstructionKind::Declare { variable, bytes: Some(bytes) } => {
                if let Destination::Aggregate(Formula::Slot(slot), _) = self.home(variable) {
                    let bytes = self.scalar(bytes);
                    self.emit(CodeOp::Allocate { slot, bytes });
                }
            }
            &InstructionKind::Assign { place, value } => {
                let size = self.program.types.size(self.program[value].ty);
                let value = self.value(value);
                self.assign_place(place, value, size, span);
            }
            &InstructionKind::Zero(place) => match self.destination(place) {
                Destination::Aggregate(address, _) => {
                    let bytes = self.size(self.program[place].ty);
                    self.emit(CodeOp::Zero { address, bytes });
                }
                scalar => self.assign(scalar, Formula::int(0), span),
            },
            InstructionKind::Call(call) => match self.extended_result(call, span).zip(call.result) {
                Some((value, result)) => {
                    self.call(id, &ir::Call { result: None, ..call.clone() });
                    self.assign_place(result, value, None, span);
                }
                None => self.call(id, call),
            },
            &InstructionKind::VaStart { list } => {
                let list = Destination::Scalar(self.scalar(list), Shape::Pointer);
                self.assign(list, self.code.further.map_or(Formula::int(0), Formula::Slot), span);
            }
            &InstructionKind::VaArg { result, list } => {
                let (list, ty) = (Destination::Scalar(self.scalar(list), Shape::Pointer), self.program[result].ty);
                let (next, bytes) =
                    (list.read().shifted(FurtherArgument::VALUE), self.program.types.size(ty).unwrap_or(8));
                let value = self.shape(ty).map_or(next.clone(), |shape| Formula::Load(Box::new(next.clone()), shape));
                self.assign_place(result, value, None, span);
                let after = list.read().shifted(FurtherArgument::bytes(bytes) as i64);
                self.assign(list, after, span);
            }
            InstructionKind::Asm { outputs, inputs, clobbers_memory } => {
                let operands: Vec<Formula> = inputs.iter().map(|&input| self.value(input)).collect();
                if *clobbers_memory {
                    self.clobber(operands.clone(), "this assembly may write to memory", span);
                }
                let value = Formula::Unmodelled { what: "assembly or an atomic operation", span, operands };
                outputs.iter().for_each(|&output| self.assign_place(output, value.clone(), None, span));
            }
        }
    }

    fn call(&mut self, instruction: InstructionId, call: &ir::Call) {
        let program = self.program;
        let rounds = program
            .direct_callee(call)
            .is_some_and(|it| matches!(program[it].body, ir::Body::External) && rounds_to_integer(&program[it].name));
        let argument = |this: &mut Self, &argument: &ir::ExprId| Argument {
            value: if rounds && this.shape(program[argument].ty).is_some() {
                this.last(argument)
            } else {
                this.value(argument)
            },
            shape: this.shape(program[argument].ty),
            bytes: program.types.size(program[argument].ty).unwrap_or(0),
        };
        let is_numeric = call.result.is_some_and(|result| self.is_numeric(program[result].ty));
        let call = CallOp {
            instruction,
            span: program[instruction].span,
            direct: match program[program.unconverted(call.callee)].kind {
                ExprKind::Function(function) => Some(function),
                _ => None,
            },
            callee: self.scalar(call.callee),
            arguments: call.arguments.iter().map(|it| argument(self, it)).collect(),
            result: call.result.map(|result| self.destination(result)),
            named: call.result.and_then(|result| self.named(result)),
            threading: self.threads.threading,
        };
        let call = std::rc::Rc::new(call);
        self.code.numeric_copies.extend(is_numeric.then_some(self.code.ops.len() as Pc));
        self.emit(CodeOp::Call(call.clone()));
        self.follow_jumps(&call);
    }
}
