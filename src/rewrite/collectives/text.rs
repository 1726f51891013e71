//! The source text that the new calls are made of, and the edits that put them in place.

use std::ops::Range;

use super::blocks::Total;
use super::facts::Facts;
use super::site::Site;
use super::term::Term;
use super::window::Window;
use super::{Verdict, refuse};
use crate::front::{Loaded, Location};
use crate::ir::*;
use crate::rewrite::exchange::lexer;
use crate::rewrite::{Edit, indentation_at, indentation_step, line_start, next_line_start, starts_line};

pub struct Text<'a> {
    pub loaded: &'a Loaded,
    pub facts: &'a Facts<'a>,
    /// Whether a window assigns the variable. Its replacement drops an assignment that the present text does not read.
    pub may_lose_value: &'a dyn Fn(VariableId) -> bool,
}

/// A stretch of C text.
#[derive(PartialEq)]
enum Piece {
    Comment,
    /// A literal, or one byte of anything else.
    Code,
}

fn pieces(text: &[u8]) -> impl Iterator<Item = (Piece, Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = &text[at..];
        let (piece, length) = match rest {
            [] => return None,
            [b'/', b'*', inner @ ..] => {
                (Piece::Comment, inner.windows(2).position(|it| it == b"*/").map_or(rest.len(), |end| end + 4))
            }
            [b'/', b'/', ..] => {
                (Piece::Comment, rest.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(rest.len()))
            }
            [quote @ (b'"' | b'\''), inner @ ..] => {
                let mut is_escaped = false;
                let closes = |byte: &u8| {
                    !std::mem::replace(&mut is_escaped, false) && {
                        is_escaped = *byte == b'\\';
                        byte == quote
                    }
                };
                (Piece::Code, inner.iter().position(closes).map_or(rest.len(), |end| end + 2))
            }
            _ => (Piece::Code, 1),
        };
        at += length;
        Some((piece, at - length..at))
    })
}

fn comments(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    pieces(text).filter(|(piece, _)| *piece == Piece::Comment).map(|(_, bytes)| &text[bytes])
}

pub fn without_comments(text: &[u8]) -> Vec<u8> {
    pieces(text).flat_map(|(piece, bytes)| if piece == Piece::Comment { b" " } else { &text[bytes] }).copied().collect()
}

