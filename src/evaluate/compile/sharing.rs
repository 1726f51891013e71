//! What a construct that is understood does to the variables of its statement.

use rustc_hash::FxHashSet;

use crate::ir::*;

#[derive(Default)]
pub struct Sharing {
    /// The statements at which a thread takes a new piece of work, apart from the construct's own.
    pub starts: Vec<RegionId>,
    /// Those of the shared loops. They have their sequential values in a turn.
    pub counters: Vec<VariableId>,
    /// Integers that a reduction leaves as one thread would.
    pub totals: Vec<VariableId>,
    /// The variables whose value depends on the work that the thread has done so far.
    pub apart: Vec<VariableId>,
    /// The private variables whose originals a callee or a pointer may reach in the meantime.
    pub copied: Vec<VariableId>,
}

/// The variables whose address a region takes, once for each time.
pub fn addressed_in(program: &Program, region: RegionId) -> impl Iterator<Item = VariableId> + '_ {
    program.nodes_in(region).filter_map(|node| match node {
        DataNode::Expr(expr) if let ExprKind::Address(place) = program[expr].kind => program.root_variable(place),
        _ => None,
    })
}

/// The variables that a region assigns, in whole or in part, by name.
pub fn assigned_in(program: &Program, region: RegionId) -> impl Iterator<Item = VariableId> + '_ {
    program.instructions_in(region).flat_map(|id| program[id].outputs()).filter_map(|&it| program.root_variable(it))
}

impl Sharing {
    /// `None` if the construct cannot be followed after all.
    pub fn of(program: &Program, region: RegionId, directive: &PragmaWords) -> Option<Sharing> {
        let (mut sharing, declared) = (Sharing::default(), program.declared_in(region));
        let name = |variable: VariableId| program[variable].name.as_deref().filter(|_| !declared.contains(&variable));
        let share = match directive.construct() {
            Construct::Team(share) => share,
            Construct::Work(share) => Some(share),
            _ => Some(WorkSharing::Loop),
        };
        let changed = assigned_in(program, region).chain(addressed_in(program, region));
        sharing.apart = changed.filter(|&it| name(it).is_some_and(|name| directive.copies(name))).collect();
        match share {
            Some(WorkSharing::Loop) => sharing.share_loops(program, region, directive.depth())?,
            Some(WorkSharing::Sections) => {
                let is_section = |&it: &RegionId| {
                    program.active_directives(it).iter().any(|it| it.construct() == Construct::Section)
                };
                sharing.starts = program.regions_in(region).filter(is_section).collect();
            }
            _ => {}
        }
        let mentioned: FxHashSet<VariableId> = program.mentioned_in(region).collect();
        for (listed, operator) in directive.listed("reduction") {
            for &variable in mentioned.iter().filter(|&&it| name(it) == Some(listed)) {
                let is_total = share.is_some() && only_accumulates(program, region, variable, operator);
                if is_total { &mut sharing.totals } else { &mut sharing.apart }.push(variable);
            }
        }
        sharing
            .apart
            .retain(|&it| name(it).is_some() && !sharing.totals.contains(&it) && !sharing.counters.contains(&it));
        sharing.apart.sort_unstable();
        sharing.apart.dedup();
        let is_private = |it: &VariableId| {
            let is_copy = |name| directive.copies(name) && directive.listed("reduction").all(|it| it.0 != name);
            name(*it).is_some_and(|name| is_copy(name) || sharing.counters.contains(it))
        };
        let is_reachable = |it: &Variable| it.address_taken || !matches!(it.storage, Storage::Automatic(_));
        sharing.copied = mentioned.into_iter().filter(|it| is_private(it) && is_reachable(&program[*it])).collect();
        sharing.copied.sort_unstable();
        sharing.copied.iter().try_for_each(|&it| program.types.size(program[it].ty).map(drop))?;
        Some(sharing)
    }

    fn share_loops(&mut self, program: &Program, region: RegionId, depth: usize) -> Option<()> {
        let mut body = region;
        for _ in 0..depth {
            let it = program.regions_in(body).find_map(|it| match &program[it].kind {
                RegionKind::Loop(it) => Some(it),
                _ => None,
            })?;
            self.counters.extend(assigned_in(program, it.step?));
            body = it.body;
        }
        self.starts.push(body);
        // Turns that assign a shared scalar leave in it whatever was written last.
        let mut pending = vec![body];
        while let Some(region) = pending.pop() {
            if program.active_directives(region).iter().all(|it| it.construct() != Construct::Update) {
                let outputs = program[region].instructions().iter().flat_map(|&id| program[id].outputs());
                self.apart.extend(outputs.filter_map(|&place| match program[place].kind {
                    PlaceKind::Variable(variable) => Some(variable),
                    _ => None,
                }));
                pending.extend(program[region].children());
            }
        }
        Some(())
    }
}

