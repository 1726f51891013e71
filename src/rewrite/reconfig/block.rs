//! One block: the search for the shortest code that names the peers of some statements, and the block's text.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::code::{self, BlockCode, Coder};
use super::configuration::{self, BuildTest};
use super::demand::{self, Need};
use super::insertion::{BlockSpot, IndentedLine};
use super::markers;
use crate::ir::{InstructionId, Name, RegionId, VariableId};
use crate::rewrite::Context;
use crate::symbolic::{self, Item, NameScope, PathTest, Preview, PreviewObstacle, Term};

/// A block may have this many lines, and so many more for each send that it names. Longer code repeats too much of
/// the program, and the block moves in to where the program has done that work.
const MOST_LINES: usize = 16;
const LINES_PER_SEND: usize = 3;
const LONGEST_LINE: usize = 240;
/// A loop of up to this many constant turns may be written out.
const MOST_LISTED: usize = 32;

#[derive(Clone, Copy)]
pub struct BlockNeeds {
    /// The block would stand in a loop.
    pub is_repeated: bool,
    pub must_be_exact: bool,
}

/// Code that can stand at a spot.
#[derive(Clone)]
pub struct BlockCandidate {
    pub spot: BlockSpot,
    /// The statements whose sends it names.
    pub statements: Vec<RegionId>,
    pub code: BlockCode,
    /// The functions whose sends it names.
    pub senders: IndexSet<Name>,
    /// The calls of MPI that make those sends.
    pub sends: Vec<InstructionId>,
    /// It names the peers that the program sends to, and no others.
    pub is_exact: bool,
    /// It stands for one message only.
    pub is_single: bool,
}

#[derive(Clone)]
pub struct CircuitBlock {
    pub spot: BlockSpot,
    /// The statements whose sends it names. A table has none.
    pub statements: Vec<RegionId>,
    pub code: BlockCode,
    /// More than one if its function is called in several phases. The request carries the first.
    pub phases: BTreeSet<u32>,
    pub purpose: String,
    pub sends: Vec<InstructionId>,
    pub is_exact: bool,
    pub is_single: bool,
    /// It runs again and again within its phase, perhaps with other peers.
    pub is_restless: bool,
}

impl CircuitBlock {
    pub fn new(trial: BlockCandidate, phases: BTreeSet<u32>, is_restless: bool) -> CircuitBlock {
        let BlockCandidate { spot, statements, code, senders, sends, is_exact, is_single } = trial;
        let place = match &senders.iter().map(|name| format!("{name}()")).collect::<Vec<_>>()[..] {
            [] => "below".to_owned(),
            [only] => format!("in {only}"),
            [first, second] => format!("in {first} and {second}"),
            [first, ..] => format!("in {first} and elsewhere"),
        };
        CircuitBlock {
            spot,
            statements,
            code,
            phases,
            purpose: format!("open circuits ahead of the sends {place}"),
            sends,
            is_exact,
            is_single,
            is_restless,
        }
    }

    pub fn number(&self) -> u32 {
        self.phases.first().copied().unwrap_or(1)
    }

    pub fn title(&self, phase_count: usize) -> String {
        let numbers: Vec<String> = self.phases.iter().take(6).map(u32::to_string).collect();
        let (plural, more) =
            (if numbers.len() > 1 { "s" } else { "" }, if self.phases.len() > 6 { ", ..." } else { "" });
        format!("phase{plural} {}{more} of {phase_count}: {}", numbers.join(", "), self.purpose)
    }

