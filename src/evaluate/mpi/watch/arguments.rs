//! The numbers and pointers that a call is given, other than its buffers, judged by the names of their parameters.

use super::call::Call;
use super::handles::HandleKind;
use super::{Checked, Watch, lanes_where, number};
use crate::evaluate::mpi::communicator::Membership;
use crate::evaluate::mpi::topology::Topology;
use crate::evaluate::values::{Scalar, Subgroup, Value};
use crate::history::Rule;
use crate::mpi::{self, ElementKind, Kind, ParameterAccess, ParameterLength, Quantity, ReductionOp, Role};

/// The largest tag that every MPI takes.
const PROMISED_TAG: i64 = 32_767;
/// Of a longer list, the rest is not looked at.
const LONGEST_LIST: i64 = 1 << 16;

/// Parameters that are never negative, where they are not those of a buffer.
const SIZES: [&str; 16] = [
    "count",
    "incount",
    "outcount",
    "blocklength",
    "ndims",
    "maxdims",
    "n",
    "nnodes",
    "size",
    "indegree",
    "outdegree",
    "partitions",
    "insize",
    "outsize",
    "direction",
    "target_count",
];

impl Call {
    fn topology(&self) -> Option<Topology> {
        Some(self.family.as_ref()?.of(self.ranks()[0])?.topology.clone())
    }
}

impl Watch<'_, '_> {
    /// The number of ranks that each caller can name.
    fn peer_count(&self, call: &Call) -> Value {
        let unknown = Scalar::int(i64::MAX);
        let count = |it: &Membership| Scalar::int(self.run.ranks_in(it.peers().len()));
        call.family.as_ref().map_or(unknown.into(), |family| family.property(call.ranks(), unknown, count))
    }

    pub(super) fn check_arguments(&mut self, call: &Call) -> Checked {
        let parameters =
            &call.signature.call.parameters[..call.it.arguments.len().min(call.signature.call.parameters.len())];
        if call.name().starts_with("MPI_T_") {
            return Ok(());
        }
        for (position, parameter) in parameters.iter().enumerate().filter(|it| !it.1.is_pointer()) {
            self.check_number(call, position, parameter.name)?;
        }
        for (position, _) in parameters.iter().enumerate().filter(|it| it.1.is_pointer()) {
            self.check_pointer(call, position)?;
        }
        match call.kind() {
            Kind::Datatype => self.check_constructor(call),
            Kind::Local | Kind::NewCommunicator | Kind::Neighbour(..) => {
                self.check_topology(call)?;
                self.check_member_list(call)
            }
            _ => Ok(()),
        }
    }

    /// `complaint` completes "passes N as `name`, ...".
    fn require_number(
        &mut self,
        call: &Call,
        position: usize,
        bounds: &Value,
        complaint: impl Fn(i64, i64) -> Option<String>,
    ) -> Checked {
        let (value, name) = (call.it.argument(position), call.parameter(position));
        let require = |watch: &mut Self, value: &Value| {
            watch.require(call, &[position], &[value, bounds], |lane| {
                let given = number(value, lane)?;
                Some(format!("passes {given} as `{name}`, {}", complaint(given, number(bounds, lane)?)?))
            })
        };
        match self.extremes(&value) {
            Some(ends) => ends.iter().try_for_each(|end| require(self, end)),
            None => require(self, &value),
        }
    }

    fn require_at_least(&mut self, call: &Call, position: usize, least: i64) -> Checked {
        self.require_number(call, position, &Value::int(least), |given, least| {
            (given < least)
                .then(|| format!("which must {}", if least == 0 { "not be negative" } else { "be positive" }))
        })
    }

    fn require_rank(&mut self, call: &Call, position: usize, also: &[i64]) -> Checked {
        self.require_number(call, position, &self.peer_count(call), |given, count| match count {
            _ if (0..count).contains(&given) || also.contains(&given) => None,
            i64::MAX => Some("which is no rank".into()),
            1 => Some("but its communicator has only rank 0".into()),
            _ => Some(format!("but its communicator has ranks 0 to {}", count - 1)),
        })
    }

