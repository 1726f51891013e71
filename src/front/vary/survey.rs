//! Walks the text of a unit as it is written, beside the preprocessor's output: which arm of each `#if` was compiled,
//! what the others hold, and every definition of a macro in any of them.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::truth;
use crate::files::{folder_of, real_path};
use crate::front::lex::{MacroOrigin, Tokens};
use crate::front::locate::Locator;
use crate::front::locate::expand::{MacroExpander, MacroIndex};
use crate::front::preprocess::Unit;
use crate::front::{flags, resolve};
use crate::source::{Branch, DirectiveKind, FileSection, PreprocessorLine, Scanner, SourceFile, condition, words};

/// Headers that only other configurations read are followed so far: in depth, and in number.
const DEEPEST_HEADER: usize = 16;
const MOST_HEADERS: usize = 2000;

pub enum SurveyedPart {
    Text(SurveyedText),
    /// One that was not compiled. The others are in the unit's tokens.
    Pragma(Vec<u8>),
    /// With the parts of each of its arms.
    Group(usize, Vec<Vec<SurveyedPart>>),
    /// A header that is not at hand.
    Missing,
    /// An `#include` whose name this macro gives.
    Computed(Vec<u8>),
}

pub struct SurveyedText {
    pub file: Arc<SourceFile>,
    pub written: Range<usize>,
    /// What the preprocessor made of it, if it was compiled.
    pub compiled: Option<Range<u32>>,
    /// How many of the unit's macro directives precede it.
    pub directives: u32,
}

/// An `#if` with at least two arms that some build can compile. A missing `#else` counts as an empty one.
pub struct IfGroup {
    pub file: Arc<SourceFile>,
    /// Of all arms as written, which end with `None` for the `#else`.
    pub conditions: Vec<Option<String>>,
    /// Which of those holds in this build. If that is not known, an empty arm is added and taken.
    pub chosen: Option<usize>,
    /// An index into its parts, with the bytes of that arm if it is compiled.
    pub taken: usize,
    pub arms: usize,
    pub compiled: Option<Range<usize>>,
    pub moment: MacroMoment,
}

/// A point in the unit: how many of its macro directives, and of all [`UnitSurvey::definitions`], precede it.
#[derive(Clone, Copy)]
pub struct MacroMoment {
    pub directives: u32,
    pub definitions: usize,
}

/// A `#define` or `#undef` in the user's text.
pub struct WrittenDefine {
    pub name: Box<[u8]>,
    /// From the name on. `None` for `#undef`.
    pub text: Option<Box<[u8]>>,
    /// Among the unit's directives, if it was compiled.
    pub number: Option<u32>,
    /// The first of the unit's tokens after it.
    pub token: u32,
    /// Those around it that decide whether it is compiled, given that all outer ones are as in this build. Each
    /// comes with the index of its arm.
    pub groups: Vec<(usize, usize)>,
    /// It stands under a test of its own name, so a flag may take its place.
    pub is_default: bool,
}

#[derive(Default)]
pub struct UnitSurvey {
    pub parts: Vec<SurveyedPart>,
    pub groups: Vec<IfGroup>,
    pub definitions: Vec<WrittenDefine>,
    /// The groups around the `#include` through which the unit read `mpi.h`.
    pub around_mpi: Vec<usize>,
    /// Some other configuration reads a header that is not at hand.
    pub lacks_header: bool,
}

enum OutputEvent {
    Macro(u32),
    Header(u32),
    Line(Range<u32>),
}

/// What the preprocessor's output shows of one inclusion and is not yet accounted for, last first.
#[derive(Default)]
struct InclusionOutput {
    events: Vec<(u32, OutputEvent)>,
    /// What `#line` adds to the numbers of lines.
    shift: u32,
}

impl InclusionOutput {
    fn is_next_in(&self, file: &SourceFile, bytes: &Range<usize>) -> bool {
        let [first, last] = [bytes.start, bytes.end].map(|offset| file.line(offset).wrapping_add(self.shift));
        self.events.last().is_some_and(|(line, _)| (first..=last).contains(line))
    }

    fn next_in(&mut self, file: &SourceFile, bytes: &Range<usize>) -> Option<OutputEvent> {
        self.is_next_in(file, bytes).then(|| self.events.pop()).flatten().map(|(_, event)| event)
    }
}

