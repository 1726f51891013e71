//! Compiles statements under the directives of OpenMP and OpenACC.
//!
//! An orderly team (see `team`) is run as one thread. Any other construct is run again and again, with each of its
//! writes optional, until that adds nothing. What it leaves known then holds for any number of threads in any order.

use rustc_hash::{FxHashMap, FxHashSet};

use super::CodeCompiler;
use super::sharing::{Sharing, addressed_in, assigned_in, combining_operator};
use super::team::{is_orderly, own_variables};
use crate::evaluate::code::{CodeOp, Concurrency, Destination, Formula, effects_of, holds_pointer};
use crate::evaluate::values::Shape;
use crate::ir::{
    Construct, FunctionId, InstructionId, InstructionKind, PlaceId, PragmaWords, RegionId, Span, Storage, VariableId,
};

const APART: &str = "a value that threads keep apart";
const RACING: &str = "the number and the order of threads";

/// What the compiler knows of the constructs around the present statement.
#[derive(Default)]
pub struct Threads {
    pub threading: Concurrency,
    /// The statement of the innermost team in this function, and the variables that its threads do not share.
    team: Option<(RegionId, FxHashSet<VariableId>)>,
    /// The variables that become unknown before these statements.
    starts: FxHashMap<RegionId, Vec<VariableId>>,
    /// For each such variable that holds pointers, one that leads to all that it has ever led to.
    shadows: FxHashMap<VariableId, Destination>,
    /// The variables of the function that several threads may use.
    contested: FxHashSet<VariableId>,
    /// The private copies that stand in for variables here, innermost last.
    pub copies: Vec<(VariableId, Destination)>,
}

