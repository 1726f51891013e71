//! The table of MPI calls, read from `calls.txt`.

use std::sync::LazyLock;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::{Answer, Completion, Constructor, Kind, Trait, Vendor};

/// The hint that frees a communicator's messages from keeping their order.
pub const OVERTAKING_HINT: &[u8] = b"mpi_assert_allow_overtaking";

#[derive(Debug)]
pub struct MpiFunction {
    /// With `MPI_`, and without the `_c` of a large-count form.
    pub name: String,
    pub kind: Kind,
    traits: Vec<Trait>,
    pub(super) result: &'static str,
    pub parameters: Vec<Parameter>,
    pub(super) variadic: bool,
}

#[derive(Debug)]
pub struct Parameter {
    /// As in the standard.
    pub name: &'static str,
    pub access: ParameterAccess,
    /// How many items a pointer reaches.
    pub length: ParameterLength,
    pub(super) is_const: bool,
    pub(super) is_pointer: bool,
    /// The type, or for a pointer the type that it points to.
    pub(super) item: &'static str,
}

/// What a call does with the memory that an argument points to. With a request, that lasts until it completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterAccess {
    /// Not a pointer, or only the address matters.
    Value,
    Read,
    /// It may be written in part, or not at all.
    Write,
    ReadWrite,
    /// The library stores the address, and later calls may read or write there, or hand the address out.
    Kept,
    /// A function that later calls may run.
    Callback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterLength {
    Fixed(u64),
    /// At most the value of this constant.
    Constant(&'static str),
    /// At most the value of the argument at this position.
    Argument(usize),
    /// A message buffer, a string, or a list with one entry a member.
    Unstated,
}

/// What an argument is for. A buffer that is both sent and received has both roles, and so have its count and type.
/// In the `v` and `w` forms a count or a type is an array. For one-sided calls, "send" is the origin's side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    SendBuffer,
    SendCount,
    SendDisplacements,
    SendType,
    Destination,
    SendTag,
    ReceiveBuffer,
    ReceiveCount,
    ReceiveDisplacements,
    ReceiveType,
    Source,
    ReceiveTag,
    /// The communicator that the call works on, by value.
    Communicator,
    Root,
    Op,
    /// One request or an array.
    Request,
    /// One status or an array.
    Status,
}

impl MpiFunction {
    /// The position of the parameter that the standard calls `name`.
    pub fn named(&self, name: &str) -> Option<usize> {
        self.parameters.iter().position(|parameter| parameter.name == name)
    }

    /// Whether its result is an error code, and not a time, an address or a converted handle.
    pub fn returns_code(&self) -> bool {
        self.result == "int"
    }

    pub fn is(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    pub fn answer(&self) -> Option<Answer> {
        self.traits.iter().find_map(|it| if let Trait::Answers(answer) = *it { Some(answer) } else { None })
    }

    pub fn constructor(&self) -> Option<Constructor> {
        self.traits.iter().find_map(|it| if let Trait::Builds(constructor) = *it { Some(constructor) } else { None })
    }

    /// The call that starts what this blocking one does. It takes the same arguments but for any status, which goes to
    /// the wait, and then a request.
    pub fn nonblocking_twin(&self) -> Option<&'static MpiFunction> {
        use Completion::{Blocking, Immediate};
        let kind = match self.kind {
            Kind::Send(mode, Blocking) => Kind::Send(mode, Immediate),
            Kind::Receive(Blocking) => Kind::Receive(Immediate),
            Kind::MatchedReceive(Blocking) => Kind::MatchedReceive(Immediate),
            Kind::Sendrecv { replace, completion: Blocking } => Kind::Sendrecv { replace, completion: Immediate },
            Kind::Collective(op, form, Blocking) => Kind::Collective(op, form, Immediate),
            Kind::Neighbour(op, form, Blocking) => Kind::Neighbour(op, form, Immediate),
            _ => return None,
        };
        let types = |call: &MpiFunction| -> Vec<&str> {
            call.parameters
                .iter()
                .map(|it| it.item)
                .filter(|item| !matches!(*item, "MPI_Status" | "MPI_Request"))
                .collect()
        };
        CALLS.values().find(|twin| twin.kind == kind && types(twin) == types(self))
    }

    /// The version of MPI that brought this way of completing it, if that came after 2.
    pub fn late_version(&self) -> Option<u32> {
        use Completion::{Immediate, Persistent};
        match self.kind {
            Kind::Collective(_, _, Persistent) | Kind::Neighbour(_, _, Persistent) => Some(4),
            Kind::Sendrecv { completion: Immediate, .. } => Some(4),
            Kind::Collective(_, _, Immediate) | Kind::Neighbour(..) | Kind::MatchedReceive(_) => Some(3),
            _ => None,
        }
    }

