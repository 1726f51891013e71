//! Writes previewed sends as the C statements that name their peers.
//!
//! The statements assign only variables of their own, which are declared first so that C89 accepts them.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::insertion::IndentedLine;
use crate::ir::{BinaryOp, VariableId};
use crate::symbolic::{Carried, Item, NameScope, Query, Send, SendLoop, Sort, Term, TermNode, Terms, Writer};

/// A longer volume is not worth reading, and is given as unknown.
const LONGEST_VOLUME: usize = 70;
/// Longer updates stand at the end of a loop's body.
const LONGEST_UPDATES: usize = 48;
/// A statement that is longer than this goes on a line of its own after its `if` or `for`.
const WIDTH: usize = 96;
/// A value that the program keeps in a variable gets one in the block too, if it is used twice and this long.
const SHORTEST_KEPT: usize = 16;

/// The C for a block, apart from its comment and its request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BlockCode {
    /// What must hold for the phase to take place at all.
    pub condition: Option<String>,
    pub lines: Vec<IndentedLine>,
    pub has_unknown_volume: bool,
    /// It stands ahead of a loop that sends to the same peer in each turn.
    pub serves_a_loop: bool,
    /// The program's variables that it reads, if it is harmless whatever they hold.
    pub harmless_reads: Option<Vec<VariableId>>,
}

/// One call that names a peer, or one loop.
enum CodeStep {
    Peer { communicator: Term, destination: Term, volume: WrittenVolume },
    Loop(SendLoop),
}

/// A sum of products, each with its constant factor.
#[derive(Clone, Default, PartialEq)]
struct WrittenVolume {
    products: Vec<(Vec<Term>, f64)>,
    is_lower_bound: bool,
}

pub struct Coder<'t, 'a> {
    terms: &'t mut Terms<'a>,
    scope: NameScope<'a>,
    names: FxHashMap<Term, String>,
    declared: IndexMap<String, Sort>,
    /// The variables of the loops around the present statement.
    busy: Vec<String>,
    has_unknown_volume: bool,
}

impl<'t, 'a> Coder<'t, 'a> {
    pub fn new(terms: &'t mut Terms<'a>, scope: NameScope<'a>, names: FxHashMap<Term, String>) -> Self {
        Coder { terms, scope, names, declared: IndexMap::new(), busy: Vec::new(), has_unknown_volume: false }
    }

    fn writer(&self) -> Writer<'_, 'a> {
        Writer { terms: self.terms, scope: Some(self.scope), names: &self.names }
    }

    /// A rank that sits a phase out must still give up its circuits. But where a phase does not take place, because its
    /// loops have no turn or (if `is_repeated`) because this is not its turn, the circuits must stay as they are.
    pub fn code(
        mut self,
        mut items: Vec<Item>,
        is_repeated: bool,
        may_look_unset: &dyn Fn(VariableId) -> bool,
    ) -> Option<BlockCode> {
        let mut doubtful =
            self.terms.subterms(crate::symbolic::terms_of(&items, true), |it| !self.names.contains_key(&it));
        doubtful.retain(|&it| matches!(*self.terms.node(it), TermNode::Variable(variable) if may_look_unset(variable)));
        let (mut entries, mut serves_a_loop) = (Vec::new(), false);
        crate::symbolic::each_send(&items, &mut |send| {
            entries.extend(send.entries.iter().copied());
            serves_a_loop |= !send.left_loops.is_empty();
        });
        let mut common = common_prefix(items.iter().map(|item| &item.guard()[..])).to_vec();
        let is_rank = |&part: &Term| matches!(self.terms.node(part), TermNode::Query(Query::Rank, _));
        let is_for_all = |condition: &&Term| {
            (is_repeated || entries.contains(condition))
                && !self.terms.subterms([**condition], |_| true).iter().any(|it| is_rank(it) || doubtful.contains(it))
        };
        let is_about_peer = |condition: &&Term| matches!(&items[..], [Item::Send(send)] if self.terms.subterms([**condition], |_| true).contains(&send.destination));
        common.truncate(common.iter().take_while(|it| is_for_all(it) && !is_about_peer(it)).count());
        items.iter_mut().for_each(|item| drop(item.guard_mut().drain(..common.len())));
        let condition = if common.is_empty() { None } else { Some(self.writer().guard(&common)?) };
        let mut lines = self.ask_for_rank_and_size(&items)?;
        let asked = self.declared.len();
        let body = self.items(items)?;
        let variables: Vec<(&String, &Sort)> = self.declared.iter().skip(asked).collect();
        for group in variables.chunk_by(|a, b| a.1 == b.1 && !matches!(a.1, Sort::Pointer(_))) {
            let (sort, names) = (*group[0].1, group.iter().map(|it| it.0.as_str()).collect::<Vec<_>>().join(", "));
            let qualifier = if matches!(sort, Sort::Pointer(_)) { "const " } else { "" };
            let declaration = self.writer().declaration(sort, &names).filter(|text| !text.contains("**"))?;
            lines.push((0, format!("{qualifier}{declaration};")));
        }
        let quiet = |line: &str| (!doubtful.is_empty()).then(|| (0, line.to_owned()));
        lines.extend(quiet("MPIWEAVE_QUIET;").into_iter().chain(body).chain(quiet("MPIWEAVE_END_QUIET;")));
        Some(BlockCode {
            condition,
            lines,
            has_unknown_volume: self.has_unknown_volume,
            serves_a_loop,
            harmless_reads: None,
        })
    }