impl CodeCompiler<'_> {
    pub(super) fn start_threads(&mut self, threading: Concurrency, root: RegionId, parameters: &[VariableId]) {
        self.threads = Threads { threading, contested: self.program.contested_in(root), ..Threads::default() };
        if threading != Concurrency::Alone {
            self.forget_thread_locals(root);
            for variable in assigned_in(self.program, root).filter(|it| parameters.contains(it)) {
                if self.threads.contested.contains(&variable) {
                    self.forget(variable, self.program[root].span);
                }
            }
        }
    }

    pub(super) fn threaded_region(&mut self, region: RegionId) {
        for variable in self.threads.starts.remove(&region).unwrap_or_default() {
            self.forget(variable, self.program[region].span);
        }
        self.directed(region, &self.program.active_directives(region));
    }

    fn directed(&mut self, region: RegionId, directives: &[PragmaWords]) {
        let (Some((directive, rest)), Some(function)) = (directives.split_first(), self.function) else {
            return self.plain_region(region);
        };
        let (program, construct) = (self.program, directive.construct());
        self.call_clauses(function, directive, program[region].span);
        let sharing = match construct {
            Construct::Inert | Construct::Signal | Construct::Section => return self.directed(region, rest),
            Construct::Transfer => {
                self.overwrite(region, directive);
                return self.directed(region, rest);
            }
            Construct::DeviceData => {
                self.directed(region, rest);
                return self.overwrite(region, directive);
            }
            _ if self.threads.threading != Concurrency::Alone => None,
            Construct::Update => return self.update(region, rest),
            Construct::Team(_) if !is_orderly(program, self.survey, region, directives) => None,
            Construct::Team(_) | Construct::Work(_) | Construct::Lanes => Sharing::of(program, region, directive),
            Construct::Racing | Construct::Remote => None,
        };
        match sharing {
            Some(sharing) => self.shared(region, directive, rest, sharing),
            None => self.racing(region, directive, rest),
        }
    }

    fn call_clauses(&mut self, function: FunctionId, directive: &PragmaWords, span: Span) {
        let functions = self.program.functions_called(directive);
        if !functions.is_empty() {
            let named = self.program.variables_called(function, &directive.calls().1);
            let roots = named.into_iter().map(|variable| self.home(variable).read()).collect();
            self.emit(CodeOp::Clobber { roots, functions, what: "a clause of this directive calls a function", span });
        }
    }

    /// Gives the statement its own copy. Callees and pointers still see the original.
    fn privatise(&mut self, variable: VariableId, is_changed: bool, span: Span) {
        let (ty, original) = (self.program[variable].ty, self.home(variable));
        let copy = self.new_home(ty, self.program[variable].address_taken);
        self.assign(copy.clone(), original.read(), span);
        if is_changed {
            self.forget(variable, span);
        }
        self.threads.copies.push((variable, copy));
    }

    fn shared(&mut self, region: RegionId, directive: &PragmaWords, rest: &[PragmaWords], mut sharing: Sharing) {
        let (program, span, construct) = (self.program, self.program[region].span, directive.construct());
        if let Construct::Work(_) = construct {
            let is_exact = |it: &VariableId| sharing.totals.contains(it) || sharing.counters.contains(it);
            sharing
                .apart
                .extend(self.own_changed_by(region).into_iter().filter(|it| !is_exact(it)).collect::<Vec<_>>());
            sharing.apart.sort_unstable();
            sharing.apart.dedup();
        }
        let is_listed = |clause, it: VariableId| {
            directive.listed(clause).any(|listed| Some(listed.0) == program[it].name.as_deref())
        };
        // These leave 0 or 1, even in a variable that the statement does not name.
        let truths: Vec<&str> =
            directive.listed("reduction").filter(|it| matches!(it.1, "&&" | "||")).map(|it| it.0).collect();
        sharing.apart.extend(self.function.map_or(Vec::new(), |function| program.variables_called(function, &truths)));
        let is_changed = |it: &VariableId| sharing.apart.contains(it) || sharing.counters.contains(it);
        let outer_copies = self.threads.copies.len();
        sharing.copied.iter().for_each(|it| self.privatise(*it, is_changed(it), span));
        for &variable in sharing.apart.iter().chain(&sharing.counters) {
            self.remember_pointers(variable, span);
        }
        for &variable in
            sharing.apart.iter().filter(|&&it| construct != Construct::Team(None) || is_listed("reduction", it))
        {
            self.forget(variable, span);
        }
        for &start in &sharing.starts {
            self.threads.starts.entry(start).or_default().extend(&sharing.apart);
        }
        let team = matches!(construct, Construct::Team(_)).then(|| (region, own_variables(program, region, directive)));
        let outer = team.map(|team| self.threads.team.replace(team));
        self.directed(region, rest);
        outer.into_iter().for_each(|outer| self.threads.team = outer);
        for (variable, copy) in self.threads.copies.split_off(outer_copies).into_iter().filter(|it| is_changed(&it.0)) {
            self.remember_pointers(variable, span);
            let original = self.home(variable);
            self.assign(original, copy.read(), span);
        }
        for variable in sharing.apart.into_iter().chain(sharing.counters).filter(|&it| !is_listed("lastprivate", it)) {
            self.forget(variable, span);
        }
    }

    /// The thread's own variables that its share of that work may change. Without a team in sight, the function may be
    /// called by every thread of one.
    fn own_changed_by(&self, work: RegionId) -> Vec<VariableId> {
        let (program, team, declared) = (self.program, self.threads.team.as_ref(), self.program.declared_in(work));
        let root = self.function.and_then(|function| program[function].definition()).map(|it| it.root);
        let is_work = |&it: &RegionId| {
            program.active_directives(it).iter().any(|it| matches!(it.construct(), Construct::Work(_)))
        };
        let all_work = program.regions_in(team.map(|team| team.0).or(root).unwrap_or(work)).filter(is_work);
        let is_own = |it: &VariableId| match team {
            Some((_, own)) => own.contains(it),
            None => matches!(program[*it].storage, Storage::Automatic(_)) && program[*it].name.is_some(),
        };
        let changed = assigned_in(program, work).chain(all_work.flat_map(|it| addressed_in(program, it)));
        changed.filter(|it| is_own(it) && !declared.contains(it)).collect()
    }

    /// Integer sums come out the same in any order.
    fn update(&mut self, region: RegionId, rest: &[PragmaWords]) {
        let program = self.program;
        self.directed(region, rest);
        for id in program.instructions_in(region) {
            if let InstructionKind::Assign { place, value } = program[id].kind
                && !self.is_temporary(place)
                && combining_operator(program, place, value) != Some("+")
            {
                let (span, operands) = (program[id].span, vec![self.destination(place).read()]);
                self.assign_place(place, Formula::Unmodelled { what: RACING, span, operands }, None, span);
            }
        }
    }

    fn is_temporary(&self, place: PlaceId) -> bool {
        self.program.root_variable(place).is_some_and(|it| self.program[it].name.is_none())
    }

    fn racing(&mut self, region: RegionId, directive: &PragmaWords, rest: &[PragmaWords]) {
        let (span, end, outer) = (self.program[region].span, self.new_mark(), self.threads.threading);
        self.overwrite(region, directive);
        self.forget_thread_locals(region);
        let own = if directive.construct() == Construct::Remote { Concurrency::Remote } else { Concurrency::Racing };
        self.threads.threading = own.max(outer);
        let opened = self.open_loop(region, None);
        self.require(Formula::Unmodelled { what: RACING, span, operands: Vec::new() }, end, span);
        self.directed(region, rest);
        self.close_loop(opened, end);
        self.threads.threading = outer;
    }

    /// Whether no other thread and no device can see the place.
    fn is_private(&self, place: PlaceId) -> bool {
        self.program.root_variable(place).is_some_and(|id| {
            let variable = &self.program[id];
            matches!(variable.storage, Storage::Automatic(_))
                && !variable.address_taken
                && !self.threads.contested.contains(&id)
        })
    }

    /// What a load gives in place of the host's value, if a device may hold an older one.
    pub(super) fn stale_load(&self, place: PlaceId, shape: Shape) -> Option<Formula> {
        let is_stale =
            self.threads.threading == Concurrency::Remote && shape != Shape::Pointer && !self.is_private(place);
        is_stale.then(|| Formula::Unmodelled {
            what: "a device's copy",
            span: self.program[place].span,
            operands: Vec::new(),
        })
    }

    /// Where other threads may write the same memory before or after it, an instruction may as well not have happened.
    pub(super) fn threaded_instruction(&mut self, id: InstructionId) {
        let (program, instruction) = (self.program, &self.program[id]);
        let is_optional = if self.threads.threading == Concurrency::Alone {
            // Other threads keep their copies, and may still use the pointers in them.
            let keeps =
                |it: VariableId| self.survey.thread_locals.contains(&it) && holds_pointer(program, program[it].ty);
            instruction.outputs().iter().any(|&place| program.root_variable(place).is_some_and(keeps))
        } else {
            let has_hidden_writes = match &instruction.kind {
                InstructionKind::Call(call) => program.direct_callee(call).is_none_or(|callee| {
                    let is_pure = effects_of(program, callee).is_some_and(|it| it.is_pure());
                    program[callee].definition().is_none() && !is_pure
                }),
                _ => false,
            };
            has_hidden_writes || !instruction.outputs().iter().all(|&place| self.is_private(place))
        };
        let end = is_optional.then(|| self.new_mark());
        let span = instruction.span;
        end.into_iter()
            .for_each(|end| self.require(Formula::Unmodelled { what: RACING, span, operands: Vec::new() }, end, span));
        self.instruction(id);
        end.into_iter().for_each(|end| self.place(end));
    }

    fn forget_thread_locals(&mut self, region: RegionId) {
        let mut named: Vec<_> =
            self.program.mentioned_in(region).filter(|it| self.survey.thread_locals.contains(it)).collect();
        named.sort_unstable();
        named.dedup();
        named.into_iter().for_each(|variable| self.forget(variable, self.program[region].span));
    }

    /// Makes unknown what a directive's clauses may write.
    fn overwrite(&mut self, region: RegionId, directive: &PragmaWords) {
        let (program, span) = (self.program, self.program[region].span);
        for variable in self.function.map_or(Vec::new(), |it| program.variables_called(it, &directive.overwritten())) {
            match self.home(variable) {
                home if home.shape().is_some_and(|it| it != Shape::Pointer) => self.forget(variable, span),
                home => self.clobber(vec![home.read()], "this directive may write it", span),
            }
        }
    }

    /// Adds what the variable leads to now to its shadow, which it gives, if the variable can hold a pointer.
    fn remember_pointers(&mut self, variable: VariableId, span: Span) -> Option<Destination> {
        let ty = Some(self.program[variable].ty).filter(|&ty| holds_pointer(self.program, ty))?;
        self.program.types.size(ty)?;
        let shadow = self.threads.shadows.get(&variable).cloned().unwrap_or_else(|| self.new_home(ty, false));
        let operands = vec![shadow.read(), self.home(variable).read()];
        self.assign(shadow.clone(), Formula::Unmodelled { what: APART, span, operands }, span);
        self.threads.shadows.insert(variable, shadow.clone());
        Some(shadow)
    }

    /// Makes a variable unknown. It may still lead wherever it has led.
    fn forget(&mut self, variable: VariableId, span: Span) {
        let home = self.home(variable);
        match (&home, self.remember_pointers(variable, span)) {
            (Destination::Aggregate(address, 0), _) => {
                self.clobber(vec![address.clone()], "threads keep it apart", span)
            }
            (_, Some(shadow)) => self.assign(home, shadow.read(), span),
            _ => {
                let is_number = home.shape().is_some_and(|it| it.is_floating() || it.bytes() < 8);
                let operands = if is_number { Vec::new() } else { vec![home.read()] };
                let value = Formula::Unmodelled { what: APART, span, operands };
                self.emit(CodeOp::Assign { to: home, value, named: Some(variable), span });
            }
        }
    }
}
