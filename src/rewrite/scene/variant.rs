//! A function that takes requests as a further parameter.
//!
//! If every call wants the same change, the function is changed where it stands, with its prototypes. Otherwise a
//! changed copy is put after it, and the other callers keep the original.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::operation::call_text;
use super::{FunctionEditor, Obstacle, Rearrangement, Scene, Shared};
use crate::flow::sections::ROOT;
use crate::ir::*;
use crate::rewrite::{Rule, Transformation};
use crate::source::words::{self, List, encode};
use crate::source::{self, Edit, SourceFile};

pub struct Variant {
    pub call: InstructionId,
    pub function: FunctionId,
    /// Of a copy's name.
    suffix: &'static str,
    parameters: Vec<String>,
    edits: Vec<Edit>,
    /// The callee's name at the call, and the edit that passes the new arguments.
    called_at: Range<usize>,
    passing: Edit,
}

/// The text of a definition up to its body.
struct FunctionHead {
    start: usize,
    name: Range<usize>,
    parameters: List,
}

fn head(editor: &FunctionEditor) -> Option<FunctionHead> {
    let (function, text) = (&editor.context.program[editor.function], &editor.file.text);
    let start = editor
        .context
        .loaded
        .locate(function.span)
        .filter(|it| it.invocation.is_none() && it.file.path == editor.file.path)?
        .bytes
        .start;
    let name = words::outer_tokens(text, start..editor.body.start)
        .find(|token| &text[token.clone()] == function.name.as_bytes())?;
    let parameters = words::list(text, name.end..editor.body.start, b',')?;
    let is_prototype = matches!(editor.context.program.types[function.ty], Type::Function { variadic: false, .. })
        && words::tokens(text, parameters.close + 1..editor.body.start).next().is_none()
        && editor.file.directives(start..editor.body.start).is_empty();
    is_prototype.then_some(FunctionHead { start, name, parameters })
}

/// Whether `__func__`, which differs in a copy, may be used other than on the way to a failure.
fn uses_own_name(scene: &Scene, function: FunctionId, region: RegionId) -> bool {
    let program = scene.program;
    let is_name = |variable: VariableId| matches!(&program[variable].storage, Storage::Literal(text) if text.strip_suffix(&[0]) == Some(program[function].name.as_bytes()));
    let inputs = program[region].instructions().iter().flat_map(|&id| program[id].inputs());
    let mut own = inputs.chain(program[region].expr()).flat_map(|input| program.variables_in(input));
    let mut inner = program[region].children().into_iter();
    !scene.context.flow.fails(region) && (own.any(is_name) || inner.any(|it| uses_own_name(scene, function, it)))
}

/// Adds to a list of parameters or arguments.
fn extend(file: &SourceFile, list: &List, more: &[String]) -> Edit {
    let last = list.pieces[list.pieces.len() - 1].clone();
    match list.pieces.len() == 1 && matches!(&file.text[last.clone()], b"" | b"void") {
        true => Edit::replace(file, last, encode(&more.join(", "))),
        false => Edit::insert(file, last.end, encode(&format!(", {}", more.join(", ")))),
    }
}

impl Variant {
    /// Each parameter comes with the argument that this call passes for it.
    pub fn new(
        scene: &Scene,
        call: InstructionId,
        suffix: &'static str,
        parameters: Vec<(String, String)>,
        edits: Vec<Edit>,
    ) -> Result<Variant, Obstacle> {
        let (program, caller) = (scene.program, scene.editor(ROOT)?);
        let (parameters, arguments): (Vec<String>, Vec<String>) = parameters.into_iter().unzip();
        scene.callee_rounds_alike(call)?;
        let variant = || {
            let function = program.direct_callee(program[call].call()?)?;
            let (editor, text) = (scene.shared.editor(function)?, call_text(&caller, call)?);
            let can_be_copied = !editor.file.changes_macros(editor.body.clone())
                && scene.can_be_duplicated(&editor, program[function].definition()?.root, editor.body.clone())
                && !uses_own_name(scene, function, program[function].definition()?.root)
                && program[function].definition()?.parameters.len() == text.arguments.len();
            let is_in_macro = scene.context.loaded.locate(program[call].span)?.invocation.is_some();
            head(&editor).filter(|_| can_be_copied && !is_in_macro)?;
            let passing = extend(&caller.file, &words::list(&caller.file.text, text.bytes, b',')?, &arguments);
            Some(Variant { call, function, suffix, parameters, edits, called_at: text.name, passing })
        };
        variant().ok_or_else(|| {
            Obstacle::new(
                Rule::Signature,
                "the function cannot be given another parameter as it is written",
                program[call].span,
            )
        })
    }

