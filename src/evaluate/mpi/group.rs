//! MPI's groups. Equal groups have one handle.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::communicator::{Members, Registry};
use super::signature::Signature;
use crate::evaluate::execution::{Halt, Modelled, Session};
use crate::evaluate::values::{Scalar, Value};
use crate::mpi::handles;
use crate::traffic::WorldRank;

fn places(members: &Members) -> FxHashMap<WorldRank, i64> {
    members.iter().copied().zip(0..).collect()
}

/// The constant that comparing gives. `alike` is that for the same members in the same order.
fn likeness(first: &Members, second: &Members, alike: &'static str) -> &'static str {
    let sorted = |members: &Members| members.iter().copied().collect::<BTreeSet<_>>();
    if first == second {
        alike
    } else if first.len() == second.len() && sorted(first) == sorted(second) {
        "MPI_SIMILAR"
    } else {
        "MPI_UNEQUAL"
    }
}

pub fn compare_communicators(session: &mut Session, registry: &mut Registry) -> Modelled<()> {
    let handles = [session.integer(0)?, session.integer(1)?];
    let [Ok(first), Ok(second)] = handles.map(|handle| registry.family_of(session.run, Scalar::int(handle))) else {
        return Err(Halt::unmodelled("is given no communicator"));
    };
    if first.is_inter() || second.is_inter() {
        return Err(Halt::unmodelled("compares intercommunicators, which is not modelled"));
    }
    let (alike, ranks) = (if first.id == second.id { "MPI_IDENT" } else { "MPI_CONGRUENT" }, session.it.ranks());
    let (mut known, mut answers) = (FxHashMap::default(), Vec::new());
    for &rank in ranks.iter() {
        let (one, other) =
            first.of(rank).zip(second.of(rank)).ok_or_else(|| Halt::unmodelled("is given no communicator"))?;
        let pair = (one.members[0], other.members[0]);
        answers.push(
            session.constant(known.entry(pair).or_insert_with(|| likeness(&one.members, &other.members, alike)))?,
        );
    }
    session.give(2, 4, Value::from_fn(answers.len(), |lane| answers[lane].at(0)))
}

impl Session<'_, '_> {
    fn constant(&self, name: &str) -> Modelled<Value> {
        self.run.vendor().constant(name).map(Value::int).ok_or_else(|| Halt::unmodelled("is not modelled"))
    }

    fn group(&mut self, registry: &Registry, position: usize) -> Modelled<Members> {
        let handle = self.integer(position)?;
        let members = registry.members_of(Scalar::int(handle)).map_err(|_| Halt::unmodelled("is given no group"))?;
        self.run.space.meter.spend_on_lanes(8 * members.len());
        Ok(members)
    }

    /// The ranks that `MPI_Group_incl` and its kin list.
    fn listed_ranks(&mut self, are_ranges: bool) -> Modelled<Vec<i64>> {
        let count = self.integer(1)?;
        if !are_ranges {
            return self.integers(2, count);
        }
        let (numbers, mut ranks) = (self.integers(2, 3 * count)?, Vec::new());
        for range in numbers.chunks_exact(3) {
            let steps = (range[1] - range[0])
                .checked_div(range[2])
                .filter(|steps| (0..self.run.space.world as i64).contains(steps));
            let steps = steps.ok_or_else(|| Halt::unmodelled("is given an invalid range"))?;
            ranks.extend((0..=steps).map(|step| range[0] + step * range[2]));
        }
        Ok(ranks)
    }
}

pub fn group_call(session: &mut Session, registry: &mut Registry, signature: &Signature) -> Modelled<()> {
    let (name, undefined) = (&signature.name()["Group_".len()..], session.run.constants().undefined);
    if name == "free" {
        return session.give_handle(0, handles().group_null);
    }
    let first = session.group(registry, 0)?;
    let made: Members = match name {
        "size" => return session.give(1, 4, Value::int(first.len() as i64)),
        "rank" => {
            let (places, ranks) = (places(&first), session.it.ranks());
            let place = |lane| Scalar::int(places.get(&ranks[lane]).copied().unwrap_or(undefined));
            return session.give(1, 4, Value::from_fn(ranks.len(), place));
        }
        "compare" => {
            let likeness = likeness(&first, &session.group(registry, 1)?, "MPI_IDENT");
            return session.give(2, 4, session.constant(likeness)?);
        }
        "translate_ranks" => {
            let (numbers, places, output) =
                (session.listed_ranks(false)?, places(&session.group(registry, 3)?), session.pointer(4)?);
            for (number, offset) in numbers.into_iter().zip((0..).step_by(4)) {
                let translated =
                    first.get(number as usize).map_or(number, |rank| places.get(rank).copied().unwrap_or(undefined));
                session.write(output.offset(offset), 4, Value::int(translated));
            }
            return Ok(());
        }
        "incl" | "range_incl" => {
            let members =
                session.listed_ranks(name != "incl")?.into_iter().map(|number| first.get(number as usize).copied());
            members
                .collect::<Option<_>>()
                .ok_or_else(|| Halt::unmodelled("is given a rank that the group does not have"))?
        }
        "excl" | "range_excl" => {
            let left_out: FxHashSet<i64> = session.listed_ranks(name != "excl")?.into_iter().collect();
            first.iter().zip(0..).filter(|it| !left_out.contains(&it.1)).map(|it| *it.0).collect()
        }
        "union" => {
            let (second, known) = (session.group(registry, 1)?, places(&first));
            first.iter().chain(second.iter().filter(|rank| !known.contains_key(rank))).copied().collect()
        }
        "intersection" | "difference" => {
            let second = places(&session.group(registry, 1)?);
            first.iter().filter(|rank| second.contains_key(rank) == (name == "intersection")).copied().collect()
        }
        _ => return Err(Halt::unmodelled("is not modelled")),
    };
    let handle = registry.group_handle(session.run, session.it, made);
    session.give_handle(signature.call.parameters.len() - 1, handle)
}
