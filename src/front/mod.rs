//! C text to IR: preprocess, parse, lower and link; and the way back from the IR to the bytes of the user's files.

mod input;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Position, Result};
use crate::ir::{FunctionId, Program, Span, VariableId};

pub use input::{CompileCommand, Input, Overlay, resolve};

pub fn load(_input: &Input) -> Result<Loaded> {
    Err(Diagnostic::error("the front end is not built yet"))
}

/// The program of one file, `main.c`, that holds `source`.
#[cfg(test)]
pub fn load_source(source: &str) -> Result<Loaded> {
    load(&Input::of_source(source))
}

#[cfg(test)]
impl Input {
    /// One file, `main.c`, that holds `source` and need not define `main`.
    pub fn of_source(source: &str) -> Input {
        let command = CompileCommand { directory: "".into(), file: "main.c".into(), compiler: None, flags: Vec::new() };
        let mut input = Input::new(vec![command], crate::mpi::Vendor::OpenMpi);
        input.overlay.insert("main.c".into(), source.as_bytes().into());
        input.needs_main = false;
        input
    }
}

pub struct Loaded {
    pub program: Program,
    pub warnings: Vec<Diagnostic>,
}

/// One of the user's files as it was loaded, the overlay applied.
#[derive(Debug)]
pub struct SourceFile {
    pub path: Arc<Path>,
    pub text: Arc<[u8]>,
}

/// The bytes that expand to exactly the tokens of a span. They may hold whole macro invocations.
#[derive(Clone, Debug)]
pub struct Location {
    pub file: Arc<SourceFile>,
    pub bytes: Range<usize>,
    /// If the bytes lie in an argument of a macro, as the call in `CHECK(MPI_Recv(...))` does: the outermost
    /// invocation, from the macro's name to its closing parenthesis.
    pub invocation: Option<Range<usize>>,
}

impl Location {
    pub fn text(&self) -> &[u8] {
        &self.file.text[self.bytes.clone()]
    }
}

/// A preprocessor directive, from its `#` to the end of its last line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directive {
    pub kind: DirectiveKind,
    pub bytes: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectiveKind {
    /// `#if`, `#ifdef` and `#ifndef`.
    If,
    /// `#elif` and `#else`.
    Else,
    EndIf,
    /// `#define` and `#undef`.
    Define,
    Include,
    Pragma,
    Other,
}

impl SourceFile {
    /// The directives that start in `bytes`, active or not, in order.
    pub fn directives(&self, _bytes: Range<usize>) -> &[Directive] {
        &[]
    }

    /// Whether both offsets lie in the same arm of the same `#if`, or both outside any.
    pub fn in_same_arm(&self, _first: usize, _second: usize) -> bool {
        false
    }

    /// The line and column of a byte, as an editor counts them, whatever `#line` says.
    pub fn position(&self, _offset: usize) -> Position {
        Position::line_of(&self.path, 1)
    }
}

/// What an ordinary identifier names at some point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Variable(VariableId),
    Function(FunctionId),
    /// A typedef, an enumerator, or a declaration that the program never uses.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standard {
    C89,
    C99,
    C11,
    C17,
    C23,
}

impl Loaded {
    /// `None` if the span starts or ends inside a macro's body, in a system header, or in two different files.
    pub fn locate(&self, _span: Span) -> Option<Location> {
        None
    }

    /// The least run of bytes whose expansion holds the span: a span in a macro's body gives the whole invocation.
    pub fn locate_enclosing(&self, _span: Span) -> Option<Location> {
        None
    }

    /// Where the span starts, with its column if that can be found.
    pub fn position(&self, span: Span) -> Position {
        self.program.sources.position(span)
    }

    /// A source file or header of the user's, by the path that positions give.
    pub fn file(&self, _path: &Path) -> Option<Arc<SourceFile>> {
        None
    }

    /// The runs of `#if` text that overlap the location and hold code that was not compiled.
    pub fn inactive_text(&self, _file: &SourceFile, _bytes: Range<usize>) -> Vec<Range<usize>> {
        Vec::new()
    }

    /// What `name` would mean in code inserted just before the span, macros aside.
    pub fn meaning(&self, _name: &str, _before: Span) -> Option<Meaning> {
        None
    }

    /// Whether code inserted just before the span could write the variable's name and mean that variable.
    pub fn is_visible(&self, _variable: VariableId, _before: Span) -> bool {
        false
    }

    /// The variables for which [`Loaded::is_visible`] holds, innermost first.
    pub fn visible_variables(&self, _before: Span) -> Vec<VariableId> {
        Vec::new()
    }

    /// Whether `name` is a macro anywhere in the span's translation unit.
    pub fn is_macro(&self, _name: &str, _span: Span) -> bool {
        true
    }

    /// Whether `name` occurs nowhere in the span's translation unit: as no identifier, as no macro, and in none of
    /// the inactive text of the span's file.
    pub fn is_fresh(&self, _name: &str, _span: Span) -> bool {
        false
    }

    /// The C standard under which the span's translation unit is compiled.
    pub fn standard(&self, _span: Span) -> Standard {
        Standard::C89
    }

    /// How the span's translation unit is compiled. `None` for the library.
    pub fn command(&self, _span: Span) -> Option<&CompileCommand> {
        None
    }
}