    /// Declares variables for the world's rank and size, where the program has none at hand.
    fn ask_for_rank_and_size(&mut self, items: &[Item]) -> Option<Vec<IndentedLine>> {
        let mut parts =
            self.terms.subterms(crate::symbolic::terms_of(items, false), |it| !self.names.contains_key(&it));
        parts.retain(|&it| matches!(self.terms.node(it), TermNode::Query(Query::Rank | Query::Size, of) if self.terms.is_world(of[0])));
        parts.sort();
        let mut lines = Vec::new();
        for part in parts {
            let value = self.writer().text(part)?;
            lines.push((0, format!("const int {} = {value};", self.declare(part))));
        }
        Some(lines)
    }

    fn items(&mut self, items: Vec<Item>) -> Option<Vec<IndentedLine>> {
        let mut steps: Vec<(Vec<Term>, CodeStep)> = Vec::new();
        for item in items {
            match item {
                Item::Send(send) => self.add_peer(send, &mut steps),
                Item::Loop(repeated) => steps.push((repeated.guard.clone(), CodeStep::Loop(repeated))),
                Item::Abort(..) => {}
            }
        }
        for (guard, step) in &mut steps {
            if let CodeStep::Peer { communicator, destination, volume } = step {
                self.drop_checks_of_peer(guard, *communicator, *destination, volume);
            }
        }
        self.steps(&steps, 0)
    }

    /// Adds a send, to an earlier one to the same peer if it can.
    fn add_peer(&mut self, send: Send, steps: &mut Vec<(Vec<Term>, CodeStep)>) {
        let mut volume = WrittenVolume { products: Vec::new(), is_lower_bound: !send.is_counted || send.bytes_vary };
        if send.bytes.iter().any(|&it| self.terms.constant(it) == Some(0)) {
            volume = WrittenVolume { products: vec![(Vec::new(), 0.0)], is_lower_bound: false };
        } else if !send.bytes_vary {
            let factors = || send.bytes.iter().chain(&send.times).copied();
            let constant = factors().filter_map(|it| self.terms.constant(it)).map(|it| it as f64).product();
            volume.products.push((factors().filter(|&it| self.terms.constant(it).is_none()).collect(), constant));
        }
        let (mut guard, communicator, destination) = (send.guard, send.communicator, send.destination);
        let is_same_peer = |step: &CodeStep| matches!(*step, CodeStep::Peer { communicator: a, destination: b, .. } if (a, b) == (communicator, destination));
        while let Some(index) = steps.iter().rposition(|step| is_same_peer(&step.1)) {
            let (earlier_guard, CodeStep::Peer { volume: earlier, .. }) = &mut steps[index] else { break };
            // The runtime adds a size that is unknown to one that is known.
            if *earlier_guard == guard && earlier.products.is_empty() == volume.products.is_empty() {
                return earlier.add(volume);
            }
            let Some(either) = self.either(earlier_guard, &guard).filter(|_| *earlier == volume) else { break };
            guard = either;
            steps.remove(index);
        }
        steps.push((guard, CodeStep::Peer { communicator, destination, volume }));
    }

    /// One guard for two that exclude each other in their last condition.
    fn either(&mut self, first: &[Term], second: &[Term]) -> Option<Vec<Term>> {
        let ((&a, shared), (&b, also_shared)) = first.split_last().zip(second.split_last())?;
        if shared != also_shared || self.terms.strengthen(&mut vec![a], b) {
            return None;
        }
        let (mut guard, either) = (shared.to_vec(), self.terms.or(a, b));
        self.terms.strengthen(&mut guard, either).then_some(guard)
    }