/// The parts between the commas that no bracket encloses.
pub fn split_list(text: &[u8]) -> Vec<&[u8]> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (_, bytes) in pieces(text) {
        match &text[bytes.clone()] {
            b"(" | b"[" | b"{" => depth += 1,
            b")" | b"]" | b"}" => depth -= 1,
            b"," if depth == 0 => parts.push(&text[std::mem::replace(&mut start, bytes.end)..bytes.start]),
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

/// The arguments of a call as they are written, each on one line and without comments.
fn split_arguments(call: &[u8]) -> Option<Vec<String>> {
    let call = without_comments(call);
    let list = call[call.iter().position(|&byte| byte == b'(')? + 1..].strip_suffix(b")")?;
    let on_one_line =
        |text: &str| text.lines().map(|line| line.trim().trim_end_matches('\\')).collect::<Vec<_>>().join(" ");
    split_list(list).into_iter().map(|part| Some(on_one_line(str::from_utf8(part.trim_ascii()).ok()?))).collect()
}

/// The text in parentheses, unless it is one word.
pub fn operand(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        text.into()
    } else {
        format!("({text})")
    }
}

fn in_macro<T>(span: Span) -> Verdict<T> {
    refuse("macro", "part of the exchange is written in a macro's body", span)
}

impl Text<'_> {
    pub fn locate(&self, span: Span) -> Verdict<Location> {
        self.loaded.locate(span).map_or_else(|| in_macro(span), Ok)
    }

    /// Text that is to be replaced or moved must hold no directive.
    pub fn locate_statements(&self, statements: &[RegionId]) -> Verdict<Location> {
        let [first, last] = [statements[0], statements[statements.len() - 1]].map(|it| self.facts.program[it].span);
        let span = Span { last: last.last, ..first };
        let location = self.locate(span)?;
        if location.invocation.is_some() {
            return in_macro(span);
        }
        let has_pragma = statements.iter().any(|&it| !self.facts.program[it].pragmas.is_empty());
        if has_pragma || !location.file.directives(location.bytes.clone()).is_empty() {
            return refuse("preprocessor", "a preprocessor directive stands in the exchange", span);
        }
        Ok(location)
    }

    /// Code that was not compiled may hold further messages.
    pub fn check_all_active(&self, window: &Window) -> Verdict<()> {
        let is_active = |&statement: &RegionId| {
            let span =
                Span { last: self.facts.program[statement].span.last, ..self.facts.program[window.statements[0]].span };
            self.loaded
                .locate_enclosing(span)
                .is_some_and(|it| self.loaded.inactive_text(&it.file, it.bytes).is_empty())
        };
        match window.statements.iter().find(|it| !is_active(it)) {
            Some(&statement) => refuse(
                "preprocessor",
                "the exchange holds code that `#if` left out",
                self.facts.program[statement].span,
            ),
            None => Ok(()),
        }
    }

    /// The arguments of a site. Some are dropped, so none may have an effect of its own.
    pub fn arguments(&self, site: Site) -> Verdict<Vec<String>> {
        let program = self.facts.program;
        let is_inside = |&id: &InstructionId| {
            id != site.id && site.span.first < program[id].span.first && program[id].span.last <= site.span.last
        };
        let statement = self.statement_of(site);
        if let Some(id) = program.instructions_in(statement).find(is_inside) {
            return refuse("side-effect", "an argument has an effect of its own", program[id].span);
        }
        let location = self.locate(site.span)?;
        let arguments = split_arguments(location.text()).filter(|it| it.len() == site.call.arguments.len());
        let is_direct = location.text().starts_with(site.known.name.as_bytes())
            && !self.loaded.is_macro(&site.known.name, site.span);
        let has_directive = !location.file.directives(location.bytes.clone()).is_empty();
        arguments.filter(|_| is_direct && !has_directive).map_or_else(|| in_macro(site.span), Ok)
    }

    pub fn statement_of(&self, site: Site) -> RegionId {
        let mut statements = self.facts.around(site.id).filter(|&it| self.facts.program[it].statement.is_some());
        statements.next().expect("a call lies in a function's body")
    }

    pub fn may_point_to_const(&self, pointer: ExprId) -> bool {
        let program = self.facts.program;
        let declared =
            program.variables_in(pointer).next().and_then(|it| self.loaded.locate_enclosing(program[it].span));
        declared.is_some_and(|declarator| {
            let earlier = &declarator.file.text[..declarator.bytes.start];
            let start = earlier.iter().rposition(|byte| b";{}(".contains(byte)).map_or(0, |at| at + 1);
            lexer::names(&declarator.file.text, start..declarator.bytes.end).any(|word| word == "const")
        })
    }

    pub fn is_whole_statement(&self, site: Site) -> bool {
        let statement = &self.facts.program[self.statement_of(site)];
        statement.span.first == site.span.first && statement.span.last == site.span.last + 1
    }

    pub fn node(&self, node: impl Into<Node>) -> Verdict<String> {
        let node = node.into();
        let span = match node {
            Node::Expr(expr) => self.facts.program[expr].span,
            Node::Place(place) => self.facts.program[place].span,
        };
        let written = self.loaded.locate(span).and_then(|it| String::from_utf8(it.text().to_vec()).ok());
        let is_plain = |text: &String| !text.contains(['\n', '=']) && !text.contains("++") && !text.contains("--");
        written.filter(is_plain).or_else(|| self.facts.program.c_text(node)).map_or_else(|| in_macro(span), Ok)
    }

    pub fn total(&self, total: Total) -> Verdict<String> {
        match total {
            Total::Array(base) => self.node(base),
            Total::Scalar(place) => Ok(self
                .node(place)
                .map(|text| text.strip_prefix('*').map_or_else(|| format!("&{text}"), String::from))?),
        }
    }

    /// An expression of the window that has this value, and may be written before each of `places`.
    pub fn naming(&self, window: &Window, value: &Term, places: &[(Span, CfgNode)]) -> Verdict<String> {
        let (facts, program) = (self.facts, self.facts.program);
        let conditions =
            window.statements.iter().flat_map(|&it| program.regions_in(it)).filter_map(|it| program[it].expr());
        let peers = window
            .sites
            .iter()
            .flat_map(|it| [it.argument(crate::mpi::Role::Source), it.argument(crate::mpi::Role::Destination)]);
        let exprs = peers.flatten().chain(conditions).flat_map(|it| program.nodes(it)).filter_map(|node| match node {
            Node::Expr(expr) => Some(program.unconverted(expr)),
            Node::Place(_) => None,
        });
        let can_name = |variable, span| self.loaded.is_visible(variable, span) && !(self.may_lose_value)(variable);
        let is_usable = |expr: ExprId, &(span, point): &(Span, CfgNode)| {
            program.variables_in(expr).all(|it| can_name(it, span))
                && facts.term(expr, point).equals(value)
                && program.loads(expr).all(|place| {
                    facts.as_variable(place).is_some() || window.is_shared(facts, &facts.term(expr, point))
                })
        };
        let found = exprs.into_iter().find(|&expr| places.iter().all(|place| is_usable(expr, place)));
        let variable = || {
            let holds = |&it: &VariableId| {
                places.iter().all(|&(span, point)| {
                    can_name(it, span)
                        && facts.place_of(it).and_then(|it| facts.content(it, point)).as_ref() == Some(value)
                })
            };
            program[self.loaded.visible_variables(places[0].0).into_iter().find(holds)?]
                .name
                .as_deref()
                .map(String::from)
        };
        let other = || value.constant().map(|number| number.to_string()).or_else(variable);
        let text = found.and_then(|expr| self.node(expr).ok()).or_else(other);
        text.map_or_else(
            || refuse("not-expressible", "no expression in scope gives the root or the size", places[0].0),
            Ok,
        )
    }

    pub fn null(&self, span: Span) -> &'static str {
        if self.loaded.is_macro("NULL", span) { "NULL" } else { "0" }
    }

    fn is_in_list(&self, statement: RegionId) -> bool {
        let parent = self.facts.flow.parents().parent(statement);
        parent.is_some_and(|parent| self.facts.program[parent].statement == Some(Statement::Compound))
    }

    /// Replaces a call by another, keeping the comments among its arguments.
    pub fn replace_call(&self, site: Site, call: &str) -> Verdict<Edit> {
        let location = self.locate(site.span)?;
        let indentation = indentation_at(&location.file.text, location.bytes.start);
        let kept = comments(location.text()).flat_map(|comment| [comment, b"\n", indentation.as_bytes()]);
        Ok(Edit::over(&location, kept.chain([call.as_bytes()]).collect::<Vec<_>>().concat()))
    }

    /// Replaces statements by lines, which the comments among them then precede.
    pub fn replace(&self, statements: &[RegionId], lines: &[String]) -> Verdict<Edit> {
        let location = self.locate_statements(statements)?;
        let text = &location.file.text;
        let all: Vec<&[u8]> = comments(location.text()).chain(lines.iter().map(String::as_bytes)).collect();
        let ends_line = text[location.bytes.end..next_line_start(text, location.bytes.end)].trim_ascii().is_empty();
        let is_listed = self.is_in_list(statements[0]);
        if all.is_empty() && is_listed && ends_line && starts_line(text, location.bytes.start) {
            return Ok(Edit::replace(
                &location.file,
                line_start(text, location.bytes.start)..next_line_start(text, location.bytes.end),
                "",
            ));
        }
        let is_bare = (is_listed && (!lines.is_empty() || all.is_empty())) || (lines.len() == 1 && all.len() == 1);
        Ok(Edit::over(&location, if is_bare { self.joined(&location, &all, "") } else { self.braced(&location, &all) }))
    }

    fn joined(&self, location: &Location, lines: &[&[u8]], step: &str) -> Vec<u8> {
        lines.join(format!("\n{}{step}", indentation_at(&location.file.text, location.bytes.start)).as_bytes())
    }

    /// A block at the location's indentation.
    pub fn braced(&self, location: &Location, lines: &[&[u8]]) -> Vec<u8> {
        let inner = self.joined(location, &[&[&b"{"[..]], lines].concat(), &indentation_step(&location.file.text));
        self.joined(location, &[&inner, b"}"], "")
    }

    /// Puts lines around a statement, in which `edits` are made. They get a block of their own if they need one.
    pub fn surround(
        &self,
        statement: RegionId,
        before: &[String],
        edits: &[Edit],
        after: &[String],
        declares: bool,
    ) -> Verdict<Edit> {
        let location = self.locate_statements(&[statement])?;
        let is_block = declares || !self.is_in_list(statement);
        let middle = self.edited(&location, edits, is_block);
        let lines = before.iter().map(String::as_bytes).chain([&middle[..]]).chain(after.iter().map(String::as_bytes));
        let lines: Vec<&[u8]> = lines.collect();
        Ok(Edit::over(
            &location,
            if is_block { self.braced(&location, &lines) } else { self.joined(&location, &lines, "") },
        ))
    }

    /// The location's text with these sorted edits made in it, and perhaps indented one level more.
    pub fn edited(&self, location: &Location, edits: &[Edit], is_deeper: bool) -> Vec<u8> {
        let step = if is_deeper { indentation_step(&location.file.text) } else { String::new() };
        let mut text = location.text().to_vec();
        for edit in edits.iter().rev() {
            text.splice(
                edit.bytes.start - location.bytes.start..edit.bytes.end - location.bytes.start,
                edit.text.iter().copied(),
            );
        }
        let (mut nested, mut may_indent) = (Vec::new(), false);
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            nested.extend(
                step.bytes().filter(|_| may_indent && !line.trim_ascii().is_empty()).chain(line.iter().copied()),
            );
            may_indent = !line.trim_ascii_end().ends_with(b"\\");
        }
        nested
    }
}
