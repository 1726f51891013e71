//! On one rank the original passes no message, so its arguments need not be valid there. A collective's must be.

use rustc_hash::FxHashSet;

use super::facts::Facts;
use super::site::{MessageArgument, MpiSite};
use crate::flow::{Origin, Point};
use crate::ir::*;
use crate::symbolic::{Query, TermNode};

impl Facts<'_> {
    /// Whether the calls and assignments of these statements may divide by zero, or use a null pointer or datatype,
    /// where they never ran.
    pub fn may_need_peers(&self, statements: &[RegionId]) -> bool {
        let (program, entry) = (self.program, CfgNode::Enter(statements[0]));
        statements.iter().flat_map(|&it| program.instructions_in(it)).any(|id| {
            let outputs = program[id].outputs().iter().map(|&it| DataNode::from(it));
            let roots = program[id].inputs().into_iter().map(DataNode::from).chain(outputs);
            let datatype = MpiSite::at(program, id).filter(|it| it.is_plain() && it.element(self).is_none());
            let is_risky =
                |node| matches!(node, DataNode::Expr(it) if self.is_risky(it, CfgNode::Instruction(id), entry));
            roots.flat_map(|root| program.nodes(root)).any(is_risky)
                || datatype.is_some_and(|site| self.may_be_null(site.part(MessageArgument::Datatype), entry))
        })
    }

    fn is_risky(&self, expr: ExprId, point: Point, entry: Point) -> bool {
        match self.program[expr].kind {
            ExprKind::Binary(BinaryOp::Divide | BinaryOp::Remainder, _, divisor) => {
                let divisor = self.term(divisor, point);
                !matches!(self.node(divisor), TermNode::Query(Query::Size, _))
                    && self.constant(divisor).is_none_or(|it| it == 0)
            }
            ExprKind::Load(_) if matches!(self.program.types[self.program[expr].ty], Type::Pointer(_)) => {
                self.may_be_null(expr, entry)
            }
            _ => false,
        }
    }

    /// Of a pointer or a handle, which may also have no value at all.
    fn may_be_null(&self, value: ExprId, entry: Point) -> bool {
        let (program, mut pending, mut seen) = (self.program, vec![value], FxHashSet::default());
        let variable = program.loads(value).next().and_then(|place| self.as_variable(place));
        if variable.is_some_and(|it| self.may_be_unset(it, entry)) {
            return true;
        }
        while let Some(value) = pending.pop() {
            let Some(origins) = self.flow.origins(value) else { return true };
            for origin in origins {
                let made = match origin {
                    Origin::Call(_) => continue,
                    Origin::Computed(made) => made,
                    Origin::Zero => return true,
                };
                match program[made].kind {
                    ExprKind::Int { value: 0, .. } => return true,
                    ExprKind::Int { ref name, .. } if name.as_deref().is_some_and(|it| it.ends_with("_NULL")) => {
                        return true;
                    }
                    ExprKind::Offset { pointer, .. } => pending.extend(seen.insert(pointer).then_some(pointer)),
                    _ => {}
                }
            }
        }
        false
    }
}
