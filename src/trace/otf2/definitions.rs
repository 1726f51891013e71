//! What the numbers in events stand for: the archive's definitions, and each location's own.

use std::collections::BTreeMap;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::buffer::{RecordLength, each_record, number, numbers};
use crate::diagnostic::Result;
use crate::trace::bytes::{ByteReader, Damage, Decoded};
use crate::traffic::WorldRank;

const CLOCK: u8 = 5;
const STRING: u8 = 10;
const LOCATION: u8 = 14;
const REGION: u8 = 15;
const GROUP: u8 = 18;
const COMMUNICATOR: u8 = 22;
const WINDOW: u8 = 24;
const INTERCOMMUNICATOR: u8 = 43;

const MAPPING_TABLE: u8 = 5;
const CLOCK_OFFSET: u8 = 6;

#[derive(Debug)]
pub enum Otf2Group {
    /// With `global`, events name its members by their world ranks.
    Ranks { members: Vec<WorldRank>, global: bool },
    /// Whichever rank uses it, as `MPI_COMM_SELF`.
    Own,
}

#[derive(Default)]
pub struct Definitions {
    pub ticks_per_second: u64,
    pub first_tick: u64,
    /// The locations of each world rank, its main thread first.
    pub ranks: Vec<Vec<u64>>,
    pub groups: FxHashMap<u64, Otf2Group>,
    /// A communicator's group, or an intercommunicator's two.
    pub communicators: FxHashMap<u64, (u64, Option<u64>)>,
    /// A window's communicator.
    pub windows: FxHashMap<u64, u64>,
    /// EZTrace does not name itself in the anchor file, but always defines a region of its own.
    pub is_eztrace: bool,
    strings: FxHashMap<u64, String>,
    regions: FxHashMap<u64, u64>,
    /// The process of each thread.
    threads: BTreeMap<u64, u64>,
    main_threads: Vec<u64>,
}

impl Definitions {
    pub fn read(file: &Path, chunk: usize) -> Result<Definitions> {
        let mut all = Definitions::default();
        each_record(file, chunk, |_| RecordLength::Stated, |kind, fields| all.define(kind, fields))?;
        all.finish().map_err(|damage| damage.in_file(file, 0))
    }

    pub fn region_name(&self, region: u64) -> Option<&str> {
        self.strings.get(self.regions.get(&region)?).map(String::as_str)
    }

    fn define(&mut self, kind: u8, fields: &mut ByteReader) -> Decoded<()> {
        const CPU_THREAD: u8 = 1;
        match kind {
            CLOCK => [self.ticks_per_second, self.first_tick] = numbers(fields)?,
            STRING => {
                let id = number(fields)?;
                let text = fields.rest().split(|&byte| byte == 0).next().unwrap_or_default();
                self.strings.insert(id, String::from_utf8_lossy(text).into_owned());
            }
            LOCATION => {
                let ([id, _name], class, [_events, process]) = (numbers(fields)?, fields.byte()?, numbers(fields)?);
                self.threads.extend((class == CPU_THREAD).then_some((id, process)));
            }
            REGION => numbers(fields).map(|[id, name]| _ = self.regions.insert(id, name))?,
            GROUP => self.define_group(fields)?,
            COMMUNICATOR => {
                numbers(fields).map(|[id, _name, group]| _ = self.communicators.insert(id, (group, None)))?
            }
            INTERCOMMUNICATOR => {
                let [id, _name, one, other] = numbers(fields)?;
                self.communicators.insert(id, (one, Some(other)));
            }
            WINDOW => numbers(fields).map(|[id, _name, communicator]| _ = self.windows.insert(id, communicator))?,
            _ => {}
        }
        Ok(())
    }

    /// A group's type is stated twice: as version 1.0 had it, and since 1.2 also after the members, with a paradigm.
    fn define_group(&mut self, fields: &mut ByteReader) -> Decoded<()> {
        const MPI: u8 = 4;
        const LOCATIONS: u8 = 4;
        const RANKS: u8 = 5;
        const OWN: u8 = 6;
        let ([id, _name], old_type, count) = (numbers(fields)?, fields.byte()?, number(fields)?);
        let members = (0..count).map(|_| number(fields)).collect::<Decoded<Vec<u64>>>()?;
        let (class, paradigm, flags) = match (fields.rest(), old_type) {
            ([], 4) => (RANKS, MPI, 0),
            ([], 5) => (OWN, MPI, 0),
            ([], 6) => (LOCATIONS, MPI, 0),
            ([], _) => return Ok(()),
            _ => (fields.byte()?, fields.byte()?, number(fields)?),
        };
        match (paradigm, class) {
            (MPI, LOCATIONS) => self.main_threads = members,
            (MPI, RANKS) => {
                let members = members.iter().map(|&rank| WorldRank(rank.min(u32::MAX.into()) as u32)).collect();
                self.groups.insert(id, Otf2Group::Ranks { members, global: flags & 1 != 0 });
            }
            (MPI, OWN) => _ = self.groups.insert(id, Otf2Group::Own),
            _ => {}
        }
        Ok(())
    }

