//! The words of one object, as a tree that shares what copies have in common.
//!
//! A run of equal words is one node, so a 10 GB array that is all zero or all unknown costs nothing, and so does
//! keeping a copy of an object to go back to.

use std::ops::Range;
use std::rc::Rc;

use crate::evaluate::values::Word;

const BITS: u32 = 4;
const FAN: usize = 1 << BITS;

#[derive(Clone, Debug)]
pub struct WordTree {
    height: u8,
    /// The object has been freed on every path that has led here.
    pub is_freed: bool,
    root: WordNode,
}

#[derive(Clone, Debug)]
enum WordNode {
    Run(Word),
    Split(Rc<[WordNode; FAN]>),
}

/// The number of words under a node of that height.
fn span(height: u8) -> u64 {
    1 << (BITS * u32::from(height))
}

impl WordNode {
    fn children_mut(&mut self) -> &mut [WordNode; FAN] {
        if let WordNode::Run(_) = self {
            *self = WordNode::Split(Rc::new(std::array::from_fn(|_| self.clone())));
        }
        match self {
            WordNode::Split(children) => Rc::make_mut(children),
            WordNode::Run(_) => unreachable!("it has just been split"),
        }
    }

    fn child(&self, index: usize) -> &WordNode {
        match self {
            WordNode::Run(_) => self,
            WordNode::Split(children) => &children[index],
        }
    }

    fn is_identical(&self, other: &WordNode) -> bool {
        match (self, other) {
            (WordNode::Run(left), WordNode::Run(right)) => left.is_identical(right),
            (WordNode::Split(left), WordNode::Split(right)) => Rc::ptr_eq(left, right),
            _ => false,
        }
    }

    fn runs(&self, height: u8, first: u64, range: &Range<u64>, visit: &mut dyn FnMut(Range<u64>, &Word)) {
        let covered = first.max(range.start)..(first + span(height)).min(range.end);
        match self {
            _ if covered.is_empty() => {}
            WordNode::Run(word) => visit(covered, word),
            WordNode::Split(children) => {
                let each = span(height - 1);
                for index in (covered.start - first) / each..(covered.end - first).div_ceil(each) {
                    children[index as usize].runs(height - 1, first + index * each, range, visit);
                }
            }
        }
    }

    /// This node with `change` applied to the words in `range`, or `None` if that changes nothing.
    fn changed(
        &self,
        height: u8,
        first: u64,
        range: &Range<u64>,
        change: &mut dyn FnMut(&Word) -> Option<Word>,
    ) -> Option<WordNode> {
        let end = first + span(height);
        match self {
            _ if end <= range.start || range.end <= first => None,
            WordNode::Run(word) if range.start <= first && end <= range.end => change(word).map(WordNode::Run),
            _ => {
                let each = span(height - 1);
                let indices = range.start.saturating_sub(first) / each..(range.end.min(end) - first).div_ceil(each);
                self.rebuilt(indices, |index, child| {
                    child.changed(height - 1, first + index as u64 * each, range, change)
                })
            }
        }
    }

    /// Gives the number of nodes that it has opened.
    fn differences(&self, other: &WordNode, height: u8, first: u64, ranges: &mut Vec<Range<u64>>) -> u64 {
        match (self, ranges.last_mut()) {
            _ if self.is_identical(other) => {}
            (WordNode::Run(_), Some(last)) if last.end == first => last.end += span(height),
            (WordNode::Run(_), _) => ranges.push(first..first + span(height)),
            (WordNode::Split(children), _) => {
                let (each, children) = (span(height - 1), children.iter().enumerate());
                let opened = |(index, child): (usize, &WordNode)| {
                    child.differences(other.child(index), height - 1, first + index as u64 * each, ranges)
                };
                return 1 + children.map(opened).sum::<u64>();
            }
        }
        0
    }

    fn combined(&self, other: &WordNode, combine: &mut dyn FnMut(&Word, &Word) -> Option<Word>) -> Option<WordNode> {
        match (self, other) {
            _ if self.is_identical(other) => None,
            (WordNode::Run(left), WordNode::Run(right)) => combine(left, right).map(WordNode::Run),
            _ => self.rebuilt(0..FAN as u64, |index, child| child.combined(other.child(index), combine)),
        }
    }

    fn rebuilt(
        &self,
        indices: Range<u64>,
        mut replace: impl FnMut(usize, &WordNode) -> Option<WordNode>,
    ) -> Option<WordNode> {
        let mut result: Option<WordNode> = None;
        for index in indices.map(|index| index as usize) {
            if let Some(child) = replace(index, self.child(index)) {
                result.get_or_insert_with(|| self.clone()).children_mut()[index] = child;
            }
        }
        result.map(|node| match node.child(0) {
            WordNode::Run(_) if (1..FAN).all(|index| node.child(index).is_identical(node.child(0))) => {
                node.child(0).clone()
            }
            _ => node,
        })
    }
}

