//! Variables that lose their last use to a replacement and cannot go with it, such as a parameter `size`.
//!
//! Each gets a `(void)size;`, so that the compiler has nothing new to warn of.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::text::CallWriter;
use super::window::Window;
use crate::ir::*;
use crate::source::{Edit, Editor, words};

pub struct Orphans<'a> {
    text: &'a CallWriter<'a>,
    /// Where each variable is read, or has its address taken.
    uses: FxHashMap<VariableId, Vec<Span>>,
    /// What the earlier replacements of this round take out.
    replaced: RefCell<Vec<(Arc<Path>, Range<usize>)>>,
}

impl<'a> Orphans<'a> {
    pub fn new(text: &'a CallWriter<'a>) -> Orphans<'a> {
        let (program, mut uses) = (text.facts.program, FxHashMap::<_, Vec<_>>::default());
        for expr in program.exprs.values() {
            if let ExprKind::Load(place) | ExprKind::Address(place) = expr.kind
                && let Some(variable) = program.root_variable(place)
            {
                uses.entry(variable).or_default().push(program[place].span);
            }
        }
        Orphans { text, uses, replaced: RefCell::default() }
    }

    /// The further edits that go with a window's `edits`.
    pub fn keep_used(&self, window: &Window, edits: &[Edit]) -> Vec<Edit> {
        let program = self.text.facts.program;
        let function = self.text.facts.flow.parents().function(window.statements[0]);
        let mut variables: IndexSet<VariableId> = IndexSet::new();
        variables.extend(window.statements.iter().flat_map(|&it| program.mentioned_in(it)));
        // A declaration that goes may have been the last to use another variable.
        let is_removed = |&it: &VariableId| self.edit_at(program[it].span, edits).is_some();
        for removed in variables.iter().copied().filter(is_removed).collect::<Vec<_>>() {
            variables.extend(self.declaration(function, removed).into_iter().flat_map(|it| program.mentioned_in(it)));
        }
        let mut casts = indexmap::IndexMap::<RegionId, Vec<String>>::new();
        for variable in variables.into_iter().filter(|&it| self.is_orphan(it, edits)) {
            if let Some((place, name)) = self.place(window, variable, edits).zip(program[variable].name.as_ref()) {
                casts.entry(place).or_default().push(format!("(void){};", words::decode(name.as_bytes())));
            }
        }
        self.replaced.borrow_mut().extend(edits.iter().map(|edit| (edit.file.clone(), edit.bytes.clone())));
        let insert = |(statement, casts): (RegionId, Vec<String>)| {
            let location = self.text.loaded.locate(program[statement].span)?;
            let start = location.bytes.start;
            Some(Editor::new(&location.file).before(start, start, &[casts.join(" ")]))
        };
        casts.into_iter().filter_map(insert).collect()
    }

    fn declaration(&self, function: FunctionId, variable: VariableId) -> Option<RegionId> {
        let (program, parents) = (self.text.facts.program, self.text.facts.flow.parents());
        let declares = |&id: &InstructionId| matches!(program[id].kind, InstructionKind::Declare { variable: it, .. } if it == variable);
        let id = program.instructions_in(program[function].definition()?.root).find(declares)?;
        parents.statement(program, parents.block(id)?)
    }

    fn lies_in(&self, span: Span, file: &Path, bytes: &Range<usize>) -> bool {
        let location = self.text.loaded.locate_enclosing(span);
        location.is_some_and(|it| *it.file.path == *file && bytes.contains(&it.bytes.start))
    }

    fn is_replaced(&self, span: Span) -> bool {
        self.text.loaded.locate_enclosing(span).is_some_and(|it| {
            let replaced = self.replaced.borrow();
            replaced.iter().any(|(file, bytes)| bytes.contains(&it.bytes.start) && *it.file.path == **file)
        })
    }

    fn edit_at<'e>(&self, span: Span, edits: &'e [Edit]) -> Option<&'e Edit> {
        edits.iter().find(|edit| self.lies_in(span, &edit.file, &edit.bytes))
    }

    fn is_orphan(&self, id: VariableId, edits: &[Edit]) -> bool {
        let (program, variable) = (self.text.facts.program, &self.text.facts.program[id]);
        let (Some(name), Some(uses)) = (&variable.name, self.uses.get(&id)) else { return false };
        let is_local = match variable.storage {
            Storage::Automatic(owner) => program[owner].definition().is_some_and(|it| !it.parameters.contains(&id)),
            _ if variable.internal => false,
            _ => return false,
        };
        let mentions = |edit: &Edit| words::names(&edit.text, 0..edit.text.len()).filter(|it| *it == &**name).count();
        let declaration = self.edit_at(variable.span, edits);
        // Of the replacements that share a local variable, the last waits for a later round.
        let is_taken = |&span: &Span| self.edit_at(span, edits).is_some() || (!is_local && self.is_replaced(span));
        // Another edit may name a namesake.
        let concerns =
            |edit: &&Edit| uses.iter().chain([&variable.span]).any(|&it| self.lies_in(it, &edit.file, &edit.bytes));
        declaration.is_none_or(|edit| mentions(edit) > 0)
            // Replacements go in order, so the last use is the likeliest to be left.
            && uses.iter().rev().all(is_taken)
            && edits.iter().filter(concerns).map(mentions).sum::<usize>() == usize::from(declaration.is_some())
    }

    /// A statement that stays or is replaced as a whole, and before which another may name the variable.
    fn place(&self, window: &Window, variable: VariableId, edits: &[Edit]) -> Option<RegionId> {
        let (program, parents) = (self.text.facts.program, self.text.facts.flow.parents());
        let can_precede = |&region: &RegionId| {
            let is_listed = parents.parent(region).is_some_and(|it| program[it].statement == Some(Statement::Compound));
            let start = self.text.loaded.locate(program[region].span).map(|it| it.bytes.start);
            is_listed
                && !matches!(program[region].statement, None | Some(Statement::Declaration | Statement::Labelled))
                && program[region].pragmas.is_empty()
                && start.is_some_and(|start| edits.iter().all(|it| start <= it.bytes.start || it.bytes.end <= start))
                && self.text.loaded.is_visible(variable, program[region].span)
        };
        let inner = window.statements.iter().flat_map(|&it| program.regions_in(it));
        inner.chain(parents.ancestors(window.statements[0])).find(can_precede)
    }
}
