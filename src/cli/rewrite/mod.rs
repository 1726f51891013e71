//! `mpiweave rewrite`: runs the passes, and shows or writes the result.

mod review;
pub mod show;

use std::path::{Path, PathBuf};

use super::input::{InputKind, InputOptions, NetworkOption, OwnOptions};
use super::output::{self, Progress};
use super::{CommandStatus, config};
use crate::diagnostic::{Diagnostic, Result};
use crate::files::{WrittenCopies, common_folder, folder_of, real_path, relative_to, require_replaceable, write_whole};
use crate::rewrite::{self, Draft, DraftFile, Pass, Pattern, RewriteJob, Selection, transaction};
use crate::trace::guide::Guide;
use crate::traffic::Expansion;
use crate::{evaluate, front};

/// Which rewrites are made. `cc` takes these too.
#[derive(clap::Args)]
#[command(next_help_heading = "Rewrites")]
pub struct Passes {
    /// The passes to run; they keep their own order
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "collectives,overlap,reconfig")]
    passes: Vec<Pass>,

    /// Change only the calls in FUNCTION, FILE, FOLDER, FILE:LINE or FILE:FIRST-LAST
    #[arg(long, value_name = "PLACE")]
    only: Vec<Pattern>,

    /// Leave the calls there alone, as the comment /* mpiweave: skip */ does for one call
    #[arg(long, value_name = "PLACE")]
    skip: Vec<Pattern>,

    /// Make only the rewrites that address what this run lost time on, and plan dynamic connections with its traffic
    #[arg(long, value_name = "TRACE")]
    pub trace: Option<PathBuf>,

    #[command(flatten)]
    pub network: NetworkOption,

    #[command(flatten)]
    heading: OwnOptions,
}

