//! Reads the files `NAME.RANK.prof` of Open MPI's monitoring component: totals for each pair of ranks.

use std::path::{Path, PathBuf};

use super::coverage::BlindSpot;
use super::{Recording, TraceCoverage, files_in};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::files::folder_of;
use crate::table::read_text;
use crate::traffic::*;

/// The operation of the messages that the library sent inside collectives.
pub const COLLECTIVES: &str = "collectives";

/// The name before the rank, and the rank.
fn split_name(file: &Path) -> Option<(&str, u32)> {
    let (name, rank) = file.file_name()?.to_str()?.strip_suffix(".prof")?.rsplit_once('.')?;
    Some((name, rank.parse().ok()?))
}

/// A file of the set, given one of them or the name that Open MPI was given.
pub fn first_file(path: &Path) -> Option<PathBuf> {
    let mut zeroth = path.as_os_str().to_owned();
    zeroth.push(".0.prof");
    let zeroth = Some(PathBuf::from(zeroth)).filter(|zeroth| !path.is_file() && zeroth.is_file());
    zeroth.or_else(|| split_name(path).map(|_| path.to_path_buf()))
}

pub fn read_folder(folder: &Path) -> Result<Recording> {
    let files = files_in(folder)?;
    let mut named = files.iter().filter_map(|file| Some((split_name(file)?.0, file)));
    let (name, first) = named.next().ok_or_else(|| super::not_a_trace(folder))?;
    match named.find(|(other, _)| *other != name) {
        Some((_, other)) => {
            Err(Diagnostic::error(format!("{} and {} are of two runs: name one", first.display(), other.display())))
        }
        None => read(first),
    }
}

#[derive(Debug, PartialEq)]
struct MonitoringRow {
    /// `E` for the program's messages, `I` for those inside collectives, `S` and `R` for one-sided traffic.
    class: char,
    peer: u32,
    bytes: u64,
    messages: u64,
}

#[derive(Debug, Default, PartialEq)]
struct MonitoringFile {
    rows: Vec<MonitoringRow>,
    /// The size of `MPI_COMM_WORLD`, if the file lists its members, and at least what its peers need.
    size: u32,
    has_collectives: bool,
}

/// Reads `file` and the files of the other ranks beside it.
pub fn read(file: &Path) -> Result<Recording> {
    let name = split_name(file).map_or("", |(name, _)| name);
    let of_rank = |rank: u32| file.with_file_name(format!("{name}.{rank}.prof"));
    let siblings = files_in(folder_of(file))?;
    let ranks = siblings.iter().filter_map(|file| split_name(file)).filter(|found| found.0 == name);
    let mut size = ranks.map(|(_, rank)| rank.saturating_add(1)).max().unwrap_or(1);
    let mut profiles = Vec::new();
    while (profiles.len() as u32) < size {
        let (rank, file) = (profiles.len() as u32, of_rank(profiles.len() as u32));
        if !file.exists() {
            return Err(Diagnostic::error(format!("{} is missing: each rank writes one file", file.display())));
        }
        let profile = parse(&file, rank, &read_text(&file)?)?;
        size = size.max(profile.size);
        profiles.push(profile);
    }
    Ok(recording(&profiles))
}

