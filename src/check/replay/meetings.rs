//! The members of a circle call its collectives in one order. Their nth calls meet, and must agree.

use rustc_hash::FxHashMap;

use super::script::StepId;
use super::{Progress, Replay};
use crate::history::{Blocks, CircleId, Deed, Fault, Load, Omission, Part, Rule};
use crate::mpi::CollectiveOp;
use crate::traffic::WorldRank;

/// Of a meeting with more pairs of members, those of the first few are compared.
const MOST_PAIRS: usize = 1 << 22;

/// A circle, and the number of its collectives before this one.
pub type MeetingId = (CircleId, u32);

#[derive(Default)]
pub struct Meetings {
    turns: FxHashMap<(CircleId, WorldRank), u32>,
    /// The steps of those who have come, while others have not.
    pub open: FxHashMap<MeetingId, Vec<StepId>>,
}

impl Meetings {
    /// The open meeting that the step belongs to.
    pub fn of(&self, circle: CircleId, rank: WorldRank, id: StepId, is_last: bool) -> Option<MeetingId> {
        let turns = (0..*self.turns.get(&(circle, rank))?).rev().map(|turn| (circle, turn));
        turns.take_while(|it| self.open.contains_key(it)).find(|it| is_last || self.open[it].contains(&id))
    }

    pub fn has_come(&self, (circle, turn): MeetingId, rank: WorldRank) -> bool {
        self.turns.get(&(circle, rank)).is_some_and(|&turns| turns > turn)
    }
}

/// One member's block for another.
type Share = (StepId, bool, Load);

