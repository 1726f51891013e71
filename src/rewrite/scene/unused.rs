//! Local variables that lose their last use to some edits. Their declarators go, so the compiler has nothing to warn of.

use std::ops::Range;

use indexmap::{IndexMap, IndexSet};

use super::{FunctionEditor, Obstacle, Scene};
use crate::ir::*;
use crate::source::{Edit, words};

/// What some edits leave without a use.
pub struct UnusedVariables {
    /// The edits that take declarators out.
    pub removals: Vec<Edit>,
    /// Those that must stay, such as a parameter or a variable that is still assigned.
    pub staying: Vec<VariableId>,
}

/// One of the variables of a declaration whose initialisers only compute.
struct Declarator {
    statement: RegionId,
    position: usize,
    /// Of all of them, between the commas, and without the type that they share.
    all: Vec<Range<usize>>,
}

fn is_within(inner: &Range<usize>, outer: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.start < outer.end
}

impl Scene<'_> {
    /// The further edits after which none of the variables is unused, in a function that `edits` change.
    pub fn retire(
        &self,
        editor: &FunctionEditor,
        variables: &[VariableId],
        edits: &[Edit],
    ) -> Result<Vec<Edit>, Obstacle> {
        let UnusedVariables { mut removals, mut staying } = self.unused(editor, variables, edits);
        if editor.function == self.function && !self.offered.borrow().is_empty() {
            // Each plan of a round must be right without the others.
            let jointly = [&self.offered.borrow()[..], edits].concat();
            let is_unread = |variable: &VariableId, edits| !self.is_read(editor, *variable, edits, &[]);
            staying.extend(variables.iter().filter(|it| is_unread(it, &jointly) && !is_unread(it, edits)));
        }
        for variable in staying.into_iter().collect::<IndexSet<_>>() {
            let uneditable = || Obstacle::uneditable(self.program[variable].span);
            removals.extend(self.mention(editor, variable, edits).ok_or_else(uneditable)?);
        }
        Ok(removals)
    }

    pub fn unused(&self, editor: &FunctionEditor, variables: &[VariableId], edits: &[Edit]) -> UnusedVariables {
        let program = self.program;
        let mut variables: Vec<VariableId> = variables.to_vec();
        // A later initialiser may be the last use of an earlier variable.
        variables.sort_by_key(|&it| std::cmp::Reverse((program[it].span, it)));
        variables.dedup();
        let (mut dropped, mut gone, mut staying) = (IndexMap::<_, Vec<Declarator>>::new(), Vec::new(), Vec::new());
        for variable in variables {
            let declared = self.context.loaded.locate_enclosing(program[variable].span).filter(|it| editor.is_here(it));
            let is_edited = declared.is_some_and(|it| edits.iter().any(|edit| is_within(&it.bytes, &edit.bytes)));
            if is_edited || self.is_read(editor, variable, edits, &gone) {
                continue;
            }
            let is_alone = |it: &Declarator| {
                let own = [&gone[..], &it.all[it.position..=it.position]].concat();
                self.remaining_mentions(editor, variable, edits, &own).is_empty()
                    && !self.is_named_in_text(editor, variable, edits, &own)
            };
            match self.declarator(editor, variable).filter(is_alone) {
                Some(declarator) => {
                    gone.push(declarator.all[declarator.position].clone());
                    dropped.entry(declarator.statement).or_default().push(declarator);
                }
                None => staying.push(variable),
            }
        }
        UnusedVariables { removals: dropped.values().flat_map(|it| remove_declarators(editor, it)).collect(), staying }
    }

    /// The places that name a variable outside the text that goes.
    fn remaining_mentions(
        &self,
        editor: &FunctionEditor,
        variable: VariableId,
        edits: &[Edit],
        gone: &[Range<usize>],
    ) -> Vec<PlaceId> {
        let goes = |place: &PlaceId| {
            let location = self.context.loaded.locate_enclosing(self.program[*place].span);
            let mut ranges = edits.iter().map(|edit| &edit.bytes).chain(gone);
            location.is_some_and(|it| editor.is_here(&it) && ranges.any(|range| is_within(&it.bytes, range)))
        };
        self.context.flow.mentions(variable).iter().copied().filter(|place| !goes(place)).collect()
    }

    /// Whether its name stays anywhere in its block, in inactive text and behind a macro too.
    fn is_named_in_text(
        &self,
        editor: &FunctionEditor,
        variable: VariableId,
        edits: &[Edit],
        gone: &[Range<usize>],
    ) -> bool {
        let (text, name) = (&editor.file.text, self.program[variable].name.as_deref().unwrap_or_default());
        let (loaded, block) =
            (self.context.loaded, self.declaration_of(editor, variable).and_then(|it| editor.block_around(it)));
        let bytes = block.and_then(|it| editor.block(it)).unwrap_or(editor.body.clone());
        let written = words::tokens(text, bytes).filter(|it| text[it.clone()] == *name.as_bytes());
        let expanded = block.into_iter().flat_map(|it| loaded.names_in(self.program[it].span));
        let uses = expanded.filter(|it| it.1 == name).filter_map(|it| Some(loaded.locate_enclosing(it.0)?.bytes));
        written
            .chain(uses)
            .any(|token| !edits.iter().map(|edit| &edit.bytes).chain(gone).any(|range| is_within(&token, range)))
    }

    /// Anything but a named local of the function counts as read.
    fn is_read(&self, editor: &FunctionEditor, variable: VariableId, edits: &[Edit], gone: &[Range<usize>]) -> bool {
        let (program, root) = (self.program, self.program[editor.function].definition().map(|it| it.root));
        let is_local = matches!(program[variable].storage, Storage::Automatic(owner) if owner == editor.function);
        let (Some(name), Some(root), true) = (program[variable].name.as_deref(), root, is_local) else { return true };
        if edits.iter().any(|edit| words::names(&edit.text, 0..edit.text.len()).any(|it| it == name)) {
            return true;
        }
        let remaining = self.remaining_mentions(editor, variable, edits, gone);
        let is_remaining = |place: PlaceId| {
            program.root_variable(place) == Some(variable)
                && program.nodes(place).any(|node| matches!(node, DataNode::Place(it) if remaining.contains(&it)))
        };
        !remaining.is_empty() && program.nodes_in(root).any(|node| match node {
            DataNode::Expr(expr) => {
                matches!(program[expr].kind, ExprKind::Load(place) | ExprKind::Address(place) if is_remaining(place))
            }
            DataNode::Place(_) => false,
        })
    }

    fn declaration_of(&self, editor: &FunctionEditor, variable: VariableId) -> Option<RegionId> {
        let program = self.program;
        let declares = |&id: &InstructionId| matches!(program[id].kind, InstructionKind::Declare { variable: it, .. } if it == variable);
        let instruction = program.instructions_in(program[editor.function].definition()?.root).find(declares)?;
        self.parents().statement(program, self.parents().block(instruction)?)
    }

    fn declarator(&self, editor: &FunctionEditor, variable: VariableId) -> Option<Declarator> {
        let (program, text, statement) = (self.program, &editor.file.text, self.declaration_of(editor, variable)?);
        let (mut declared, bytes) = (Vec::new(), editor.statement(statement)?);
        for instruction in program.instructions_in(statement) {
            match program[instruction].kind {
                InstructionKind::Declare { variable, bytes: None } => declared.push(variable),
                InstructionKind::Zero(place) | InstructionKind::Assign { place, .. }
                    if program.root_variable(place) == declared.last().copied() => {}
                _ => return None,
            }
        }
        let first = program[*declared.first()?].name.as_deref()?;
        let head = words::tokens(text, bytes.clone())
            .find(|it| text[it.clone()] == *first.as_bytes() || text[it.start] == b'*')?;
        let is_plain = words::tokens(text, bytes.start..head.start).count()
            == words::names(text, bytes.start..head.start).count()
            && editor.file.directives(bytes.clone()).is_empty()
            && editor.block_around(statement).is_some();
        let (mut all, mut start) = (Vec::new(), head.start);
        for mark in words::outer_tokens(text, bytes.clone()).filter(|it| matches!(text[it.start], b',' | b';')) {
            all.push(start..mark.start);
            start = editor.file.next_token(mark.end);
        }
        let position = declared.iter().position(|&it| it == variable)?;
        (is_plain && all.len() == declared.len()).then_some(Declarator { statement, position, all })
    }

    /// `(void)name;`, before the first statement that can name the variable and is no declaration.
    fn mention(&self, editor: &FunctionEditor, variable: VariableId, edits: &[Edit]) -> Option<Vec<Edit>> {
        let program = self.program;
        let items = match self.declaration_of(editor, variable) {
            Some(statement) => editor.items_after(statement),
            None => editor.items(program[editor.function].definition()?.root),
        };
        // An address is no read of a value that may be unset, but a `register` variable has none.
        let may_be_register = self.context.loaded.tokens(program[editor.function].span).contains(&"register");
        let line = [format!("(void){}{};", if may_be_register { "" } else { "&" }, program[variable].name.as_deref()?)];
        let is_free = |new: &Vec<Edit>| {
            new.iter()
                .all(|new| edits.iter().all(|it| new.bytes.start <= it.bytes.start || it.bytes.end <= new.bytes.start))
        };
        let statements = items.iter().filter(|&&it| program[it].statement != Some(Statement::Declaration));
        statements.filter_map(|&it| editor.before(it, &line)).find(is_free)
    }
}

/// `dropped` are of one declaration.
fn remove_declarators(editor: &FunctionEditor, dropped: &[Declarator]) -> Vec<Edit> {
    let (all, is_dropped) = (&dropped[0].all, |position: usize| dropped.iter().any(|it| it.position == position));
    let Some(first) = (0..all.len()).find(|&position| !is_dropped(position)) else {
        return editor.statement(dropped[0].statement).map(|bytes| editor.remove(bytes)).into_iter().collect();
    };
    let later = (first + 1..all.len()).filter(|&it| is_dropped(it)).map(|it| all[it - 1].end..all[it].end);
    let ranges = (first > 0).then(|| all[0].start..all[first].start).into_iter().chain(later);
    ranges.map(|bytes| editor.replace(bytes, "")).collect()
}
