//! Each send's `{source, destination, volume}` for a reader, and its class.

use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::outline::{self, Item, Send, SendLoop};
use super::recurrence::Values;
use super::term::{LONG, Term, TermNode, Terms};
use super::text::Writer;
use crate::diagnostic::Position;
use crate::ir::{BinaryOp, InstructionId};

/// The most names that are explained for one connection.
const MOST_DEFINITIONS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Who sends to whom follows from the rank and the size.
    Static,
    /// It depends on values of the run, which stay as they are while the send is repeated.
    Persistent,
    /// It may change from one repetition to the next.
    Dynamic,
}

#[derive(Clone, Debug)]
pub struct Connection {
    /// The calls from `main` on, and last the send, or a call that could not be followed.
    pub path: Rc<[InstructionId]>,
    pub class: Class,
    /// What must hold of a rank that sends. `None` for every rank.
    pub source: Option<String>,
    /// A further condition on data decides, in each turn of some loop.
    pub is_conditional: bool,
    /// Some loop sends it again and again to the same peers, whatever its class.
    pub is_repeated: bool,
    /// Its messages have no bytes.
    pub is_empty: bool,
    /// Where a rank may have ended in good order by then, on a condition that `source` does not give.
    pub unless_ended_at: Option<Position>,
    pub destination: String,
    /// `None` for `MPI_COMM_WORLD`.
    pub communicator: Option<String>,
    /// The loops that the rest depends on, outermost first. The rest holds for each turn of them.
    pub families: Vec<String>,
    /// Each is `None` if it is unknown.
    pub messages: Option<String>,
    pub message_bytes: Option<String>,
    pub volume: Option<String>,
    pub definitions: Vec<NameDefinition>,
    /// Equal numbers stand for the same destination. `None` for a family, and for a dynamic connection.
    pub peer: Option<u32>,
}

/// A name in a connection: its closed form, or else the line that gives it a value which only the run knows.
#[derive(Clone, Debug)]
pub enum NameDefinition {
    Value { name: String, value: String },
    Unknown { name: String, position: Position },
}

pub struct Describer<'t, 'a> {
    pub terms: &'t mut Terms<'a>,
    pub connections: Vec<Connection>,
    peers: IndexSet<(Term, Term)>,
    /// For the present connection, the values that need a prime since another has their name.
    primed: FxHashMap<Term, String>,
}

/// A loop around a send, as it is shown.
struct ConnectionFamily {
    repeated: SendLoop,
    text: String,
    /// The conditions that the text already gives.
    told: Vec<Term>,
}

impl<'t, 'a> Describer<'t, 'a> {
    pub fn new(terms: &'t mut Terms<'a>) -> Self {
        Describer { terms, connections: Vec::new(), peers: IndexSet::new(), primed: FxHashMap::default() }
    }

    pub fn describe(&mut self, items: Vec<Item>) {
        self.describe_within(items, &mut Vec::new());
    }

    fn describe_within(&mut self, items: Vec<Item>, families: &mut Vec<ConnectionFamily>) {
        for item in items {
            match item {
                Item::Send(send) => {
                    let connection = self.connection(&send, families);
                    self.connections.push(connection);
                }
                Item::Loop(mut repeated) => {
                    let mut items = std::mem::take(&mut repeated.items);
                    families.push(self.family(repeated, &mut items));
                    self.describe_within(items, families);
                    families.pop();
                }
                Item::Abort(..) => {}
            }
        }
    }

