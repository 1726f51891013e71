//! Puts lines of code between the statements of one function, in the layout of their neighbours.

use std::ops::{Deref, Range};
use std::rc::Rc;

use super::index::{Index, Items};
use crate::front::Location;
use crate::ir::{FunctionId, RegionId, RegionKind, Statement};
use crate::rewrite::Context;
use crate::source::{self, Edit, line_start, starts_line, words};

pub struct FunctionEditor<'a> {
    pub context: &'a Context<'a>,
    pub function: FunctionId,
    source: source::Editor,
    /// From the opening brace to the closing one.
    pub body: Range<usize>,
    pub(super) index: Rc<Index>,
}

/// A new local variable. An array's value is given to each element.
pub struct NewLocal {
    pub ty: &'static str,
    pub name: String,
    pub length: Option<usize>,
    pub value: Option<String>,
}

impl Deref for FunctionEditor<'_> {
    type Target = source::Editor;

    fn deref(&self) -> &source::Editor {
        &self.source
    }
}

impl<'a> FunctionEditor<'a> {
    /// `None` for a function that a macro defines.
    pub fn new(context: &'a Context<'a>, function: FunctionId, index: Rc<Index>) -> Option<FunctionEditor<'a>> {
        let span = context.program[context.program[function].definition()?.root].span;
        let body = index.body.get_or_init(|| context.loaded.locate(span)).clone()?;
        let is_written_out = body.invocation.is_none() && body.text().starts_with(b"{");
        is_written_out.then(|| FunctionEditor {
            context,
            function,
            source: source::Editor::new(&body.file),
            body: body.bytes,
            index,
        })
    }

    pub fn is_here(&self, location: &Location) -> bool {
        location.file.path == self.file.path
            && self.body.start <= location.bytes.start
            && location.bytes.end <= self.body.end
    }

    /// The bytes of a statement that is written out or is a whole macro invocation, with the `;` that follows one.
    pub fn statement(&self, region: RegionId) -> Option<Range<usize>> {
        let statement = &self.context.program[region];
        let location =
            self.context.loaded.locate(statement.span).filter(|it| it.invocation.is_none() && self.is_here(it))?;
        let takes_semicolon = location.text().ends_with(b")") && self.file.text.get(location.bytes.end) == Some(&b';');
        statement.statement.map(|_| location.bytes.start..location.bytes.end + usize::from(takes_semicolon))
    }

    /// A compound statement whose braces are written out.
    pub fn block(&self, region: RegionId) -> Option<Range<usize>> {
        let is_root = self.context.flow.parents().parent(region).is_none();
        let is_compound = self.context.program[region].statement == Some(Statement::Compound);
        let bytes = if is_root { self.body.clone() } else { self.statement(region).filter(|_| is_compound)? };
        (self.file.text[bytes.start] == b'{').then_some(bytes)
    }

    /// The block that a statement stands in, labels aside.
    pub fn block_around(&self, statement: RegionId) -> Option<RegionId> {
        let (program, parents) = (self.context.program, self.context.flow.parents());
        let around =
            parents.ancestors(statement).skip(1).find(|&it| program[it].statement != Some(Statement::Labelled))?;
        let is_in_expression = || parents.parent(around).is_some_and(|outer| self.is_in_expression(outer));
        self.block(around).filter(|_| !is_in_expression()).map(|_| around)
    }

    fn is_in_expression(&self, region: RegionId) -> bool {
        let program = self.context.program;
        let statement = self.context.flow.parents().statement(program, region);
        statement.is_some_and(|it| {
            matches!(program[it].statement, Some(Statement::Expression | Statement::Declaration | Statement::Jump))
        })
    }

    fn declares_first(&self) -> bool {
        self.context.loaded.declares_first(self.context.program[self.function].span)
    }

    /// Whether a statement may be put in front of these items: in C89, only if none is a declaration.
    pub fn allows_statement_before(&self, items: &Items) -> bool {
        !self.declares_first() || !items.has_declaration()
    }

    /// Where lines go that are to come just before a statement of a block: above its comments and pragmas.
    pub fn offset_before(&self, statement: RegionId) -> Option<usize> {
        let program = self.context.program;
        let (start, block) = (self.statement(statement)?.start, self.block_around(statement)?);
        let previous = match self.items_from(statement)?.with_previous().map(|items| items[0]) {
            Some(previous)
                if program[previous].statement.is_some() || matches!(program[previous].kind, RegionKind::Label(_)) =>
            {
                self.statement(previous).map(|bytes| bytes.end)
            }
            _ => Some(self.block(block)?.start + 1),
        };
        self.source.below_previous(previous, start, !program[statement].pragmas.is_empty())
    }

    /// Puts lines before a statement, with braces if it is a body that has none.
    pub fn before(&self, statement: RegionId, lines: &[String]) -> Option<Vec<Edit>> {
        let start = self.statement(statement)?.start;
        if self.block_around(statement).is_none() {
            return self.embrace(statement, lines, &[]);
        }
        Some(vec![self.source.before(self.offset_before(statement)?, start, lines)])
    }

    pub fn after(&self, statement: RegionId, lines: &[String]) -> Option<Vec<Edit>> {
        let bytes = self.statement(statement)?;
        if self.block_around(statement).is_none() {
            return self.embrace(statement, &[], lines);
        }
        Some(vec![self.source.after(bytes.end, lines, self.indentation(bytes.start))])
    }

    /// The edits that put lines at the start of the body of a loop, past its declarations, and those that put lines at its end.
    pub fn enclose_body(&self, body: RegionId, first: &[String], last: &[String]) -> Option<[Vec<Edit>; 2]> {
        let Some(bytes) = self.block(body) else {
            let mut opening = self.embrace(body, first, last)?;
            let closing = opening.split_off(opening.len() - 1);
            return Some([opening, closing]);
        };
        let items = self.items(body);
        let start = items.iter().find(|&&it| self.context.program[it].statement != Some(Statement::Declaration))?;
        let opening = if first.is_empty() { Vec::new() } else { self.before(*start, first)? };
        let (brace, lines) =
            (bytes.end - 1, source::Editor::indented(last, self.indentation(self.statement(*start)?.start)));
        let (offset, text) = match starts_line(&self.file.text, brace) {
            true => (line_start(&self.file.text, brace), lines),
            false => (brace, format!("\n{lines}{}", self.indentation(brace))),
        };
        Some([opening, (!last.is_empty()).then(|| self.replace(offset..offset, &text)).into_iter().collect()])
    }

    /// Puts lines at the start of the body of a loop or an `if`.
    pub fn begin_body(&self, body: RegionId, lines: &[String]) -> Option<Vec<Edit>> {
        match self.block(body) {
            Some(_) if self.allows_statement_before(&self.items(body)) => {
                self.at_top(body, lines).map(|edit| vec![edit])
            }
            _ => self.embrace(body, lines, &[]),
        }
    }

    fn at_top(&self, block: RegionId, lines: &[String]) -> Option<Edit> {
        let brace = self.block(block)?.start;
        let first = self.items(block).iter().find_map(|&item| self.statement(item)).map(|bytes| bytes.start);
        let inner =
            first.filter(|&start| starts_line(&self.file.text, start)).map(|start| self.indentation(start).to_owned());
        let indentation =
            inner.unwrap_or_else(|| format!("{}{}", self.indentation(brace), self.file.indentation_step()));
        Some(self.source.after(brace + 1, lines, &indentation))
    }

    fn embrace(&self, body: RegionId, before: &[String], after: &[String]) -> Option<Vec<Edit>> {
        let owner = self.context.program[self.context.flow.parents().parent(body)?].span;
        self.source.embrace(
            self.context.loaded.locate_enclosing(owner)?.bytes.start,
            self.statement(body)?,
            before,
            after,
        )
    }

    /// The text of an expression, fit to be an operand of any operator.
    pub fn operand(&self, bytes: Range<usize>) -> String {
        let (text, span) = (&self.file.text, self.context.program[self.function].span);
        let is_postfix = |token: Range<usize>| {
            matches!(&text[token.clone()], b"." | b"->")
                || text[token.start].is_ascii_alphanumeric()
                || text[token.start] == b'_'
        };
        let is_users = |name: &str| self.context.loaded.is_users_macro(name, span.unit);
        let is_bound = text[bytes.start] != b'('
            && words::outer_tokens(text, bytes.clone()).all(is_postfix)
            && !words::names(text, bytes.clone()).any(is_users);
        if is_bound { self.text(bytes) } else { format!("({})", self.text(bytes)) }
    }

    /// The text of what a pointer points to.
    pub fn pointee(&self, bytes: Range<usize>) -> String {
        let rest = words::tokens(&self.file.text, bytes.clone()).nth(1).map(|token| token.start..bytes.end);
        let target = rest.filter(|_| self.file.text[bytes.start] == b'&').map(|rest| self.operand(rest));
        target.filter(|it| !it.starts_with('(')).unwrap_or_else(|| format!("*{}", self.operand(bytes)))
    }

    /// Declares variables, and then runs `lines`, before a statement of a block. Where a declaration cannot stand
    /// there, it goes to the top of the block and leaves an assignment.
    pub fn declare(&self, statement: RegionId, locals: &[NewLocal], lines: &[String]) -> Option<Vec<Edit>> {
        let block = self.block_around(statement)?;
        let is_labelled = self.context.flow.parents().parent(statement) != Some(block);
        let in_place = !self.declares_first() && !is_labelled;
        let declarations: Vec<String> = locals.iter().map(|local| local.declaration(in_place)).collect();
        let assignments = locals.iter().filter_map(NewLocal::assignment);
        let here: Vec<String> = if in_place { declarations.clone() } else { assignments.collect() };
        let here = [&here[..], lines].concat();
        let mut edits = Vec::new();
        if !in_place && !locals.is_empty() {
            edits.push(self.at_top(block, &declarations).filter(|edit| {
                self.file.in_same_arm(edit.bytes.start, self.statement(statement).map_or(0, |it| it.start))
            })?);
        }
        if !here.is_empty() {
            let rest = self.items_from(statement)?;
            edits.extend(self.before(statement, &here).filter(|_| self.allows_statement_before(&rest))?);
        }
        Some(edits)
    }
}

