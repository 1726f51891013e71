//! Runs passes on a program of one file, for their tests.

mod allreduce;

use super::{Pass, PassOptions, RewriteJob, Rule, Ruling, Selection};
use crate::evaluate;
use crate::front::{self, CompileCommand};
use crate::mpi::Vendor;

pub struct Rewrite {
    pub text: String,
    /// The line and the rule of each call that was left alone.
    pub refusals: Vec<(u32, &'static str)>,
}

/// Rewrites `source` with no planned run. An edit that does not compile fails the test.
pub fn rewritten(source: &str, passes: &[Pass]) -> Rewrite {
    rewritten_with(source, passes, |_| {})
}

/// A file in which the first occurrence of each text is replaced by another.
pub fn edited(original: &str, edits: &[(&str, &str)]) -> super::DraftFile {
    use super::draft::tests::{file_of, splice};
    let mut file = file_of(original.as_bytes());
    let starts = edits.iter().map(|(old, new)| (original.find(old).unwrap(), old.len(), new));
    file.splice(starts.map(|(start, length, new)| splice(start..start + length, new, 0, start)).collect());
    file
}

pub fn rewritten_with(source: &str, passes: &[Pass], adjust: impl FnOnce(&mut RewriteJob)) -> Rewrite {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("main.c"), source).unwrap();
    let unit =
        CompileCommand { directory: folder.path().into(), file: "main.c".into(), compiler: None, flags: Vec::new() };
    let path = unit.path();
    let options = PassOptions {
        ranks: None,
        run: evaluate::EvaluationOptions::new(1),
        further_effort: None,
        expansion: crate::traffic::Expansion::None,
        network: Default::default(),
        strategy: Default::default(),
        guide: None,
    };
    let mut job = RewriteJob {
        input: front::Input { library: Some(evaluate::LIBRARY), ..front::Input::new(vec![unit], Vendor::OpenMpi) },
        passes: passes.to_vec(),
        options,
        selection: Selection::default(),
        unknown_functions: Default::default(),
        explains: true,
        is_for_one_build: false,
    };
    adjust(&mut job);
    let result = super::run(&job, None).unwrap();
    let refusals = result.decisions.iter().filter_map(|decision| match &decision.verdict {
        Ruling::Left { rule: Rule::DoesNotCompile, reason, .. } => panic!("{}: {reason}", decision.position),
        Ruling::Left { rule, .. } => Some((decision.position.line, rule.code())),
        _ => None,
    });
    let text = String::from_utf8_lossy(result.draft.get(&path).unwrap().text()).into_owned();
    Rewrite { text, refusals: refusals.collect() }
}
