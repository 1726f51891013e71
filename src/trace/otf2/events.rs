//! Decodes one location's events into MPI calls. A call is a region whose name is an MPI function's, with the records
//! inside it. The regions around it are its call path.

use std::path::Path;

use rustc_hash::FxHashMap;

use super::buffer::{RecordLength, each_record, number, numbers};
use super::definitions::{Definitions, LocalDefinitions, Mapped};
use crate::diagnostic::Result;
use crate::mpi;
use crate::trace::bytes::{ByteReader, Damage, Decoded};
use crate::trace::mpi_name;
use crate::trace::places::SiteTable;
use crate::trace::timeline::{MOST_EVENTS, Nanoseconds, RecordedCall, RecordedKind, checked_time};
use crate::traffic::{Frame, SiteId};

const TIMESTAMP: u8 = 5;
const MEASUREMENT_ON_OFF: u8 = 11;
const ENTER: u8 = 12;
const LEAVE: u8 = 13;
const SEND: u8 = 14;
const ISEND: u8 = 15;
const ISEND_COMPLETE: u8 = 16;
const IRECV_REQUEST: u8 = 17;
const RECEIVE: u8 = 18;
const IRECV: u8 = 19;
const REQUEST_TEST: u8 = 20;
const REQUEST_CANCELLED: u8 = 21;
const COLLECTIVE_END: u8 = 23;
const OMP_FORK: u8 = 24;
const OMP_TASK_CREATE: u8 = 28;
const OMP_TASK_COMPLETE: u8 = 30;
const PUT: u8 = 46;
const GET: u8 = 47;
const ATOMIC: u8 = 48;
const COLLECTIVE_REQUEST: u8 = 85;
const COLLECTIVE_COMPLETE: u8 = 86;

const MEASUREMENT_OFF: u8 = 2;

/// Deeper regions do not become part of a call path.
const DEEPEST_PATH: usize = 1024;

/// Peers are ranks in the communicator, which is the archive's number for it.
#[derive(Clone, Copy)]
pub struct Otf2Envelope {
    pub peer: u64,
    pub communicator: u64,
    pub tag: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub enum Otf2Record {
    Send(Otf2Envelope, Option<u64>),
    /// With a request, it is the end of a receive that was posted earlier.
    Receive(Otf2Envelope, Option<u64>),
    ReceivePosted(u64),
    CollectivePosted(u64),
    Collective {
        operation: u8,
        communicator: u64,
        root: u64,
        sent: u64,
        received: u64,
        request: Option<u64>,
    },
    SendComplete(u64),
    Cancelled(u64),
    Access {
        kind: RecordedKind,
        window: u64,
        target: u64,
        bytes: u64,
    },
    /// A call with no record inside.
    Nothing,
}

#[derive(Default)]
pub struct Thread {
    /// With what the call's name says that it does.
    pub records: Vec<(RecordedCall, Option<mpi::Kind>, Otf2Record)>,
    pub times: Option<(Nanoseconds, Nanoseconds)>,
    pub was_switched_off: bool,
}

/// An MPI call's site, and what its name says that it does.
type Named = (SiteId, Option<mpi::Kind>);

/// A region that has been entered.
struct Open {
    region: u64,
    /// A number for the regions down to this one.
    path: usize,
    start: Nanoseconds,
}

pub struct EventReader<'a> {
    definitions: &'a Definitions,
    local: &'a LocalDefinitions,
    sites: &'a mut SiteTable,
    number: u8,
    thread: Thread,
    now: Nanoseconds,
    stack: Vec<Open>,
    /// For a path and a region in it: the longer path, and if the region is an MPI call, its site and kind.
    paths: FxHashMap<(usize, u64), (usize, Option<Named>)>,
    inside: Vec<Otf2Record>,
}

