//! The text of a loop whose turns are pending together, a bounded number at a time.
//!
//! Where a run-time test fails, or there is no spare memory, a batch has one turn: that is the original order.

use std::rc::Rc;

use super::copies::{LoopCopier, PlacedLines};
use super::replay::Replay;
use super::step::Step;
use super::turns::Turns;
use crate::flow::sections::ROOT;
use crate::ir::*;
use crate::rewrite::gain::largest_copy;
use crate::rewrite::scene::{
    FunctionEditor, LibraryName, NewLocal, Posts, Rearrangement, RequestNames, SIZE_NAMES, SPARE_NAMES, Scene, Variant,
};
use crate::rewrite::{Obstacle, Saving};
use crate::source::{Edit, Editor, words};

/// So many requests of one loop are pending at most, or those of two turns.
const MOST_REQUESTS: usize = 64;

struct Batches<'b> {
    scene: &'b Scene<'b>,
    editor: &'b FunctionEditor<'b>,
    turns: &'b Turns<'b>,
    posts: Posts<'b>,
    /// How many turns are pending at most.
    size: usize,
    /// Whether those are all turns, with no test.
    is_whole: bool,
    /// What is declared before the loop, and then run.
    locals: Vec<NewLocal>,
    prelude: Vec<String>,
    variants: Vec<Variant>,
}

/// The names of a spare buffer, and of the size of one message in it.
struct SpareNames {
    buffer: String,
    bytes: String,
}

pub fn write(scene: &Scene, turns: &Turns) -> Result<Rearrangement, Obstacle> {
    let (editor, window, statement) = (scene.editor(ROOT)?, &turns.gathered.window, turns.repeated.statement);
    let (mut posts, span) = (Posts::new(scene, window)?, scene.program[statement].span);
    posts.can_wait_elsewhere(span)?;
    posts.names = RequestNames::new(&editor, false, &scene.given_names);
    let most = (MOST_REQUESTS / posts.count).max(2);
    let all = scene.most_turns(turns.repeated.turn).and_then(|it| usize::try_from(it).ok()).filter(|&it| it <= most);
    let is_whole = all.is_some() && turns.condition.is_none() && turns.staged.is_empty() && turns.ordered.is_empty();
    let (size, (locals, prelude, variants)) = (all.unwrap_or(most), Default::default());
    let mut batches = Batches { scene, editor: &editor, turns, posts, size, is_whole, locals, prelude, variants };
    let flag = batches.test()?;
    let edits = match &turns.second_loop {
        None => batches.in_place(flag)?,
        Some(replay) => batches.with_second_loop(replay, flag)?,
    };
    let Batches { posts, locals, prelude, variants, .. } = batches;
    let declared = editor.declare(statement, &locals, &prelude).ok_or_else(|| Obstacle::uneditable(span))?;
    let mut edits = [declared, edits].concat();
    edits.extend(scene.retire(&editor, &posts.displaced_variables(ROOT), &edits)?);
    let (names, proviso): (&[LibraryName], _) = match (turns.staged.is_empty(), turns.ordered.is_empty()) {
        (false, _) => (SPARE_NAMES, ", through spare buffers"),
        (true, false) => (SIZE_NAMES, ", under a run-time test"),
        (true, true) => (&[], if turns.condition.is_some() { ", under a run-time test" } else { "" }),
    };
    let (title, events) = (
        format!("let the exchanges of up to {size} turns travel together{proviso}"),
        scene.timeline.events_of(ROOT, statement),
    );
    let count = (turns.gathered.saved_waits + 1) as f64 - 1.0 / size as f64;
    let saving = Saving::Waits { count, bytes: scene.message_bytes(events.clone()) };
    let plan = Rearrangement::new(scene, title, window.sites(scene), events, edits, &locals, variants).saving(saving);
    Ok(Rearrangement {
        shared_edits: scene.library_headers(names, &[span, Span { first: span.last, ..span }])?,
        ..plan
    })
}

impl<'b> Batches<'b> {
    fn uneditable(&self) -> Obstacle {
        Obstacle::uneditable(self.scene.program[self.turns.repeated.statement].span)
    }

