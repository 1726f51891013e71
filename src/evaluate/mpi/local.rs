//! MPI calls that involve no other rank.

use std::rc::Rc;
use std::sync::Arc;

use super::Mpi;
use super::communicator::{Family, Registry};
use super::data::Buffer;
use super::datatype::is_scattered;
use super::group::{compare_communicators, group_call};
use super::point::MessageStatus;
use super::signature::Signature;
use super::topology::ask_topology;
use crate::evaluate::execution::{Address, Halt, Invocation, Modelled, Session};
use crate::evaluate::memory::{Column, Space};
use crate::evaluate::values::{DoubtId, Scalar, Shape, Value};
use crate::ir::BinaryOp;
use crate::mpi::{self, Role, Trait, handles};
use crate::traffic::Ranks;

/// Whether each rank has called `MPI_Init` and `MPI_Finalize`.
#[derive(Clone)]
pub struct Lifecycle {
    initialised: Column,
    finalised: Column,
    /// The ranks that have finalised on every path.
    surely_finalised: Rc<Vec<bool>>,
}

impl Lifecycle {
    pub fn new(space: &mut Space) -> Lifecycle {
        let [initialised, finalised] = std::array::from_fn(|_| Column::new(space, 1, 8));
        Lifecycle { initialised, finalised, surely_finalised: Rc::new(vec![false; space.world]) }
    }

    pub fn have_finalised(&self, ranks: &Ranks) -> bool {
        ranks.iter().all(|rank| self.surely_finalised[rank.index()])
    }
}

impl Session<'_, '_> {
    /// An integer or a handle.
    pub fn integer(&mut self, position: usize) -> Modelled<i64> {
        let scalar = self.uniform(self.it.argument(position))?;
        scalar.number().map_err(|_| Halt::Unknown(scalar.tag()))
    }

    pub fn pointer(&mut self, position: usize) -> Modelled<Address> {
        self.integer(position).map(|bits| Address(bits as u64))
    }

    pub fn signed(&mut self, address: Address, bytes: u8) -> Modelled<Scalar> {
        let raw = self.load(address, bytes)?;
        Ok(self.run.space.doubts.loaded(raw, Shape::Int { bytes, signed: true }))
    }

    /// The `int`s in the array that the argument points to.
    pub fn integers(&mut self, position: usize, count: i64) -> Modelled<Vec<i64>> {
        let array = self.pointer(position)?;
        let element = |index: i64| {
            self.signed(array.offset(4 * index), 4).and_then(|it| it.number().map_err(|_| Halt::Unknown(it.tag())))
        };
        (0..count).map(element).collect()
    }

    /// Writes through the argument. The call's own result stays as it is.
    pub fn give(&mut self, position: usize, bytes: u8, value: Value) -> Modelled<()> {
        let address = self.pointer(position)?;
        self.write(address, bytes, value);
        Ok(())
    }

    pub fn give_handle(&mut self, position: usize, handle: i64) -> Modelled<()> {
        self.give(position, self.run.vendor().handle_bytes() as u8, Value::int(handle))
    }
}

fn choose_dimensions(session: &mut Session) -> Modelled<()> {
    let (nodes, count) = (session.integer(0)?, session.integer(1)?);
    let given = session.integers(2, count)?;
    let chosen = mpi::dims_create(session.run.vendor(), nodes, &given)
        .ok_or_else(|| Halt::unmodelled("cannot make such a grid"))?;
    let array = session.pointer(2)?;
    for (length, offset) in chosen.into_iter().zip((0..).step_by(4)) {
        session.write(array.offset(offset), 4, Value::int(length));
    }
    Ok(())
}

impl Mpi<'_, '_> {
    /// Stores the value through the argument at that position.
    fn answer(&mut self, it: &Invocation, signature: &Signature, position: usize, value: Value) {
        let bytes = signature.call.parameters[position].item_bytes(self.run.vendor());
        self.run.space.store(it.ranks(), &it.argument(position), bytes as u8, value);
    }

    /// Stores a count, or `MPI_UNDEFINED` where it does not fit.
    fn answer_count(&mut self, it: &Invocation, signature: &Signature, position: usize, count: Value) {
        let is_narrow = signature.call.parameters[position].item_bytes(self.run.vendor()) == 4;
        let overflows = |count: Scalar| is_narrow && count.number().is_ok_and(|count| count > i32::MAX.into());
        let undefined = Scalar::int(self.run.constants().undefined);
        self.answer(it, signature, position, count.map(|count| if overflows(count) { undefined } else { count }));
    }

