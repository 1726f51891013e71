//! The unknowns for which an estimate must make up a value. Every figure that rests on one is marked.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::{Action, CauseId, CommunicatorId, Event, Expansion, Known, PerRank, SiteId, Step, Times, Traffic, Volume};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Guessed {
    Size,
    Trips,
    Branch,
    Peer,
    /// The trip count of a loop that only computes. It bears on times alone.
    Work,
}

/// What [`Guessed::Work`] takes that trip count to be.
pub const NOMINAL_SILENT_TURNS: u64 = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Guess {
    pub what: Guessed,
    pub cause: CauseId,
    /// Those whose messages depend on it. None, for a loop or branch in which ranks only wait.
    pub sites: BTreeSet<SiteId>,
}

/// What stands in front of a figure in text.
pub fn guess_mark(is_guessed: bool) -> &'static str {
    if is_guessed { "~" } else { "" }
}

type GuessedSites = IndexMap<(Guessed, CauseId), BTreeSet<SiteId>>;

impl Traffic {
    /// In the order of the run.
    pub fn guesses(&self, expansion: Expansion) -> Vec<Guess> {
        let mut found = GuessedSites::default();
        self.gather_guesses(&self.steps, expansion, &mut Vec::new(), &mut found);
        found.into_iter().map(|((what, cause), sites)| Guess { what, cause, sites }).collect()
    }

    /// Those of [`Traffic::guesses`], and those in the computation between the messages.
    pub fn guesses_with_work(&self, expansion: Expansion) -> Vec<Guess> {
        let of_work = |&cause| Guess { what: Guessed::Work, cause, sites: BTreeSet::new() };
        self.guesses(expansion).into_iter().chain(self.guessed_work.iter().map(of_work)).collect()
    }

    fn gather_guesses(
        &self,
        steps: &[Step],
        how: Expansion,
        around: &mut Vec<(Guessed, CauseId)>,
        found: &mut GuessedSites,
    ) {
        for step in steps {
            match step {
                Step::Repeat { times: Times::Exactly(0), .. } => {}
                Step::Repeat { times, body } => {
                    let depth = around.len();
                    match *times {
                        Times::Exactly(_) => {}
                        Times::Maybe(cause) => around.push((Guessed::Branch, cause)),
                        Times::Unknown(cause) => around.push((Guessed::Trips, cause)),
                    }
                    self.gather_guesses(body, how, around, found);
                    around.truncate(depth);
                }
                Step::Event(Event { action: Action::Compute { .. }, .. }) => {}
                Step::Event(event) => {
                    let own = self.unknowns_of_send(event, how);
                    for &key in around.iter().chain(own.iter().flatten()) {
                        found.entry(key).or_default().extend(own.as_ref().map(|_| event.site));
                    }
                }
            }
        }
    }

    /// `None` if the event sends nothing.
    fn unknowns_of_send(&self, event: &Event, expansion: Expansion) -> Option<Vec<(Guessed, CauseId)>> {
        fn first<T>(values: &PerRank<Known<T>>) -> Option<CauseId> {
            values.stored().iter().find_map(|value| value.as_ref().err().copied())
        }
        let (size, peer) = match &event.action {
            Action::Send(message) => (first(&message.bytes), first(&message.peer)),
            Action::Access { reads, writes, .. } => (first(reads).or(first(writes)), None),
            Action::Receive(_) | Action::Wait(_) | Action::Compute { .. } => return None,
            _ if expansion == Expansion::None => return None,
            Action::OneSided { target, bytes, .. } => (first(bytes), first(target)),
            Action::Collective(collective) => match &collective.volume {
                Volume::Block(bytes) => {
                    let of_members = |id: &Known<CommunicatorId>| {
                        id.map_or_else(Some, |id| self.communicators[id].members.as_ref().err().copied())
                    };
                    let members = collective.communicator.stored().iter().find_map(of_members);
                    (first(bytes), members.or(collective.root.as_ref().and_then(first)))
                }
                Volume::Listed(lists) => {
                    let shares = || lists.stored().iter().flat_map(|list| list.iter());
                    (shares().find_map(|it| it.bytes.err()), shares().find_map(|it| it.destination.err()))
                }
            },
        };
        let both = [(Guessed::Size, size), (Guessed::Peer, peer)];
        Some(both.into_iter().filter_map(|(what, cause)| Some((what, cause?))).collect())
    }
}