impl<'h> Replay<'h> {
    pub(super) fn part(&self, id: StepId) -> Option<&'h Part> {
        if let Deed::Collective(part) = &self.script.entry(id).deed { Some(part) } else { None }
    }

    pub(super) fn arrive(&mut self, rank: WorldRank, id: StepId) {
        let Some(part) = self.part(id) else { return };
        let turns = self.meetings.turns.entry((part.circle, rank)).or_default();
        let meeting = (part.circle, std::mem::replace(turns, *turns + 1));
        let arrived = self.meetings.open.entry(meeting).or_default();
        arrived.push(id);
        let (first, is_full) = (arrived[0], arrived.len() == self.history.circles[part.circle as usize].members.len());
        if let Some(fault) = self.disagreement(first, id) {
            return self.report(self.with_guard(fault, first, id).fatal());
        }
        let Some(steps) = is_full.then(|| self.meetings.open.remove(&meeting)).flatten() else { return };
        if let Some(fault) = self.compare_amounts(part, &steps) {
            self.report(fault);
        }
        self.races.iter_mut().for_each(|races| races.meet(&self.script, &steps));
        for step in steps {
            self.progress[step as usize] = Progress::Released;
            self.wake(self.script.rank(step));
        }
    }

    fn disagreement(&self, first: StepId, id: StepId) -> Option<Fault> {
        let (theirs, ours) = (self.part(first)?, self.part(id)?);
        let roots = [(ours, id), (theirs, first)].map(|(part, id)| *part.root.at(self.script.lane(id)));
        let (name, other_name) = (self.name(id), self.name(first));
        let is_same_call = std::ptr::eq(ours, theirs) || plain_name(name) == plain_name(other_name);
        let [what, other_what] = match (roots, [ours.operator, theirs.operator]) {
            _ if !is_same_call => [name, other_name].map(|name| format!("calls `{name}`")),
            _ if ours.op.is_none() || theirs.op.is_none() => return None,
            ([Some(one), Some(other)], _) if one != other => [one, other].map(|root| format!("names root {root}")),
            (_, [Some(one), Some(other)]) if one != other => [one, other].map(|op| match op.starts_with("MPI_") {
                true => format!("reduces with `{op}`"),
                false => format!("reduces with {op}"),
            }),
            _ => return None,
        };
        let (rank, other) = (self.script.rank(id), self.script.rank(first));
        let within = if is_same_call { format!("in `{name}`, ") } else { String::new() };
        let fault = self.fault(
            Rule::CollectiveMismatch,
            id,
            format!("{within}rank {rank} {what} while rank {other} {other_what}"),
        );
        Some(fault.with(self.place(first), format!("rank {other} {other_what}")))
    }

    /// What the member sends to, or receives from, the member at that index.
    fn share(&self, id: StepId, receives: bool, peer: usize) -> Option<Share> {
        let part = self.part(id)?;
        let loads = match if receives { &part.received } else { &part.sent } {
            Blocks::Absent => return None,
            Blocks::Even(loads) => loads,
            Blocks::Listed(list) => list.get(peer)?,
        };
        Some((id, receives, (*loads.at(self.script.lane(id)))?))
    }

    fn compare_amounts(&mut self, last: &Part, steps: &[StepId]) -> Option<Fault> {
        let op = last.op.filter(|&op| {
            op != CollectiveOp::Barrier && steps.iter().all(|&it| self.part(it).is_some_and(|it| it.op.is_some()))
        })?;
        let is_listed =
            |part: &Part| matches!(part.sent, Blocks::Listed(_)) || matches!(part.received, Blocks::Listed(_));
        if !self.name(steps[0]).contains('v') && !steps.iter().filter_map(|&id| self.part(id)).any(is_listed) {
            let mut shares =
                steps.iter().flat_map(|&id| [false, true].map(|receives| self.share(id, receives, 0))).flatten();
            let first = shares.next()?;
            return shares.find_map(|share| self.compare(first, share));
        }
        let by_rank: FxHashMap<WorldRank, StepId> = steps.iter().map(|&id| (self.script.rank(id), id)).collect();
        let members = &self.history.circles[last.circle as usize].members;
        let seats: Vec<StepId> = members.iter().filter_map(|rank| by_rank.get(rank).copied()).collect();
        let uses = |receives: bool| {
            let has = |part: &Part| !matches!(if receives { &part.received } else { &part.sent }, Blocks::Absent);
            Vec::from_iter((0..seats.len()).filter(|&seat| self.part(seats[seat]).is_some_and(has)))
        };
        let (senders, mut receivers) = (uses(false), uses(true));
        if seats.len().max(senders.len()) * receivers.len() > MOST_PAIRS && senders.len() != 1 {
            receivers.truncate((MOST_PAIRS / seats.len()).max(1));
            let omission =
                Omission::new(self.place(steps[0]).clone(), "the counts of only some pairs of members are compared");
            self.verdict.omissions.push(omission);
        }
        receivers.into_iter().find_map(|to| match op {
            // Every member lists the same counts.
            CollectiveOp::ReduceScatter => (0..seats.len())
                .find_map(|seat| self.compare(self.share(seats[0], true, seat)?, self.share(seats[to], true, seat)?)),
            _ => senders.iter().find_map(|&from| {
                self.compare(self.share(seats[from], false, to)?, self.share(seats[to], true, from)?)
            }),
        })
    }

    fn compare(&self, one: Share, other: Share) -> Option<Fault> {
        if one.2 == other.2 {
            return None;
        }
        let (bytes, difference) =
            ([one.2, other.2].map(|it| self.history.bytes(it)), self.history.type_difference(one.2, other.2));
        let (rule, why) = match difference {
            _ if bytes[0] != bytes[1] => (
                Rule::CollectiveMismatch,
                format!("{} bytes meet {}, and a collective takes no other amount", bytes[0], bytes[1]),
            ),
            Some(why) => (Rule::TypeMismatch, why),
            None => return None,
        };
        let [first, second] = [one, other].map(|(id, receives, load)| {
            format!(
                "rank {} {} {}",
                self.script.rank(id),
                if receives { "receives" } else { "sends" },
                self.history.describe(load)
            )
        });
        let fault = self.fault(rule, other.0, format!("in `{}`, {second} where {first}", self.name(other.0)));
        Some(fault.with(self.place(one.0), first).with_note(why))
    }
}

/// A call's profiling and large-count forms meet the call itself.
fn plain_name(name: &str) -> &str {
    crate::mpi::lookup(name).map_or(name, |call| &call.name)
}