    pub fn lines(&self, phase_count: usize, degree: u32, guard: &BuildTest) -> Vec<IndentedLine> {
        let active = match &self.code.condition {
            Some(condition) => format!("mpiweave_active_if({condition})"),
            None => "mpiweave_active()".into(),
        };
        let head = format!("if ({})", code::conjunction(guard.active.iter().chain([&active]), "\n    "));
        let request = (0, format!("reconfigNetwork({}, {degree});", self.number()));
        let mut lines = code::braced(head, self.code.lines.iter().cloned().chain([request]).collect());
        if !guard.compiled.is_empty() {
            lines.insert(0, (0, format!("#if {}", code::conjunction(&guard.compiled, " \\\n    "))));
            lines.push((0, "#endif".into()));
        }
        let code: String = lines.iter().map(|(_, line)| format!("{line}\n")).collect();
        lines.insert(0, (0, markers::block_comment(&format!("{}.", self.title(phase_count)), &code)));
        lines
    }
}

/// How many statements some code stands for, and that code.
pub type Longest = Result<(usize, BlockCandidate), PreviewObstacle>;

/// The code for the longest run of statements, from the first on, whose peers can be written before the first.
pub fn longest(
    context: &Context,

    run: &[RegionId],
    need: &dyn Fn(&[InstructionId]) -> Need,
    setting: BlockNeeds,
) -> Longest {
    let spot = BlockSpot::before(context, run[0])
        .map_err(|reason| PreviewObstacle { reason: reason.into(), blocker: None })?;
    let scope = NameScope { loaded: context.loaded, statement: run[0] };
    let is_required = |path: &[InstructionId]| need(path) >= Need::Required;
    let start = || [true, false].map(|keeps_calls| Preview::new(&context.flow, scope, run, keeps_calls));
    let sends =
        |&count: &usize| context.program.calls_in(run[count - 1]).any(|(call, _)| context.flow.call_sends(call));
    let mut previews = start();
    // Most of a large statement has nothing to do with why its peers cannot be written.
    if let Some(count) = (1..=run.len()).find(sends)
        && previews[0].execute_abridged(count, &is_required)
    {
        abridged_obstacle(&mut previews, count, &is_required).map_or(Ok(()), Err)?;
        previews = start();
    }
    // Where no block can name the first sends, the statements after them need not be executed.
    if let Some(count) = (1..run.len()).find(sends) {
        first_way(&mut previews, count, |preview, least, repeats_checks| {
            lasting_obstacle(preview, &|path| need(path) >= least, repeats_checks).map_or(Ok(()), Err)
        })?;
    }
    let mut attempt = |count: usize| {
        first_way(&mut previews, run.len(), |preview, least, repeats_checks| {
            let outcomes = [0, MOST_LISTED].map(|listed| {
                let items = preview.sends(count, &|path| need(path) >= least, listed, repeats_checks)?;
                trial(context, &spot, &run[..count], preview, items, setting)
            });
            let rank = |it: &BlockCandidate| (!it.is_exact, effort(&it.code));
            match outcomes {
                [Ok(looped), Ok(listed)] => Ok((count, std::cmp::min_by_key(looped, listed, rank))),
                [Ok(only), _] | [_, Ok(only)] => Ok((count, only)),
                [Err(obstacle), _] => Err(obstacle),
            }
        })
    };
    attempt(run.len()).or_else(|obstacle| {
        let mut best = Err(obstacle);
        for count in (1..run.len()).filter(sends) {
            match attempt(count) {
                Ok(longer) => best = Ok(longer),
                Err(obstacle) => return best.map_err(|_| obstacle),
            }
        }
        best
    })
}

/// One that stands whether or not loops are written out.
fn lasting_obstacle(preview: &mut Preview, is_wanted: PathTest, repeats_checks: bool) -> Option<PreviewObstacle> {
    let mut obstacle = |listed| preview.lasting_obstacle(is_wanted, listed, repeats_checks);
    obstacle(0).filter(|_| obstacle(MOST_LISTED).is_some())
}

/// A write that keeps every way from naming the required sends of so many statements, as abridged previews show it.
fn abridged_obstacle<'a>(
    previews: &mut [Preview<'a>; 2],
    count: usize,
    is_required: PathTest<'a>,
) -> Option<PreviewObstacle> {
    let mut first = None;
    for preview in previews {
        preview.execute_abridged(count, is_required);
        for repeats_checks in [false].into_iter().chain(preview.has_checks_in_loops().then_some(true)) {
            first.get_or_insert(
                lasting_obstacle(preview, is_required, repeats_checks).filter(|it| preview.is_real(it))?,
            );
        }
        if !preview.has_kept_calls() {
            break;
        }
    }
    first
}