    fn check_number(&mut self, call: &Call, position: usize, name: &str) -> Checked {
        let (constants, vendor, none) = (self.run.constants(), self.run.vendor(), Value::int(0));
        let is_inter = call.family.as_ref().is_some_and(|family| family.is_inter());
        let is_of_buffer =
            [Role::SendCount, Role::ReceiveCount].iter().any(|&it| call.signature.position(it) == Some(position));
        let decides_peer = matches!(name, "dest" | "source" | "root" | "target_rank" | "tag" | "sendtag" | "recvtag");
        if decides_peer && call.it.argument(position).doubt().is_some_and(|it| self.run.space.doubts.is_unwritten(it)) {
            let value = call.it.argument(position);
            let unset =
                value.map(|it| Scalar::int(it.doubt().is_some_and(|it| self.run.space.doubts.is_unwritten(it)).into()));
            self.require(call, &[], &[&unset], |lane| {
                (unset.at(lane).bits != 0).then(|| format!("passes as `{name}` a value that was never set"))
            })?;
        }
        match name {
            "dest" | "target_rank" => self.require_rank(call, position, &[constants.proc_null]),
            "rank" if call.kind() == Kind::WindowSync => self.require_rank(call, position, &[constants.proc_null]),
            "source" => self.require_rank(call, position, &[constants.proc_null, constants.any_source]),
            "root" if is_inter => self.require_rank(call, position, &[constants.proc_null, constants.root]),
            "root" | "local_leader" => self.require_rank(call, position, &[]),
            "rank" if call.signature.name() == "Cart_coords" => self.require_rank(call, position, &[]),
            "tag" | "sendtag" | "recvtag" => self.check_tag(call, position),
            "color" => self.require_number(call, position, &none, |given, _| {
                (given < 0 && given != constants.undefined)
                    .then(|| "which must be `MPI_UNDEFINED` or not negative".into())
            }),
            "disp_unit" => self.require_at_least(call, position, 1),
            "lock_type" => self.require_number(call, position, &none, |given, _| {
                let is_known =
                    ["MPI_LOCK_SHARED", "MPI_LOCK_EXCLUSIVE"].iter().any(|it| vendor.constant(it) == Some(given));
                (!is_known).then(|| "which must be `MPI_LOCK_SHARED` or `MPI_LOCK_EXCLUSIVE`".into())
            }),
            "assert" => self.require_number(call, position, &none, |given, _| {
                let allowed: &[&str] = match call.signature.name() {
                    _ if given == 0 => return None,
                    "Win_fence" => &["NOSTORE", "NOPUT", "NOPRECEDE", "NOSUCCEED", "NOCHECK"],
                    "Win_post" => &["NOSTORE", "NOPUT", "NOCHECK"],
                    _ => &["NOCHECK"],
                };
                let bits = allowed.iter().filter_map(|it| vendor.constant(&format!("MPI_MODE_{it}"))).sum::<i64>();
                (given & !bits != 0).then(|| "which is no assertion that this call takes".into())
            }),
            "op" if !call.signature.name().starts_with("Op_") => self.check_operator(call, position),
            // `MPI_BUFFER_AUTOMATIC` comes with any size.
            "size" if call.name().contains("attach") && call.kind() == Kind::Local => {
                if call.named("buffer").stored().iter().all(|it| it.is_address()) {
                    self.require_at_least(call, position, 0)?;
                    self.check_room(call, [position - 1, position], &call.it.argument(position))?;
                }
                Ok(())
            }
            "offset" if call.kind() == Kind::File && !call.name().contains("seek") => {
                self.require_at_least(call, position, 0)
            }
            _ if SIZES.contains(&name) && !is_of_buffer => self.require_at_least(call, position, 0),
            _ => Ok(()),
        }
    }