    /// The runtime ignores ranks that do not exist and the caller itself, so the program's tests for those can go,
    /// unless they protect something else.
    fn drop_checks_of_peer(
        &mut self,
        guard: &mut Vec<Term>,
        communicator: Term,
        destination: Term,
        volume: &WrittenVolume,
    ) {
        let terms = &mut *self.terms;
        let factors = volume.products.iter().flat_map(|product| &product.0);
        if factors.chain([&communicator]).any(|&term| terms.may_fault(term, &[])) {
            return;
        }
        let (sort, zero) = (terms.sort(destination), terms.int(0, terms.sort(destination)));
        let mut facts = vec![terms.compare(BinaryOp::GreaterEqual, destination, zero)];
        if terms.is_world(communicator) {
            for (query, op) in [(Query::Size, BinaryOp::Less), (Query::Rank, BinaryOp::NotEqual)] {
                let bound = terms.query(query, &[communicator], sort);
                facts.push(terms.compare(op, destination, bound));
            }
        }
        for index in (0..guard.len()).rev() {
            let is_on_peer = matches!(*terms.node(guard[index]), TermNode::Binary(op, a, b) if op.is_comparison() && [a, b].contains(&destination));
            let assumed = terms.assume(guard[index], &facts);
            if is_on_peer && terms.constant(assumed) == Some(1) {
                guard.remove(index);
            } else if terms.may_fault(guard[index], &[destination]) {
                break;
            }
        }
    }

    /// The first `known` conditions of each guard have been tested.
    fn steps(&mut self, steps: &[(Vec<Term>, CodeStep)], known: usize) -> Option<Vec<IndentedLine>> {
        let (mut lines, outer) = (Vec::new(), (self.names.clone(), self.busy.len()));
        let mut groups = steps.chunk_by(|a, b| a.0.get(known).is_some() && a.0.get(known) == b.0.get(known)).peekable();
        while let Some(group) = groups.next() {
            let rest = std::iter::once(group).chain(groups.clone()).flatten();
            let uses: Vec<Term> = rest.flat_map(|step| [&step.0[known..], &step.1.terms()].concat()).collect();
            let first = group[0].0.get(known).copied().or(group[0].1.destination());
            lines.extend(first.map_or(Some(Vec::new()), |first| self.keep_values(first, &uses))?);
            let tested = common_prefix(group.iter().map(|step| &step.0[known..]));
            if tested.is_empty() {
                lines.extend(self.step(&group[0].1)?);
                continue;
            }
            let (head, body) =
                (format!("if ({})", self.writer().guard(tested)?), self.steps(group, known + tested.len())?);
            let negation = self.terms.not(tested[0]);
            match groups.next_if(|next| tested.len() == 1 && next[0].0.get(known) == Some(&negation)) {
                Some(other) => {
                    lines.extend(braced(head, body));
                    lines.pop();
                    lines.extend(otherwise(self.steps(other, known + 1)?));
                }
                None => lines.extend(compound(head, body)),
            }
        }
        self.names = outer.0;
        self.busy.truncate(outer.1);
        Some(lines)
    }

    /// Assigns the long values that several of `uses` share. Only those that computing `first` is sure to compute are
    /// safe to take ahead of it.
    fn keep_values(&mut self, first: Term, uses: &[Term]) -> Option<Vec<IndentedLine>> {
        let parts = self.terms.subterms(uses.iter().copied(), |it| !self.names.contains_key(&it));
        let mentions: Vec<Term> =
            parts.iter().flat_map(|&it| self.terms.node(it).operands()).chain(uses.iter().copied()).collect();
        let (mut sure, mut pending) = (BTreeSet::new(), vec![first]);
        while let Some(term) = pending.pop() {
            if !self.names.contains_key(&term) && sure.insert(term) {
                match *self.terms.node(term) {
                    TermNode::Select(tested, ..) | TermNode::Binary(BinaryOp::And | BinaryOp::Or, tested, _) => {
                        pending.push(tested)
                    }
                    ref node => pending.extend(node.operands()),
                }
            }
        }
        let mut lines = Vec::new();
        // A term is made after its operands, so this order takes those first.
        for term in sure {
            let is_shared = self.terms.sort(term).is_int() && mentions.iter().filter(|&&it| it == term).count() > 1;
            let is_computed = !matches!(self.terms.node(term), TermNode::Load(..) | TermNode::Constant(..));
            let Some(own) = self.terms.keeper(term).filter(|_| is_shared && is_computed).cloned() else { continue };
            let value = self.writer().text(term)?;
            if value.len() >= SHORTEST_KEPT {
                let name = self.variable(&own, self.terms.sort(term));
                lines.push((0, format!("{name} = {value};")));
                self.names.insert(term, name);
            }
        }
        Some(lines)
    }

