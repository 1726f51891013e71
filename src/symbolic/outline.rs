//! What execution leaves of a program: its sends, inside the loops that repeat them.
//!
//! [`gather`] then takes each send out of the loops that its destination does not depend on, multiplying its volume
//! instead. A loop that remains stands for a family of connections.

use std::rc::Rc;

use super::recurrence::Values;
use super::scope::NameScope;
use super::term::{INT, Term, Terms};
use crate::ir::{InstructionId, Span};

#[derive(Clone, Debug)]
pub enum Item {
    Send(Send),
    Loop(SendLoop),
    /// The program may end here under this guard.
    Abort(Vec<Term>, Span),
}

#[derive(Clone, Debug)]
pub struct Send {
    /// The calls from where execution started, and last the send.
    pub path: Rc<[InstructionId]>,
    pub guard: Vec<Term>,
    pub communicator: Term,
    pub destination: Term,
    /// The factors of one message's size.
    pub bytes: Vec<Term>,
    /// The factors of the number of messages. Unless `is_counted`, there is a further one that is unknown.
    pub times: Vec<Term>,
    pub is_counted: bool,
    /// The size differs between messages in a way that is not known.
    pub bytes_vary: bool,
    /// The conditions in the guard that only say that a loop has a first turn.
    pub entries: Vec<Term>,
    /// The loops that it was taken out of: their depths, innermost first.
    pub left_loops: Vec<usize>,
    /// A condition on data was dropped, so the program may not send this.
    pub is_approximate: bool,
    /// Some condition was dropped, so the program may not even compute its terms.
    pub is_speculative: bool,
    /// Where the program may end before it, in a way that no guard tells.
    pub cut_off_at: Option<Span>,
    /// It is repeated by jumps, or by code that was not followed.
    pub is_irregular: bool,
    /// Records that the program has accessed by then, each with whether it did so unconditionally.
    pub accessed: Vec<(Term, bool)>,
    /// The persistent send that this call prepares, or starts.
    pub prepared_as: Option<usize>,
    pub started_as: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Carried {
    pub symbol: Term,
    pub first: Term,
    pub next: Term,
    /// The program has then not computed `first` before the loop, and may never do so.
    pub is_in_memory: bool,
}

/// Each turn does the items whose guards hold. If `stay` then holds, the symbols take their next values at once and
/// another turn follows. A `while` loop's last turn is the one in which its condition fails.
#[derive(Clone, Debug)]
pub struct SendLoop {
    pub span: Span,
    pub depth: usize,
    pub guard: Vec<Term>,
    pub carried: Vec<Carried>,
    pub stay: Vec<Term>,
    pub items: Vec<Item>,
    /// Where the program may end in any turn, or before the first.
    pub ends_at: Option<Span>,
}

impl Send {
    pub fn new(path: Rc<[InstructionId]>, guard: Vec<Term>, communicator: Term, destination: Term) -> Send {
        Send {
            path,
            guard,
            communicator,
            destination,
            bytes: Vec::new(),
            times: Vec::new(),
            is_counted: true,
            bytes_vary: false,
            entries: Vec::new(),
            left_loops: Vec::new(),
            is_approximate: false,
            is_speculative: false,
            cut_off_at: None,
            is_irregular: false,
            accessed: Vec::new(),
            prepared_as: None,
            started_as: None,
        }
    }

    /// Whether the program may not even compute its terms.
    pub fn is_uncertain(&self) -> bool {
        self.is_speculative || self.cut_off_at.is_some()
    }

    /// Gives up the factors of the volume that cannot be used.
    pub fn settle_volume(&mut self, is_usable: impl Fn(Term) -> bool) {
        if !self.bytes.iter().all(|&factor| is_usable(factor)) {
            self.bytes.clear();
            self.bytes_vary = true;
        }
        self.is_counted &= self.times.iter().all(|&factor| is_usable(factor));
        self.times.retain(|&factor| is_usable(factor));
    }
}

impl Item {
    pub fn guard(&self) -> &Vec<Term> {
        match self {
            Item::Send(Send { guard, .. }) | Item::Loop(SendLoop { guard, .. }) | Item::Abort(guard, _) => guard,
        }
    }