    pub fn initialise(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.run.doubt_in(it, "gives a result that depends on the MPI library");
        signature.spoil_some(self.run, it, why, &|name| !name.starts_with("arg"));
        if let Some(position) = signature.call.named("provided") {
            // Both vendors give the level that is asked for, as far as they are built for it, as all are for these.
            let levels = ["MPI_THREAD_SINGLE", "MPI_THREAD_FUNNELED"].map(|it| self.run.vendor().constant(it));
            let required = signature.named(it, "required");
            if required.stored().iter().all(|level| level.number().is_ok_and(|level| levels.contains(&Some(level)))) {
                self.answer(it, signature, position, required);
            }
        }
        if signature.name().starts_with("Init") {
            self.lifecycle.initialised.set(&mut self.run.space, it.ranks(), 0, Value::int(1));
        }
    }

    pub fn finalise(&mut self, it: &Invocation, signature: &Signature) {
        if signature.name() == "Finalize" {
            self.lifecycle.finalised.set(&mut self.run.space, it.ranks(), 0, Value::int(1));
            if !self.run.is_speculating() {
                let finalised = Rc::make_mut(&mut self.lifecycle.surely_finalised);
                it.ranks().iter().for_each(|rank| finalised[rank.index()] = true);
            }
        }
    }

    pub fn call_locally(&mut self, it: &Invocation, signature: &Signature) {
        let name = signature.name();
        match name {
            _ if signature.reads_clock() => {
                let why = self.run.doubt_in(it, "reads the clock");
                self.run.set_unknown_result(it, why);
            }
            "Initialized" | "Finalized" => {
                let flags = if name == "Finalized" { self.lifecycle.finalised } else { self.lifecycle.initialised };
                let flag = flags.get(&mut self.run.space, it.ranks(), 0);
                self.answer(it, signature, 0, flag);
            }
            "Comm_free" | "Comm_disconnect" | "Comm_get_parent" => {
                self.store_handle(it.ranks(), &it.argument(0), handles().comm_null)
            }
            "Get_address" | "Address" => {
                self.run.space.take_as_numbers(&it.argument(0));
                self.answer(it, signature, 1, it.argument(0))
            }
            "Aint_add" | "Aint_diff" => {
                let op = if name == "Aint_add" { BinaryOp::Add } else { BinaryOp::Subtract };
                let result = self.run.space.long_binary(op, &it.argument(0), &it.argument(1));
                self.run.set_result(it, result, Some(Shape::LONG));
            }
            _ if signature.call.is(Trait::Allocates) && signature.call.named("baseptr").is_some() => {
                self.run.allocate_into(it, &signature.named(it, "baseptr"), &signature.named(it, "size"))
            }
            "Free_mem" => self.run.free(it.ranks(), &it.argument(0)),
            "Get_count" => self.count_received(it, signature, &self.datatypes.sizes(&it.argument(1))),
            "Status_get_source" | "Status_get_tag" => {
                let MessageStatus { source, tag, .. } = MessageStatus::load(self.run, it.ranks(), &it.argument(0));
                self.answer(it, signature, 1, if name == "Status_get_tag" { tag } else { source });
            }
            "Get_elements" => {
                let why = self.run.doubt_in(it, "counts pairs, or elements of several sizes, which is not modelled");
                // Open MPI takes a predefined pair for one element, and MPICH for two.
                let element = |handle: Scalar| {
                    let is_predefined = mpi::predefined_datatype(handle.number()?).is_some();
                    let run =
                        self.datatypes.describe(handle).layout?.dense.filter(|run| !is_predefined || run.count == 1);
                    run.map(|run| run.element.bytes.into()).ok_or(why)
                };
                self.count_received(it, signature, &it.argument(1).map(|it| Scalar::from_number(element(it))));
            }
            "Op_create" => {
                self.leave_unmodelled(it, signature);
                self.name_operator(it);
            }
            "Pack" | "Unpack" => self.pack(it, name == "Pack"),
            "Unpack_external" | "Reduce_local" => {
                let why = self.run.doubt_in(it, "gives data that is not followed");
                let names = if name == "Reduce_local" { ["inoutbuf", "count"] } else { ["outbuf", "outcount"] };
                let [address, count] = names.map(|name| signature.named(it, name));
                signature.spoil_some(self.run, it, why, &|name| name == "position");
                let buffer = Buffer { address, count, datatype: signature.named(it, "datatype") };
                self.buffers().spoil_buffer(it.ranks(), &buffer, why);
            }
            _ if signature.call.is(Trait::Hints) => self.note_hint(it, &signature.named(it, "key")),
            "Pack_size" => {
                let buffer = Buffer { address: Value::int(0), count: it.argument(0), datatype: it.argument(1) };
                let bytes = self.buffers().size_of(&buffer);
                let why = self.run.doubt_in(it, "gives a size beyond an `int`, for which MPI libraries differ");
                let is_wide = signature.call.parameters[3].item_bytes(self.run.vendor()) == 8;
                let fits = |bytes: Scalar| is_wide || !bytes.number().is_ok_and(|bytes| bytes > i32::MAX.into());
                self.answer(it, signature, 3, bytes.map(|it| if fits(it) { it } else { Scalar::unknown(why) }));
            }
            "Comm_compare" => self.model_mpi(it, signature, &compare_communicators),
            "Dims_create" => self.model_mpi(it, signature, &|session, _| choose_dimensions(session)),
            _ if ["_c2f", "_f2c", "_toint", "_fromint"].iter().any(|end| name.ends_with(end)) => {
                let why = self.run.doubt_in(it, "converts a handle for another language");
                self.registry.has_lent_communicator |= matches!(name, "Comm_c2f" | "Comm_toint");
                self.run.set_unknown_result(it, why);
                self.spoil_outputs(it, signature, why);
            }
            _ if signature.call.is(Trait::Raises) => self.stop_at(it, "runs an error handler"),
            _ if name.starts_with("Group_") => {
                self.model_mpi(it, signature, &|session, registry| group_call(session, registry, signature))
            }
            _ if name.starts_with("Type_") && self.describe_datatype(it, signature) => {}
            _ if signature.position(Role::Communicator) == Some(0) => {
                for (family, part) in self.registry.families(self.run, it.ranks(), &it.argument(0)) {
                    match family {
                        Ok(family) if self.describe_communicator(&it.of(&part), signature, &family) => {}
                        Ok(_) => self.leave_unmodelled(&it.of(&part), signature),
                        Err(why) if self.bound_in_node(&it.of(&part), signature, why) => {}
                        Err(why) => self.spoil_outputs(&it.of(&part), signature, why),
                    }
                }
            }
            _ => self.leave_unmodelled(it, signature),
        }
    }