    fn step(&mut self, step: &CodeStep) -> Option<Vec<IndentedLine>> {
        match step {
            CodeStep::Loop(repeated) => self.repeat(repeated.clone()),
            CodeStep::Peer { communicator, destination, volume } => {
                let (communicator, destination) =
                    (self.writer().text(*communicator)?, self.writer().text(*destination)?);
                Some(vec![(0, format!("mpiweave_peer({communicator}, {destination}, {});", self.volume(volume)?))])
            }
        }
    }

    fn volume(&mut self, volume: &WrittenVolume) -> Option<String> {
        let mut products = Vec::new();
        for (factors, constant) in &volume.products {
            let factors = factors.iter().map(|&factor| self.writer().as_double(factor));
            products.push(
                [Some(format!("{constant:?}"))].into_iter().chain(factors).collect::<Option<Vec<_>>>()?.join(" * "),
            );
        }
        let text = match products.join(" + ") {
            sum if sum.is_empty()
                || sum.len() > LONGEST_VOLUME
                || volume.products.iter().any(|it| it.1.is_infinite()) =>
            {
                "MPIWEAVE_UNKNOWN".into()
            }
            sum if volume.is_lower_bound => format!("MPIWEAVE_REPEATED({sum})"),
            sum => sum,
        };
        self.has_unknown_volume |= text.starts_with("MPIWEAVE_");
        Some(text)
    }

    fn declare(&mut self, symbol: Term) -> String {
        let name = self.variable(&self.terms.describe(symbol), self.terms.sort(symbol));
        self.names.insert(symbol, name.clone());
        name
    }

    /// A variable of the block's own, named after one of the program's lvalues.
    fn variable(&mut self, own: &str, sort: Sort) -> String {
        let words: Vec<&str> =
            own.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').filter(|it| !it.is_empty()).collect();
        let stem = format!("mw_{}", words.join("_"));
        let is_free = |name: &String| {
            !self.busy.contains(name)
                && self.declared.get(name).is_none_or(|&declared| declared == sort)
                && self.scope.loaded.is_fresh(name, self.scope.span())
        };
        let name = [stem.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{stem}_{number}")))
            .find(is_free)
            .unwrap_or(stem);
        self.declared.insert(name.clone(), sort);
        self.busy.push(name.clone());
        name
    }

    fn repeat(&mut self, mut repeated: SendLoop) -> Option<Vec<IndentedLine>> {
        let needs_limit = self.may_never_end(&repeated);
        let tested =
            common_prefix(repeated.items.iter().map(|item| &item.guard()[..]).chain([&repeated.stay[..]])).to_vec();
        repeated.items.iter_mut().for_each(|item| drop(item.guard_mut().drain(..tested.len())));
        let (outer, mut firsts) = (self.busy.len(), Vec::new());
        for carried in &repeated.carried {
            let first = self.writer().text(carried.first)?;
            firsts.push(format!("{} = {first}", self.declare(carried.symbol)));
        }
        let mut body = self.items(repeated.items)?;
        if repeated.stay.len() > tested.len() {
            let stays = self.terms.all(&repeated.stay[tested.len()..]);
            let leaves = self.terms.not(stays);
            body.extend(compound(format!("if ({})", self.writer().text(leaves)?), vec![(0, "break;".into())]));
        }
        let condition = match (&tested[..], needs_limit) {
            ([], false) => String::new(),
            ([], true) => " mpiweave_may_loop()".into(),
            (_, false) => format!(" {}", self.writer().guard(&tested)?),
            (_, true) => {
                let tested = self.terms.all(&tested);
                format!(" {} && mpiweave_may_loop()", self.writer().operand(tested, BinaryOp::And)?)
            }
        };
        let mut updates = self.updates(repeated.carried)?;
        if updates.iter().map(String::len).sum::<usize>() > LONGEST_UPDATES {
            body.extend(updates.drain(..).map(|update| (0, update + ";")));
        }
        let head = format!("for ({};{condition}; {})", firsts.join(", "), updates.join(", ")).replace("; )", ";)");
        self.busy.truncate(outer);
        Some(compound(head, body))
    }

    /// A loop that the program may skip or leave early could run for ever here, unless it counts an `int` to a bound.
    fn may_never_end(&mut self, repeated: &SendLoop) -> bool {
        let mut is_uncertain = false;
        crate::symbolic::each_send(&repeated.items, &mut |send| is_uncertain |= send.is_uncertain());
        let mut is_short = |condition: Term| {
            let is_ordering = !matches!(self.terms.node(condition), TermNode::Binary(BinaryOp::NotEqual, ..));
            is_ordering
                && self.terms.lifetime(condition, repeated).is_some_and(|turns| self.terms.sort(turns).bits() <= 32)
        };
        is_uncertain && !repeated.stay.iter().any(|&condition| is_short(condition))
    }

    /// The assignments that end a turn, each before that of any variable that it reads. A cycle takes a spare variable.
    fn updates(&mut self, mut pending: Vec<Carried>) -> Option<Vec<String>> {
        let (mut updates, mut deferred) = (Vec::new(), Vec::new());
        while !pending.is_empty() {
            let is_read_later = |it: &Carried| {
                let others = pending.iter().filter(|other| other.symbol != it.symbol).map(|other| other.next);
                self.terms.subterms(others, |_| true).contains(&it.symbol)
            };
            let free = pending.iter().position(|it| !is_read_later(it));
            let Carried { symbol, next, .. } = pending.remove(free.unwrap_or(0));
            let (name, value) = (self.names.get(&symbol)?.clone(), self.writer().text(next)?);
            let step = self.terms.linear(next) - self.terms.linear(symbol);
            updates.push(match step.as_constant() {
                _ if free.is_none() => {
                    let spare =
                        self.variable(&format!("next {}", self.terms.describe(symbol)), self.terms.sort(symbol));
                    deferred.push(format!("{name} = {spare}"));
                    format!("{spare} = {value}")
                }
                Some(1) => format!("{name}++"),
                Some(-1) => format!("{name}--"),
                _ => format!("{name} = {value}"),
            });
        }
        Some([updates, deferred].concat())
    }
}

impl CodeStep {
    fn destination(&self) -> Option<Term> {
        match self {
            CodeStep::Peer { destination, .. } => Some(*destination),
            CodeStep::Loop(_) => None,
        }
    }