    fn finish(mut self) -> Decoded<Definitions> {
        if self.ticks_per_second == 0 {
            return Err(Damage("it does not say how fast its clock runs"));
        }
        let mut of_process: FxHashMap<u64, Vec<u64>> = FxHashMap::default();
        self.threads.iter().for_each(|(&thread, &process)| of_process.entry(process).or_default().push(thread));
        for main in &self.main_threads {
            let threads = self.threads.get(main).and_then(|process| of_process.remove(process));
            let mut threads = threads.ok_or(Damage("a rank has no process of its own"))?;
            threads.sort_by_key(|thread| thread != main);
            self.ranks.push(threads);
        }
        let size = self.ranks.len();
        let is_whole = |group: &Otf2Group| match group {
            Otf2Group::Ranks { members, .. } => size == 0 || members.iter().all(|member| member.index() < size),
            Otf2Group::Own => true,
        };
        if !self.groups.values().all(is_whole) {
            return Err(Damage("a communicator has a member that the job does not"));
        }
        self.is_eztrace = self.strings.values().any(|text| text == "EZTrace finalize");
        Ok(self)
    }
}

/// The kinds of a location's own numbers that matter here.
#[derive(Clone, Copy)]
pub enum Mapped {
    Region = 3,
    Communicator = 6,
    Window = 8,
}

/// One location's own numbers, and how far its clock was from the archive's.
#[derive(Default)]
pub struct LocalDefinitions {
    global: FxHashMap<(u8, u64), u64>,
    /// At some ticks, in ascending order.
    offsets: Vec<(u64, i64)>,
}

impl LocalDefinitions {
    /// The file is optional.
    pub fn read(file: &Path, chunk: usize) -> Result<LocalDefinitions> {
        let mut local = LocalDefinitions::default();
        if file.exists() {
            each_record(file, chunk, |_| RecordLength::Stated, |kind, fields| local.define(kind, fields))?;
        }
        local.offsets.sort_unstable();
        local.offsets.dedup_by_key(|offset| offset.0);
        Ok(local)
    }

    fn define(&mut self, kind: u8, fields: &mut ByteReader) -> Decoded<()> {
        match kind {
            MAPPING_TABLE => {
                let (mapped, count, is_sparse) = (fields.byte()?, number(fields)?, fields.byte()? != 0);
                for index in 0..count {
                    let own = if is_sparse { number(fields)? } else { index };
                    self.global.insert((mapped, own), number(fields)?);
                }
            }
            CLOCK_OFFSET => self.offsets.push((fields.little_endian(8)?, number(fields)? as i64)),
            _ => {}
        }
        Ok(())
    }

    pub fn global(&self, mapped: Mapped, own: u64) -> u64 {
        self.global.get(&(mapped as u8, own)).copied().unwrap_or(own)
    }

    /// A tick on the archive's clock. Offsets are interpolated, and continued in a straight line beyond the ends.
    pub fn corrected(&self, tick: u64) -> i128 {
        let after = self.offsets.partition_point(|offset| offset.0 <= tick);
        let offset = match self.offsets[after.min(self.offsets.len().saturating_sub(1)).saturating_sub(1)..] {
            [] => 0,
            [(_, offset)] => offset.into(),
            [(from, first), (to, last), ..] => {
                let share = (i128::from(tick) - i128::from(from)) as f64 / (to - from) as f64;
                i128::from(first) + i128::from((share * (i128::from(last) - i128::from(first)) as f64) as i64)
            }
        };
        i128::from(tick) + offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drifting_clock_is_corrected_between_and_beyond_its_offsets() {
        let local = LocalDefinitions { offsets: vec![(100, 10), (200, 20), (300, 0)], ..LocalDefinitions::default() };
        assert_eq!([0, 150, 250, 400].map(|tick| local.corrected(tick)), [0, 165, 260, 380]);
    }
}