    fn copier(&self) -> Result<LoopCopier<'b>, Obstacle> {
        LoopCopier::new(self.scene, self.editor, self.turns).ok_or_else(|| self.uneditable())
    }

    fn declare(&mut self, ty: &'static str, stem: &'static str, value: impl Into<Option<String>>) -> String {
        let name = self.editor.new_name(stem, &self.scene.given_names);
        self.locals.push(NewLocal::scalar(ty, &name, value));
        name
    }

    /// Declares the flag that says whether turns may be pending together, if that is not certain.
    fn test(&mut self) -> Result<Option<String>, Obstacle> {
        let (turns, editor) = (self.turns, self.editor);
        let Some(survey) = &turns.survey else {
            return Ok(turns.condition.clone().map(|condition| self.declare("int", "overlap", condition)));
        };
        let (flag, copier) =
            (self.declare("int", "overlap", turns.condition.clone().unwrap_or("1".into())), self.copier()?);
        let mut tests: Vec<PlacedLines> = Vec::new();
        for side in &turns.ordered {
            let (end, start) = (
                self.declare("size_t", "end", "0".to_owned()),
                format!("(size_t){}", editor.operand(side.buffer.clone())),
            );
            tests.push((
                side.event,
                vec![format!("if ({start} < {end}) {flag} = 0;"), format!("{end} = {start} + {};", side.bytes())],
            ));
        }
        let restarted = copier.restarted().ok_or_else(|| self.uneditable())?;
        let carried: Vec<VariableId> = survey.carried.iter().copied().filter(|it| !restarted.contains(it)).collect();
        let ([saving, restoring], body) = (copier.saved(&carried)?, copier.body(survey, tests, None)?);
        let lines = [saving, vec![editor.nested(&copier.head(&copier.advance), &body)], restoring].concat();
        self.prelude.push("/* The turns travel together if each has its own part of the buffer. */".into());
        self.prelude.extend(if carried.is_empty() { lines } else { vec![editor.braced(&lines)] });
        Ok(Some(flag))
    }

    /// The edits of the body that post its calls, with each turn's requests numbered from `offset`, and end it with `last`.
    /// `statuses` is the most that one wait takes.
    fn post(&mut self, offset: String, statuses: usize, last: &[String]) -> Result<Vec<Edit>, Obstacle> {
        let (editor, body, gathered) = (self.editor, self.turns.repeated.parts.body, &self.turns.gathered);
        let names = &mut self.posts.names;
        let requests = NewLocal::array("MPI_Request", &names.requests, self.size * self.posts.count);
        self.locals.splice(0..0, [requests, NewLocal::array("MPI_Status", &names.statuses, statuses)]);
        names.offset = Some(offset);
        let slots: Vec<String> =
            (0..self.posts.count).filter(|_| gathered.window.has_guarded_post()).map(|it| names.slot(it)).collect();
        let clearing: Vec<String> =
            slots.chunks(4).map(|row| format!("{} = MPI_REQUEST_NULL;", row.join(" = "))).collect();
        let mut edits;
        (edits, self.variants) = self.posts.all_posts()?;
        if clearing.is_empty() && last.is_empty() {
            return Ok(edits);
        }
        if gathered.window.members.iter().any(|it| it.call.statement == body && it.call.parts.len() > 1) {
            // The braces that the second half of the call has brought serve these lines too.
            let closing = edits.last_mut().filter(|_| clearing.is_empty()).ok_or_else(|| self.uneditable())?;
            let text = words::decode(&closing.text);
            let (lines, brace) = text.rsplit_once('\n').ok_or_else(|| self.uneditable())?;
            let indentation: String = lines.chars().skip(1).take_while(|it| matches!(it, ' ' | '\t')).collect();
            closing.text = words::encode(&format!("{lines}\n{}{brace}", Editor::indented(last, &indentation)));
            return Ok(edits);
        }
        // A call in an initialiser would be posted before its requests are cleared.
        let is_declaration =
            |step: &&Rc<Step>| self.scene.program[step.statements[0]].statement == Some(Statement::Declaration);
        let posts_early = gathered.ahead.iter().take_while(is_declaration).any(|it| it.communicates(self.scene));
        let around = editor.enclose_body(body, &clearing, last).filter(|_| !posts_early);
        let [opening, closing] = around.ok_or_else(|| self.uneditable())?;
        Ok([opening, edits, closing].concat())
    }

    fn after_loop(&self, lines: &[String]) -> Result<Vec<Edit>, Obstacle> {
        let statement = self.turns.repeated.statement;
        let can_follow = self.editor.allows_statement_before(&self.editor.items_after(statement));
        let edits = if lines.is_empty() { Some(Vec::new()) } else { self.editor.after(statement, lines) };
        edits.filter(|_| can_follow).ok_or_else(|| self.uneditable())
    }

    /// The loop stays, and completes its requests when their array is full and when it has ended.
    fn in_place(&mut self, flag: Option<String>) -> Result<Vec<Edit>, Obstacle> {
        let (posted, count) = (self.declare("int", "posted", "0".to_owned()), self.posts.count);
        let wait = format!("MPI_Waitall({posted}, {}, {});", self.posts.names.requests, self.posts.names.statuses);
        let mut last = vec![if count == 1 { format!("{posted}++;") } else { format!("{posted} += {count};") }];
        if !self.is_whole {
            let head = format!(
                "if ({posted} == {}{})",
                self.size * count,
                flag.map(|it| format!(" || !{it}")).unwrap_or_default()
            );
            last.push(self.editor.nested(&head, &[wait.clone(), format!("{posted} = 0;")]));
        }
        Ok([self.post(posted, self.size * count, &last)?, self.after_loop(&[wait])?].concat())
    }

    /// One loop posts some turns, and a second completes them and runs what was deferred.
    fn with_second_loop(&mut self, replay: &Replay, flag: Option<String>) -> Result<Vec<Edit>, Obstacle> {
        let (copier, editor, count) = (self.copier()?, self.editor, self.posts.count);
        let is_single = self.is_whole && copier.can_start_again(replay);
        let (turn, spares) = (self.declare("int", "turn", is_single.then(|| "0".to_owned())), self.allocate());
        let conditions: Vec<String> = flag.into_iter().chain(spares.iter().map(|it| it.buffer.clone())).collect();
        let limit = if conditions.is_empty() { self.size.to_string() } else { self.declare("int", "batch", None) };
        self.prelude.extend(
            (!conditions.is_empty()).then(|| format!("{limit} = {} ? {} : 1;", conditions.join(" && "), self.size)),
        );
        let copies = self.stage(&spares, &turn, &limit);
        let posting = self.post(if count == 1 { turn.clone() } else { format!("{count} * {turn}") }, count, &[])?;
        let wait = format!("MPI_Waitall({count}, {}, {});", self.posts.names.from(0), self.posts.names.statuses);
        let (first, second) = (copier.posting_body(posting)?, copier.body(replay, copies, Some(wait))?);
        let advance =
            if copier.advance.is_empty() { format!("{turn}++") } else { format!("{}, {turn}++", copier.advance) };
        let lines = if is_single {
            vec![copier.head(&advance) + &first, format!("{turn} = 0;"), editor.nested(&copier.head(&advance), &second)]
        } else {
            let (turns, [saving, restoring]) = (self.declare("int", "turns", None), copier.saved(&replay.carried)?);
            let condition = self.turns.repeated.parts.condition.map(|it| &self.scene.program[it].kind);
            let is_tight = matches!(condition, Some(ExprKind::Binary(op, ..)) if op.is_comparison());
            let condition = if is_tight { copier.condition.clone() } else { format!("({})", copier.condition) };
            let posting = format!("for ({turn} = 0; {turn} < {limit} && {condition}; {advance}){first}");
            let completing = editor.nested(&format!("for ({turn} = 0; {turn} < {turns}; {advance})"), &second);
            let batch = [saving, vec![posting, format!("{turns} = {turn};")], restoring, vec![completing]].concat();
            vec![editor.nested(&copier.head(""), &batch)]
        };
        let bytes = editor.statement(self.turns.repeated.statement).ok_or_else(|| self.uneditable())?;
        let frees: Vec<String> = spares.iter().map(|it| format!("free({});", it.buffer)).collect();
        Ok([vec![editor.replace_by_lines(bytes, &lines)], self.after_loop(&frees)?].concat())
    }

    /// Declares a spare buffer for each staged message. It is null if the message is too large to be worth copying.
    fn allocate(&mut self) -> Vec<SpareNames> {
        let (size, largest, mut spares) = (self.size, largest_copy(self.scene.context.options), Vec::new());
        for side in &self.turns.staged {
            let known = self.locals.iter().find(|it| it.value == Some(side.bytes())).map(|it| it.name.clone());
            let bytes = known.unwrap_or_else(|| self.declare("size_t", "bytes", side.bytes()));
            let buffer = self.declare(
                "char *",
                "spare",
                format!("{bytes} <= {largest} ? (char *)malloc({size} * {bytes}) : NULL"),
            );
            spares.push(SpareNames { buffer, bytes });
        }
        spares
    }

    /// Sends the staged messages through their spare buffers, and gives the lines that copy back what is received.
    fn stage(&mut self, spares: &[SpareNames], turn: &str, batch: &str) -> Vec<PlacedLines> {
        let (editor, turns, mut copies, mut received) = (self.editor, self.turns, Vec::new(), None);
        for (side, SpareNames { buffer, bytes }) in turns.staged.iter().zip(spares) {
            let (part, own) = (format!("{buffer} + {turn} * {bytes}"), editor.operand(side.buffer.clone()));
            let argument = if side.is_sent {
                // A message to nobody need not have a buffer.
                let indentation =
                    format!("{}{}", editor.indentation(side.buffer.start), editor.file.indentation_step());
                let copy = format!("memcpy({part}, {}, {bytes})", editor.text(side.buffer.clone()));
                format!(
                    "{batch} == 1 ? (void *){own} : {} == MPI_PROC_NULL ? {part} :\n{indentation}{copy}",
                    side.peer_text
                )
            } else {
                let status =
                    format!("{}[{}]", self.posts.names.statuses, turns.gathered.window.slots_before(side.event));
                let received: &String = received.get_or_insert_with(|| self.declare("int", "received", None));
                copies.push((
                    side.event,
                    vec![
                        editor.nested(&format!("if ({batch} > 1)"), &side.copy_back(editor, &part, &status, received)),
                    ],
                ));
                format!("{batch} == 1 ? (char *){own} : {part}")
            };
            self.posts.new_arguments.push(editor.replace(side.buffer.clone(), &argument));
        }
        copies
    }
}