    fn model_mpi(
        &mut self,
        it: &Invocation,
        signature: &Signature,
        model: &dyn Fn(&mut Session, &mut Registry) -> Modelled<()>,
    ) {
        for (it, halt) in self.run.run_model(it, true, &mut |session| model(session, self.registry)) {
            let why = self.run.halt_doubt(&it, &halt);
            self.may_fail(it.ranks());
            self.spoil_outputs(&it, signature, why);
        }
    }

    /// Gives the range of a rank or a size in a node whose ranks are not known. Tells whether that was the question.
    fn bound_in_node(&mut self, it: &Invocation, signature: &Signature, why: DoubtId) -> bool {
        let least = ["Comm_rank", "Comm_size"].iter().position(|&name| name == signature.name());
        let least = least.filter(|_| self.registry.unknown_node(it.argument(0).at(0)).is_some());
        let ends = least.map(|least| [least, least + self.run.space.world - 1].map(|end| end as i128));
        let range = ends.and_then(|ends| self.run.space.doubts.ranged(Shape::INT, &ends, why));
        range.map(|range| self.answer(it, signature, 1, range.into())).is_some()
    }

    /// Tells whether the question was one that can be answered.
    fn describe_communicator(&mut self, it: &Invocation, signature: &Signature, family: &Family) -> bool {
        let (ranks, undefined) = (it.ranks(), Scalar::unknown(self.run.space.doubts.undefined));
        let answer = match signature.name() {
            "Comm_rank" => family.own_ranks(self.run, ranks),
            "Comm_size" => family.sizes(self.run, ranks),
            "Comm_remote_size" => family.property(ranks, undefined, |it| Scalar::int(it.peers().len() as i64)),
            "Comm_test_inter" => family.property(ranks, undefined, |it| Scalar::int(it.remote.is_some().into())),
            "Topo_test" => family.property(ranks, undefined, |it| {
                self.run.vendor().constant(it.topology.kind()).map_or(undefined, Scalar::int)
            }),
            "Attr_get" | "Comm_get_attr"
                if self.registry.worlds.contains(&family.id)
                    && self.run.vendor().constant("MPI_TAG_UB").map(Value::int) == Some(it.argument(1)) =>
            {
                self.run.space.store(ranks, &it.argument(2), 8, self.registry.tag_limit.into());
                self.answer(it, signature, 3, Value::int(1));
                return true;
            }
            name @ ("Comm_group" | "Comm_remote_group") => {
                for (communicator, part) in family.split(ranks) {
                    let members = if name == "Comm_group" { &communicator.members } else { communicator.peers() };
                    let handle = self.registry.group_handle(self.run, it, members.clone());
                    self.answer(&it.of(&part), signature, 1, Value::int(handle));
                }
                return true;
            }
            name if name.contains("art") || name.contains("raph") => {
                return ask_topology(self.run, it, signature, family);
            }
            _ => return false,
        };
        self.answer(it, signature, 1, answer);
        true
    }