    fn is_like(&self, other: &Variant) -> bool {
        self.function == other.function && self.parameters == other.parameters && self.edits == other.edits
    }
}

/// Plans that change the same function become one transformation.
pub fn assemble(shared: &Shared, plans: Vec<Rearrangement>) -> Vec<Transformation> {
    let (mut groups, mut group_of) = (Vec::<Vec<Rearrangement>>::new(), FxHashMap::<FunctionId, usize>::default());
    for plan in plans {
        let related: BTreeSet<usize> =
            plan.variants.iter().filter_map(|it| group_of.get(&it.function)).copied().collect();
        let earlier = related.into_iter().flat_map(|group| std::mem::take(&mut groups[group]));
        let group: Vec<Rearrangement> = earlier.chain([plan]).collect();
        group_of.extend(group.iter().flat_map(|plan| &plan.variants).map(|variant| (variant.function, groups.len())));
        groups.push(group);
    }
    groups.iter().filter(|group| !group.is_empty()).filter_map(|group| transformation(shared, group)).collect()
}

fn transformation(shared: &Shared, plans: &[Rearrangement]) -> Option<Transformation> {
    let program = shared.context.program;
    let sites: IndexSet<Span> = plans.iter().flat_map(|plan| &plan.sites).map(|&site| program[site].span).collect();
    let edits = plans.iter().flat_map(|plan| plan.edits.clone()).collect();
    let mut whole = Transformation::new(plans[0].title.clone(), sites.into_iter().collect(), edits);
    whole.mpi_version = plans.iter().filter_map(|plan| plan.mpi_version).max();
    whole.shared_edits = plans.iter().flat_map(|plan| plan.shared_edits.clone()).collect();
    whole.saving = plans[0].saving;
    let mut variants: Vec<&Variant> = plans.iter().flat_map(|plan| &plan.variants).collect();
    while let Some(&first) = variants.first() {
        let alike: Vec<&Variant>;
        (alike, variants) = variants.into_iter().partition(|other| first.is_like(other));
        let editor = shared.editor(first.function)?;
        let head = head(&editor)?;
        let own_edits = [first.edits.clone(), vec![extend(&editor.file, &head.parameters, &first.parameters)]].concat();
        whole.edits.extend(alike.iter().map(|variant| variant.passing.clone()));
        if !shared.context.loaded.is_macro("MPI_COMM_WORLD", program[first.function].span) {
            whole.shared_edits.push(include_mpi(&editor.file, head.start));
        }
        // Once the other callers have their copies, the last may take the original.
        let all: Vec<&Variant> =
            plans.iter().flat_map(|plan| &plan.variants).filter(|it| it.function == first.function).collect();
        let is_last = variants.iter().all(|other| other.function != first.function);
        match is_last.then(|| prototypes(&editor, &head, &all)).flatten() {
            Some(prototypes) => {
                for (file, list) in prototypes {
                    let earlier = &file.text[..list.close];
                    if !words::names(earlier, 0..earlier.len()).any(|name| name == "mpi" || name.starts_with("MPI_"))
                        && !earlier.windows(5).any(|it| it == b"mpi.h")
                    {
                        whole.shared_edits.push(include_mpi(&file, list.close));
                    }
                    whole.edits.push(extend(&file, &list, &first.parameters));
                }
                whole.edits.extend(own_edits);
            }
            None => whole.edits.extend(copy(shared, &editor, &head, own_edits, &alike)?),
        }
    }
    whole.shared_edits.dedup();
    Some(whole)
}

fn include_mpi(file: &SourceFile, offset: usize) -> Edit {
    Edit::insert(file, file.after_includes_of_arm(offset), "#include <mpi.h>\n")
}

