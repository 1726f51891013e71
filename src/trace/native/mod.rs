//! Reads the folder that the recorder wrote: a file for each rank, and the source lines of their addresses.

mod records;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::bytes::{ByteReader, Damage, Decoded, read_file};
use super::coverage::UnfinishedRanks;
use super::places::describe;
use super::symbols::Symbolizer;
use super::timeline::{LONGEST_TIME, Nanoseconds, Timeline, checked_time};
use super::{Trace, files_in, ranks_text};
use crate::diagnostic::{Diagnostic, Result};
use crate::traffic::SiteId;
use records::{Communicators, Records};

pub const MAGIC: &[u8] = b"MPIWEAVE";
const VERSION: u64 = 1;
const HEADER_BYTES: usize = 128;
/// In place of the site of the call in progress: the recorder could not go on, and the program did.
const GAVE_UP: u64 = u32::MAX as u64;

struct Header<'a> {
    rank: u64,
    size: u64,
    inside: u64,
    length: u64,
    began: u64,
    date: u64,
    finished: u64,
    host: &'a [u8],
}

impl Header<'_> {
    fn read<'a>(file: &Path, data: &'a [u8]) -> Result<Header<'a>> {
        let name = file.display();
        let truncated = |length: u64| {
            Diagnostic::error(format!("{name} is truncated: it has {} of its {length} bytes", data.len()))
                .with_note("copy the trace again, or record it again")
        };
        if !MAGIC.starts_with(&data[..data.len().min(MAGIC.len())]) {
            return Err(Diagnostic::error(format!("{name} was not written by mpiweave's recorder")));
        }
        let fields = |bytes: &mut ByteReader<'a>| -> Decoded<(u64, Header<'a>)> {
            bytes.take(MAGIC.len() as u64)?;
            let mut next = |width| bytes.little_endian(width);
            let (version, rank, size, inside) = (next(4)?, next(4)?, next(4)?, next(4)?);
            let (length, began, date, finished) = (next(8)?, next(8)?, next(8)?, next(8)?);
            let host = bytes.take((HEADER_BYTES - bytes.offset) as u64)?;
            Ok((version, Header { rank, size, inside, length, began, date, finished, host }))
        };
        let (version, header) = fields(&mut ByteReader::new(data)).map_err(|_| truncated(HEADER_BYTES as u64))?;
        if version != VERSION {
            let message = format!("{name} is in version {version} of the trace format; this mpiweave reads {VERSION}");
            return Err(Diagnostic::error(message).with_note("read it with the mpiweave that recorded it"));
        }
        if header.length > data.len() as u64 {
            return Err(truncated(header.length));
        }
        if header.length < HEADER_BYTES as u64 || header.rank >= header.size {
            return Err(Damage("its header contradicts itself").in_file(file, 0));
        }
        Ok(header)
    }
}

/// The rank whose file this is.
fn rank_of(file: &Path) -> Option<u32> {
    let digits = file.file_name()?.to_str()?.strip_prefix("rank-")?.strip_suffix(".events")?;
    digits.parse().ok().filter(|rank: &u32| rank.to_string() == digits)
}

/// Whether the recorder wrote this file. On a full disk it leaves an empty one.
pub fn is_events(file: &Path) -> bool {
    let mut start = Vec::new();
    let read = |opened: File| opened.take(MAGIC.len() as u64).read_to_end(&mut start);
    rank_of(file).is_some() && file.is_file() && File::open(file).and_then(read).is_ok() && MAGIC.starts_with(&start)
}

/// Whether the recorder could not even begin, as on a full disk: some rank has no header, or none got past it.
pub fn never_began(files: &[PathBuf]) -> bool {
    let length = |file: &PathBuf| file.metadata().map_or(0, |found| found.len());
    let gave_up = |file: &PathBuf| {
        length(file) == HEADER_BYTES as u64
            && read_file(file).is_ok_and(|data| Header::read(file, &data).is_ok_and(|header| header.inside == GAVE_UP))
    };
    files.iter().all(|file| is_events(file))
        && (files.iter().any(|file| length(file) < HEADER_BYTES as u64) || files.iter().all(gave_up))
}

pub fn read(folder: &Path) -> Result<Trace> {
    let mut timelines = Vec::new();
    let (trace, _) = read_ranks(folder, |timeline| timelines.push(timeline))?;
    Ok(Trace { timelines, ..trace })
}