    fn terms(&self) -> Vec<Term> {
        match self {
            CodeStep::Peer { destination, .. } => vec![*destination],
            CodeStep::Loop(repeated) => crate::symbolic::terms_of(&repeated.items, false),
        }
    }
}

impl WrittenVolume {
    fn add(&mut self, other: WrittenVolume) {
        self.is_lower_bound |= other.is_lower_bound;
        for (factors, constant) in other.products {
            match self.products.iter_mut().find(|product| product.0 == factors) {
                Some(product) => product.1 += constant,
                None => self.products.push((factors, constant)),
            }
        }
    }
}

fn common_prefix<'g>(guards: impl Iterator<Item = &'g [Term]>) -> &'g [Term] {
    guards.reduce(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]).unwrap_or_default()
}

/// The conditions joined by `&&`, with `line_break` after it wherever a line grows too long.
pub fn conjunction<'c>(conditions: impl IntoIterator<Item = &'c String>, line_break: &str) -> String {
    let join = |text: String, next: &String| match text.rsplit('\n').next().map_or(0, str::len) {
        0 => next.clone(),
        width if width + next.len() < WIDTH => format!("{text} && {next}"),
        _ => format!("{text} &&{line_break}{next}"),
    };
    conditions.into_iter().fold(String::new(), join)
}

pub fn braced(head: String, body: Vec<IndentedLine>) -> Vec<IndentedLine> {
    let body = body.into_iter().map(|(level, line)| (level + 1, line));
    [(0, head + " {")].into_iter().chain(body).chain([(0, "}".into())]).collect()
}

/// The end of one arm, and the other.
fn otherwise(mut body: Vec<IndentedLine>) -> Vec<IndentedLine> {
    let mut outermost = body.iter().filter(|line| line.0 == 0).map(|line| &line.1);
    let is_one_choice = outermost.next().is_some_and(|first| first.starts_with("if (") && first.ends_with('{'))
        && outermost.all(|line| line.starts_with('}'));
    if !is_one_choice {
        return braced("} else".into(), body);
    }
    body[0].1.insert_str(0, "} else ");
    body
}

/// A statement that governs others, with braces unless it governs one simple statement.
fn compound(head: String, body: Vec<IndentedLine>) -> Vec<IndentedLine> {
    match &body[..] {
        [(_, only)] if only.starts_with("if (") || only.starts_with("for (") => braced(head, body),
        [(_, only)] if head.starts_with("if") && head.len() + only.len() < WIDTH => vec![(0, format!("{head} {only}"))],
        [(_, only)] => vec![(0, head), (1, only.clone())],
        _ => braced(head, body),
    }
}
