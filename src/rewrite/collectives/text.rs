//! The source text that the new calls are made of, and the edits that put them in place.

use std::ops::Range;

use super::blocks::Total;
use super::facts::Facts;
use super::site::MpiSite;
use super::window::Window;
use super::{Verdict, refuse};
use crate::front::{Loaded, Location};
use crate::ir::*;
use crate::rewrite::Rule;
use crate::source::{Edit, Editor, words};
use crate::symbolic::Term;

pub struct CallWriter<'a> {
    pub loaded: &'a Loaded,
    pub facts: &'a Facts<'a>,
    /// Whether a window assigns the variable. Its replacement drops an assignment that the present text does not read.
    pub may_lose_value: &'a dyn Fn(VariableId) -> bool,
}

fn in_macro<T>(span: Span) -> Verdict<T> {
    refuse(Rule::Macro, "part of the exchange is written in a macro's body", span)
}

impl CallWriter<'_> {
    /// The text in parentheses, unless it is one word and no macro of the user's.
    pub fn operand(&self, text: &str, place: Span) -> String {
        let is_word = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_word && !self.loaded.is_users_macro(text, place.unit) { text.into() } else { format!("({text})") }
    }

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
            return refuse(Rule::Preprocessor, "a preprocessor directive stands in the exchange", span);
        }
        Ok(location)
    }

    /// The arguments of a site, each on one line and without comments. Some are dropped, so none may have an effect of its own.
    pub fn arguments(&self, site: MpiSite) -> Verdict<Vec<String>> {
        let program = self.facts.program;
        let is_inside = |&id: &InstructionId| {
            id != site.id && site.span.first < program[id].span.first && program[id].span.last <= site.span.last
        };
        let statement = self.statement_of(site);
        if let Some(id) = program.instructions_in(statement).find(is_inside) {
            return refuse(Rule::SideEffect, "an argument has an effect of its own", program[id].span);
        }
        let location = self.locate(site.span)?;
        let is_direct = location.text().starts_with(site.known.name.as_bytes())
            && !self.loaded.is_macro(&site.known.name, site.span);
        let call = location
            .file
            .call(location.bytes)
            .filter(|it| is_direct && it.arguments.len() == site.call.arguments.len());
        let on_one_line =
            |argument: Range<usize>| String::from_utf8(words::on_one_line(&location.file.text[argument])).ok();
        call.and_then(|it| it.arguments.into_iter().map(on_one_line).collect()).map_or_else(|| in_macro(site.span), Ok)
    }

    pub fn statement_of(&self, site: MpiSite) -> RegionId {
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
            words::names(&declarator.file.text, start..declarator.bytes.end).any(|word| word == "const")
        })
    }

    pub fn is_whole_statement(&self, site: MpiSite) -> bool {
        let statement = &self.facts.program[self.statement_of(site)];
        statement.span.first == site.span.first && statement.span.last == site.span.last + 1
    }

    pub fn node(&self, node: impl Into<DataNode>) -> Verdict<String> {
        let node = node.into();
        let span = match node {
            DataNode::Expr(expr) => self.facts.program[expr].span,
            DataNode::Place(place) => self.facts.program[place].span,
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
    pub fn naming(&self, window: &Window, value: Term, places: &[(Span, CfgNode)]) -> Verdict<String> {
        let (facts, program) = (self.facts, self.facts.program);
        let conditions =
            window.statements.iter().flat_map(|&it| program.regions_in(it)).filter_map(|it| program[it].expr());
        let peers = window
            .sites
            .iter()
            .flat_map(|it| [it.argument(crate::mpi::Role::Source), it.argument(crate::mpi::Role::Destination)]);
        let exprs = peers.flatten().chain(conditions).flat_map(|it| program.nodes(it)).filter_map(|node| match node {
            DataNode::Expr(expr) => Some(program.unconverted(expr)),
            DataNode::Place(_) => None,
        });
        let can_name = |variable, span| self.loaded.is_visible(variable, span) && !(self.may_lose_value)(variable);
        let is_usable = |expr: ExprId, &(span, point): &(Span, CfgNode)| {
            program.variables_in(expr).all(|it| can_name(it, span))
                && facts.equals(facts.term(expr, point), value)
                && program
                    .loads(expr)
                    .all(|place| facts.as_variable(place).is_some() || window.is_shared(facts, facts.term(expr, point)))
        };
        let found = exprs.into_iter().find(|&expr| places.iter().all(|place| is_usable(expr, place)));
        let variable = || {
            let holds = |&it: &VariableId| {
                places.iter().all(|&(span, point)| {
                    can_name(it, span) && facts.place_of(it).and_then(|it| facts.content(it, point)) == Some(value)
                })
            };
            program[self.loaded.visible_variables(places[0].0).into_iter().find(holds)?]
                .name
                .as_deref()
                .map(String::from)
        };
        let other = || facts.constant(value).map(|number| number.to_string()).or_else(variable);
        let text = found.and_then(|expr| self.node(expr).ok()).or_else(other);
        text.map_or_else(
            || refuse(Rule::NotExpressible, "no expression in scope gives the root or the size", places[0].0),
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
    pub fn replace_call(&self, site: MpiSite, call: &str) -> Verdict<Edit> {
        let Location { file, bytes, .. } = self.locate(site.span)?;
        Ok(Editor::new(&file).replace_expression(bytes, words::decode(call.as_bytes())))
    }

    /// Replaces statements by lines, which the comments among them then precede.
    pub fn replace(&self, statements: &[RegionId], lines: &[String]) -> Verdict<Edit> {
        let Location { file, bytes, .. } = self.locate_statements(statements)?;
        Ok(Editor::new(&file).replace_statements(bytes, &as_bytes(lines), self.is_in_list(statements[0])))
    }

    /// Runs `lines` instead of the statements where the condition holds.
    pub fn replace_if(&self, statements: &[RegionId], condition: &str, lines: &[String]) -> Verdict<Edit> {
        let Location { file, bytes, .. } = self.locate_statements(statements)?;
        Ok(Editor::new(&file).replace_if(bytes, &words::decode(condition.as_bytes()), &as_bytes(lines)))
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
        let Location { file, bytes, .. } = self.locate_statements(&[statement])?;
        let in_braces = declares || !self.is_in_list(statement);
        Ok(Editor::new(&file).surround(bytes, [&as_bytes(before), &as_bytes(after)], edits, in_braces))
    }
}

/// The new calls are made of UTF-8, and the editor takes a `char` for each byte.
fn as_bytes(lines: &[String]) -> Vec<String> {
    lines.iter().map(|line| words::decode(line.as_bytes())).collect()
}