impl NewLocal {
    pub fn scalar(ty: &'static str, name: &str, value: impl Into<Option<String>>) -> NewLocal {
        NewLocal { ty, name: name.to_owned(), length: None, value: value.into() }
    }

    pub fn array(ty: &'static str, name: &str, length: usize) -> NewLocal {
        NewLocal { ty, name: name.to_owned(), length: Some(length), value: None }
    }

    fn declaration(&self, with_value: bool) -> String {
        let (ty, name) = match self.ty.strip_suffix(" *") {
            Some(target) => (target, format!("*{}", self.name)),
            None => (self.ty, self.name.clone()),
        };
        match (self.length, self.value.as_deref().filter(|_| with_value)) {
            (None, None) => format!("{ty} {name};"),
            (None, Some(value)) => format!("{ty} {name} = {value};"),
            (Some(length), None) => format!("{ty} {name}[{length}];"),
            (Some(length), Some(value)) => {
                let rows: Vec<String> = vec![value; length].chunks(4).map(|row| row.join(", ")).collect();
                let head = format!("{ty} {name}[{length}] = {{");
                format!("{head}{}}};", rows.join(&format!(",\n{}", " ".repeat(head.len()))))
            }
        }
    }

    fn assignment(&self) -> Option<String> {
        let targets = match self.length {
            Some(length) => (0..length).map(|index| format!("{}[{index}] = ", self.name)).collect(),
            None => format!("{} = ", self.name),
        };
        Some(format!("{targets}{};", self.value.as_ref()?))
    }
}