    /// Whether it goes on writing the program's memory after it has returned, until a later call completes it.
    pub fn writes_later(&self) -> bool {
        match self.kind {
            Kind::Send(..) => false,
            Kind::OneSided(..) => true,
            Kind::NewCommunicator => self.makes_request(),
            Kind::File => {
                let is_split = self.parameters.iter().any(|it| it.access == ParameterAccess::Kept);
                !self.is(Trait::Alters) && (self.makes_request() || is_split)
            }
            _ => self.position(Role::Request).is_some() && self.position(Role::ReceiveBuffer).is_some(),
        }
    }

    /// Whether it gives a request. Until that completes, all other memory that the call is handed stays in use.
    pub fn makes_request(&self) -> bool {
        self.named("request").is_some_and(|position| self.parameters[position].access == ParameterAccess::Write)
    }

    /// Whether it gives a request that `MPI_Start` sets going.
    pub fn is_persistent(&self) -> bool {
        match self.kind {
            Kind::Send(_, completion)
            | Kind::Receive(completion)
            | Kind::Collective(_, _, completion)
            | Kind::Neighbour(_, _, completion) => completion == Completion::Persistent,
            kind => kind == Kind::Partitioned && self.makes_request(),
        }
    }

    /// The position of the hints that it gives to a communicator.
    pub fn communicator_hints(&self) -> Option<usize> {
        self.named("info").filter(|_| matches!(self.kind, Kind::NewCommunicator | Kind::CommunicatorSetting))
    }

    pub fn position(&self, role: Role) -> Option<usize> {
        use Role::*;
        let first = |names: &[&str]| names.iter().find_map(|name| self.named(name));
        let buffer = |names: &[&str], excluded: ParameterAccess| {
            let positions = names.iter().filter_map(|name| self.named(name));
            positions.into_iter().find(|&position| self.parameters[position].access != excluded)
        };
        let beside = |anchor: Role, names: &[&str]| self.position(anchor).and_then(|_| first(names));
        match role {
            SendBuffer if self.kind.is_local() => None,
            ReceiveBuffer if self.kind.is_local() => None,
            SendBuffer => buffer(&["sendbuf", "buf", "buffer", "origin_addr"], ParameterAccess::Write),
            ReceiveBuffer => buffer(&["recvbuf", "buf", "buffer", "result_addr", "origin_addr"], ParameterAccess::Read),
            SendCount => beside(SendBuffer, &["sendcount", "sendcounts", "count", "origin_count"]),
            ReceiveCount => {
                beside(ReceiveBuffer, &["recvcount", "recvcounts", "count", "result_count", "origin_count"])
            }
            SendType => beside(SendBuffer, &["sendtype", "sendtypes", "datatype", "origin_datatype"]),
            ReceiveType => {
                beside(ReceiveBuffer, &["recvtype", "recvtypes", "datatype", "result_datatype", "origin_datatype"])
            }
            SendDisplacements => self.named("sendcounts").and(first(&["sdispls", "displs"])),
            ReceiveDisplacements => self.named("recvcounts").and(first(&["rdispls", "displs"])),
            Destination => first(&["dest", "target_rank"]),
            Source => first(&["source"]),
            SendTag => beside(Destination, &["sendtag", "tag"]),
            ReceiveTag => beside(Source, &["recvtag", "tag"]),
            Communicator => self.parameters.iter().position(|it| it.item == "MPI_Comm" && !it.is_pointer),
            Root => first(&["root"]),
            Op => self.parameters.iter().position(|it| it.item == "MPI_Op" && !it.is_pointer),
            Request => first(&["request", "array_of_requests"]),
            Status => self.parameters.iter().position(|it| it.item == "MPI_Status"),
        }
    }
}

