//! What is done when no rank can go on, and when ranks may have sent or taken messages that are not followed.

use super::Mpi;
use super::point::{Channel, MessageEnd, Pending};
use crate::diagnostic::Diagnostic;
use crate::evaluate::code::CodeOp;
use crate::evaluate::schedule::Waiting;
use crate::evaluate::values::{DoubtId, Reason};
use crate::traffic::{Ranks, WorldRank};

impl Mpi<'_, '_> {
    /// Notes that the ranks may send, or take, messages on the channel that are not followed.
    pub fn taint(&mut self, side: MessageEnd, ranks: &Ranks, channel: Channel, why: DoubtId) {
        let why = self.run.space.doubts.bare(why);
        self.channels.note_vague(&mut self.run.space.doubts, why);
        self.run.space.meter.spend_on_lanes(ranks.len());
        if side == MessageEnd::Receiver {
            // Receives that were posted before have the first pick, and later ones none.
            ranks.iter().for_each(|&rank| self.mailboxes.match_mail(rank, self.channels, &mut self.run.space.meter));
            if self.channels.add_taint(side, ranks, channel, why) {
                ranks
                    .iter()
                    .for_each(|&rank| self.mailboxes.match_mail(rank, self.channels, &mut self.run.space.meter));
            }
        } else if self.channels.add_taint(side, ranks, channel, why) {
            self.mailboxes.look_for_races(channel, self.run.lessons);
            self.scheduler.wake(self.run, self.scheduler.parked().ranks(|waiting| waiting != Waiting::Collective));
        }
    }

    pub fn doubt_messages(&mut self, ranks: &Ranks, why: DoubtId) {
        self.taint(MessageEnd::Sender, ranks, Channel::ANY, why);
        self.taint(MessageEnd::Receiver, ranks, Channel::ANY, why);
    }

    pub fn doubt_mail(&mut self, ranks: &Ranks, why: DoubtId) {
        self.doubt_messages(ranks, why);
        self.channels.break_family(&mut self.run.space.doubts, None, why);
    }

    pub fn unblock(&mut self) -> bool {
        if self.scheduler.parked().count() == 0 || self.scheduler.have_all_arrived() {
            return false;
        }
        self.run.space.meter.spend_on_lanes(2 * self.run.space.world);
        let receiving = self.scheduler.parked().ranks(|waiting| waiting != Waiting::Collective);
        if self.disband_gatherings(false) || self.decide_wildcards(&receiving) {
            return true;
        }
        let polling = self.scheduler.parked().ranks(|waiting| waiting == Waiting::Poll);
        if !polling.is_empty() {
            let why = self.run.space.doubts.because(Reason::new("it depends on when a message arrives", None));
            self.spoil_receives(&polling.iter().copied().collect(), why, &Pending::is_open);
            self.scheduler.wake(self.run, polling);
            return true;
        }
        if self.disband_gatherings(true) {
            return true;
        }
        self.run.space.trial_depth() == 0 && self.end_deadlock()
    }

    /// Reports the deadlock, and lets the ranks go on as if unknown messages had come.
    fn end_deadlock(&mut self) -> bool {
        let stuck = self.scheduler.parked().ranks(|_| true);
        let place = |rank: &WorldRank| {
            let parking = self.scheduler.parked().of(*rank)?;
            let CodeOp::Call(call) = &self.run.frames[parking.frame].code.ops[parking.pc as usize] else { return None };
            Some((call.span, parking.function))
        };
        let mut places: Vec<(_, WorldRank, usize)> = Vec::new();
        for (place, &rank) in stuck.iter().filter_map(|rank| Some((place(rank)?, rank))) {
            match places.iter_mut().find(|known| known.0 == place) {
                Some(known) => known.2 += 1,
                None => places.push((place, rank, 1)),
            }
        }
        let Some(&((span, _), ..)) = places.first() else { return false };
        let sources = &self.run.program.sources;
        let warning = Diagnostic::warning("deadlock: these ranks wait for ever, however much MPI buffers")
            .at(sources.position(span));
        let warning = places.iter().take(8).fold(warning, |warning, &((span, function), rank, count)| {
            let who = if count == 1 {
                format!("rank {rank} waits")
            } else {
                format!("rank {rank} and {} more wait", count - 1)
            };
            warning.with_note(format!("{who} in `{}` at {}", self.run.program[function].name, sources.position(span)))
        });
        self.run.log.report_misuse(warning.with_note("the numbers are those of a run in which these calls return"));
        let why = self.run.space.doubts.because(Reason::new("the ranks deadlock here", Some(span)));
        self.doubt_mail(&self.run.everyone.clone(), why);
        self.disband_gatherings(false);
        true
    }
}
