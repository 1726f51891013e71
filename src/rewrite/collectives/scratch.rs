//! A second buffer for `MPI_Reduce` at a root that may be other than rank 0.
//!
//! There, MPICH before 4.1.3 can crash on `MPI_IN_PLACE`, and MPICH 3.4 on another rank's null receive buffer.

use super::blocks::Total;
use super::site::{MessageArgument, MpiSite};
use super::text::CallWriter;
use super::{Verdict, refuse};
use crate::ir::*;
use crate::mpi::ReductionOp;
use crate::rewrite::{Context, Rule};
use crate::source::Editor;

/// The lines go in a block of their own, around the call.
pub struct Scratch {
    pub before: Vec<String>,
    pub pointer: String,
    pub after: Vec<String>,
}

/// A message that is combined.
pub struct CombinedMessage<'a> {
    pub context: &'a Context<'a>,
    pub text: &'a CallWriter<'a>,
    pub site: MpiSite<'a>,
    pub op: ReductionOp,
}

impl CombinedMessage<'_> {
    fn element(&self) -> Verdict<&'static str> {
        let unknown = || refuse(Rule::NotExpressible, "the type of the elements has no name", self.site.span);
        self.site.reduced_type(self.text.facts, self.op).map_or_else(unknown, Ok)
    }

    fn count(&self) -> Verdict<String> {
        Ok(self.text.arguments(self.site)?.swap_remove(MessageArgument::Count as usize))
    }

    fn name(&self, stem: &str) -> String {
        self.context.fresh_name(stem, self.site.span)
    }

    fn on_heap(&self, name: String) -> Verdict<Scratch> {
        let bytes =
            format!("(MPI_Aint){} * (MPI_Aint)sizeof *{name}", self.text.operand(&self.count()?, self.site.span));
        let before =
            [format!("{} *{name};", self.element()?), format!("MPI_Alloc_mem({bytes}, MPI_INFO_NULL, &{name});")];
        Ok(Scratch { before: before.into(), after: vec![format!("MPI_Free_mem({name});")], pointer: name })
    }

    /// Room for a result that is not wanted.
    pub fn room(&self) -> Verdict<Scratch> {
        let name = self.name("unused");
        if self.count()? != "1" {
            return self.on_heap(name);
        }
        Ok(Scratch {
            before: vec![format!("{} {name};", self.element()?)],
            pointer: format!("&{name}"),
            after: Vec::new(),
        })
    }

    /// A copy of the rank's own contribution.
    pub fn copy(&self, total: Total) -> Verdict<Scratch> {
        let (program, name, element) = (self.text.facts.program, self.name("own"), self.element()?);
        let base = match total {
            Total::Scalar(place) => {
                let before = vec![format!("{element} {name} = {};", self.text.node(place)?)];
                return Ok(Scratch { before, pointer: format!("&{name}"), after: Vec::new() });
            }
            Total::Array(base) => base,
        };
        let ty = match base {
            DataNode::Expr(expr) => program[program.unconverted(expr)].ty,
            DataNode::Place(place) => program[place].ty,
        };
        let bytes = self.site.element(self.text.facts).map(|it| it.bytes);
        let is_typed = matches!(program.types[ty], Type::Pointer(item) | Type::Array { element: item, .. }
            if matches!(program.types[item], Type::Int { bytes: width, .. } if Some(width) == bytes));
        let source = self.text.operand(&self.text.node(base)?, self.site.span);
        let source = if is_typed && !source.starts_with("((") { source } else { format!("(({element} *){source})") };
        let (index, mut scratch) = (self.name("k"), self.on_heap(name.clone())?);
        scratch.before.insert(1, format!("int {index} = {};", self.count()?));
        scratch.before.push(format!("while ({index}-- > 0) {name}[{index}] = {source}[{index}];"));
        Ok(scratch)
    }
}

impl Scratch {
    /// A block with this statement in it, to stand where `statements` do.
    pub fn block(&self, text: &CallWriter, statements: &[RegionId], call: &str) -> Verdict<String> {
        let lines = [&self.before[..], &[call.to_owned()], &self.after].concat();
        Ok(Editor::new(&text.locate_statements(statements)?.file).braced(&lines))
    }
}
