//! What planning needs to know of the traffic, site by site: who takes part, and what goes to other nodes.
//!
//! Sites are numbered as in the traffic's arena.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashSet;

use super::{PlanOptions, nominal_bytes, nominal_turns};
use crate::traffic::{
    Action, CauseId, Event, Expander, Guess, Guessed, Known, Ranks, SiteFlow, SiteId, Step, Traffic, WorldRank, product,
};

/// What one rank sends to one on another node. Amounts are nominal where they are not known.
#[derive(Clone, Copy, Debug)]
pub(super) struct PairLoad {
    pub source: WorldRank,
    pub destination: WorldRank,
    pub messages: f64,
    pub bytes: u64,
    pub bytes_are_known: bool,
    /// The number of the first event in which it is sent.
    pub round: u32,
}

/// What goes to destinations which are unknown.
#[derive(Clone, Copy)]
pub(super) struct Unplaced {
    /// Of the average rank that takes part.
    pub messages: f64,
    pub bytes: f64,
    /// Of all ranks, which may have one receiver.
    pub all_bytes: f64,
    pub cause: CauseId,
}

#[derive(Default)]
pub(super) struct SiteCensus {
    /// Sorted, with each pair once.
    pub loads: Vec<PairLoad>,
    /// How many loads there were after the last merge.
    merged: usize,
    pub unplaced: Option<Unplaced>,
    /// Nothing bounds its bytes, since a size or a trip count is unknown.
    pub is_unbounded: bool,
    /// Its messages are the program's own, and not those of a collective or a one-sided access.
    pub is_point_to_point: bool,
    /// The ranks that reach the site. Empty if it only computes, or is never reached.
    pub participants: FixedBitSet,
    last_ranks: Option<Ranks>,
    /// Whether a rank's messages to different peers are under way together.
    pub overlaps: bool,
}

pub(super) struct Census {
    pub sites: Vec<SiteCensus>,
    /// Why some amount is nominal, if any is.
    pub unknown_amount: Option<CauseId>,
    /// Those that bear on what goes to other nodes.
    pub guesses: Vec<Guess>,
}

pub(super) fn index_of(site: SiteId) -> usize {
    site.into_raw().into_u32() as usize
}

pub(super) fn site_at(index: usize) -> SiteId {
    SiteId::from_raw((index as u32).into())
}

/// Calls `visitor` once for each event but computation, with how often it happens: nominally, and if it is known.
pub(super) fn visit<'a>(
    steps: &'a [Step],
    (nominal, known): (f64, Known<u64>),
    visitor: &mut impl FnMut(&'a Event, f64, Known<u64>),
) {
    for step in steps {
        match step {
            Step::Event(Event { action: Action::Compute { .. }, .. }) => {}
            Step::Event(event) => visitor(event, nominal, known),
            Step::Repeat { times, .. } if nominal_turns(*times) == 0 => {}
            Step::Repeat { times, body } => {
                let nominal = (nominal * nominal_turns(*times) as f64).min(u64::MAX as f64);
                visit(body, (nominal, product(known, times.count())), visitor);
            }
        }
    }
}

/// Sorts loads, and adds up those of one pair.
pub(super) fn merge(loads: &mut Vec<PairLoad>) {
    loads.sort_by_key(|load| (load.source, load.destination));
    loads.dedup_by(|later, kept| {
        let same = (later.source, later.destination) == (kept.source, kept.destination);
        if same {
            kept.messages += later.messages;
            kept.bytes = kept.bytes.saturating_add(later.bytes);
            kept.bytes_are_known &= later.bytes_are_known;
            kept.round = kept.round.min(later.round);
        }
        same
    });
}

impl SiteCensus {
    pub fn sends(&self) -> bool {
        !self.loads.is_empty() || self.unplaced.is_some()
    }

    pub fn is_reached(&self) -> bool {
        self.last_ranks.is_some()
    }

    fn admit(&mut self, event: &Event, size: u32) {
        if self.last_ranks.as_ref() != Some(&event.ranks) {
            self.participants.grow(size as usize);
            event.ranks.iter().for_each(|rank| self.participants.insert(rank.index()));
            self.last_ranks = Some(event.ranks.clone());
        }
        self.is_point_to_point |= matches!(event.action, Action::Send(_));
        self.overlaps |= !matches!(&event.action, Action::Send(message) if message.request.is_none());
    }
}

impl Census {
    pub fn take(traffic: &Traffic, options: PlanOptions) -> Census {
        let mut sites: Vec<SiteCensus> =
            std::iter::repeat_with(SiteCensus::default).take(traffic.sites.len()).collect();
        let (expander, network) = (Expander::new(traffic, options.expansion), options.network);
        let (mut unknown_amount, mut guesses) = (None, traffic.guesses(options.expansion));
        let in_open_loops: FxHashSet<SiteId> =
            guesses.iter().filter(|it| it.what == Guessed::Trips).flat_map(|it| it.sites.iter().copied()).collect();
        let mut round = 0u32;
        visit(&traffic.steps, (1.0, Ok(1)), &mut |event, times, known_times| {
            round = round.saturating_add(1);
            let site = &mut sites[index_of(event.site)];
            if !event.ranks.is_empty() {
                site.admit(event, traffic.size);
            }
            let is_open = in_open_loops.contains(&event.site);
            expander.flows(
                event,
                0..event.ranks.len(),
                Ok(1),
                &mut |SiteFlow { source, destination, bytes, .. }| {
                    match destination {
                        Ok(destination) if destination.0 >= traffic.size => return,
                        Ok(destination) if network.node_of(source) == network.node_of(destination) => return,
                        Ok(destination) => {
                            let total = product(known_times, bytes);
                            unknown_amount = unknown_amount.or(total.err());
                            let bytes = total.unwrap_or((times * nominal_bytes(bytes) as f64) as u64);
                            site.loads.push(PairLoad {
                                source,
                                destination,
                                messages: times,
                                bytes,
                                bytes_are_known: total.is_ok(),
                                round,
                            });
                        }
                        Err(cause) => {
                            let none = Unplaced { messages: 0.0, bytes: 0.0, all_bytes: 0.0, cause };
                            let (unplaced, ranks) = (site.unplaced.get_or_insert(none), event.ranks.len() as f64);
                            let total = times * nominal_bytes(bytes) as f64;
                            unplaced.messages += times / ranks;
                            unplaced.bytes += total / ranks;
                            unplaced.all_bytes += total;
                        }
                    }
                    site.is_unbounded |= bytes.is_err() || (is_open && bytes != Ok(0));
                },
            );
            if site.loads.len() > 4 * site.merged + 8 * traffic.size as usize {
                merge(&mut site.loads);
                site.merged = site.loads.len();
            }
        });
        sites.iter_mut().for_each(|site| merge(&mut site.loads));
        guesses.retain(|guess| guess.sites.iter().any(|&site| sites[index_of(site)].sends()));
        Census { sites, unknown_amount, guesses }
    }

    /// The ranks that reach any of the sites.
    pub fn participants(&self, sites: &[usize]) -> FixedBitSet {
        let mut all = FixedBitSet::new();
        sites.iter().for_each(|&site| all.union_with(&self.sites[site].participants));
        all
    }
}