    fn check_tag(&mut self, call: &Call, position: usize) -> Checked {
        let takes_any = call.signature.position(Role::ReceiveTag) == Some(position)
            && call.signature.position(Role::SendTag) != Some(position);
        let (any_tag, tags) = (self.run.constants().any_tag, call.it.argument(position));
        // No library looks at the tag of a message that goes nowhere.
        let peers = call.role(if takes_any { Role::Source } else { Role::Destination });
        let null = Scalar::int(self.run.constants().proc_null);
        let is_sent = peers.map(|peer| Scalar::int((peer != null).into()));
        self.require_number(call, position, &is_sent, |given, is_sent| {
            (given < 0 && is_sent != 0 && !(takes_any && given == any_tag)).then(|| "which must not be negative".into())
        })?;
        let is_large = |lane| number(&tags, lane).is_some_and(|tag| tag > PROMISED_TAG) && is_sent.at(lane).bits != 0;
        if !self.own.state.processes.knows_tag_limit
            && let Some(part) = lanes_where(call.ranks(), &[&tags, &is_sent], is_large)
        {
            let (rank, tag) = (self.named(part.ranks[0]), tags.at(part.lane(0)).bits);
            let message = format!("rank {rank} uses tag {tag}, and MPI promises tags only up to {PROMISED_TAG}");
            let fault = self.own.history.fault(Rule::InvalidArgument, call.id, part.ranks, message);
            self.report(call.id, fault.warning().with_note("the attribute `MPI_TAG_UB` gives the library's own limit"));
        }
        Ok(())
    }

    /// Only what both vendors refuse is a fault: they take characters and bytes for integers, for example.
    fn check_operator(&mut self, call: &Call, position: usize) -> Checked {
        use ReductionOp::*;
        let Some(op) = number(&call.it.argument(position), 0).and_then(mpi::predefined_op) else { return Ok(()) };
        let is_one_sided = matches!(call.kind(), Kind::OneSided(..));
        let typed = call.signature.call.named("target_datatype").or(call.signature.call.named("datatype"));
        let Some(datatype) = typed.and_then(|typed| number(&call.it.argument(typed), 0)) else { return Ok(()) };
        let complaint = match (op, mpi::predefined_datatype(datatype)) {
            (Replace | Keep, _) if !is_one_sided => Some("only one-sided calls take".to_owned()),
            (Keep, _) if call.signature.position(Role::ReceiveBuffer).is_none() => {
                Some("only calls that fetch take".into())
            }
            (Replace | Keep, _) => None,
            (_, None) => {
                let is_derived = self.mpi.datatypes.describe(Scalar::int(datatype)).size.is_ok();
                (is_derived && !is_one_sided).then(|| "takes no derived datatype".into())
            }
            (_, Some(_)) if mpi::is_defined_reduction(op, datatype) => None,
            (_, Some(layout)) => {
                // Libraries take more operators on integers and characters than the standard lists.
                let is_integer = layout.dense.is_some_and(|run| match run.element.kind {
                    ElementKind::Float | ElementKind::Complex => false,
                    ElementKind::Logical => !matches!(op, Sum | Product),
                    _ => run.count == 1,
                });
                let name = mpi::handle_name(datatype).unwrap_or_default();
                (!is_integer || matches!(op, MaxLocation | MinLocation)).then(|| format!("is not defined on `{name}`"))
            }
        };
        self.require(call, &[], &[], |_| Some(format!("reduces with `{}`, which {}", op.name(), complaint.as_ref()?)))
    }