impl WordTree {
    /// At least `words` copies of `word`.
    pub fn filled(words: u64, word: Word) -> WordTree {
        let height = (0..).find(|&height| span(height) >= words).unwrap_or(0);
        WordTree { height, is_freed: false, root: WordNode::Run(word) }
    }

    /// A quick test that is never true of contents that differ.
    pub fn is_identical(&self, other: &WordTree) -> bool {
        self.height == other.height && self.root.is_identical(&other.root)
    }

    /// The ranges of words that may differ from those of `other`, in order.
    pub fn differences(&self, other: &WordTree, work: &mut u64) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        match self.height == other.height {
            true => *work += 2 * self.root.differences(&other.root, self.height, 0, &mut ranges),
            false => ranges.push(0..self.capacity()),
        }
        ranges
    }

    pub fn capacity(&self) -> u64 {
        span(self.height)
    }

    /// Makes room for `words` words, and fills the new ones with `word`.
    pub fn grow(&mut self, words: u64, word: &Word) {
        while self.capacity() < words {
            let mut root = WordNode::Run(word.clone());
            std::mem::swap(&mut root.children_mut()[0], &mut self.root);
            *self = WordTree { height: self.height + 1, root, ..*self };
        }
    }

    #[inline]
    pub fn word(&self, index: u64) -> Option<&Word> {
        if index >= self.capacity() {
            return None;
        }
        let (mut node, mut shift) = (&self.root, BITS * u32::from(self.height));
        loop {
            match node {
                WordNode::Run(word) => return Some(word),
                WordNode::Split(children) => {
                    shift -= BITS;
                    node = &children[(index >> shift) as usize % FAN];
                }
            }
        }
    }

    #[inline]
    pub fn word_mut(&mut self, index: u64) -> Option<&mut Word> {
        if index >= self.capacity() {
            return None;
        }
        let mut node = &mut self.root;
        for level in (0..u32::from(self.height)).rev() {
            node = &mut node.children_mut()[(index >> (BITS * level)) as usize % FAN];
        }
        match node {
            WordNode::Run(word) => Some(word),
            WordNode::Split(_) => None,
        }
    }

    /// Calls `visit` for each run of equal words in the range.
    pub fn runs(&self, range: Range<u64>, mut visit: impl FnMut(Range<u64>, &Word)) {
        self.root.runs(self.height, 0, &range, &mut visit);
    }

    /// A copy in which `change` has replaced words of the range, or `None` if it replaced none.
    pub fn changed(&self, range: Range<u64>, mut change: impl FnMut(&Word) -> Option<Word>) -> Option<WordTree> {
        Some(WordTree { root: self.root.changed(self.height, 0, &range, &mut change)?, ..*self })
    }

    /// Likewise for the words that may differ from those of `other`, an earlier or later content of the same object.
    pub fn combined(
        &self,
        other: &WordTree,
        mut combine: impl FnMut(&Word, &Word) -> Option<Word>,
    ) -> Option<WordTree> {
        if self.height != other.height {
            return None;
        }
        Some(WordTree { root: self.root.combined(&other.root, &mut combine)?, ..*self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evaluate::values::Scalar;
    use crate::traffic::WorldRank;

    fn number(content: &WordTree, index: u64) -> u64 {
        content.word(index).unwrap().at(WorldRank(0)).bits
    }

    #[test]
    fn a_change_to_a_range_of_a_huge_object_is_exact_and_small() {
        let zeros = WordTree::filled(1 << 31, Word::Same(Scalar::ZERO));
        let ones = zeros.changed(5..(1 << 30) + 3, |_| Some(Word::Same(Scalar::int(1)))).unwrap();
        let probes = [4, 5, 1 << 20, (1 << 30) + 2, (1 << 30) + 3];
        assert_eq!(probes.map(|index| number(&ones, index)), [0, 1, 1, 1, 0]);
        assert_eq!(probes.map(|index| number(&zeros, index)), [0; 5]);
        let mut runs = 0;
        ones.runs(0..1 << 31, |_, _| runs += 1);
        assert!(runs < 300, "{runs} runs");
    }

    #[test]
    fn combining_visits_only_the_words_that_differ() {
        let before = WordTree::filled(100_000, Word::Same(Scalar::ZERO));
        let mut after = before.clone();
        *after.word_mut(777).unwrap() = Word::Same(Scalar::int(7));
        let mut visits = 0;
        let sum = before.combined(&after, |_, right| {
            visits += 1;
            Some(right.clone())
        });
        assert_eq!((visits, number(&sum.unwrap(), 777)), (1, 7));
    }
}
