//! Reads an OTF2 archive, as Score-P and EZTrace write them: `NAME.otf2`, `NAME.def`, and in the folder `NAME` the
//! files of each *location*, which is a thread.
//!
//! The format is decoded here because its C library is rarely installed, and trusts its input.

mod buffer;
mod calls;
mod definitions;
mod events;
mod sizes;

use std::path::Path;

use super::Trace;
use super::bytes::{ByteReader, CUT_SHORT, Damage, Decoded, read_file};
use super::places::SiteTable;
use crate::diagnostic::{Diagnostic, Result};
use definitions::{Definitions, LocalDefinitions};

const LITTLE_ENDIAN: u8 = 0x42;

pub fn is_anchor(start: &[u8]) -> bool {
    matches!(start, [3, _, b'O', b'T', b'F', b'2', 0, ..])
}

/// What the anchor file says about the others.
struct AnchorFile {
    event_chunk: usize,
    definition_chunk: usize,
}

impl AnchorFile {
    fn read(file: &Path) -> Result<AnchorFile> {
        const NEWEST_FORMAT: u8 = 2;
        const PLAIN_FILES: [u8; 2] = [1, 1];
        let data = read_file(file)?;
        if !is_anchor(&data) {
            return Err(super::not_a_trace(file));
        }
        let unreadable = |why: &str| Err(Diagnostic::error(format!("{} cannot be read: {why}", file.display())));
        let Some(&[_, order, .., format, _, _, _]) = data.first_chunk::<12>() else {
            return Err(CUT_SHORT.in_file(file, data.len()));
        };
        if order != LITTLE_ENDIAN {
            return unreadable("it was written on a big-endian machine");
        }
        if format > NEWEST_FORMAT {
            return unreadable(&format!("its trace format is {format}, and this mpiweave knows up to {NEWEST_FORMAT}"));
        }
        let mut bytes = ByteReader::new(&data);
        bytes.offset = 12;
        let mut chunk = || -> Decoded<usize> {
            let size = bytes.little_endian(8)?;
            (1 << 8..=1 << 30).contains(&size).then_some(size as usize).ok_or(Damage("a chunk size is out of range"))
        };
        let sizes = chunk().and_then(|event_chunk| Ok(AnchorFile { event_chunk, definition_chunk: chunk()? }));
        match sizes.and_then(|anchor| Ok((anchor, bytes.take(2)?))) {
            Ok((anchor, storage)) if storage == PLAIN_FILES => Ok(anchor),
            Ok(_) => unreadable("it is compressed, or stored through SIONlib; record it as plain files"),
            Err(damage) => Err(damage.in_file(file, bytes.offset)),
        }
    }
}

pub fn read(anchor_file: &Path) -> Result<Trace> {
    let anchor = AnchorFile::read(anchor_file)?;
    let definitions = Definitions::read(&anchor_file.with_extension("def"), anchor.definition_chunk)?;
    if definitions.ranks.is_empty() {
        return Err(Diagnostic::error(format!("{} has no MPI ranks", anchor_file.display()))
            .with_note("EZTrace records MPI only with `-t openmpi` or `-t mpich`"));
    }
    let folder = anchor_file.with_extension("");
    let mut sites = SiteTable::default();
    let mut translator = calls::Translator::new(&definitions);
    let mut timelines = Vec::new();
    for (locations, rank) in definitions.ranks.iter().zip(0..) {
        let mut threads = Vec::new();
        for (location, thread) in locations.iter().zip(0usize..) {
            let local = LocalDefinitions::read(&folder.join(format!("{location}.def")), anchor.definition_chunk)?;
            let reader = events::EventReader::new(&definitions, &local, &mut sites, thread.min(u8::MAX.into()) as u8);
            threads.push(reader.read(&folder.join(format!("{location}.evt")), anchor.event_chunk)?);
        }
        timelines.push(translator.timeline(rank, threads));
    }
    Ok(Trace { timelines, sites: sites.into_sites(), ..translator.finish() })
}