impl Parameter {
    pub fn item(&self) -> &'static str {
        self.item
    }

    pub fn is_pointer(&self) -> bool {
        self.is_pointer
    }

    /// The size of the argument, or for a pointer of one item that it points to. A `void` item is a byte.
    pub fn item_bytes(&self, vendor: Vendor) -> u64 {
        match self.item {
            "void" | "char" => 1,
            "MPI_Aint" | "MPI_Count" | "MPI_Offset" | "MPI_File" => 8,
            "int" | "MPI_Fint" | "MPI_T_cb_safety" | "MPI_T_source_order" => 4,
            "MPIWEAVE_Range" => 12,
            "MPI_Status" | "MPI_F08_status" => vendor.status().bytes,
            item if item.ends_with('*') || item.starts_with("MPI_T_") => 8,
            _ => vendor.handle_bytes(),
        }
    }

    fn parse(text: &'static str, names: &[&str], large: bool) -> Option<Parameter> {
        let words: Vec<&'static str> = text.split(' ').collect();
        let (modifiers, &[ty, name]) = words.split_last_chunk()?;
        let (item, length) = match ty.split_once('[') {
            Some((item, length)) => (item, Some(ParameterLength::parse(length.strip_suffix(']')?, names))),
            None => match ty.strip_suffix('*') {
                Some(item @ ("void" | "char" | "char*")) => (item, Some(ParameterLength::Unstated)),
                Some(item) => (item, Some(ParameterLength::Fixed(1))),
                None => (ty, None),
            },
        };
        let item = item.split_once('|').map_or(item, |(small, wide)| if large { wide } else { small });
        let is_const = modifiers.contains(&"const");
        let access = match modifiers.first() {
            _ if length.is_none() => ParameterAccess::Value,
            _ if item.contains("_function") => ParameterAccess::Callback,
            Some(&"value") => ParameterAccess::Value,
            Some(&"kept") => ParameterAccess::Kept,
            Some(&"inout") => ParameterAccess::ReadWrite,
            Some(&"in" | &"const") => ParameterAccess::Read,
            Some(_) => return None,
            None => ParameterAccess::Write,
        };
        let is_pointer = length.is_some();
        Some(Parameter {
            name,
            access,
            length: length.unwrap_or(ParameterLength::Fixed(0)),
            is_const,
            is_pointer,
            item,
        })
    }
}

impl ParameterLength {
    fn parse(text: &'static str, names: &[&str]) -> ParameterLength {
        match (text.parse(), names.iter().position(|name| *name == text)) {
            (Ok(count), _) => ParameterLength::Fixed(count),
            (_, Some(position)) => ParameterLength::Argument(position),
            _ if text.is_empty() => ParameterLength::Unstated,
            _ => ParameterLength::Constant(text),
        }
    }
}

/// A row's call, under its name without `MPI_`.
fn parse(row: &'static str, large: bool) -> Option<(String, MpiFunction)> {
    let (head, list) = row.strip_suffix(')')?.split_once('(')?;
    let [kind, result, name] = head.split(' ').collect::<Vec<_>>()[..] else { return None };
    let texts: Vec<&'static str> = list.split(", ").filter(|text| !matches!(*text, "" | "...")).collect();
    let names: Vec<&str> = texts.iter().filter_map(|text| text.rsplit(' ').next()).collect();
    let mut class = kind.split('+');
    let call = MpiFunction {
        name: format!("MPI_{}", name.strip_suffix("_c").unwrap_or(name)),
        kind: Kind::parse(class.next()?)?,
        traits: class.map(Trait::parse).collect::<Option<_>>()?,
        result,
        parameters: texts.iter().map(|text| Parameter::parse(text, &names, large)).collect::<Option<_>>()?,
        variadic: list.ends_with("..."),
    };
    Some((format!("{name}{}", if large { "_c" } else { "" }), call))
}

pub(super) static CALLS: LazyLock<IndexMap<String, MpiFunction, FxBuildHasher>> = LazyLock::new(|| {
    let forms = |row: &'static str| [(row, false), (row, true)].into_iter().take(1 + usize::from(row.contains('|')));
    let forms = super::rows(include_str!("calls.txt")).flat_map(forms);
    forms.map(|(row, large)| parse(row, large).unwrap_or_else(|| panic!("bad row in calls.txt: {row}"))).collect()
});

/// The call of that name, which may start with `PMPI_` or end in `_c`.
pub fn lookup(name: &str) -> Option<&'static MpiFunction> {
    CALLS.get(name.strip_prefix('P').unwrap_or(name).strip_prefix("MPI_")?)
}

/// Whether the name is one that MPI reserves and the table lacks: a later version's call, or a vendor's extension.
/// The vendors' questions about GPU support are known to be harmless.
pub fn is_unlisted(name: &str) -> bool {
    let bare = name.strip_prefix('P').unwrap_or(name);
    ["MPI_", "MPIX_", "MPIO_"].iter().any(|prefix| bare.starts_with(prefix))
        && !bare.starts_with("MPIX_Query_")
        && lookup(name).is_none()
}