/// Hands over one timeline at a time, and returns the rest of the trace with the source lines that it used.
pub fn read_ranks(folder: &Path, mut take: impl FnMut(Timeline)) -> Result<(Trace, Symbolizer)> {
    let mut files: Vec<(u32, PathBuf)> =
        files_in(folder)?.into_iter().filter_map(|file| Some((rank_of(&file)?, file))).collect();
    files.sort();
    if files.is_empty() {
        return Err(super::not_a_trace(folder));
    }
    let mut symbols = Symbolizer::open(folder)?;
    let mut communicators = Communicators::new(files.len() as u32);
    let mut clocks = Clocks::default();
    let (mut unfinished, mut gaps) = (IndexMap::<Option<SiteId>, Vec<u32>>::new(), Vec::new());
    for (rank, file) in &files {
        let data = read_file(file)?;
        let header = Header::read(file, &data)?;
        check_ranks(folder, &files, *rank, &header)?;
        let (clock, began, ended) = clocks.place(&header).map_err(|damage| damage.in_file(file, 0))?;
        let mut bytes = ByteReader::new(&data[..header.length as usize]);
        bytes.offset = HEADER_BYTES;
        let mut records = Records::new(*rank, began, &mut symbols, &mut communicators);
        records.read(&mut bytes).map_err(|damage| damage.in_file(file, bytes.offset))?;
        if header.inside == GAVE_UP {
            gaps.push(*rank);
        } else if header.finished == 0 {
            unfinished.entry(records.site(header.inside).ok()).or_default().push(*rank);
        }
        take(records.builder.finish(clock, began, ended));
    }
    let mut trace = Trace { warnings: symbols.warnings(), sites: symbols.take_sites(), ..Trace::default() };
    let stop = |(site, ranks): (Option<SiteId>, _)| UnfinishedRanks {
        ranks,
        inside: site.map(|site| describe(&trace.sites[site])),
    };
    trace.coverage.unfinished = unfinished.into_iter().map(stop).collect();
    if !trace.coverage.unfinished.is_empty() {
        trace.warnings.push(cut_off(&trace.coverage.unfinished));
    }
    trace.set_gaps(gaps);
    if communicators.reach_outside {
        trace.warnings.push(Diagnostic::warning("messages to and from other jobs' processes are left out"));
    }
    trace.communicators = communicators.list;
    Ok((trace, symbols))
}

fn check_ranks(folder: &Path, files: &[(u32, PathBuf)], rank: u32, header: &Header) -> Result<()> {
    let (count, size, name) = (files.len() as u64, header.size, folder.display());
    if header.rank != u64::from(rank) {
        return Err(Diagnostic::error(format!("{name}: the file of rank {rank} holds rank {}", header.rank)));
    }
    if u64::from(files[files.len() - 1].0) >= size || (rank != files[0].0 && size != count) {
        return Err(Diagnostic::error(format!("{name} mixes the files of jobs with different rank counts")));
    }
    if count < size {
        let absent = |rank: &u32| files.binary_search_by_key(rank, |file| file.0).is_err();
        let first = (0..).find(absent).unwrap_or(0);
        let message = format!("{name} has the files of {count} of {size} ranks: rank-{first}.events is missing");
        return Err(Diagnostic::error(message)
            .with_note("if the hosts share no file system, copy each host's files into this folder"));
    }
    Ok(())
}

/// Says where the ranks that never reached `MPI_Finalize` were: after a deadlock, that is what the user wants.
fn cut_off(stops: &[UnfinishedRanks]) -> Diagnostic {
    let mut ranks: Vec<u32> = stops.iter().flat_map(|stop| &stop.ranks).copied().collect();
    ranks.sort_unstable();
    let warning = Diagnostic::warning(format!("the trace ends before MPI_Finalize on {}", ranks_text(&ranks)));
    UnfinishedRanks::sentences(stops)
        .fold(warning.with_note("it holds every call that had returned"), Diagnostic::with_note)
}

/// The ranks of a host share its monotonic clock. Hosts are set against each other by their dates.
#[derive(Default)]
struct Clocks {
    first_date: Option<u64>,
    /// Each host's number, and what turns its clock into the trace's time.
    hosts: FxHashMap<Vec<u8>, (u32, i128)>,
}

impl Clocks {
    /// The rank's clock, and when it began and ended.
    fn place(&mut self, header: &Header) -> Decoded<(u32, Nanoseconds, Nanoseconds)> {
        let first_date = *self.first_date.get_or_insert(header.date);
        // A host whose date is not set is years off. Messages will then have to align it.
        let ahead = Some(i128::from(header.date) - i128::from(first_date));
        let ahead = ahead.filter(|ahead| ahead.abs() < i128::from(LONGEST_TIME / 2)).unwrap_or(0);
        let own = (self.hosts.len() as u32, ahead - i128::from(header.began));
        let (clock, offset) = *self.hosts.entry(header.host.to_vec()).or_insert(own);
        let time = |reading: u64| checked_time(i128::from(reading) + offset);
        Ok((clock, time(header.began)?, time(header.finished.max(header.began))?))
    }
}
