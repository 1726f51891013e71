//! Whether the bits that some code computes depend on how the compiler happens to translate it.

use indexmap::IndexSet;

use super::Flow;
use crate::ir::*;

impl Flow<'_> {
    /// An operation of a region, or of a function that it calls, that another copy of the code may round differently.
    /// Only the liberties of a compiler that takes at least those of `mode` count.
    pub fn loose_arithmetic(&self, region: RegionId, mode: Floating) -> Option<Span> {
        let program = self.program;
        let (mut roots, mut next) = (IndexSet::from([region]), 0);
        while let Some(&root) = roots.get_index(next) {
            next += 1;
            let callees = program.calls_in(root).flat_map(|(call, _)| self.callees(call));
            let with_source = callees.filter(|&&callee| self.is_reachable(callee));
            roots.extend(with_source.filter_map(|&callee| Some(program[callee].definition()?.root)));
        }
        // A callee of another file may be inlined at link time.
        let loosest = roots.iter().map(|&root| program.sources.floating(program[root].span)).max()?;
        let is_loose = |expr: &Expr| {
            matches!(program.types[expr.ty], Type::Float { .. } | Type::Opaque { .. })
                && match expr.kind {
                    ExprKind::Binary(BinaryOp::Multiply | BinaryOp::Divide, ..) | ExprKind::Unmodelled { .. } => true,
                    _ => loosest == Floating::Relaxed,
                }
        };
        let regions = roots.iter().filter(|_| loosest >= mode).flat_map(|&root| program.regions_in(root));
        let nodes = regions.flat_map(|region| {
            let inputs = program[region].instructions().iter().flat_map(|&id| program[id].inputs());
            inputs.chain(program[region].expr()).flat_map(|expr| program.nodes(expr))
        });
        nodes.into_iter().find_map(|node| match node {
            DataNode::Expr(expr) => is_loose(&program[expr]).then_some(program[expr].span),
            DataNode::Place(_) => None,
        })
    }
}