    /// A counted loop is shown by its index alone, with the closed forms of what else it carries put into `items`.
    fn family(&mut self, mut repeated: SendLoop, items: &mut Vec<Item>) -> ConnectionFamily {
        let terms = &mut *self.terms;
        let is_tested_first = items.iter().all(|item| repeated.stay.iter().all(|it| item.guard().contains(it)));
        let counted = terms.needed(&repeated, repeated.stay.clone());
        let mut parts = Vec::new();
        if let (Some(trips), [index], true) = (terms.trips(&repeated), &counted[..], is_tested_first)
            && let Some(stride @ (1 | -1)) = terms.stride(index.symbol, &repeated)
        {
            let sort = terms.sort(index.symbol);
            let trips = terms.convert(trips, sort);
            let last = terms.sum(-stride, [(index.first, 1), (trips, stride)], sort);
            let turn = terms.sum(0, [(index.symbol, stride), (index.first, -stride)], sort);
            let others = repeated.carried.iter().filter(|it| it.symbol != index.symbol);
            let solved: Values =
                others.filter_map(|it| Some((it.symbol, terms.closed_form(it, turn, &repeated)?))).collect();
            *items = outline::substitute(terms, std::mem::take(items), repeated.depth, &solved);
            repeated.carried.retain(|it| !solved.contains_key(&it.symbol));
            repeated.carried.iter_mut().for_each(|it| it.next = terms.substitute(it.next, repeated.depth, &solved));
            let [name, first, last] = [index.symbol, index.first, last].map(|term| terms.describe(term));
            parts.push(format!("{name} from {first} {}to {last}", if stride < 0 { "down " } else { "" }));
        }
        let is_counted = !parts.is_empty();
        for carried in repeated.carried.iter().filter(|it| !is_counted || it.symbol != counted[0].symbol) {
            let [name, first, next] = [carried.symbol, carried.first, carried.next].map(|term| terms.describe(term));
            parts.push(format!("{name} = {first}, then {next}"));
        }
        if parts.is_empty() {
            parts.push(format!("each turn of the loop at line {}", terms.program.sources.position(repeated.span).line));
        } else if !is_counted && !repeated.stay.is_empty() {
            let words = if is_tested_first { "while" } else { "going on while" };
            parts.push(format!("{words} {}", self.guard(&repeated.stay).unwrap_or_default()));
        }
        let told = if is_tested_first { repeated.stay.clone() } else { Vec::new() };
        ConnectionFamily { repeated, text: parts.join("; "), told }
    }

    fn guard(&self, guard: &[Term]) -> Option<String> {
        (!guard.is_empty()).then(|| self.writer().guard(guard).unwrap_or_else(|| "?".into()))
    }

    fn writer(&self) -> Writer<'_, 'a> {
        Writer { terms: self.terms, scope: None, names: &self.primed }
    }

    fn text(&self, term: Term) -> String {
        self.writer().text(term).unwrap_or_else(|| "?".into())
    }

    /// One lvalue may hold several of the values in turn. Each later one gets a further prime.
    fn tell_apart(&mut self, shown: &[Term]) {
        let mut named = self.terms.subterms(shown.iter().copied(), |_| true);
        named.retain(|&it| {
            matches!(self.terms.node(it), TermNode::Unknown(_) | TermNode::Load(..) | TermNode::Alias(..))
        });
        named.sort();
        let mut taken = FxHashMap::<String, usize>::default();
        for term in named {
            let name = self.text(term);
            let earlier = taken.entry(name.clone()).or_default();
            if *earlier > 0 {
                self.primed.insert(term, name + &"'".repeat(*earlier));
            }
            *earlier += 1;
        }
    }

    fn product(&mut self, factors: &[Term]) -> Term {
        let (numbers, others): (Vec<Term>, Vec<Term>) =
            factors.iter().partition(|&&it| self.terms.constant(it).is_some());
        let mut product = self.terms.int(1, LONG);
        for factor in others.into_iter().chain(numbers) {
            let factor = self.terms.convert(factor, LONG);
            product = self.terms.binary(BinaryOp::Multiply, product, factor);
        }
        product
    }

