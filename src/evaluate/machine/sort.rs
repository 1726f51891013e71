//! Calls of the library's `qsort` that are not run: those that are too costly, and those that have been run before.

use super::Machine;
use crate::evaluate::code::{CallOp, CodeOp};
use crate::evaluate::execution::{ActivationId, Group, largest};
use crate::evaluate::memory::{Overwrite, Stream};
use crate::evaluate::values::{DoubtId, Reason, Scalar, Shortcut, Value};
use crate::ir::FunctionId;
use crate::traffic::Ranks;

/// A sort by this many ranks, with more comparisons in all, is skipped until it is needed.
const WIDE_SORT: usize = 128;
const COSTLY_SORT: u64 = 2_000_000;
/// After this much work, so are much shorter ones. Their loops would be skipped one by one, which costs more.
const LONG_PASS: u64 = 20_000_000;
const SHORT_SORT: u64 = 64;
/// The limits on the sorts that are kept: their number, and the bytes of one over all ranks.
const MOST_KEPT: usize = 16;
const LARGEST_KEPT: u64 = 1 << 23;

/// A sort whose outcome depends on its items alone. Each level of a hierarchy often sorts the same neighbours.
pub struct KeptSort {
    ranks: Ranks,
    /// The count, the size and the comparison.
    arguments: [Value; 3],
    array: Value,
    before: Stream,
    operations: u64,
    /// With the operations that it took.
    after: Option<(Stream, u64)>,
}