/// The parameter lists of the function's other declarations, if these calls are all its other mentions.
fn prototypes(
    editor: &FunctionEditor,
    head: &FunctionHead,
    calls: &[&Variant],
) -> Option<Vec<(Arc<SourceFile>, List)>> {
    let (context, function) = (editor.context, &editor.context.program[editor.function]);
    context.flow.all_callers(editor.function).filter(|callers| callers.len() == calls.len())?;
    if !function.internal && context.outsiders.is_some_and(|it| it.name(&function.name)) {
        return None;
    }
    let units =
        (0..context.program.sources.units.len() as u32).filter(|&it| !function.internal || it == function.span.unit);
    let paths: IndexSet<Arc<Path>> = units.flat_map(|unit| context.loaded.files_of(unit)).collect();
    let mut lists = Vec::new();
    for file in paths.into_iter().filter_map(|path| context.loaded.file(&path)) {
        let text = &file.text;
        let is_known = |token: &Range<usize>| {
            (file.path == editor.file.path && *token == head.name)
                || calls.iter().any(|call| call.passing.file == file.path && call.called_at == *token)
        };
        for around in file.occurrences(&function.name).iter().filter(|it| !is_known(&it[1])) {
            let (before, after) = (&text[around[0].clone()], &text[around[2].clone()]);
            let list = words::list(text, around[2].start..text.len(), b',').filter(|_| after == b"(")?;
            let follows_word =
                words::names(before, 0..before.len()).any(|word| !matches!(word, "return" | "else" | "do" | "define"));
            let follows_type =
                follows_word || (before == b"*" && context.loaded.inactive_text(&file, around[1].clone()).is_empty());
            let is_unspecified = list.pieces.len() == 1 && list.pieces[0].is_empty();
            let ends_declaration = words::tokens(text, list.close + 1..text.len())
                .next()
                .is_some_and(|it| matches!(text[it.start], b';' | b','));
            match (follows_type || (before == b"," && is_unspecified)) && ends_declaration {
                true if is_unspecified => {}
                true if !lists.iter().any(|(other, known): &(Arc<SourceFile>, List)| {
                    other.path == file.path && known.close == list.close
                }) =>
                {
                    lists.push((file.clone(), list))
                }
                true => {}
                false => return None,
            }
        }
    }
    Some(lists)
}

/// A changed copy after the original, the calls renamed, and a prototype for each caller that comes before it.
fn copy(
    shared: &Shared,
    editor: &FunctionEditor,
    head: &FunctionHead,
    mut own_edits: Vec<Edit>,
    calls: &[&Variant],
) -> Option<Vec<Edit>> {
    let (context, function) = (shared.context, &shared.context.program[editor.function]);
    let stem = format!("{}_{}", function.name, calls[0].suffix);
    let names = std::iter::repeat_with(|| context.fresh_global_name(&stem, function.span));
    let name = names.take(100).find(|name| {
        context.program.function_named(name).is_none()
            && calls.iter().all(|it| context.loaded.is_fresh(name, context.program[it.call].span))
    })?;
    own_edits.push(editor.replace(head.name.clone(), &name));
    // Only other configurations still call the original.
    if function.internal
        && context.flow.callers(editor.function).iter().all(|it| calls.iter().any(|own| own.call == *it))
    {
        let end = editor.body.end - 1;
        let mention = format!("{}(void){};", editor.file.indentation_step(), function.name);
        own_edits.push(source::Editor::before(editor, end, end, &[mention]));
    }
    let in_head: Vec<Edit> = own_edits.iter().filter(|edit| edit.bytes.end <= editor.body.start).cloned().collect();
    let prototype = format!("{};\n\n", editor.edited(head.start..head.parameters.close + 1, &in_head));
    let definition = editor.edited(head.start..editor.body.end, &own_edits);
    let mut edits = vec![editor.replace(editor.body.end..editor.body.end, &format!("\n\n{definition}"))];
    for call in calls {
        let caller = shared.editor(context.flow.parents().function(context.flow.parents().block(call.call)?))?;
        edits.push(caller.replace(call.called_at.clone(), &name));
        let start = context.loaded.locate_enclosing(context.program[caller.function].span)?.bytes.start;
        let declaration = caller.replace(start..start, &prototype);
        if (caller.file.path != editor.file.path || start < head.start) && !edits.contains(&declaration) {
            edits.push(declaration);
        }
    }
    Some(edits)
}