    /// A pointer to a fixed number of items, or to as many as another argument says.
    fn check_pointer(&mut self, call: &Call, position: usize) -> Checked {
        let parameter = &call.signature.call.parameters[position];
        let (name, pointers) = (parameter.name, call.it.argument(position));
        let counts = match parameter.length {
            _ if matches!(name, "argc" | "argv") || name.contains("weights") => return Ok(()),
            _ if !matches!(
                parameter.access,
                ParameterAccess::Read | ParameterAccess::Write | ParameterAccess::ReadWrite
            ) =>
            {
                return Ok(());
            }
            ParameterLength::Fixed(count) => Value::int(count as i64),
            ParameterLength::Argument(length) => call.it.argument(length),
            ParameterLength::Constant(_) => Value::int(1),
            ParameterLength::Unstated => return Ok(()),
        };
        let ignored = (parameter.item() == "MPI_Status" && parameter.access == ParameterAccess::Write)
            .then(|| Scalar::int(self.run.constants().status_ignore));
        // Of any other output, MPI may fill less than there is room for.
        let is_filled = parameter.access != ParameterAccess::Write
            || matches!(parameter.length, ParameterLength::Fixed(_))
            || matches!(call.kind(), Kind::Wait(Quantity::All) | Kind::Test(Quantity::All));
        self.require(call, &[position], &[&pointers, &counts], |lane| {
            let is_needed =
                number(&counts, lane)? > 0 && (is_filled || ignored.is_some() || parameter.item() == "char");
            let is_null = pointers.at(lane) == Scalar::ZERO && ignored != Some(Scalar::ZERO);
            (is_null && is_needed).then(|| format!("passes a null pointer as `{name}`"))
        })?;
        if is_filled && parameter.item() != "void" {
            let bytes = self.run.space.product(&counts, &Value::int(parameter.item_bytes(self.run.vendor()) as i64));
            let length = if let ParameterLength::Argument(length) = parameter.length { length } else { position };
            self.check_room(call, [position, length], &bytes)?;
        }
        Ok(())
    }

    /// The first items of the array at that position, as many as the argument at `length` says on every rank.
    fn items(&mut self, call: &Call, position: usize, length: usize) -> Vec<Value> {
        let counts = call.it.argument(length);
        let least = (0..counts.stored().len()).map(|lane| number(&counts, lane).unwrap_or(0)).min().unwrap_or(0);
        let item = |index| call.signature.element(self.run, &call.it, position, &Value::int(index));
        (0..least.min(LONGEST_LIST * 16 / call.ranks().len() as i64).min(LONGEST_LIST)).map(item).collect()
    }

    fn require_items(
        &mut self,
        call: &Call,
        position: usize,
        items: &[Value],
        complaint: impl Fn(usize, usize, i64) -> Option<String>,
        others: &[&Value],
    ) -> Checked {
        items.iter().enumerate().try_for_each(|(index, item)| {
            self.require(call, &[position], &[&[item], others].concat(), |lane| {
                let (given, name) = (number(item, lane)?, call.parameter(position));
                Some(format!("passes {given} as `{name}[{index}]`, {}", complaint(index, lane, given)?))
            })
        })
    }

    fn check_constructor(&mut self, call: &Call) -> Checked {
        let named = |name| call.signature.call.named(name);
        if let Some(position) = named("array_of_blocklengths") {
            let lengths = self.items(call, position, 0);
            self.require_items(
                call,
                position,
                &lengths,
                |_, _, it| (it < 0).then(|| "which must not be negative".into()),
                &[],
            )?;
        }
        if let Some(position) = named("array_of_types") {
            for (index, handles) in self.items(call, position, 0).into_iter().enumerate() {
                for (handle, part) in Subgroup::by_value(call.ranks(), &handles) {
                    let name = format!("array_of_types[{index}]");
                    self.check_handle(&call.of(&part), &name, handle, HandleKind::Datatype)?;
                }
            }
        }
        if let Some(position) = named("array_of_starts") {
            let [sizes, parts, starts] = [position - 2, position - 1, position].map(|it| self.items(call, it, 0));
            let all: Vec<&Value> = sizes.iter().chain(&parts).collect();
            let complaint = |index: usize, lane: usize, start: i64| {
                let (size, part) = (number(&sizes[index], lane)?, number(&parts[index], lane)?);
                let is_outside = start < 0 || part < 0 || start.saturating_add(part) > size;
                is_outside.then(|| format!("but {part} elements from there do not lie within {size}"))
            };
            self.require_items(call, position, &starts, complaint, &all)?;
        }
        Ok(())
    }