struct Surveyor<'a> {
    tokens: &'a Tokens,
    macros: &'a MacroIndex,
    locator: &'a Locator,
    folders: Vec<PathBuf>,
    outputs: FxHashMap<u32, InclusionOutput>,
    survey: UnitSurvey,
    directives: u32,
    token: u32,
    /// The groups around the current text, each with its arm and whether that is the taken one.
    open: Vec<(usize, usize, bool)>,
    /// The names that the conditions around the current text mention, guards included.
    tested: Vec<String>,
    read: FxHashSet<PathBuf>,
    depth: usize,
    headers: usize,
}

/// `None` if the text and the preprocessor's output do not fit together.
pub fn survey(locator: &Locator, number: usize) -> Option<UnitSurvey> {
    let Unit { tokens, command, .. } = &*locator.units[number];
    let command = command.as_ref()?;
    let mut walker = Surveyor {
        tokens,
        macros: locator.macros(number),
        locator,
        folders: flags::include_folders(&command.flags).map(|it| resolve(&command.directory, Path::new(it))).collect(),
        outputs: outputs(tokens),
        survey: UnitSurvey::default(),
        directives: tokens.macros.iter().take_while(|it| it.origin != MacroOrigin::File).count() as u32,
        token: 0,
        open: Vec::new(),
        tested: Vec::new(),
        read: tokens.inclusions.iter().filter(|it| !it.system).map(|it| real_path(&it.path)).collect(),
        depth: 0,
        headers: 0,
    };
    let parts = walker.inclusion(0)?;
    Some(UnitSurvey { parts, ..walker.survey })
}

fn outputs(tokens: &Tokens) -> FxHashMap<u32, InclusionOutput> {
    let macros = (0..).zip(&tokens.macros).filter(|(_, it)| it.origin == MacroOrigin::File);
    let macros = macros.map(|(number, it)| (it.inclusion, it.token, it.line, OutputEvent::Macro(number)));
    let headers = (0..).zip(&tokens.inclusions).skip(1);
    let headers = headers.map(|(index, it)| (it.parent, it.token, it.line, OutputEvent::Header(index)));
    let lines = tokens.lines.windows(2).zip(&tokens.line_inclusions).map(|(pair, &inclusion)| {
        (inclusion, pair[0].first_token, pair[0].number, OutputEvent::Line(pair[0].first_token..pair[1].first_token))
    });
    let is_wanted = |(inclusion, .., event): &(u32, u32, u32, OutputEvent)| {
        matches!(event, OutputEvent::Header(_)) || !tokens.inclusions[*inclusion as usize].system
    };
    let mut all: Vec<_> = macros.chain(headers).chain(lines).filter(is_wanted).collect();
    all.sort_by_key(|(_, token, line, event)| (*token, matches!(event, OutputEvent::Line(_)), *line));
    let mut outputs = FxHashMap::<u32, InclusionOutput>::default();
    for (inclusion, _, line, event) in all.into_iter().rev() {
        outputs.entry(inclusion).or_default().events.push((line, event));
    }
    outputs
}