    fn describe_datatype(&mut self, it: &Invocation, signature: &Signature) -> bool {
        let measures: &[fn(&mpi::Datatype) -> i64] = match signature.name().trim_end_matches("_x") {
            "Type_size" => {
                self.answer_count(it, signature, 1, self.datatypes.sizes(&it.argument(0)));
                &[]
            }
            "Type_get_extent" => &[|it| it.lower, |it| it.extent()],
            "Type_get_true_extent" => &[|it| it.true_lower, |it| it.true_upper - it.true_lower],
            "Type_extent" => &[|it| it.extent()],
            "Type_lb" => &[|it| it.lower],
            "Type_ub" => &[|it| it.upper],
            _ => return false,
        };
        for (measure, position) in measures.iter().zip(1..) {
            let measured = |layout: Arc<mpi::Datatype>| match is_scattered(&layout) {
                true => Err(self.run.space.doubts.from_address),
                false => Ok(measure(&layout)),
            };
            let value = it
                .argument(0)
                .map(|handle| Scalar::from_number(self.datatypes.describe(handle).layout.and_then(measured)));
            self.answer(it, signature, position, value);
        }
        true
    }

    fn count_received(&mut self, it: &Invocation, signature: &Signature, sizes: &Value) {
        let (bytes, undefined) =
            (MessageStatus::load_bytes(self.run, it.ranks(), &it.argument(0)), self.run.constants().undefined);
        let count = bytes.zip(sizes, |bytes, size| {
            let count = |bytes: i64, size: i64| {
                bytes.checked_div(size).map_or(0, |it| if it * size == bytes { it } else { undefined })
            };
            Scalar::from_number(bytes.number().and_then(|bytes| Ok(count(bytes, size.number()?))))
        });
        let count = self.run.space.unshare(&count);
        let count = count.map(|it| it.doubt().map_or(it, |why| Scalar::unknown(self.run.space.doubts.number(why))));
        self.answer_count(it, signature, 2, count);
    }

    /// Both vendors pack the bare bytes.
    fn pack(&mut self, it: &Invocation, packs: bool) {
        let [packed, position, address, count, datatype] =
            if packs { [3, 5, 0, 1, 2] } else { [0, 2, 3, 4, 5] }.map(|at| it.argument(at));
        let position_shape = if self.run.program[it.function].name.ends_with("_c") { Shape::LONG } else { Shape::INT };
        let start = self.run.space.load_shaped(it.ranks(), &position, position_shape);
        let typed = Buffer { address, count, datatype };
        let bytes = self.buffers().size_of(&typed);
        let address = self.run.space.offsets(&packed, &start, 1);
        let bare = Buffer::of_bytes(address, bytes.clone());
        let (from, to) = if packs { (typed, bare) } else { (bare, typed) };
        let payload = self.buffers().read_buffer(it, &from);
        self.buffers().deliver_each(it.ranks(), &to, |lane| payload.at(lane));
        let end = self.run.space.long_binary(BinaryOp::Add, &start, &bytes);
        self.run.space.store(it.ranks(), &position, position_shape.bytes(), end);
    }
}
