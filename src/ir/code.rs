//! Instructions, and the region tree that orders them.

use std::ops::RangeInclusive;

use la_arena::Idx;

use super::{ExprId, Name, PlaceId, Span, VariableId};

pub type InstructionId = Idx<Instruction>;
pub type RegionId = Idx<Region>;
pub type LabelId = Idx<Label>;

#[derive(Clone, Debug)]
pub struct Instruction {
    pub kind: InstructionKind,
    /// The expression or declarator that it comes from: for a call, the callee's name to the closing parenthesis.
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum InstructionKind {
    /// A named automatic variable comes into scope, with no value. `bytes` is the size of a variable-length array.
    Declare {
        variable: VariableId,
        bytes: Option<ExprId>,
    },
    /// The value has the place's type, except that a literal may be shorter than the array it initialises.
    Assign {
        place: PlaceId,
        value: ExprId,
    },
    /// Fills an aggregate with zeros, ahead of the assignments of its initialiser.
    Zero(PlaceId),
    Call(Call),
    /// `va_start`. A `va_list` is the address of its state; `va_copy` is an assignment and `va_end` is nothing.
    VaStart {
        list: ExprId,
    },
    VaArg {
        result: PlaceId,
        list: ExprId,
    },
    /// Inline assembly, or an atomic operation: it gives `outputs` unknown values, made from `inputs`.
    Asm {
        outputs: Vec<PlaceId>,
        inputs: Vec<ExprId>,
        clobbers_memory: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Call {
    /// A variable or temporary of the callee's result type. `None` if the source discards the result.
    pub result: Option<PlaceId>,
    pub callee: ExprId,
    /// Converted to the parameters' types, or promoted where no prototype is in sight.
    pub arguments: Vec<ExprId>,
}

#[derive(Clone, Debug)]
pub struct Region {
    pub kind: RegionKind,
    /// For a statement, all of it, to its `;` or `}`. Otherwise the expression that it comes from.
    pub span: Span,
    /// Set if this region is a whole statement or declaration of the source.
    pub statement: Option<Statement>,
    /// Those that stand just before the statement.
    pub pragmas: Vec<Pragma>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statement {
    Compound,
    Declaration,
    /// Also the empty statement and `asm`.
    Expression,
    If,
    Switch,
    For,
    While,
    DoWhile,
    Jump,
    /// A label or `case`, with the statement that it marks.
    Labelled,
}

/// A statement that needs instructions ahead of its control flow (a call in an `if`'s condition, a `for`'s
/// first clause) is a `Sequence` of those and, last, the `If`, `Switch`, `Loop` or `Return`, which is then not a statement
/// of its own.
#[derive(Clone, Debug)]
pub enum RegionKind {
    /// A basic block, or a part of one.
    Block(Vec<InstructionId>),
    Sequence(Vec<RegionId>),
    /// Conditions are any scalar, compared with zero.
    If {
        condition: ExprId,
        then: RegionId,
        otherwise: Option<RegionId>,
    },
    Loop(Loop),
    /// Jumps to a label in `body`, or past `body` if no case and no default fits.
    Switch {
        value: ExprId,
        cases: Vec<Case>,
        default: Option<LabelId>,
        body: RegionId,
    },
    Label(LabelId),
    Goto(LabelId),
    /// Leaves the innermost loop or switch.
    Break,
    Continue,
    Return(Option<ExprId>),
}

/// One turn runs `head`, leaves if `condition` is false, runs `body`, then `step`. `continue` goes to `step`.
/// With `body_first` (a do-while) the loop is entered at `body`.
#[derive(Clone, Debug)]
pub struct Loop {
    pub head: Option<RegionId>,
    pub condition: Option<ExprId>,
    pub body: RegionId,
    pub step: Option<RegionId>,
    pub body_first: bool,
}

#[derive(Clone, Debug)]
pub struct Case {
    /// In the promoted type of the switch's value.
    pub values: RangeInclusive<i128>,
    pub label: LabelId,
}

#[derive(Clone, Debug)]
pub struct Label {
    /// `None` for `case` and `default`.
    pub name: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct Pragma {
    /// What follows `#pragma`.
    pub text: String,
    /// The token that follows it.
    pub span: Span,
    pub position: crate::diagnostic::Position,
}

impl Region {
    /// The regions directly inside this one, in source order.
    pub fn children(&self) -> Vec<RegionId> {
        match &self.kind {
            RegionKind::Sequence(children) => children.clone(),
            RegionKind::If { then, otherwise, .. } => [Some(*then), *otherwise].into_iter().flatten().collect(),
            RegionKind::Loop(Loop { head, body, step, body_first, .. }) => {
                let order = if *body_first { [Some(*body), *step, *head] } else { [*head, Some(*body), *step] };
                order.into_iter().flatten().collect()
            }
            RegionKind::Switch { body, .. } => vec![*body],
            _ => Vec::new(),
        }
    }
}
