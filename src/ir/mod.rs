//! The CDFG of a whole, linked program: a region tree for each function, whose leaves are straight-line
//! instructions over side-effect-free data-flow values, and whose loops are super-nodes.
//!
//! Invariants:
//! - Expressions and places have no side effects. Each call, assignment and increment of the source is an
//!   [`Instruction`] of its own, in evaluation order, with temporaries in between where a value must be kept.
//! - Every conversion is explicit, so operands already have the type that C computes in.
//! - Each statement of the source is exactly one [`Region`] with a [`Region::statement`], nested as written.
//! - Arenas are program-wide: an id names one thing in the whole program. A region or instruction has one parent.

mod c_text;
mod cfg;
mod code;
mod directive;
mod dot;
mod print;
mod source;
mod types;
mod value;
mod verify;
mod walk;

use std::sync::Arc;

use la_arena::{Arena, Idx};

pub use cfg::*;
pub use code::*;
pub use directive::*;
pub use dot::dot;
pub use print::Printer;
pub use source::*;
pub use types::*;
pub use value::*;
pub use verify::verify;
pub use walk::*;

pub type Name = Arc<str>;
pub type FunctionId = Idx<Function>;
pub type VariableId = Idx<Variable>;

#[derive(Debug, Default)]
pub struct Program {
    pub types: Types,
    /// Those that are defined outside system headers, and those that they refer to.
    pub functions: Arena<Function>,
    pub variables: Arena<Variable>,
    pub regions: Arena<Region>,
    pub instructions: Arena<Instruction>,
    pub exprs: Arena<Expr>,
    pub places: Arena<Place>,
    pub labels: Arena<Label>,
    pub sources: Sources,
    pub main: Option<FunctionId>,
    /// Functions that run before `main`, in order.
    pub constructors: Vec<FunctionId>,
    /// Pragmas outside functions, in source order.
    pub pragmas: Vec<Pragma>,
}

#[derive(Debug)]
pub struct Function {
    /// The name in the source, without any `__builtin_` prefix.
    pub name: Name,
    /// A [`Type::Function`].
    pub ty: TypeId,
    pub span: Span,
    pub noreturn: bool,
    /// It is `static`, so no other file can name it.
    pub internal: bool,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    /// A library function, MPI's included.
    External,
    /// Defined, but in a way that could not be understood: it may do anything.
    Opaque {
        reason: String,
    },
    Defined(Definition),
}

#[derive(Debug)]
pub struct Definition {
    pub parameters: Vec<VariableId>,
    /// Every automatic variable and temporary that is not a parameter.
    pub locals: Vec<VariableId>,
    /// Falling off its end returns; `main` has an explicit `return 0`.
    pub root: RegionId,
}

impl Function {
    pub fn definition(&self) -> Option<&Definition> {
        match &self.body {
            Body::Defined(definition) => Some(definition),
            Body::External | Body::Opaque { .. } => None,
        }
    }
}

#[derive(Debug)]
pub struct Variable {
    /// `None` for temporaries and literals.
    pub name: Option<Name>,
    pub ty: TypeId,
    /// Its declarator.
    pub span: Span,
    pub storage: Storage,
    /// Whether any [`ExprKind::Address`] reaches it or a part of it.
    pub address_taken: bool,
    /// No other file can name it.
    pub internal: bool,
    pub qualifiers: Qualifiers,
}

/// How code reads the setting that a macro gives. A flag may define the macro as unsigned, or without parentheses.
pub fn setting_name(name: &str) -> Name {
    format!("(long)({name})").into()
}

impl Variable {
    /// Whether it stands for a constant that other build configurations may change.
    pub fn is_setting(&self) -> bool {
        self.name.as_ref().is_none_or(|it| it.starts_with('('))
            && self.qualifiers.constant
            && matches!(self.storage, Storage::Static { .. })
    }
}

/// Those of the variable itself, or of its elements if it is an array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Qualifiers {
    pub constant: bool,
    pub volatile: bool,
    pub restrict: bool,
    pub thread_local: bool,
}

#[derive(Debug)]
pub enum Storage {
    /// A parameter, local or temporary of that function.
    Automatic(FunctionId),
    /// A global or a `static` local: zero, and then these assignments of constants and addresses.
    Static { initializer: Vec<InstructionId> },
    /// A string literal, with its terminator.
    Literal(Vec<u8>),
    /// Declared but defined in none of the files, as `stderr` is.
    External,
}

macro_rules! index_by_id {
    ($($field:ident: $item:ty),*) => {$(
        impl std::ops::Index<Idx<$item>> for Program {
            type Output = $item;

            fn index(&self, id: Idx<$item>) -> &$item {
                &self.$field[id]
            }
        }
    )*};
}

index_by_id!(
    functions: Function, variables: Variable, regions: Region, instructions: Instruction, exprs: Expr,
    places: Place, labels: Label
);

impl Program {
    /// The function that a call names directly.
    pub fn direct_callee(&self, call: &Call) -> Option<FunctionId> {
        match self[call.callee].kind {
            ExprKind::Function(function) => Some(function),
            _ => None,
        }
    }
}
