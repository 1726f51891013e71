//! A rank's part in a collective, as sends, receives and waits.
//!
//! In a tree a member receives before it sends. In the other algorithms it goes round by round: its nth send, and the
//! receives of others' nth sends, complete before its next. Neither order can deadlock.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::script::{MatchKey, ScriptStep, ScriptWriter};
use crate::traffic::{
    Collective, CollectiveKind, CommunicatorId, Event, Expansion, PerRank, SiteId, Volume, WorldRank,
};

/// For each member, who sends to it and in which round, by round.
type Incoming = FxHashMap<WorldRank, Vec<(usize, WorldRank)>>;

/// Those of each site, communicator and root.
#[derive(Default)]
pub(super) struct Senders(FxHashMap<(SiteId, CommunicatorId, Option<WorldRank>), Rc<Incoming>>);

impl ScriptWriter<'_> {
    pub fn collective(&mut self, event: &Event, collective: &Collective, lane: usize) {
        use CollectiveKind::*;
        let (rank, expansion) = (event.ranks[lane], self.options.expansion);
        let ticket = self.ticket(rank, collective.request);
        let group = collective.communicator.at(lane).ok().and_then(|id| {
            let communicator = &self.traffic.communicators[id];
            Some((id, communicator.members.as_ref().ok().filter(|_| communicator.remote.is_none())?))
        });
        let root = collective.root.as_ref().map(|root| *root.at(lane)).transpose();
        let mut sends = Vec::new();
        if expansion != Expansion::None {
            self.expander.collective(event, collective, lane, &mut |to, bytes| sends.push((to, bytes)));
        }
        let has_messages =
            expansion == Expansion::Tree || (expansion == Expansion::Direct && collective.kind != Barrier);
        let is_rooted = matches!(collective.kind, Broadcast | Scatter | Reduce | Gather);
        let (Some((communicator, members)), Ok(root), Volume::Block(_), true) =
            (group, root, &collective.volume, has_messages)
        else {
            // Who receives what is not known here, so the members meet once their own messages have left.
            for (to, bytes) in sends {
                let outgoing = self.outgoing(rank, to, bytes, ticket);
                self.send(rank, outgoing);
            }
            let holds_all_up = collective.request.is_none() && !is_rooted && collective.kind != Scan;
            if let Some((communicator, members)) = group.filter(|_| holds_all_up) {
                self.emit(rank, ScriptStep::Wait(ticket));
                self.emit(rank, ScriptStep::Meet { communicator, members: members.len() as u32 });
            }
            return;
        };
        let incoming = self.incoming(event, collective.kind, communicator, members, root);
        let mut incoming = incoming.get(&rank).into_iter().flatten().peekable();
        let envelope = MatchKey::of_collective(Some(communicator));
        let goes_in_rounds = collective.request.is_none() && expansion == Expansion::Tree;
        for (round, (to, bytes)) in sends.into_iter().enumerate() {
            while let Some(&(_, source)) = incoming.next_if(|(theirs, _)| is_rooted || *theirs < round) {
                self.receive(rank, Some(source), envelope, ticket);
            }
            if goes_in_rounds {
                self.emit(rank, ScriptStep::Wait(ticket));
            }
            let outgoing = self.outgoing(rank, to, bytes, ticket);
            let outgoing = self.addressed(outgoing, rank, to, envelope);
            self.send(rank, outgoing);
        }
        incoming.for_each(|&(_, source)| self.receive(rank, Some(source), envelope, ticket));
    }

    fn incoming(
        &mut self,
        event: &Event,
        kind: CollectiveKind,
        communicator: CommunicatorId,
        members: &[WorldRank],
        root: Option<WorldRank>,
    ) -> Rc<Incoming> {
        let expand_all = || {
            let mut members = members.to_vec();
            members.sort_unstable();
            let collective = Collective {
                kind,
                communicator: PerRank::Same(Ok(communicator)),
                root: root.map(|root| PerRank::Same(Ok(root))),
                volume: Volume::Block(PerRank::Same(Ok(0))),
                request: None,
            };
            let all = Event { ranks: members.iter().copied().collect(), ..event.clone() };
            let mut incoming = Incoming::default();
            for (lane, &source) in members.iter().enumerate() {
                let mut rounds = 0..;
                self.expander.collective(&all, &collective, lane, &mut |to, _| {
                    if let (Ok(to), Some(round)) = (to, rounds.next()) {
                        incoming.entry(to).or_default().push((round, source));
                    }
                });
            }
            incoming.values_mut().for_each(|senders| senders.sort_unstable());
            Rc::new(incoming)
        };
        self.senders.0.entry((event.site, communicator, root)).or_insert_with(expand_all).clone()
    }
}