impl<'a> EventReader<'a> {
    pub fn new(
        definitions: &'a Definitions,
        local: &'a LocalDefinitions,
        sites: &'a mut SiteTable,
        number: u8,
    ) -> EventReader<'a> {
        let (thread, stack, paths, inside) = Default::default();
        EventReader { definitions, local, sites, number, thread, now: 0, stack, paths, inside }
    }

    pub fn read(mut self, file: &Path, chunk: usize) -> Result<Thread> {
        let extent = |kind| match kind {
            TIMESTAMP => RecordLength::EightBytes,
            ENTER | LEAVE | ISEND_COMPLETE | IRECV_REQUEST | REQUEST_TEST | REQUEST_CANCELLED => {
                RecordLength::OneNumber
            }
            OMP_FORK | OMP_TASK_CREATE..=OMP_TASK_COMPLETE => RecordLength::OneNumber,
            _ => RecordLength::Stated,
        };
        each_record(file, chunk, extent, |kind, fields| self.decode(kind, fields))?;
        while !self.stack.is_empty() {
            self.leave();
        }
        Ok(self.thread)
    }

    fn decode(&mut self, kind: u8, fields: &mut ByteReader) -> Decoded<()> {
        let local = self.local;
        let envelope = |fields: &mut ByteReader| {
            let [peer, communicator, tag, bytes] = numbers(fields)?;
            Ok(Otf2Envelope { peer, communicator: local.global(Mapped::Communicator, communicator), tag, bytes })
        };
        let record = match kind {
            TIMESTAMP => return self.set_time(fields.little_endian(8)?),
            ENTER => return self.enter(local.global(Mapped::Region, number(fields)?)),
            LEAVE => {
                self.leave();
                return Ok(());
            }
            MEASUREMENT_ON_OFF => {
                self.thread.was_switched_off |= fields.byte()? == MEASUREMENT_OFF;
                return Ok(());
            }
            SEND => Otf2Record::Send(envelope(fields)?, None),
            ISEND => Otf2Record::Send(envelope(fields)?, Some(number(fields)?)),
            RECEIVE => Otf2Record::Receive(envelope(fields)?, None),
            IRECV => Otf2Record::Receive(envelope(fields)?, Some(number(fields)?)),
            IRECV_REQUEST => Otf2Record::ReceivePosted(number(fields)?),
            ISEND_COMPLETE => Otf2Record::SendComplete(number(fields)?),
            REQUEST_CANCELLED => Otf2Record::Cancelled(number(fields)?),
            COLLECTIVE_REQUEST => Otf2Record::CollectivePosted(number(fields)?),
            COLLECTIVE_END | COLLECTIVE_COMPLETE => {
                let (operation, [communicator, root, sent, received]) = (fields.byte()?, numbers(fields)?);
                let request = (kind == COLLECTIVE_COMPLETE).then(|| number(fields)).transpose()?;
                let communicator = local.global(Mapped::Communicator, communicator);
                Otf2Record::Collective { operation, communicator, root, sent, received, request }
            }
            PUT | GET | ATOMIC => {
                let [window, target] = numbers(fields)?;
                fields.take((kind == ATOMIC).into())?;
                let kind = [RecordedKind::Put, RecordedKind::Get, RecordedKind::Accumulate][usize::from(kind - PUT)];
                Otf2Record::Access {
                    kind,
                    window: local.global(Mapped::Window, window),
                    target,
                    bytes: number(fields)?,
                }
            }
            _ => return Ok(()),
        };
        if self.thread.records.len() + self.inside.len() >= MOST_EVENTS / 4 {
            return Err(Damage("it has more than the limit of 500 million events"));
        }
        self.inside.push(record);
        if self.current_call().is_none() {
            let frames = self.frames();
            let site = self.sites.intern("MPI", frames);
            self.emit(RecordedCall { site, thread: self.number, start: self.now, end: self.now }, None);
        }
        Ok(())
    }

    fn set_time(&mut self, tick: u64) -> Decoded<()> {
        let ticks = self.local.corrected(tick) - i128::from(self.definitions.first_tick);
        let time = checked_time(ticks * 1_000_000_000 / i128::from(self.definitions.ticks_per_second))?;
        let (first, last) = self.thread.times.unwrap_or((time, time));
        self.now = time.max(last);
        self.thread.times = Some((first, self.now));
        Ok(())
    }

    /// Regions say where a function begins and not where it was called, so these frames have no lines.
    fn frames(&self) -> Vec<Frame> {
        let names = self.stack.iter().take(DEEPEST_PATH).filter_map(|open| self.definitions.region_name(open.region));
        let own = names.filter(|name| !(self.definitions.is_eztrace && *name == "Working"));
        own.map(|name| Frame { function: name.into(), position: None, instruction: None }).collect()
    }

    fn path_at(&self, depth: usize) -> usize {
        self.stack[..depth.min(DEEPEST_PATH)].last().map_or(0, |open| open.path)
    }

    fn enter(&mut self, region: u64) -> Decoded<()> {
        let key = (self.path_at(self.stack.len()), region);
        if !self.paths.contains_key(&key) {
            let name = self.definitions.region_name(region).ok_or(Damage("a region is not defined"))?;
            let call = mpi_name(name).map(|name| {
                let frames = self.frames();
                (self.sites.intern(&name, frames), mpi::lookup(&name).map(|call| call.kind))
            });
            self.paths.insert(key, (self.paths.len() + 1, call));
        }
        self.stack.push(Open { region, path: self.paths[&key].0, start: self.now });
        Ok(())
    }

    fn current_call(&self) -> Option<Named> {
        let region = self.stack.last()?.region;
        self.paths[&(self.path_at(self.stack.len() - 1), region)].1
    }

    fn leave(&mut self) {
        let call = self.current_call();
        if let Some((open, (site, kind))) = self.stack.pop().zip(call) {
            // Score-P records all else, but nothing for `MPI_PROC_NULL`. OTF2 has no neighbourhood collectives.
            if self.inside.is_empty() && (self.definitions.is_eztrace || matches!(kind, Some(mpi::Kind::Neighbour(..))))
            {
                self.inside.push(Otf2Record::Nothing);
            }
            self.emit(RecordedCall { site, thread: self.number, start: open.start, end: self.now }, kind);
        }
    }

    fn emit(&mut self, call: RecordedCall, kind: Option<mpi::Kind>) {
        self.thread.records.extend(self.inside.drain(..).map(|record| (call, kind, record)));
    }
}
