//! Decodes one rank's records. The numbers here are those of `recorder/log.h` and `recorder/collectives.h`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::trace::RecordedCommunicator;
use crate::trace::bytes::{ByteReader, Damage, Decoded};
use crate::trace::symbols::{CodeAddress, Module, Symbolizer};
use crate::trace::timeline::{
    MOST_EVENTS, Nanoseconds, RecordedCall, RecordedEvent, RecordedKind, TimelineBuilder, checked_time,
};
use crate::traffic::{CollectiveKind, Share, SiteId, WorldRank};

const MODULE: u8 = 1;
const SITE: u8 = 2;
const COMMUNICATOR: u8 = 3;
const THREAD: u8 = 4;
const CALL: u8 = 5;
const SEND: u8 = 6;
const RECEIVE: u8 = 7;
const PROBE: u8 = 8;
const COLLECTIVE: u8 = 9;
const PUT: u8 = 10;
const GET: u8 = 11;
const ACCUMULATE: u8 = 12;
const START: u8 = 13;
const COMPLETE: u8 = 14;
const CANCELLED: u8 = 15;
const FREE: u8 = 16;

const KIND_BITS: u8 = 0x1f;
const IMMEDIATE: u8 = 0x20;
const PERSISTENT: u8 = 0x40;
const LISTED: u8 = 0x80;

/// The parent of a window's group.
const WINDOW: u64 = u32::MAX as u64;

const COLLECTIVES: [CollectiveKind; 11] = {
    use CollectiveKind::*;
    [Barrier, Broadcast, Reduce, Allreduce, Scan, Gather, Allgather, Scatter, Alltoall, ReduceScatter, Neighbourhood]
};

/// Members as runs of (count, first, stride).
type StridedMembers = Vec<(u64, i64, i64)>;

/// What all members call a communicator: its parent's context, its groups, and which such child it is.
type Identity = (u64, [StridedMembers; 2], u32);

/// What each start of a persistent request repeats: an event, and its shares if it lists them.
type PersistentTemplate = (RecordedEvent, Option<Arc<[Share]>>);

/// The communicators of all ranks.
pub struct Communicators {
    pub list: Vec<RecordedCommunicator>,
    /// Whether some member is not of this job. Messages to such members are left out.
    pub reach_outside: bool,
    known: FxHashMap<Identity, Option<u32>>,
    size: u32,
}

impl Communicators {
    pub fn new(size: u32) -> Communicators {
        let world = RecordedCommunicator { members: (0..size).map(WorldRank).collect(), remote: None, context: 0 };
        Communicators { list: vec![world], reach_outside: false, known: FxHashMap::default(), size }
    }

    fn expand(&self, runs: &StridedMembers) -> Decoded<Option<Vec<WorldRank>>> {
        let mut members = Vec::new();
        for &(count, first, stride) in runs {
            for step in 0..count {
                let rank = i128::from(first) + i128::from(step) * i128::from(stride);
                if rank < 0 {
                    return Ok(None);
                }
                if rank >= self.size.into() || members.len() == self.size as usize {
                    return Err(Damage("a communicator has a member that the job does not"));
                }
                members.push(WorldRank(rank as u32));
            }
        }
        Ok(Some(members))
    }

    fn intern(&mut self, identity: Identity) -> Decoded<Option<u32>> {
        if let Some(&known) = self.known.get(&identity) {
            return Ok(known);
        }
        let (parent, [local, remote], ordinal) = &identity;
        let mirror = self.known.get(&(*parent, [remote.clone(), local.clone()], *ordinal)).copied().flatten();
        let number = self.expand(local)?.zip(self.expand(remote)?).map(|(members, remote)| {
            let (number, remote) = (self.list.len() as u32, Some(remote).filter(|remote| !remote.is_empty()));
            self.list.push(RecordedCommunicator { members, remote, context: mirror.unwrap_or(number) });
            number
        });
        self.reach_outside |= number.is_none();
        self.known.insert(identity, number);
        Ok(number)
    }
}