impl Surveyor<'_> {
    fn inclusion(&mut self, index: u32) -> Option<Vec<SurveyedPart>> {
        let (read, mut parts) = (&self.tokens.inclusions[index as usize], Vec::new());
        let mut output = self.outputs.remove(&index).unwrap_or_default();
        // What a flag or a system header includes has no directive of the user's.
        while let Some((_, OutputEvent::Header(header))) = output.events.pop_if(|(line, _)| read.system || *line == 0) {
            parts.extend(self.inclusion(header)?);
        }
        if !read.system {
            parts.extend(self.file(&self.locator.file(&read.path)?, Some(&mut output))?);
        }
        self.directives = self.directives.max(read.directives.end);
        let defines_mpi = |&number: &u32| read.directives.contains(&number);
        if read.system && self.macros.directives(b"MPI_COMM_WORLD").first().is_some_and(defines_mpi) {
            self.survey.around_mpi = self.deciding_groups().into_iter().map(|(group, _)| group).collect();
        }
        output.events.is_empty().then_some(parts)
    }

    /// Without an output the text was not compiled.
    fn file(&mut self, file: &Arc<SourceFile>, output: Option<&mut InclusionOutput>) -> Option<Vec<SurveyedPart>> {
        let sections = file.sections()?;
        self.sections(file, &sections, sections.len() == 1, output)
    }

    fn sections(
        &mut self,
        file: &Arc<SourceFile>,
        sections: &[FileSection],
        is_whole: bool,
        mut output: Option<&mut InclusionOutput>,
    ) -> Option<Vec<SurveyedPart>> {
        let mut parts = Vec::new();
        for section in sections {
            let output = output.as_deref_mut();
            match section {
                FileSection::Text(written) => parts.push(self.text(file, written.clone(), output)?),
                FileSection::Directive(directive) => parts.extend(self.directive(file, directive, output)?),
                FileSection::Group(arms) => {
                    let outer = self.tested.len();
                    self.tested.extend(arms.iter().flat_map(|it| &it.condition).flat_map(|it| condition::names(it)));
                    parts.extend(self.group(file, arms, file.is_guard(arms, is_whole), output)?);
                    self.tested.truncate(outer);
                }
            }
        }
        Some(parts)
    }

    fn text(
        &mut self,
        file: &Arc<SourceFile>,
        written: Range<usize>,
        output: Option<&mut InclusionOutput>,
    ) -> Option<SurveyedPart> {
        let bytes = file.tokens[written.start].bytes.start..file.tokens[written.end - 1].bytes.end;
        let mut compiled = None;
        if let Some(output) = output {
            let mut tokens: Option<Range<u32>> = None;
            while let Some(event) = output.next_in(file, &bytes) {
                let OutputEvent::Line(line) = event else { return None };
                self.token = line.end;
                tokens = Some(tokens.map_or(line.start, |it| it.start)..line.end);
            }
            compiled = Some(tokens.unwrap_or_default());
        }
        Some(SurveyedPart::Text(SurveyedText { file: file.clone(), written, compiled, directives: self.directives }))
    }

    fn deciding_groups(&self) -> Vec<(usize, usize)> {
        let taken = self.open.iter().take_while(|it| it.2).count();
        self.open.iter().take(taken + 1).map(|&(group, arm, _)| (group, arm)).collect()
    }

    fn directive(
        &mut self,
        file: &SourceFile,
        directive: &PreprocessorLine,
        output: Option<&mut InclusionOutput>,
    ) -> Option<Vec<SurveyedPart>> {
        let ((keyword, rest), is_compiled) = (file.parts(directive), output.is_some());
        let name = Scanner::new(rest).next().map_or(&[][..], |it| &rest[it.start..it.end]);
        let is_computed = !rest.starts_with(b"<") && !rest.starts_with(b"\"");
        let event = output.and_then(|output| {
            let renumbering = file.renumberings.iter().find(|it| it.offset == directive.bytes.end);
            if let Some(line) = renumbering.and_then(|it| it.line) {
                output.shift = line.wrapping_sub(file.line(directive.bytes.end) + 1);
                return None;
            }
            output.next_in(file, &directive.bytes)
        });
        match (directive.kind, event) {
            (DirectiveKind::Define, event @ (None | Some(OutputEvent::Macro(_)))) => {
                let number = if let Some(OutputEvent::Macro(number)) = event { Some(number) } else { None };
                self.directives = number.map_or(self.directives, |number| number + 1);
                self.survey.definitions.push(WrittenDefine {
                    name: name.into(),
                    text: (keyword == b"define").then(|| rest.into()),
                    number,
                    token: number.map_or(self.token, |number| self.tokens.macros[number as usize].token),
                    groups: self.deciding_groups(),
                    is_default: self.tested.iter().any(|tested| tested.as_bytes() == name),
                });
                Some(Vec::new())
            }
            (DirectiveKind::Include, Some(OutputEvent::Header(header))) => {
                let mut parts = self.inclusion(header)?;
                parts.extend(is_computed.then(|| SurveyedPart::Computed(name.to_vec())));
                Some(parts)
            }
            (DirectiveKind::Include, None) if !is_compiled => self.other_header(file, rest),
            (DirectiveKind::Pragma, None) if !is_compiled && name != b"once" => {
                Some(vec![SurveyedPart::Pragma(words::on_one_line(rest))])
            }
            // `#pragma pop_macro` defines one.
            (DirectiveKind::Pragma, Some(OutputEvent::Macro(_)))
            | (_, Some(OutputEvent::Line(_) | OutputEvent::Header(_))) => None,
            _ => Some(Vec::new()),
        }
    }

    /// A header that only other configurations read here.
    fn other_header(&mut self, file: &SourceFile, operand: &[u8]) -> Option<Vec<SurveyedPart>> {
        let name = operand.get(1..operand.len().saturating_sub(1)).and_then(|name| str::from_utf8(name).ok());
        let own = operand.starts_with(b"\"").then(|| folder_of(&file.path).to_path_buf());
        let mut paths = own.iter().chain(&self.folders).filter_map(|folder| Some(resolve(folder, Path::new(name?))));
        let Some(header) = paths.find_map(|path| self.locator.file(&path)) else {
            self.survey.lacks_header = true;
            return Some(vec![SurveyedPart::Missing]);
        };
        let is_read_once = matches!(&header.sections()?[..], [FileSection::Group(arms)] if header.is_guard(arms, true))
            || header.directives.iter().any(|it| header.parts(it) == (b"pragma", b"once"));
        if !self.read.insert(real_path(&header.path)) && is_read_once {
            return Some(Vec::new());
        }
        self.headers += 1;
        if self.depth == DEEPEST_HEADER || self.headers > MOST_HEADERS {
            return None;
        }
        self.depth += 1;
        let parts = self.file(&header, None);
        self.depth -= 1;
        parts
    }

    fn group(
        &mut self,
        file: &Arc<SourceFile>,
        arms: &[Branch],
        is_guard: bool,
        mut output: Option<&mut InclusionOutput>,
    ) -> Option<Vec<SurveyedPart>> {
        let mut conditions: Vec<Option<String>> = arms.iter().map(|arm| arm.condition.clone()).collect();
        conditions.extend(conditions.last()?.is_some().then_some(None));
        let mut expander = MacroExpander::new(self.tokens, self.macros);
        expander.directives = self.directives;
        let shown = arms.iter().position(|arm| output.as_ref().is_some_and(|it| it.is_next_in(file, &arm.bytes)));
        let chosen = shown.or_else(|| truth::first_true(&conditions, &mut expander));
        let stops_build = |arm: &Branch| {
            arm.sections.iter().any(|it| matches!(it, FileSection::Directive(it) if file.parts(it).0 == b"error"))
        };
        let is_possible = |&arm: &usize| {
            let is_open =
                !is_guard && truth::can_hold(&conditions, arm, &mut MacroExpander::new(self.tokens, self.macros));
            Some(arm) == chosen || is_open && !arms.get(arm).is_some_and(stops_build)
        };
        let possible: Vec<usize> = (0..conditions.len()).filter(is_possible).collect();
        let sections = |arm: usize| arms.get(arm).map_or(&[][..], |arm| &arm.sections);
        if let (&[only], Some(_)) = (&possible[..], chosen) {
            return self.sections(file, sections(only), false, output);
        }
        let (group, mut parts) = (self.survey.groups.len(), Vec::new());
        let taken = possible.iter().position(|&arm| Some(arm) == chosen).unwrap_or(possible.len());
        let compiled = chosen.filter(|_| output.is_some()).and_then(|arm| Some(arms.get(arm)?.bytes.clone()));
        let moment = MacroMoment { directives: self.directives, definitions: self.survey.definitions.len() };
        self.survey.groups.push(IfGroup {
            file: file.clone(),
            conditions,
            chosen,
            taken,
            arms: possible.len(),
            compiled,
            moment,
        });
        for arm in possible {
            let is_taken = Some(arm) == chosen;
            // Another arm does not see what the compiled one defines.
            let after = std::mem::replace(&mut self.directives, moment.directives);
            self.open.push((group, parts.len(), is_taken));
            parts.push(self.sections(file, sections(arm), false, output.as_deref_mut().filter(|_| is_taken))?);
            self.open.pop();
            self.directives = self.directives.max(after);
        }
        parts.resize_with(parts.len().max(taken + 1), Vec::new);
        Some(vec![SurveyedPart::Group(group, parts)])
    }
}