    pub fn guard_mut(&mut self) -> &mut Vec<Term> {
        match self {
            Item::Send(Send { guard, .. }) | Item::Loop(SendLoop { guard, .. }) | Item::Abort(guard, _) => guard,
        }
    }

    /// The terms that decide who is sent to, its own guard aside, and with `volumes` also how much.
    pub fn terms(&self, volumes: bool) -> Vec<Term> {
        match self {
            Item::Send(send) => {
                let volume = send.bytes.iter().chain(&send.times).filter(|_| volumes);
                [send.communicator, send.destination].iter().chain(volume).copied().collect()
            }
            Item::Loop(inner) => {
                let carried = inner.carried.iter().flat_map(|it| [it.first, it.next]);
                inner.stay.iter().copied().chain(terms_of(&inner.items, volumes)).chain(carried).collect()
            }
            Item::Abort(..) => Vec::new(),
        }
    }
}

/// [`Item::terms`], with the guards.
pub fn terms_of(items: &[Item], volumes: bool) -> Vec<Term> {
    items.iter().flat_map(|item| [item.guard().clone(), item.terms(volumes)].concat()).collect()
}

pub fn each_send<'a>(items: &'a [Item], visit: &mut dyn FnMut(&'a Send)) {
    for item in items {
        match item {
            Item::Send(send) => visit(send),
            Item::Loop(inner) => each_send(&inner.items, visit),
            Item::Abort(..) => {}
        }
    }
}

pub fn each_send_mut(items: &mut [Item], visit: &mut dyn FnMut(&mut Send)) {
    for item in items {
        match item {
            Item::Send(send) => visit(send),
            Item::Loop(inner) => each_send_mut(&mut inner.items, visit),
            Item::Abort(..) => {}
        }
    }
}

pub fn retain_sends(items: &mut Vec<Item>, keep: &dyn Fn(&Send) -> bool) {
    items.retain_mut(|item| match item {
        Item::Send(send) => keep(send),
        Item::Loop(inner) => {
            retain_sends(&mut inner.items, keep);
            !inner.items.is_empty()
        }
        Item::Abort(..) => true,
    });
}

/// Replaces symbols of the loop at `depth`, and leaves out the items that can then not happen.
pub fn substitute(terms: &mut Terms, mut items: Vec<Item>, depth: usize, values: &Values) -> Vec<Item> {
    items.retain_mut(|item| {
        match item {
            Item::Send(send) => {
                let fields = [&mut send.communicator, &mut send.destination].into_iter();
                for term in fields.chain(&mut send.bytes).chain(&mut send.times).chain(&mut send.entries) {
                    *term = terms.substitute(*term, depth, values);
                }
            }
            Item::Loop(inner) => {
                for term in inner.carried.iter_mut().flat_map(|it| [&mut it.first, &mut it.next]) {
                    *term = terms.substitute(*term, depth, values);
                }
                terms.substitute_guard(&mut inner.stay, depth, values);
                inner.items = substitute(terms, std::mem::take(&mut inner.items), depth, values);
            }
            Item::Abort(..) => {}
        }
        terms.substitute_guard(item.guard_mut(), depth, values)
    });
    items
}

/// Puts `outer` ahead of an item's guard. False if the two cannot both hold.
pub fn nest(terms: &mut Terms, outer: &[Term], item: &mut Item) -> bool {
    let own = std::mem::replace(item.guard_mut(), outer.to_vec());
    own.into_iter().all(|condition| terms.strengthen(item.guard_mut(), condition))
}

/// With a scope, the result is meant to be written there as C: volumes keep no loop, and conditions on what cannot be
/// computed there are dropped if they change from turn to turn. A loop of up to `listed` constant turns becomes a list.
pub fn gather(terms: &mut Terms, items: Vec<Item>, scope: Option<NameScope>, listed: usize) -> Vec<Item> {
    let mut gathered = Vec::new();
    for item in items {
        match item {
            Item::Loop(mut repeated) => {
                let inner = gather(terms, std::mem::take(&mut repeated.items), scope, listed);
                gathered.extend(Gatherer::new(terms, scope, repeated).run(inner, listed));
            }
            Item::Send(_) => gathered.push(item),
            Item::Abort(..) => {}
        }
    }
    gathered
}

struct Gatherer<'t, 'a, 's> {
    terms: &'t mut Terms<'a>,
    scope: Option<NameScope<'s>>,
    repeated: SendLoop,
}