pub struct Records<'a> {
    pub builder: TimelineBuilder,
    rank: WorldRank,
    symbols: &'a mut Symbolizer,
    all_communicators: &'a mut Communicators,
    modules: Vec<usize>,
    sites: Vec<SiteId>,
    communicators: Vec<Option<u32>>,
    /// The peers of each communicator that reaches outside the job, by its number.
    mixed: FxHashMap<u64, StridedMembers>,
    children: FxHashMap<(u64, [StridedMembers; 2]), u32>,
    persistent: FxHashMap<u64, PersistentTemplate>,
    lists: FxHashSet<Arc<[Share]>>,
    call: Option<RecordedCall>,
    thread: u8,
    last_end: Nanoseconds,
    last_request: u64,
}

fn text<'a>(bytes: &mut ByteReader<'a>) -> Decoded<&'a [u8]> {
    let length = bytes.varint()?;
    bytes.take(length)
}

/// The `number`th, from 1.
fn numbered<T: Copy>(list: &[T], number: u64, damage: &'static str) -> Decoded<T> {
    number.checked_sub(1).and_then(|index| list.get(usize::try_from(index).ok()?)).copied().ok_or(Damage(damage))
}

fn tag(bytes: &mut ByteReader) -> Decoded<Option<i32>> {
    bytes.varint()?.checked_sub(1).map(i32::try_from).transpose().map_err(|_| Damage("a tag is out of range"))
}

fn runs(bytes: &mut ByteReader) -> Decoded<StridedMembers> {
    let mut runs = Vec::new();
    while let count @ 1.. = bytes.varint()? {
        runs.push((count, bytes.signed_varint()?, bytes.signed_varint()?));
    }
    Ok(runs)
}