/// Tries the ways of writing a block, the best first, with so many statements executed. Each is a preview, the least need
/// of a send that is named, and whether loops repeat their checks. If none will do, the obstacle is that of the first.
fn first_way<T>(
    previews: &mut [Preview; 2],
    executed: usize,
    mut attempt: impl FnMut(&mut Preview, Need, bool) -> Result<T, PreviewObstacle>,
) -> Result<T, PreviewObstacle> {
    let mut first = None;
    for least in [Need::Welcome, Need::Required] {
        for preview in &mut *previews {
            preview.execute(executed);
            for repeats_checks in [false].into_iter().chain(preview.has_checks_in_loops().then_some(true)) {
                match attempt(preview, least, repeats_checks) {
                    Ok(found) => return Ok(found),
                    Err(obstacle) => _ = first.get_or_insert(obstacle),
                }
            }
            if !preview.has_kept_calls() {
                break;
            }
        }
    }
    Err(first.expect("a failed attempt has left its obstacle"))
}

/// Of reading it. A list of peers reads better than a shorter loop that chooses among them.
fn effort(code: &BlockCode) -> usize {
    const OF_A_CHOICE: usize = 40;
    code.lines.iter().map(|(_, line)| line.len() + OF_A_CHOICE * line.matches('?').count()).sum()
}

fn trial(
    context: &Context,
    spot: &BlockSpot,
    statements: &[RegionId],
    preview: &mut Preview,
    items: Vec<Item>,
    setting: BlockNeeds,
) -> Result<BlockCandidate, PreviewObstacle> {
    let refuse = |reason: &str| PreviewObstacle { reason: reason.into(), blocker: None };
    let (mut paths, mut is_exact, mut is_approximate) = (IndexSet::new(), true, false);
    symbolic::each_send(&items, &mut |send| {
        paths.insert(send.path.clone());
        is_exact &= !send.is_speculative && !send.is_approximate && send.prepared_as.is_none();
        is_approximate |= send.is_approximate;
    });
    if setting.must_be_exact && is_approximate {
        return Err(refuse("data decides whether it takes place"));
    }
    let is_single = matches!(&items[..], [Item::Send(send)] if send.left_loops.is_empty());
    let harmless_reads = configuration::harmless_reads(context, preview, &items);
    let name =
        |(term, variable): (Term, VariableId)| Some((term, context.program[variable].name.as_deref()?.to_owned()));
    let (scope, names) = (preview.scope(), preview.holders().into_iter().filter_map(name).collect());
    let may_look_unset = |variable| super::unset::may_look_unset(context, variable, spot.statement);
    let code = Coder::new(preview.terms(), scope, names)
        .code(items, setting.is_repeated, &may_look_unset)
        .ok_or_else(|| refuse("its loop cannot be repeated"))?;
    let widest = code.lines.iter().map(|line| &line.1).chain(&code.condition).map(String::len).max().unwrap_or(0);
    if code.lines.len() > MOST_LINES + LINES_PER_SEND * paths.len() || widest > LONGEST_LINE {
        return Err(refuse("the code for its peers would be too long"));
    }
    let parents = context.flow.parents();
    let functions = paths.iter().filter_map(|path| demand::function_of(parents, *path.last()?));
    let others = functions.filter(|&function| function != parents.function(spot.statement));
    Ok(BlockCandidate {
        spot: spot.clone(),
        statements: statements.to_vec(),
        code: BlockCode { harmless_reads, ..code },
        senders: others.map(|it| context.program[it].name.clone()).collect(),
        sends: paths.iter().filter_map(|path| path.last().copied()).collect(),
        is_exact,
        is_single,
    })
}
