//! Joins the words of two paths.

use rustc_hash::FxHashMap;

use crate::evaluate::values::{DoubtId, Doubts, Scalar, Subgroup, Value, Word, WordIdentity};
use crate::traffic::Ranks;

/// What a joined word is.
#[derive(Clone, Copy, PartialEq)]
pub enum JoinedWord {
    Memory,
    Slot,
    /// A slot that keeps the values that it may have.
    Peer {
        may_grow: bool,
    },
}

pub struct Joiner<'a> {
    doubts: &'a mut Doubts,
    world: usize,
    both: Option<Ranks>,
    theirs_alone: Option<Ranks>,
    why: DoubtId,
    /// Whether the result allows something that the other path did not.
    pub is_wider: bool,
    /// In a summary, a word that is wholly unknown does not collect further reasons.
    pub is_hasty: bool,
    pub lanes: usize,
    /// The joins of words of memory in which ranks differ, and whether each was wider.
    done: FxHashMap<[WordIdentity; 2], (Option<Word>, bool)>,
}

impl<'a> Joiner<'a> {
    /// For the paths of those ranks, which differ for that reason.
    pub fn new(doubts: &'a mut Doubts, world: usize, ours: &Ranks, theirs: &Ranks, why: DoubtId) -> Joiner<'a> {
        let (both, theirs_alone) = if ours == theirs {
            (Some(ours.clone()), None)
        } else {
            let among =
                |is_ours: bool| Subgroup::filter(theirs, |lane| ours.lane_of(theirs[lane]).is_some() == is_ours);
            (among(true).map(|part| part.ranks), among(false).map(|part| part.ranks))
        };
        let common = both.as_ref().map_or(0, |both| both.len());
        let why = if common == world { why } else { doubts.private(why) };
        let (is_wider, done) = (common < ours.len(), FxHashMap::default());
        Joiner { doubts, world, both, theirs_alone, why, is_wider, is_hasty: false, lanes: 0, done }
    }

    /// `None` if our word stays as it is.
    pub fn join(&mut self, ours: &Word, theirs: &Word, word: JoinedWord) -> Option<Word> {
        if ours.is_identical(theirs) {
            return None;
        }
        self.lanes += 24;
        let is_whole = self.both.as_ref().is_some_and(|both| both.len() == self.world);
        if word != JoinedWord::Memory || is_whole && matches!((ours, theirs), (Word::Same(_), Word::Same(_))) {
            return self.join_ranks(ours, theirs, word);
        }
        let targets = |lost: Scalar| lost.doubt().map(|doubt| self.doubts.target_key(doubt));
        let lost = ours.lost(self.world).zip(theirs.lost(self.world));
        if let Some((our, their)) = lost.filter(|&(our, their)| targets(our) == targets(their)) {
            let joined = self.join_scalars(our, their, self.why, word);
            return (joined != our).then_some(Word::Same(joined));
        }
        let key = [ours, theirs].map(|word| WordIdentity(word.clone()));
        let (joined, is_wider) = self.done.get(&key).cloned().unwrap_or_else(|| {
            let was_wider = std::mem::take(&mut self.is_wider);
            let joined = (self.join_ranks(ours, theirs, word), std::mem::replace(&mut self.is_wider, was_wider));
            self.done.insert(key, joined.clone());
            joined
        });
        self.is_wider |= is_wider;
        joined
    }

    fn join_ranks(&mut self, ours: &Word, theirs: &Word, word: JoinedWord) -> Option<Word> {
        let mut joined = None;
        if let Some(both) = self.both.take() {
            let (our, their) = (ours.read(&both), theirs.read(&both));
            let is_uniform = matches!((&our, &their), (Value::Same(_), Value::Same(_)));
            let why = if is_uniform { self.why } else { self.doubts.private(self.why) };
            let costs = [(ours, &our), (theirs, &their)].map(|it| it.0.cost_of_change(&both, self.world, it.1));
            self.lanes += if is_uniform { 0 } else { 4 * costs[0].max(costs[1]) };
            let value = their.zip(&our, |their, our| self.join_scalars(our, their, why, word));
            joined = (value != our).then(|| ours.with(&both, self.world, &value));
            self.both = Some(both);
        }
        if let Some(alone) = &self.theirs_alone {
            let value = theirs.read(alone);
            self.lanes += theirs.cost_of_change(alone, self.world, &value);
            joined = Some(joined.as_ref().unwrap_or(ours).with(alone, self.world, &value));
        }
        joined
    }

    #[inline]
    fn join_scalars(&mut self, our: Scalar, their: Scalar, why: DoubtId, word: JoinedWord) -> Scalar {
        if self.is_hasty
            && their.tag().unknown_bytes() == 0xFF
            && !our.is_address()
            && their.doubt().is_some_and(|doubt| self.doubts.covers(doubt, our.doubt().unwrap_or(doubt)))
            && word == JoinedWord::Memory
        {
            return their;
        }
        let wider = match word {
            JoinedWord::Memory => self.doubts.join(their, our, why),
            JoinedWord::Slot => self.doubts.join_whole(their, our, why),
            JoinedWord::Peer { may_grow } => self.doubts.join_choices(their, our, why, may_grow),
        };
        self.is_wider |= wider != their && !self.doubts.is_settled(their, wider);
        wider
    }
}