impl Machine<'_> {
    fn as_sort<'v>(&self, function: FunctionId, arguments: &'v [Value]) -> Option<&'v [Value; 4]> {
        let function = &self.run.program[function];
        (&*function.name == "qsort" && self.run.program.sources.is_system(function.span)).then_some(())?;
        arguments.try_into().ok()
    }

    /// Tells whether the call is a sort, and has had its effect.
    pub fn skips_sort(&mut self, group: &mut Group, call: &CallOp, function: FunctionId, arguments: &[Value]) -> bool {
        self.as_sort(function, arguments)
            .is_some_and(|arguments| self.repeats_sort(group, arguments) || self.sorts_blindly(group, call, arguments))
    }

    /// The items, if nothing else bears on their order.
    fn items_to_keep(&mut self, group: &Group, [array, count, size, order]: &[Value; 4]) -> Option<Stream> {
        let is_plain_run = self.watcher.is_none() && !self.mpi.is_serving() && !self.run.is_in_cohorts();
        (is_plain_run && group.ranks.len() >= WIDE_SORT && count.is_plain()).then_some(())?;
        let (&Value::Same(start), &Value::Same(size), &Value::Same(order)) = (array, size, order) else { return None };
        (start.is_address() && size.is_plain() && order.is_address()).then_some(())?;
        let footprint = self.footprint(*self.run.space.functions_at(order).first()?);
        let goes_far =
            footprint.writes_through_pointers || footprint.calls_through_pointers || footprint.calls_libraries;
        (footprint.named.is_empty() && !goes_far).then_some(())?;
        let bytes = count.stored().iter().map(|count| count.bits).max()?.checked_mul(size.bits)?;
        (bytes.checked_mul(group.ranks.len() as u64)? <= LARGEST_KEPT).then_some(())?;
        let mut items = Stream::default();
        self.run.space.read_into(&mut items, &group.ranks, array, bytes);
        self.run.space.meter.spend_on_kernel(items.words().iter().map(Value::cost).sum());
        let is_data = |it: &Scalar| it.doubt().map_or(it.is_plain(), |why| self.run.space.doubts.is_unwritten(why));
        items.words().iter().all(|word| word.is_plain() || word.stored().iter().all(is_data)).then_some(items)
    }

    fn repeats_sort(&mut self, group: &mut Group, arguments: &[Value; 4]) -> bool {
        let is_alike = |it: &KeptSort| it.ranks == group.ranks && it.arguments == arguments[1..];
        let items = self.sorts.iter().any(is_alike).then(|| self.items_to_keep(group, arguments)).flatten();
        let mut same = self.sorts.iter().filter(|it| is_alike(it) && Some(&it.before) == items.as_ref());
        let Some((after, operations)) = same.find_map(|it| it.after.as_ref()) else { return false };
        self.run.space.write_from(after, 0, &group.ranks, &arguments[0], after.len());
        group.operations = group.operations.saturating_add(*operations);
        true
    }

    /// If the call that is about to be run is a sort that is worth keeping, gives its number.
    pub fn begin_sort(&mut self, group: &Group, function: FunctionId, arguments: &[Value]) -> Option<usize> {
        let all @ [array, arguments @ ..] =
            self.as_sort(function, arguments).filter(|_| self.sorts.len() < MOST_KEPT)?;
        let before = self.items_to_keep(group, all).filter(|items| items.words().iter().any(|word| word.cost() > 1))?;
        let (ranks, arguments, array) = (group.ranks.clone(), arguments.clone(), array.clone());
        self.sorts.push(KeptSort { ranks, arguments, array, before, operations: group.operations, after: None });
        Some(self.sorts.len() - 1)
    }

    /// The group returns from that sort. The outcome is kept if all its ranks do so together, and know it.
    pub fn end_sort(&mut self, group: &Group, number: usize) {
        let (sort, space, mut after) = (&mut self.sorts[number], &mut self.run.space, Stream::default());
        if sort.ranks == group.ranks {
            space.read_into(&mut after, &group.ranks, &sort.array, sort.before.len());
            let is_data = |it: &Scalar| it.doubt().is_none_or(|why| space.doubts.is_unwritten(why));
            let is_known = after.words().iter().all(|word| word.is_plain() || word.stored().iter().all(is_data));
            sort.after = is_known.then_some((after, group.operations.saturating_sub(sort.operations)));
        }
    }

    /// Where `qsort` cannot be followed to any purpose, shuffles its array instead, and tells so.
    fn sorts_blindly(&mut self, group: &Group, call: &CallOp, [array, count, size, order]: &[Value; 4]) -> bool {
        let summary = self.run.uncertainty().filter(|_| self.run.is_summarising());
        let why = summary.or(array.doubt()).or(count.doubt());
        let Some(why) = why.or_else(|| self.costly_sort(group, call, array, count)) else { return false };
        let mut why = self.run.space.doubts.number(why);
        let comparisons: Vec<FunctionId> =
            order.stored().iter().flat_map(|&it| self.run.space.functions_at(it)).collect();
        for comparison in comparisons {
            self.skip_call(group, comparison, std::slice::from_ref(array), why);
        }
        for &start in array.stored() {
            let found = self.run.space.found_at(start, None);
            why = self.run.space.doubts.mix(why, found);
        }
        let bytes = self.run.space.product(count, size);
        if group.ranks.len() < WIDE_SORT {
            self.run.space.blur(&group.ranks, array, &bytes, why, Overwrite::Perhaps);
        } else {
            let any = self.run.for_all_ranks(array, why);
            let number = self.run.space.doubts.number(why);
            let any = self.run.space.doubts.blur(any, number);
            self.run.space.smear_as(&group.ranks, any, Some(largest(&bytes)), why, Overwrite::Perhaps);
        }
        true
    }

    /// Why a sort in which many ranks differ is skipped, unless this very call is asked for. Its loops serve all calls.
    fn costly_sort(&mut self, group: &Group, call: &CallOp, array: &Value, count: &Value) -> Option<DoubtId> {
        let items = count.stored().iter().map(|count| count.bits).max()?.max(1);
        let shortcut = Shortcut::Payload(call.instruction);
        let comparisons = items.saturating_mul(items.ilog2().into()).saturating_mul(group.ranks.len() as u64);
        let most = if self.run.space.meter.work > LONG_PASS { COSTLY_SORT / 16 } else { COSTLY_SORT };
        let is_wide = group.ranks.len() >= WIDE_SORT && comparisons > most && !self.run.is_asked_for(shortcut);
        let first = is_wide.then(|| self.run.space.load(&group.ranks, array, 4))?;
        (first.cost() > 1 || first.doubt().is_some() || count.cost() > 1).then(|| {
            let reason = Reason::new("this sort gives it, and is too costly to run", Some(call.span));
            self.run.space.doubts.skipped(shortcut, reason.with_remedy(self.run.more_effort()))
        })
    }

    /// Whether the call is a short sort in a long pass. To ask for its loops later would be to ask for those of all sorts.
    pub fn is_short_sort(&self, function: FunctionId, arguments: &[Value]) -> bool {
        let is_short = |count: &Scalar| count.is_plain() && count.bits <= SHORT_SORT;
        self.run.space.meter.work > LONG_PASS
            && self.as_sort(function, arguments).is_some_and(|it| it[1].stored().iter().all(is_short))
    }

    /// Whether the group runs the library's code for a sort that is short, or has been asked for.
    pub fn is_in_wanted_sort(&self, group: &Group) -> bool {
        let frames = &self.run.frames;
        let is_library = |&(frame, _): &(ActivationId, _)| {
            frames[frame].function.is_some_and(|it| self.run.program.sources.is_system(self.run.program[it].span))
        };
        if frames.stack(group.frame, group.pc).take_while(is_library).any(|it| frames[it.0].is_short_sort) {
            return true;
        }
        let caller = frames.stack(group.frame, group.pc).find(|place| !is_library(place));
        caller.filter(|caller| caller.0 != group.frame).is_some_and(|(frame, pc)| {
            matches!(&frames[frame].code.ops[pc as usize], CodeOp::Call(call) if self.run.is_asked_for(Shortcut::Payload(call.instruction)))
        })
    }
}
