//! The variables that only ever hold the rank in `MPI_COMM_WORLD`, or its size. A block knows their ranges.

use rustc_hash::{FxHashMap, FxHashSet};

use super::survey::Survey;
use super::term::Query;
use crate::ir::{ExprKind, InstructionId, PlaceId, PlaceKind, Statement, VariableId};
use crate::mpi;

impl Survey<'_> {
    pub(super) fn derive_roles(&self) -> FxHashMap<VariableId, Query> {
        let program = self.program;
        let variable_of =
            |place: PlaceId| if let PlaceKind::Variable(it) = program[place].kind { Some(it) } else { None };
        let mut setters = FxHashMap::<VariableId, Vec<Query>>::default();
        for (_, call, known) in self.mpi_calls() {
            let query = match &*known.name {
                "MPI_Comm_rank" => Query::Rank,
                "MPI_Comm_size" => Query::Size,
                _ => continue,
            };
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
                let statement = self.flow.parents().statement(program, region);
                if statement.is_none_or(|it| program[it].statement != Some(Statement::Declaration)) {
                    let outputs = program[region].instructions().iter().flat_map(|&id| program[id].outputs());
                    assigned.extend(outputs.filter_map(|&place| variable_of(place)));
                }
            }
        }
        let is_only_set = |variable: &VariableId, queries: &[Query]| {
            addresses.get(variable) == Some(&queries.len())
                && queries.iter().all(|&query| query == queries[0])
                && !assigned.contains(variable)
        };
        let mut roles: FxHashMap<VariableId, Query> = setters
            .iter()
            .filter(|(it, queries)| is_only_set(it, queries))
            .map(|(&it, queries)| (it, queries[0]))
            .collect();
        while self.pass_roles_to_parameters(&mut roles, &assigned) {}
        roles
    }

    fn pass_roles_to_parameters(
        &self,
        roles: &mut FxHashMap<VariableId, Query>,
        assigned: &FxHashSet<VariableId>,
    ) -> bool {
        let (program, before) = (self.program, roles.len());
        for (function, definition) in self.flow.reachable_definitions() {
            let callers = self.flow.all_callers(function).unwrap_or_default();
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