impl Passes {
    /// A job that may edit any file but a system header.
    pub fn job(
        &self,
        input: front::Input,
        run: &super::input::RunArguments,
        planned: evaluate::EvaluationOptions,
    ) -> Result<RewriteJob> {
        let guide = self.trace.as_deref().map(Guide::open).transpose()?;
        output::report_all(guide.iter().flat_map(|guide| &guide.trace().warnings));
        let ranks = run.count()?.or(guide.as_ref().map(|guide| guide.trace().size()));
        // Blocks need the peers, and a rewrite is part of a build, so costly counts are left unknown.
        let effort = run.effort.unwrap_or(evaluate::Effort::Quick);
        let network = self.network.network()?;
        // A cluster has no circuits to announce.
        let passes =
            self.passes.iter().copied().filter(|&pass| pass != Pass::Reconfig || network.cluster.is_none()).collect();
        let options = rewrite::PassOptions {
            ranks,
            run: evaluate::EvaluationOptions { ranks: ranks.unwrap_or(planned.ranks), effort, ..planned },
            further_effort: run.effort.is_none().then_some(evaluate::Effort::Normal),
            guide: guide.map(Into::into),
            expansion: run.collectives.unwrap_or(Expansion::Tree),
            network,
            strategy: self.network.strategy,
        };
        Ok(RewriteJob {
            input: front::Input { library: Some(evaluate::LIBRARY), ..input },
            passes,
            options,
            selection: Selection { only: self.only.clone(), skip: self.skip.clone(), project: None },
            unknown_functions: Default::default(),
            explains: false,
            is_for_one_build: false,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A unified diff, or what --stat and --explain show
    #[value(alias = "diff")]
    Text,
    /// Every decision, and each file's diff
    Json,
    /// Findings and fixes for code review tools, in SARIF 2.1.0
    Sarif,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: InputOptions,

    #[command(flatten)]
    passes: Passes,

    /// Change the files, all of them or none
    #[arg(long, conflicts_with_all = ["out_dir", "check"])]
    in_place: bool,

    /// Write the whole rewritten program, with its headers, below DIR
    #[arg(long, value_name = "DIR", conflicts_with = "check")]
    out_dir: Option<PathBuf>,

    /// Exit with status 1 if a file would change
    #[arg(long)]
    check: bool,

    /// Take out the reconfigNetwork blocks of earlier runs; overlap and collective edits stay
    #[arg(long, conflicts_with_all = ["interactive", "explain"])]
    remove: bool,

    /// Ask about each transformation, like `git add -p`
    #[arg(long, conflicts_with = "check")]
    interactive: bool,

    /// Show what was done to each blocking call, or the statement and the rule that blocked it
    #[arg(long)]
    explain: bool,

    /// Show how many lines change in each file, and how many transformations each pass makes
    #[arg(long)]
    stat: bool,

    /// Edit no file outside DIR [default: the working folder, that of mpiweave.toml, and those of the C files]
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,

    /// What goes to standard output
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn run(arguments: Arguments) -> Result<CommandStatus> {
    if let InputKind::Trace(path) | InputKind::Matrix(path) = arguments.input.kind() {
        return Err(Diagnostic::error(format!("{} is not a C file, and `rewrite` needs the source", path.display())));
    }
    let input = arguments.input.source.front_input()?;
    output::say(crate::build::vendor::describe(&input));
    let sources: Vec<PathBuf> = input.units.iter().map(|unit| real_path(&unit.path())).collect();
    let here = real_path(Path::new("."));
    output::report_all(&transaction::recover(sources.iter().map(|source| folder_of(source)).chain([&*here]))?);

    let planned = arguments.input.options(arguments.input.run.count()?.unwrap_or(1), input.vendor)?;
    let mut job = arguments.passes.job(input, &arguments.input.run, planned)?;
    job.selection.project = Some(project(arguments.project.as_deref(), &job.input, &here)?);
    job.explains = arguments.explain || arguments.stat || arguments.format != Format::Text;
    let rewritten = if arguments.interactive {
        let mut review = review::Review::new(arguments.in_place || arguments.out_dir.is_some());
        rewrite::run(&job, Some(&mut |proposal| review.ask(proposal)))?
    } else {
        let progress = Progress::start("rewriting");
        job.options.run.progress = Some(progress.share());
        if arguments.remove { rewrite::remove(&job) } else { rewrite::run(&job, None) }?
    };
    crate::threads::discard(job.input);
    output::report_all(&rewritten.warnings);

    let draft = &rewritten.draft;
    if arguments.in_place {
        transaction::commit(draft, folder_of(&sources[0]))?;
        let losses = |file: &DraftFile| rewrite::unchecked_losses(&file.names[0], file.original(), file.text());
        draft.changed().filter_map(losses).for_each(|note| output::report(&note));
    } else if let Some(folder) = &arguments.out_dir {
        write_tree(draft, folder, &here)?;
    }
    let is_written = arguments.in_place || arguments.out_dir.is_some();
    let base = show::base(draft, &here);
    match arguments.format {
        Format::Json => output::print_json(&show::json(&rewritten, &base))?,
        Format::Sarif => output::print_json(&rewrite::sarif::log(&rewritten, &common_folder(&here, paths(draft))))?,
        Format::Text if arguments.explain || arguments.stat => output::print(|out| {
            arguments.explain.then(|| show::explain(out, &rewritten)).transpose()?;
            arguments.stat.then(|| show::stat(out, &rewritten, &base)).transpose().map(drop)
        })?,
        Format::Text if is_written => {}
        Format::Text => {
            output::print(|out| show::diff(out, draft, &base, output::colour()))?;
            if base != here {
                output::report(&Diagnostic::note(format!("apply the diff in {}", base.display())));
            }
        }
    }
    let count = draft.changed().count();
    if count == 0 {
        let hint = if job.explains || arguments.remove || arguments.check { "" } else { "; --explain says why" };
        output::say(format!("nothing to change{hint}"));
    } else if is_written || arguments.check {
        output::say(format!(
            "{} {}",
            output::counted(count, "file"),
            if is_written { "changed" } else { "would change" }
        ));
    }
    Ok(if arguments.check && count > 0 { CommandStatus::Differs } else { CommandStatus::Done })
}

fn paths(draft: &Draft) -> impl Iterator<Item = &Path> {
    draft.files().map(|file| file.path.as_path())
}

/// The folders and files that may be edited.
fn project(given: Option<&Path>, input: &front::Input, here: &Path) -> Result<Vec<PathBuf>> {
    if let Some(folder) = given {
        return Ok(vec![folder.canonicalize().map_err(|error| Diagnostic::io("find the project", folder, &error))?]);
    }
    let files = input.units.iter().map(front::CompileCommand::path);
    let named = files.flat_map(|file| [real_path(folder_of(&file)), real_path(&file)]);
    Ok(named.chain(config::folder().map(|folder| real_path(&here.join(folder)))).chain([here.to_path_buf()]).collect())
}

/// Copies the program's files as the draft has them, each at its place below their common folder.
fn write_tree(draft: &Draft, folder: &Path, here: &Path) -> Result<()> {
    let mut copies = Vec::new();
    for file in draft.files().filter(|file| file.after.is_some()) {
        copies.extend(file.names.iter().map(|name| (front::resolve(here, name), file)));
    }
    let base = common_folder(here, copies.iter().map(|(name, _)| name.as_path()));
    let targets: Vec<PathBuf> = copies.iter().map(|(name, _)| folder.join(relative_to(name, &base))).collect();
    let (mut due, mut written) = (Vec::new(), WrittenCopies::below(folder));
    for (target, (_, file)) in targets.iter().zip(&copies) {
        require_replaceable(target).map_err(|error| error.with_note("--in-place changes the sources safely"))?;
        let old = target.is_file().then(|| std::fs::read(target)).transpose();
        let old = old.map_err(|error| Diagnostic::io("read", target, &error))?;
        written.note(target, old.as_deref().into_iter().chain([file.text()]));
        match old {
            // A file that is already right keeps its time, so a build of the copy redoes only what changed.
            Some(text) if text == file.text() => continue,
            Some(text) => {
                rewrite::require_no_edits(target, &text)?;
                if text != file.original() && !target.ends_with(rewrite::HEADER_NAME) {
                    written.require_own(target, &text)?;
                }
            }
            None => {}
        }
        due.push((target, file));
    }
    written.save()?;
    for (target, file) in due {
        std::fs::create_dir_all(folder_of(target))
            .map_err(|error| Diagnostic::io("create", folder_of(target), &error))?;
        write_whole(target, |out| out.write_all(file.text()))?;
    }
    Ok(())
}
