//! Finds the entries that need no replay, since they repeat earlier ones, as the turns of a time loop do.
//!
//! A *cut* is a place in the history where no operation is under way. No wait reaches across one, so the stretch
//! between two cuts goes wrong or not by itself.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::history::{CallId, CircleId, Deed, Entry, Envelope, History, Patience};
use crate::traffic::WorldRank;

/// A stretch is compared with this many that start with the same call.
const MOST_RIVALS: usize = 32;

/// What is under way. Each operation adds a hash, which its partners take away again.
#[derive(Default)]
struct Balance {
    hashes: u64,
    requests: i64,
    /// The sum of each circle's members' hashes.
    circles: FxHashMap<CircleId, u64>,
}

/// The finaliser of SplitMix64 on each word, so that different sets have different sums.
fn hash(words: [u64; 2]) -> u64 {
    words.into_iter().fold(0, |sum: u64, word| {
        let mixed = (sum ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    })
}

impl Balance {
    /// `None` for an entry after which no cut can be shown.
    fn add(&mut self, history: &History, entry: &Entry) -> Option<()> {
        let patience = match &entry.deed {
            Deed::Send(envelope, _) => self.add_messages(entry, envelope, true)?,
            Deed::Receive(envelope) => self.add_messages(entry, envelope, false)?,
            Deed::Collective(part) => {
                let members = &history.circles[part.circle as usize].members;
                let sum = |ranks: &[WorldRank]| {
                    ranks.iter().map(|rank| hash([part.circle.into(), rank.0.into()])).fold(0, u64::wrapping_add)
                };
                let all = *self.circles.entry(part.circle).or_insert_with(|| sum(members));
                let own = sum(&entry.ranks).wrapping_mul(members.len() as u64);
                self.hashes = self.hashes.wrapping_add(own).wrapping_sub(all.wrapping_mul(entry.ranks.len() as u64));
                part.patience
            }
            &Deed::Await(earlier, _) => {
                // Ranks whose peer is `MPI_PROC_NULL` wait too, and have started nothing.
                let started = &history.entry(earlier).ranks;
                let ended = entry.ranks.iter().filter(|&&rank| started.lane_of(rank).is_some());
                self.requests -= if *started == entry.ranks { started.len() } else { ended.count() } as i64;
                return Some(());
            }
            _ => return None,
        };
        self.requests += if patience == Patience::Returns { entry.ranks.len() as i64 } else { 0 };
        Some(())
    }

    fn add_messages(&mut self, entry: &Entry, envelope: &Envelope, sends: bool) -> Option<Patience> {
        for (lane, &rank) in entry.ranks.iter().enumerate() {
            let (peer, tag) = ((*envelope.peer.at(lane))?, (*envelope.tag.at(lane))?);
            let (from, to) = if sends { (rank, peer) } else { (peer, rank) };
            let pack = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
            let message = hash([pack(from.0, to.0), pack(envelope.context, tag as u32)]);
            self.hashes = self.hashes.wrapping_add(if sends { message } else { message.wrapping_neg() });
        }
        Some(envelope.patience)
    }
}

fn are_alike(history: &History, earlier: &Range<usize>, later: &Range<usize>) -> bool {
    let is_alike = |(old, new): (&Entry, &Entry)| {
        (old.call, &old.ranks) == (new.call, &new.ranks)
            && match (&old.deed, &new.deed) {
                (Deed::Send(old, was), Deed::Send(new, is)) => (was, old) == (is, new),
                (Deed::Receive(old), Deed::Receive(new)) => old == new,
                (Deed::Collective(old), Deed::Collective(new)) => old == new,
                (&Deed::Await(old, was), &Deed::Await(new, is)) => {
                    (old as usize + later.start, was) == (new as usize + earlier.start, is)
                }
                _ => false,
            }
    };
    earlier.len() == later.len()
        && history.entries[earlier.clone()].iter().zip(&history.entries[later.clone()]).all(is_alike)
}

/// For each entry, whether it is in a stretch that has occurred before.
pub fn find(history: &History) -> Vec<bool> {
    let (mut is_repeat, mut balance, mut start) = (vec![false; history.entries.len()], Balance::default(), 0);
    let mut stretches: FxHashMap<CallId, Vec<Range<usize>>> = FxHashMap::default();
    for (index, entry) in history.entries.iter().enumerate() {
        if history.hides_wildcards || balance.add(history, entry).is_none() {
            break;
        }
        if (balance.hashes, balance.requests) != (0, 0) {
            continue;
        }
        let stretch = std::mem::replace(&mut start, index + 1)..index + 1;
        let rivals = stretches.entry(history.entries[stretch.start].call).or_default();
        if rivals.iter().any(|earlier| are_alike(history, earlier, &stretch)) {
            is_repeat[stretch].fill(true);
        } else if rivals.len() < MOST_RIVALS {
            rivals.push(stretch);
        }
    }
    is_repeat
}