/// Whether two places, or two values, are written alike.
fn is_same(program: &Program, left: impl Into<DataNode>, right: impl Into<DataNode>) -> bool {
    use std::mem::discriminant;
    let is_alike = |nodes| match nodes {
        (DataNode::Expr(left), DataNode::Expr(right)) => {
            program[left].ty == program[right].ty
                && match (&program[left].kind, &program[right].kind) {
                    (ExprKind::Int { value, .. }, ExprKind::Int { value: other, .. }) => value == other,
                    (ExprKind::Unary(op, _), ExprKind::Unary(other, _)) => op == other,
                    (ExprKind::Binary(op, ..), ExprKind::Binary(other, ..)) => op == other,
                    (ExprKind::Float(_) | ExprKind::Function(_) | ExprKind::Unmodelled { .. }, _) => false,
                    (left, right) => discriminant(left) == discriminant(right),
                }
        }
        (DataNode::Place(left), DataNode::Place(right)) => match (&program[left].kind, &program[right].kind) {
            (PlaceKind::Variable(variable), PlaceKind::Variable(other)) => variable == other,
            (PlaceKind::Field { index, .. }, PlaceKind::Field { index: other, .. }) => index == other,
            (left, right) => discriminant(left) == discriminant(right),
        },
        _ => false,
    };
    program.nodes(left).zip(program.nodes(right)).all(is_alike)
}

fn is_load_of(program: &Program, expr: ExprId, place: PlaceId) -> bool {
    matches!(program[expr].kind, ExprKind::Load(loaded) if is_same(program, loaded, place))
}

/// The reduction's operator by which an assignment combines an integer with another, if it does.
pub fn combining_operator(program: &Program, place: PlaceId, value: ExprId) -> Option<&'static str> {
    let width = |ty: TypeId| if let Type::Int { bytes, .. } = program.types[ty] { Some(bytes) } else { None };
    let least = width(program[place].ty)?;
    // Conversions between integers that are no narrower than the place keep its bits.
    let bare = |mut expr: ExprId| loop {
        width(program[expr].ty).filter(|&bytes| bytes >= least)?;
        match program[expr].kind {
            ExprKind::Convert(operand) => expr = operand,
            _ => return Some(expr),
        }
    };
    let ExprKind::Binary(op, left, right) = program[bare(value)?].kind else { return None };
    let is_old = |operand| bare(operand).is_some_and(|it| is_load_of(program, it, place));
    let operator = match op {
        BinaryOp::Add | BinaryOp::Subtract => "+",
        BinaryOp::Multiply => "*",
        BinaryOp::BitAnd => "&",
        BinaryOp::BitOr => "|",
        BinaryOp::BitXor => "^",
        _ => return None,
    };
    (is_old(left) || is_old(right) && op != BinaryOp::Subtract).then_some(operator)
}

/// `max` or `min`, if the condition compares `new` with the place, which takes it when the condition is `truth`.
fn extreme_operator(
    program: &Program,
    condition: ExprId,
    truth: bool,
    place: PlaceId,
    new: ExprId,
) -> Option<&'static str> {
    use BinaryOp::*;
    let ExprKind::Binary(op @ (Less | LessEqual | Greater | GreaterEqual), left, right) = program[condition].kind
    else {
        return None;
    };
    let is_new_first = is_load_of(program, right, place);
    let (old, compared) = if is_new_first { (right, left) } else { (left, right) };
    let takes_greater = (matches!(op, Greater | GreaterEqual) == is_new_first) == truth;
    let operator = if takes_greater { "max" } else { "min" };
    (is_load_of(program, old, place) && is_same(program, compared, new)).then_some(operator)
}

/// Whether the region names an integer variable only to combine it with other values by that operator.
fn only_accumulates(program: &Program, region: RegionId, variable: VariableId, operator: &str) -> bool {
    let operator = Some(if operator == "-" { "+" } else { operator });
    let assignment = |id: InstructionId| match program[id].kind {
        InstructionKind::Assign { place, value } if program.root_variable(place) == Some(variable) => {
            Some((place, value))
        }
        _ => None,
    };
    let plain =
        program.instructions_in(region).filter_map(assignment).map(|(place, value)| match program[value].kind {
            ExprKind::Select { condition, then, otherwise } => {
                let chooses = |truth, new, old| {
                    is_load_of(program, old, place)
                        && extreme_operator(program, condition, truth, place, new) == operator
                };
                3 * usize::from(chooses(true, then, otherwise) || chooses(false, otherwise, then))
            }
            _ => 2 * usize::from(combining_operator(program, place, value) == operator),
        });
    let guarded = program.regions_in(region).filter_map(|it| {
        let RegionKind::If { condition, then, otherwise: None } = program[it].kind else { return None };
        let is_straight = |it: RegionId| matches!(program[it].kind, RegionKind::Block(_) | RegionKind::Sequence(_));
        let [only] = program.instructions_in(then).collect::<Vec<_>>()[..] else { return None };
        let (place, value) = assignment(only).filter(|_| program.regions_in(then).all(is_straight))?;
        (extreme_operator(program, condition, true, place, value) == operator).then_some(2)
    });
    matches!(program.types[program[variable].ty], Type::Int { .. })
        && plain.chain(guarded).sum::<usize>() == program.mentioned_in(region).filter(|&it| it == variable).count()
}