impl<'t, 'a, 's> Gatherer<'t, 'a, 's> {
    fn new(terms: &'t mut Terms<'a>, scope: Option<NameScope<'s>>, repeated: SendLoop) -> Self {
        Gatherer { terms, scope, repeated }
    }

    fn varies(&self, term: Term) -> bool {
        self.terms.varies(term, self.repeated.depth)
    }

    /// Whether its value in each turn can be computed from the state before the loop.
    fn is_followed(&self, term: Term) -> bool {
        let carried = self.terms.needed(&self.repeated, [term]);
        let mut parts = carried.iter().flat_map(|it| [it.first, it.next]).chain([term]);
        !self.varies(term)
            || parts.all(|part| {
                !self.terms.facts(part).varies_unknowably.has(self.repeated.depth)
                    && self.scope.is_none_or(|scope| self.terms.is_writable(part, scope))
            })
    }

    fn run(mut self, items: Vec<Item>, listed: usize) -> Vec<Item> {
        if items.is_empty() {
            return items;
        }
        let (mut stay, lost): (Vec<Term>, Vec<Term>) = self.repeated.stay.iter().partition(|&&it| self.is_followed(it));
        let is_bounded = lost.is_empty() || stay.iter().any(|&it| self.terms.lifetime(it, &self.repeated).is_some());
        let (mut gathered, mut kept) = (Vec::new(), Vec::new());
        for mut item in items {
            self.settle_volumes(&mut item);
            let is_fixed = !item.terms(self.scope.is_none()).into_iter().any(|term| self.varies(term));
            let is_all_known = self.drop_conditions(&mut item, is_fixed && !is_bounded);
            if !(is_fixed && self.lift(&mut item, is_all_known)) {
                kept.push(item);
            } else if nest(self.terms, &self.repeated.guard, &mut item) {
                gathered.push(item);
            }
        }
        if kept.is_empty() {
            return gathered;
        }
        let is_cut_short = !lost.is_empty() && is_bounded;
        if is_cut_short {
            std::mem::swap(&mut self.repeated.stay, &mut stay);
            kept.iter_mut().for_each(|item| item.guard_mut().retain(|condition| !lost.contains(condition)));
        }
        each_send_mut(&mut kept, &mut |send| {
            send.cut_off_at = send.cut_off_at.or(self.repeated.ends_at);
            send.is_speculative |= is_cut_short;
            send.is_approximate |= is_cut_short && self.varies(send.destination);
            send.is_counted &= !is_cut_short;
        });
        gathered.extend(self.keep(kept, listed));
        gathered
    }

    /// Gives up the factors of a volume that change in a way that is not followed.
    fn settle_volumes(&self, item: &mut Item) {
        let is_fixed = !item.terms(false).into_iter().any(|term| self.varies(term));
        let is_lost = |term: Term| self.varies(term) && (!self.is_followed(term) || (self.scope.is_some() && is_fixed));
        each_send_mut(std::slice::from_mut(item), &mut |send| send.settle_volume(|factor| !is_lost(factor)));
    }

    /// Drops the conditions, other than the loop's own, that are not followed, or with `all` that change at all.
    /// True if there were none.
    fn drop_conditions(&self, item: &mut Item, all: bool) -> bool {
        let before = item.guard().len();
        let is_on_data = item.guard().iter().any(|it| !self.repeated.stay.contains(it) && !self.is_followed(*it));
        let is_kept =
            |it: &Term| self.repeated.stay.contains(it) || !self.varies(*it) || (!all && self.is_followed(*it));
        item.guard_mut().retain(is_kept);
        let is_whole = item.guard().len() == before;
        if !is_whole {
            each_send_mut(std::slice::from_mut(item), &mut |send| {
                (send.is_speculative, send.is_counted) = (true, false);
                send.is_approximate |= is_on_data;
            });
        }
        if let Item::Loop(inner) = item {
            inner.items.iter_mut().for_each(|item| _ = self.drop_conditions(item, false));
        }
        is_whole
    }