    fn check_topology(&mut self, call: &Call) -> Checked {
        let name = call.signature.name();
        if matches!(name, "Cart_create" | "Dims_create") {
            let (lengths, least) = (self.items(call, 2, 1), i64::from(name == "Cart_create"));
            let complaint = |_, _, it| (it < least).then(|| "which is no length of a grid".into());
            self.require_items(call, 2, &lengths, complaint, &[])?;
            let ranks = if least == 1 { self.peer_count(call) } else { call.it.argument(0) };
            return self.require(call, &[2], &[&[&ranks][..], &Vec::from_iter(&lengths)].concat(), |lane| {
                let given: Vec<i64> = lengths.iter().map(|it| number(it, lane)).collect::<Option<_>>()?;
                let (cells, ranks) =
                    (given.iter().fold(1i64, |all, &it| all.saturating_mul(it.max(1))), number(&ranks, lane)?);
                match least {
                    1 => (cells > ranks).then(|| format!("asks for a grid of {cells} ranks, {given:?}, from {ranks}")),
                    _ => (ranks % cells != 0)
                        .then(|| format!("asks for a grid of {ranks} ranks with the lengths {given:?}")),
                }
            });
        }
        let wants_grid =
            matches!(name, "Cart_get" | "Cart_rank" | "Cart_coords" | "Cart_shift" | "Cart_sub" | "Cartdim_get");
        let wants_any = matches!(call.kind(), Kind::Neighbour(..)) || name.contains("raph_neighbors");
        let axes = match call.topology().filter(|_| wants_grid || wants_any) {
            Some(Topology::Grid(grid)) => grid.axes().to_vec(),
            Some(other) if wants_grid || matches!(other, Topology::None) => {
                let wanted = if wants_grid { "Cartesian topology" } else { "topology" };
                return self.require(call, &[], &[], |_| Some(format!("passes a communicator that has no {wanted}")));
            }
            _ => return Ok(()),
        };
        // The grids of one family may differ, if they were cut from different ones.
        if call.family.as_ref().is_some_and(|family| family.communicators.len() > 1) {
            return Ok(());
        }
        match name {
            "Cart_shift" => self.require_number(call, 1, &Value::int(axes.len() as i64), |given, count| {
                (given >= count).then(|| format!("but its grid has {count} dimensions, which count from 0"))
            }),
            "Cart_rank" => {
                let item = |axis| call.signature.element(self.run, &call.it, 1, &Value::int(axis));
                let coordinates: Vec<Value> = (0..axes.len() as i64).map(item).collect();
                let complaint = |axis: usize, _, given| {
                    let (length, is_periodic) = axes[axis];
                    let is_outside = !is_periodic && !(0..length).contains(&given);
                    is_outside.then(|| format!("but that dimension has length {length} and is not periodic"))
                };
                let ends: Vec<_> =
                    coordinates.iter().map(|it| self.extremes(it).unwrap_or([0; 2].map(|_| it.clone()))).collect();
                (0..2).try_for_each(|end| {
                    let coordinates = Vec::from_iter(ends.iter().map(|ends| ends[end].clone()));
                    self.require_items(call, 1, &coordinates, complaint, &[])
                })
            }
            _ => Ok(()),
        }
    }

    /// The ranks that a new group takes or leaves must be distinct members of the old one.
    fn check_member_list(&mut self, call: &Call) -> Checked {
        if !matches!(call.signature.name(), "Group_incl" | "Group_excl") {
            return Ok(());
        }
        let Ok(members) = self.mpi.registry.members_of(call.it.argument(0).at(0)) else { return Ok(()) };
        let (listed, size) = (self.items(call, 2, 1), members.len() as i64);
        let mut first_use = rustc_hash::FxHashMap::default();
        for (index, item) in listed.iter().enumerate().filter(|it| it.1.stored().len() == 1) {
            first_use.entry(number(item, 0)).or_insert(index);
        }
        let complaint = |index: usize, _, given| match first_use.get(&Some(given)) {
            _ if !(0..size).contains(&given) => Some(format!("but the group has {size} members")),
            Some(&first) if first < index => Some("which the list already holds".into()),
            _ => None,
        };
        self.require_items(call, 2, &listed, complaint, &[])
    }
}