impl<'a> Records<'a> {
    pub fn new(rank: u32, began: Nanoseconds, symbols: &'a mut Symbolizer, all: &'a mut Communicators) -> Records<'a> {
        Records {
            builder: TimelineBuilder::default(),
            rank: WorldRank(rank),
            symbols,
            all_communicators: all,
            modules: Vec::new(),
            sites: Vec::new(),
            communicators: vec![Some(0)],
            mixed: FxHashMap::default(),
            children: FxHashMap::default(),
            persistent: FxHashMap::default(),
            lists: FxHashSet::default(),
            call: None,
            thread: 0,
            last_end: began,
            last_request: 0,
        }
    }

    pub fn read(&mut self, bytes: &mut ByteReader) -> Decoded<()> {
        while !bytes.rest().is_empty() {
            let first = bytes.byte()?;
            match first & KIND_BITS {
                MODULE => self.define_module(bytes)?,
                SITE => self.define_site(bytes)?,
                COMMUNICATOR => self.define_communicator(bytes)?,
                THREAD => self.thread = bytes.varint()?.min(u8::MAX.into()) as u8,
                CALL => self.begin_call(bytes)?,
                SEND => self.message(bytes, RecordedKind::Send, first)?,
                RECEIVE => self.message(bytes, RecordedKind::Receive, first)?,
                PROBE => self.message(bytes, RecordedKind::Probe, first)?,
                COLLECTIVE => self.collective(bytes, first)?,
                PUT => self.access(bytes, RecordedKind::Put)?,
                GET => self.access(bytes, RecordedKind::Get)?,
                ACCUMULATE => self.access(bytes, RecordedKind::Accumulate)?,
                START => self.start(bytes)?,
                COMPLETE => self.complete(bytes)?,
                CANCELLED => {
                    let handle = self.request(bytes)?;
                    self.builder.cancel(handle, self.call()?);
                }
                FREE => {
                    let handle = self.request(bytes)?;
                    self.builder.abandon(handle);
                    self.persistent.remove(&handle);
                }
                _ => return Err(Damage("a record is of no known kind")),
            }
            if self.builder.timeline.events.len() >= MOST_EVENTS {
                return Err(Damage("it has more than the limit of two billion events"));
            }
        }
        Ok(())
    }

    pub fn site(&self, number: u64) -> Decoded<SiteId> {
        numbered(&self.sites, number, "a call has a site that is not defined")
    }

    fn call(&self) -> Decoded<RecordedCall> {
        self.call.ok_or(Damage("an event stands outside any call"))
    }

    fn communicator(&self, number: u64) -> Decoded<Option<u32>> {
        numbered(&self.communicators, number, "a communicator is not defined")
    }

    fn request(&mut self, bytes: &mut ByteReader) -> Decoded<u64> {
        self.last_request = self.last_request.wrapping_add_signed(bytes.signed_varint()?);
        Ok(self.last_request)
    }

    /// The world rank of the `number`th peer in a communicator, or none for 0.
    fn peer(&self, communicator: Option<u32>, number: u64) -> Decoded<Option<WorldRank>> {
        let Some(communicator) = communicator.filter(|_| number > 0) else { return Ok(None) };
        let peers = self.all_communicators.list[communicator as usize].peers();
        numbered(peers, number, "a peer is not in its communicator").map(Some)
    }

    /// The same for a communicator that may reach outside the job. None for a peer out there.
    fn peer_in_job(&self, communicator: u64, number: u64) -> Decoded<Option<WorldRank>> {
        let Some(runs) = self.mixed.get(&communicator) else {
            return self.peer(self.communicator(communicator)?, number);
        };
        let Some(mut index) = number.checked_sub(1) else { return Ok(None) };
        for &(count, first, stride) in runs {
            if index < count {
                let rank = u32::try_from(i128::from(first) + i128::from(index) * i128::from(stride)).ok();
                return Ok(rank.filter(|&rank| rank < self.all_communicators.size).map(WorldRank));
            }
            index -= count;
        }
        Err(Damage("a peer is not in its communicator"))
    }

    fn define_module(&mut self, bytes: &mut ByteReader) -> Decoded<()> {
        let (size, modified) = (bytes.varint()?, bytes.varint()?);
        let path = OsStr::from_bytes(text(bytes)?).into();
        self.modules.push(self.symbols.module(Module { path, size, modified }));
        Ok(())
    }

    fn define_site(&mut self, bytes: &mut ByteReader) -> Decoded<()> {
        let operation = std::str::from_utf8(text(bytes)?).map_err(|_| Damage("a call's name is not text"))?;
        let mut path = Vec::new();
        for _ in 0..bytes.varint()? {
            let module = Some(bytes.varint()?).filter(|&number| number > 0);
            let module = module.map(|number| numbered(&self.modules, number, "a module is not defined")).transpose()?;
            path.push(CodeAddress { module, offset: bytes.varint()? });
        }
        path.reverse();
        self.sites.push(self.symbols.site(operation, path));
        Ok(())
    }

    fn define_communicator(&mut self, bytes: &mut ByteReader) -> Decoded<()> {
        let parent = match bytes.varint()? {
            parent @ (0 | WINDOW) => !parent,
            number => {
                self.communicator(number)?.map_or(0, |id| self.all_communicators.list[id as usize].context).into()
            }
        };
        let groups = [runs(bytes)?, runs(bytes)?];
        let ordinal = self.children.entry((parent, groups.clone())).or_default();
        *ordinal += 1;
        let ordinal = if parent == !WINDOW { 0 } else { *ordinal };
        let peers = groups[usize::from(!groups[1].is_empty())].clone();
        self.communicators.push(self.all_communicators.intern((parent, groups, ordinal))?);
        if self.communicators.last() == Some(&None) {
            self.mixed.insert(self.communicators.len() as u64, peers);
        }
        Ok(())
    }

    fn begin_call(&mut self, bytes: &mut ByteReader) -> Decoded<()> {
        let site = self.site(bytes.varint()?)?;
        let start = checked_time(i128::from(self.last_end) + i128::from(bytes.signed_varint()?))?;
        self.last_end = checked_time(i128::from(start) + i128::from(bytes.varint()?))?;
        self.call = Some(RecordedCall { site, thread: self.thread, start, end: self.last_end });
        Ok(())
    }

    fn optional_request(&mut self, bytes: &mut ByteReader, first: u8) -> Decoded<Option<u64>> {
        (first & (IMMEDIATE | PERSISTENT) != 0).then(|| self.request(bytes)).transpose()
    }

    /// Adds the event, or keeps it for each start if its request is persistent.
    fn issue(&mut self, event: RecordedEvent, shares: Option<Arc<[Share]>>, request: Option<u64>, first: u8) {
        match request {
            Some(handle) if first & PERSISTENT != 0 => _ = self.persistent.insert(handle, (event, shares)),
            _ => {
                shares.into_iter().for_each(|shares| self.builder.list(shares));
                self.builder.push(event, request);
            }
        }
    }

    fn message(&mut self, bytes: &mut ByteReader, kind: RecordedKind, first: u8) -> Decoded<()> {
        let number = bytes.varint()?;
        let (communicator, peer) = (self.communicator(number)?, self.peer_in_job(number, bytes.varint()?)?);
        let mut event = RecordedEvent::new(self.call()?, kind).with(peer, tag(bytes)?, Some(bytes.varint()?));
        event.buffer = bytes.little_endian(2)? as u16;
        let request = self.optional_request(bytes, first)?;
        if communicator.is_some() || peer.is_some() {
            self.issue(communicator.map_or(event, |communicator| event.on(communicator)), None, request, first);
        }
        Ok(())
    }

    fn collective(&mut self, bytes: &mut ByteReader, first: u8) -> Decoded<()> {
        let communicator = self.communicator(bytes.varint()?)?;
        let kind = numbered(&COLLECTIVES, bytes.varint()?.saturating_add(1), "a collective is of no known kind")?;
        let root = match bytes.varint()? {
            0 => None,
            1 => Some(self.rank),
            number => self.peer(communicator, number - 1)?,
        };
        let request = self.optional_request(bytes, first)?;
        let (block, shares) = match first & LISTED {
            0 => (bytes.varint()?, None),
            _ => self.shares(bytes, communicator).map(|(total, shares)| (total, Some(shares)))?,
        };
        let event = RecordedEvent::new(self.call()?, RecordedKind::Collective(kind));
        match communicator {
            Some(id) => self.issue(event.on(id).with(root, None, Some(block)), shares, request, first),
            // The library's algorithm runs over other jobs' ranks too, so what stays within this job is unknown.
            None => self.issue(event, None, request, first),
        }
        Ok(())
    }

    /// With their sum. A loop repeats its lists, so equal ones are kept once.
    fn shares(&mut self, bytes: &mut ByteReader, communicator: Option<u32>) -> Decoded<(u64, Arc<[Share]>)> {
        let (mut total, mut shares) = (0u64, Vec::new());
        while let number @ 1.. = bytes.varint()? {
            let (destination, amount) = (self.peer(communicator, number)?, bytes.varint()?);
            total = total.saturating_add(amount);
            shares.extend(destination.map(|destination| Share { destination: Ok(destination), bytes: Ok(amount) }));
        }
        let shares = self.lists.get(shares.as_slice()).cloned().unwrap_or_else(|| shares.into());
        self.lists.insert(shares.clone());
        Ok((total, shares))
    }

    fn access(&mut self, bytes: &mut ByteReader, kind: RecordedKind) -> Decoded<()> {
        let target = self.peer_in_job(bytes.varint()?, bytes.varint()?)?;
        let event = RecordedEvent::new(self.call()?, kind).with(target, None, Some(bytes.varint()?));
        if target.is_some() {
            self.builder.push(event, None);
        }
        Ok(())
    }

    fn start(&mut self, bytes: &mut ByteReader) -> Decoded<()> {
        let handle = self.request(bytes)?;
        if let Some((event, shares)) = self.persistent.get(&handle).cloned() {
            self.issue(event.during(self.call()?), shares, Some(handle), IMMEDIATE);
        }
        Ok(())
    }

    /// Only a receive's status means anything. It settles the wildcards, and tells the message's size.
    fn complete(&mut self, bytes: &mut ByteReader) -> Decoded<()> {
        let handle = self.request(bytes)?;
        let (source, tag, size) = (bytes.varint()?, tag(bytes)?, bytes.varint()?);
        let call = self.call()?;
        let Some(receive) = self.builder.complete(handle, call).filter(|event| event.kind == RecordedKind::Receive)
        else {
            return Ok(());
        };
        let peers = receive.communicator().map_or(&[][..], |id| self.all_communicators.list[id].peers());
        let peer = receive.peer().or_else(|| peers.get(usize::try_from(source.checked_sub(1)?).ok()?).copied());
        *receive = receive.with(peer, receive.tag().or(tag), Some(size));
        Ok(())
    }
}