    /// Makes an item that is the same in each turn stand for all the turns. False if its guard picks some of them.
    ///
    /// A condition for staying that fails in the first turn is never tested again, so the first turn tells whether the
    /// item happens at all.
    fn lift(&mut self, item: &mut Item, is_all_known: bool) -> bool {
        let (depth, first) = (self.repeated.depth, self.repeated.first_values());
        let varying: Vec<Term> = item.guard().iter().copied().filter(|&it| self.varies(it)).collect();
        let (own, picking): (Vec<Term>, Vec<Term>) =
            varying.into_iter().partition(|it| self.repeated.stay.contains(it));
        let is_first_picked = picking.iter().all(|&condition| {
            let at_first = self.terms.substitute(condition, depth, &first);
            self.scope.is_some() && self.terms.constant(at_first) == Some(1)
        });
        if !is_first_picked {
            return false;
        }
        let times = match own[..] {
            _ if !picking.is_empty() || !is_all_known => None,
            _ if self.repeated.stay.iter().any(|&it| self.terms.constant(it) == Some(0)) => {
                Some(self.terms.int(1, INT))
            }
            [] => self.terms.repeats(&self.repeated).map(|repeats| self.terms.plus(repeats, 1)),
            // An unsigned count wraps where the loop has no turn.
            _ => match self.terms.trips(&self.repeated) {
                Some(trips) if self.scope.is_none() && !self.terms.sort(trips).is_signed() => {
                    self.terms.repeats(&self.repeated)
                }
                trips => trips,
            },
        };
        // The program may end between the item and the first test of the loop's bound.
        let times =
            times.filter(|&it| !(own.is_empty() && self.repeated.ends_at.is_some() && self.terms.may_fault(it, &[])));
        let entries: Vec<Term> = own.iter().map(|&it| self.terms.substitute(it, depth, &first)).collect();
        self.terms.substitute_guard(item.guard_mut(), depth, &first);
        let is_exact = !item.guard().iter().any(|&condition| self.varies(condition));
        item.guard_mut().retain(|&condition| !self.varies(condition));
        each_send_mut(std::slice::from_mut(item), &mut |send| {
            send.times.extend(times);
            send.is_counted &= times.is_some();
            send.is_speculative |= !is_exact;
            send.entries.extend(&entries);
            send.left_loops.push(depth);
        });
        true
    }

    /// The loop around the items that depend on it, or one copy of them for each turn.
    fn keep(self, mut items: Vec<Item>, listed: usize) -> Vec<Item> {
        let Gatherer { terms, mut repeated, scope } = self;
        if scope.is_some() {
            // A volume is not worth an intricate recurrence of its own.
            let for_peers = terms.needed(&repeated, repeated.stay.iter().copied().chain(terms_of(&items, false)));
            let is_costly =
                |it: &Carried| terms.facts(it.next).size > 8 && for_peers.iter().all(|used| used.symbol != it.symbol);
            each_send_mut(&mut items, &mut |send| {
                send.settle_volume(|factor| !terms.needed(&repeated, [factor]).iter().any(is_costly))
            });
        }
        let used = terms_of(&items, true);
        repeated.carried = terms.needed(&repeated, repeated.stay.iter().chain(&used).copied());
        let mut parts = repeated.carried.iter().map(|it| it.next).chain(used.iter().copied());
        let is_known = parts.all(|part| !terms.facts(part).varies_unknowably.has(repeated.depth));
        let turns = if is_known && listed > 0 { terms.constant_turns(&repeated, &used) } else { None };
        let Some(turns) = turns.filter(|turns| turns.len() <= listed + 1) else {
            return vec![Item::Loop(SendLoop { items, ..repeated })];
        };
        let mut list = Vec::new();
        for (values, reached) in turns {
            for mut item in substitute(terms, items.clone(), repeated.depth, &values) {
                if nest(terms, &reached, &mut item) && nest(terms, &repeated.guard, &mut item) {
                    list.push(item);
                }
            }
        }
        list
    }
}