fn parse(file: &Path, rank: u32, text: &str) -> Result<MonitoringFile> {
    let mut profile = MonitoringFile::default();
    let mut sections = 0;
    for (line, number) in text.lines().zip(1..) {
        let error = |message: &str| Diagnostic::error(message).at(Position::line_of(file, number));
        let words: Vec<&str> = line.split_whitespace().collect();
        match words[..] {
            ["#", "POINT", "TO", "POINT"] | ["#", "OSC"] | ["#", "COLLECTIVES"] => sections += 1,
            [class @ ("E" | "I" | "S" | "R" | "C"), source, peer, bytes, "bytes", messages, "msgs", "sent", ..] => {
                let numbers = peer.parse::<u32>().ok().zip(bytes.parse().ok()).zip(messages.parse().ok());
                let ((peer, bytes), messages) = numbers.ok_or_else(|| error("a number here is not a whole one"))?;
                if source.parse() != Ok(rank) {
                    return Err(error(&format!("this row is not of rank {rank}, whose file it is in")));
                }
                profile.size = profile.size.max(peer.saturating_add(1));
                profile.has_collectives |= class == "C";
                profile.rows.push(MonitoringRow { class: class.as_bytes()[0].into(), peer, bytes, messages });
            }
            ["D", "MPI_COMM_WORLD", "procs:", members] => {
                profile.size = profile.size.max(members.split(',').count() as u32);
            }
            [] | ["D" | "O2A" | "A2O" | "A2A", ..] => {}
            [first, ..] if first.starts_with('#') => {}
            _ => return Err(error("this is not a row of Open MPI's monitoring output")),
        }
    }
    match sections {
        3 => Ok(profile),
        0 => Err(Diagnostic::error(format!("{} is not Open MPI's monitoring output", file.display()))),
        _ => Err(Diagnostic::error(format!("{} is truncated, or joins several files", file.display()))
            .with_note("it should have one section each for point-to-point, one-sided and collective traffic")),
    }
}

fn recording(profiles: &[MonitoringFile]) -> Recording {
    let mut traffic = Traffic { size: profiles.len() as u32, ..Traffic::default() };
    let mut site = |name: &str| traffic.sites.alloc(Site { path: Vec::new(), operation: name.into(), buffer: None });
    let sites = [site("point-to-point"), site(COLLECTIVES), site("MPI_Put"), site("MPI_Get")];
    let everyone = Communicator { members: Ok((0..traffic.size).map(WorldRank).collect()), remote: None };
    let world = traffic.communicators.alloc(everyone);
    for (profile, rank) in profiles.iter().zip(0..) {
        let ranks = Ranks::one(WorldRank(rank));
        for row in profile.rows.iter().filter(|row| row.class != 'C' && row.messages > 0) {
            // Only the total is known, so the messages are made as equal as whole bytes allow.
            let (each, larger) = (row.bytes / row.messages, row.bytes % row.messages);
            for (count, bytes) in [(row.messages - larger, each), (larger, each.saturating_add(1))] {
                let (class, action) = action(row, bytes, world);
                let event = Step::Event(Event { ranks: ranks.clone(), site: sites[class], action, times: None });
                traffic
                    .steps
                    .extend((count > 0).then(|| Step::Repeat { times: Times::Exactly(count), body: vec![event] }));
            }
        }
    }
    let has = |class| profiles.iter().any(|profile| profile.rows.iter().any(|row| row.class == class));
    let includes_collectives = profiles.iter().any(|profile| profile.has_collectives) && !has('I');
    if includes_collectives {
        let warning = Diagnostic::warning("these totals count the messages inside collectives as the program's own");
        traffic.findings.push(warning.with_note("run with `--mca pml_monitoring_enable 2` to keep them apart"));
    }
    let note = "Open MPI's monitoring may leave out persistent sends, as version 4.1 does";
    traffic.findings.push(Diagnostic::note(note));
    Recording::Totals(
        traffic,
        TraceCoverage { includes_collectives, blind_spot: Some(BlindSpot::OfMonitoring), ..TraceCoverage::default() },
    )
}

/// With the index of its site. What the library really sent for collectives stands for either expansion.
fn action(row: &MonitoringRow, bytes: u64, world: CommunicatorId) -> (usize, Action) {
    let (destination, amount) = (Ok(WorldRank(row.peer)), Ok(bytes));
    let (peer, bytes) = (PerRank::Same(destination), PerRank::Same(amount));
    match row.class {
        'E' => {
            let (communicator, tag) = (PerRank::Same(Some(world)), PerRank::Same(None));
            (0, Action::Send(Message { communicator, peer, tag, bytes, request: None }))
        }
        'I' => {
            let volume = Volume::Listed(PerRank::Same([Share { destination, bytes: amount }].into()));
            let (kind, communicator) = (CollectiveKind::Neighbourhood, PerRank::Same(Ok(world)));
            (1, Action::Collective(Collective { kind, communicator, root: None, volume, request: None }))
        }
        'S' => (2, Action::OneSided { access: OneSided::Put, target: peer, bytes }),
        _ => (3, Action::OneSided { access: OneSided::Get, target: peer, bytes }),
    }
}
