//! The variables that only ever hold the rank in `MPI_COMM_WORLD`, or its size.
use rustc_hash::{FxHashMap, FxHashSet};

use super::Flow;
use crate::ir::{ExprKind, InstructionId, PlaceId, PlaceKind, Statement, VariableId};
use crate::mpi::{self, Answer};

impl Flow<'_> {
    /// Whether a variable is only ever given the rank in `MPI_COMM_WORLD`, or only its size.
    pub fn role(&self, variable: VariableId) -> Option<Answer> {
        self.known.roles.get_or_init(|| self.find_roles()).get(&variable).copied()
    }

    fn find_roles(&self) -> FxHashMap<VariableId, Answer> {
        let program = self.program;
        let variable_of =
            |place: PlaceId| if let PlaceKind::Variable(it) = program[place].kind { Some(it) } else { None };
        let mut setters = FxHashMap::<VariableId, Vec<Answer>>::default();
        for (_, known, call) in self.mpi_calls() {
            let Some(query @ (Answer::Rank | Answer::Size)) = known.answer() else { continue };
            if let [communicator, target] = call.arguments[..]
                && let ExprKind::Int { value, .. } = program[program.unconverted(communicator)].kind
                && value == mpi::handles().comm_world.into()
                && let ExprKind::Address(place) = program[target].kind
                && let Some(variable) = variable_of(place)
            {
                setters.entry(variable).or_default().push(query);
            }
        }
        let mut addresses = FxHashMap::<VariableId, usize>::default();
        for (_, expr) in program.exprs.iter() {
            if let ExprKind::Address(place) = expr.kind {
                variable_of(place).into_iter().for_each(|variable| *addresses.entry(variable).or_default() += 1);
            }
        }
        // A declaration's initialiser is a placeholder until MPI is asked.
        let mut assigned = FxHashSet::default();
        for (_, definition) in program.definitions() {
            for region in program.regions_in(definition.root) {
                let statement = self.parents().statement(program, region);
                if statement.is_none_or(|it| program[it].statement != Some(Statement::Declaration)) {
                    let outputs = program[region].instructions().iter().flat_map(|&id| program[id].outputs());
                    assigned.extend(outputs.filter_map(|&place| variable_of(place)));
                }
            }
        }
        let is_only_set = |variable: &VariableId, queries: &[Answer]| {
            addresses.get(variable) == Some(&queries.len())
                && queries.iter().all(|&query| query == queries[0])
                && !assigned.contains(variable)
        };
        let mut roles: FxHashMap<VariableId, Answer> = setters
            .iter()
            .filter(|(it, queries)| is_only_set(it, queries))
            .map(|(&it, queries)| (it, queries[0]))
            .collect();
        while self.pass_roles_to_parameters(&mut roles, &assigned) {}
        roles
    }

    fn pass_roles_to_parameters(
        &self,
        roles: &mut FxHashMap<VariableId, Answer>,
        assigned: &FxHashSet<VariableId>,
    ) -> bool {
        let (program, before) = (self.program, roles.len());
        for (function, definition) in self.reachable_definitions() {
            let callers = self.all_callers(function).unwrap_or_default();
            for (position, &parameter) in definition.parameters.iter().enumerate() {
                let passed = |&call: &InstructionId| match program[*program[call].call()?.arguments.get(position)?].kind
                {
                    ExprKind::Load(place) => match program[place].kind {
                        PlaceKind::Variable(variable) => Some(variable),
                        _ => None,
                    },
                    _ => None,
                };
                let others = callers.iter().map(passed).filter(|&variable| variable != Some(parameter));
                let mut given = others.map(|variable| roles.get(&variable?).copied());
                if let Some(Some(role)) = given.next()
                    && given.all(|other| other == Some(role))
                    && self.is_register(parameter)
                    && !assigned.contains(&parameter)
                {
                    roles.insert(parameter, role);
                }
            }
        }
        roles.len() > before
    }
}