    fn connection(&mut self, send: &Send, families: &[ConnectionFamily]) -> Connection {
        let is_told = |it: &Term| send.entries.contains(it) || families.iter().any(|family| family.told.contains(it));
        let guards = families.iter().flat_map(|family| &family.repeated.guard).chain(&send.guard);
        let source: Vec<Term> = guards.clone().filter(|it| !is_told(it)).copied().collect();
        // Two counts below zero have a product above it, so then only the outermost loop's entry goes without saying.
        let may_cancel = send.times.iter().filter(|&&it| self.terms.range(it).low < 0).count() > 1;
        let inner_entries = send.entries.split_last().filter(|_| may_cancel).map_or(&[][..], |it| it.1);
        let conditions: Vec<Term> = guards.filter(|it| !is_told(it) || inner_entries.contains(it)).copied().collect();
        let messages = send.is_counted.then(|| self.product(&send.times));
        let bytes = (!send.bytes_vary).then(|| self.product(&send.bytes));
        let volume = messages.and(bytes).map(|_| self.product(&[&send.times[..], &send.bytes[..]].concat()));

        let mut topology = [&[send.destination, send.communicator], &source[..]].concat();
        let mut has_family = false;
        for ConnectionFamily { repeated, .. } in families.iter().rev() {
            if topology.iter().any(|&term| self.terms.varies(term, repeated.depth)) {
                // Data that ends the loop decides how many peers there are, if each turn has its own.
                let has_own_peers = self.terms.varies(send.destination, repeated.depth);
                let is_followed = |it: Term| !self.terms.facts(it).varies_unknowably.has(repeated.depth);
                topology.extend(repeated.stay.iter().filter(|&&it| has_own_peers || is_followed(it)));
                let carried = self.terms.needed(repeated, topology.clone());
                topology.extend(carried.iter().flat_map(|it| [it.first, it.next]));
                has_family |= has_own_peers;
            }
        }
        let class = self.class(send, &topology, families);
        let shown: Vec<Term> = topology.iter().chain(&conditions).copied().chain(messages).chain(bytes).collect();
        let is_one_peer = !has_family && class != Class::Dynamic;
        let peer = is_one_peer.then(|| self.peers.insert_full((send.communicator, send.destination)).0 as u32);
        self.tell_apart(&shown);
        let text = |term: Term| self.text(term);
        let connection = Connection {
            path: send.path.clone(),
            class,
            source: self.guard(&conditions),
            is_repeated: !send.left_loops.is_empty(),
            is_empty: send.bytes.iter().any(|&it| self.terms.constant(it) == Some(0)),
            is_conditional: send.is_approximate,
            unless_ended_at: send.cut_off_at.map(|span| self.terms.program.sources.position(span)),
            destination: text(send.destination),
            communicator: (!self.terms.is_world(send.communicator)).then(|| text(send.communicator)),
            families: families.iter().map(|family| family.text.clone()).collect(),
            messages: messages.map(text),
            message_bytes: bytes.map(text),
            volume: volume.map(text),
            definitions: self.definitions(shown),
            peer,
        };
        self.primed.clear();
        connection
    }

    fn class(&self, send: &Send, topology: &[Term], families: &[ConnectionFamily]) -> Class {
        let facts = || topology.iter().map(|&term| self.terms.facts(term));
        let changes_in = |depth: usize| facts().any(|facts| facts.varies_unknowably.has(depth));
        let innermost = families.iter().map(|family| family.repeated.depth).filter(|&depth| changes_in(depth)).max();
        // A loop inside the one that changes the peers is a phase in which they persist.
        let changes = innermost.is_some_and(|depth| send.left_loops.iter().all(|&left| left < depth));
        if changes || send.is_approximate || (send.is_irregular && self.terms.facts(send.destination).unknown) {
            Class::Dynamic
        } else if facts().any(|facts| facts.unknown || facts.reads) {
            Class::Persistent
        } else {
            Class::Static
        }
    }

    fn definitions(&self, shown: Vec<Term>) -> Vec<NameDefinition> {
        let (terms, mut definitions) = (&*self.terms, IndexMap::new());
        let mut pending = std::collections::VecDeque::from(shown);
        let mut seen = rustc_hash::FxHashSet::default();
        while let Some(term) = pending.pop_front().filter(|_| definitions.len() < MOST_DEFINITIONS) {
            match *terms.node(term) {
                _ if !seen.insert(term) => {}
                TermNode::Alias(_, value) => {
                    let (name, text) = (self.text(term), self.text(value));
                    definitions
                        .entry((name.clone(), text.clone()))
                        .or_insert(NameDefinition::Value { name, value: text });
                    pending.push_back(value);
                }
                TermNode::Unknown(symbol) | TermNode::Load(Some(symbol), _) => {
                    let (name, position) = (self.text(term), terms.program.sources.position(terms.origin(symbol).span));
                    definitions
                        .entry((name.clone(), position.to_string()))
                        .or_insert(NameDefinition::Unknown { name, position });
                }
                ref node => pending.extend(node.operands()),
            }
        }
        definitions.into_values().collect()
    }
}
