//! The text that turns a window's calls into posts, polls them and waits for them.

use std::ops::Range;

use indexmap::IndexSet;

use super::awaited::OwnWait;
use super::operation::OperationPart;
use super::window::PostedCall;
use super::{
    BlockingOperation, FunctionEditor, GivenNames, NewLocal, Obstacle, PendingWindow, ReturnCode, Scene, StatusUse,
    Variant,
};
use crate::flow::sections::{FrameId, ROOT};
use crate::ir::*;
use crate::rewrite::Rule;
use crate::source::{Edit, words};

/// What the new variables are called in one function.
#[derive(Clone)]
pub struct RequestNames {
    pub requests: String,
    /// One `MPI_Request`, and not an array or a pointer.
    pub is_scalar: bool,
    pub statuses: String,
    pub done: String,
    pub flag: String,
    /// The variable that tells how many of the requests are in use, if that varies.
    pub count: Option<String>,
    /// In a loop, where the requests of the present turn start.
    pub offset: Option<String>,
}

impl RequestNames {
    pub fn new(editor: &FunctionEditor, is_scalar: bool, given: &GivenNames) -> RequestNames {
        let name = |stem| editor.unused_name(stem, given);
        RequestNames {
            requests: name(if is_scalar { "request" } else { "requests" }),
            is_scalar,
            statuses: name("statuses"),
            done: name("done"),
            flag: name("overlap"),
            count: None,
            offset: None,
        }
    }

    pub fn slot(&self, index: usize) -> String {
        match &self.offset {
            _ if self.is_scalar => self.requests.clone(),
            Some(offset) if index == 0 => format!("{}[{offset}]", self.requests),
            Some(offset) => format!("{}[{offset} + {index}]", self.requests),
            None => format!("{}[{index}]", self.requests),
        }
    }

    /// The requests from this one on, as an argument.
    pub fn from(&self, index: usize) -> String {
        match index {
            0 if !self.is_scalar && self.offset.is_none() => self.requests.clone(),
            _ => format!("&{}", self.slot(index)),
        }
    }

    /// The number of requests as an argument, unless there is just one.
    fn several(&self, count: usize) -> Option<String> {
        self.count.clone().or_else(|| (count > 1).then(|| count.to_string()))
    }

    pub fn poll(&self, count: usize) -> String {
        let RequestNames { statuses, done, .. } = self;
        match self.several(count) {
            None => format!("if (!{done}) MPI_Test({}, &{done}, MPI_STATUS_IGNORE);", self.from(0)),
            Some(count) => format!("if (!{done}) MPI_Testall({count}, {}, &{done}, {statuses});", self.from(0)),
        }
    }

    pub fn wait_for_all(&self, count: usize) -> String {
        match self.several(count) {
            None => format!("MPI_Wait({}, MPI_STATUS_IGNORE)", self.from(0)),
            Some(count) => format!("MPI_Waitall({count}, {}, {})", self.from(0), self.statuses),
        }
    }

    /// What `poll` and `wait_for_all` need. Compilers warn about MPICH's `MPI_STATUSES_IGNORE`, so there is an array.
    pub fn helpers(&self, count: usize, polls: bool, waits_for_all: bool) -> Vec<NewLocal> {
        let statuses = NewLocal { ty: "MPI_Status", name: self.statuses.clone(), length: Some(count), value: None };
        let done = NewLocal { ty: "int", name: self.done.clone(), length: None, value: Some("0".into()) };
        [(self.several(count).is_some() && (polls || waits_for_all)).then_some(statuses), polls.then_some(done)]
            .into_iter()
            .flatten()
            .collect()
    }
}

pub struct Posts<'s> {
    scene: &'s Scene<'s>,
    window: &'s PendingWindow,
    pub names: RequestNames,
    pub count: usize,
    /// Whether one wait completes all requests even where it could name each call's status, which nothing reads.
    pub drops_statuses: bool,
    /// Replacements of single arguments.
    pub new_arguments: Vec<Edit>,
}

impl PostedCall {
    fn is_posted(&self, part: &OperationPart) -> bool {
        self.posts_send || !part.is_send()
    }

    fn slots(&self) -> usize {
        self.call.parts.iter().filter(|part| self.is_posted(part)).count()
    }
}

impl PendingWindow {
    /// How many of its requests are posted before an event. They are numbered in that order.
    pub fn slots_before(&self, event: usize) -> usize {
        let members = self.members.iter().filter(|member| member.call.event < event).map(PostedCall::slots);
        members.chain(self.taken.iter().map(|taken| taken.slots_before(event))).sum()
    }

    /// Whether some path leaves one of its requests unposted.
    pub fn has_guarded_post(&self) -> bool {
        self.members.iter().any(|member| member.is_guarded) || self.taken.iter().any(|taken| taken.is_guarded)
    }
}

impl BlockingOperation {
    /// One part as a call of its own, on one line: a post if there is a request.
    pub fn part_text(
        &self,
        editor: &FunctionEditor,
        part: &OperationPart,
        request: Option<String>,
        new_arguments: &[Edit],
    ) -> String {
        let name = if request.is_some() { &part.twin.name } else { &part.blocking.name };
        let text =
            |bytes: &Range<usize>| editor.edited(bytes.clone(), new_arguments.iter().filter(|it| it.bytes == *bytes));
        let arguments = part.positions.iter().map(|&position| text(&self.text.arguments[position]));
        format!("{name}({})", arguments.chain(request.map(|it| format!("&{it}"))).collect::<Vec<_>>().join(", "))
    }

    /// An operation of one part as a post, laid out as it is written. The request takes the place of a status.
    pub fn as_post(&self, editor: &FunctionEditor, request: &str) -> Vec<Edit> {
        let (part, arguments) = (&self.parts[0], &self.text.arguments);
        let end = arguments[arguments.len() - 1].end;
        let passing = match arguments.get(part.positions.len()) {
            Some(status) => editor.replace(status.clone(), &format!("&{request}")),
            None => editor.replace(end..end, &format!(", &{request}")),
        };
        vec![editor.replace(self.text.name.clone(), &part.twin.name), passing]
    }

    pub fn status_text(&self, editor: &FunctionEditor) -> String {
        editor.text(self.text.arguments[self.text.arguments.len() - 1].clone())
    }
}

impl<'s> Posts<'s> {
    pub fn new(scene: &'s Scene<'s>, window: &'s PendingWindow) -> Result<Posts<'s>, Obstacle> {
        let count = window.own_wait.as_ref().map_or(window.slots_before(usize::MAX), |wait| wait.count);
        let names = RequestNames::new(&scene.editor(ROOT)?, count == 1, &scene.given_names);
        Ok(Posts { scene, window, names, count, drops_statuses: false, new_arguments: Vec::new() })
    }

    fn numbered(&self) -> impl Iterator<Item = (usize, &'s PostedCall)> {
        let window = self.window;
        window.members.iter().map(move |member| (window.slots_before(member.call.event), member))
    }

    /// For titles.
    pub fn subject(&self) -> String {
        match &self.window.members[..] {
            [only] => self.scene.describe_call(&only.call),
            _ => "the exchange".into(),
        }
    }

    /// The wait of the root frame's own that is replaced, whose requests need no declaration.
    fn root_wait(&self) -> Option<&'s OwnWait> {
        self.window.own_wait.as_ref().filter(|own| own.array.is_none())
    }

    /// All requests, as an argument.
    pub fn requests(&self) -> String {
        self.root_wait()
            .map_or_else(|| self.names.from(0), |own| own.wait.arguments[own.wait.arguments.len() - 2].clone())
    }

    /// The number of requests that the root frame's own wait names, if that is no constant.
    pub fn variable_count(&self) -> Option<String> {
        self.root_wait().filter(|own| own.count_varies).map(|own| own.wait.arguments[0].clone())
    }

    /// Checks that another function can complete the requests, with no status and no check of the code, if it is
    /// handed them at `place`.
    pub fn can_wait_elsewhere(&self, place: Span) -> Result<(), Obstacle> {
        if let Some(OwnWait { wait, .. }) = self.root_wait() {
            let (variables, span) = (self.scene.variables(wait.statement), self.scene.program[wait.statement].span);
            if !self.scene.means_the_same(&wait.arguments.join(" "), variables, span, place) {
                return Err(Obstacle::new(Rule::RequestInUse, "a name in the wait means something else here", place));
            }
        }
        let is_checked = |call: &BlockingOperation| {
            matches!(call.code, ReturnCode::Checked { .. }) && !self.scene.context.flow.errors_are_fatal()
        };
        match self
            .window
            .members
            .iter()
            .find(|member| member.call.status == StatusUse::Used || is_checked(&member.call))
        {
            Some(member) => {
                let rule = if member.call.status == StatusUse::Used { Rule::StatusInUse } else { Rule::ReturnCode };
                Err(Obstacle::new(
                    rule,
                    "the wait would stand in another function, and this one looks at its outcome",
                    self.scene.program[member.call.statement].span,
                ))
            }
            None => Ok(()),
        }
    }

    /// The requests, and the flag that holds `condition`.
    pub fn locals(&self, condition: Option<String>) -> Vec<NewLocal> {
        let may_be_unposted = self.window.own_wait.is_some() || self.window.has_guarded_post();
        let length = (!self.names.is_scalar).then_some(self.count);
        let requests = NewLocal {
            ty: "MPI_Request",
            name: self.names.requests.clone(),
            length,
            value: may_be_unposted.then(|| "MPI_REQUEST_NULL".into()),
        };
        let flag = condition.map(|condition| NewLocal {
            ty: "int",
            name: self.names.flag.clone(),
            length: None,
            value: Some(condition),
        });
        flag.into_iter().chain((self.root_wait().is_none() && self.count > 0).then_some(requests)).collect()
    }

    /// The edits that post the members of one frame, whose requests are numbered from `base` there.
    fn post(&self, frame: FrameId, names: &RequestNames, base: usize) -> Result<Vec<Edit>, Obstacle> {
        let (editor, mut edits) = (self.scene.editor(frame)?, Vec::new());
        for (slot, member) in self.numbered().filter(|(_, member)| member.call.frame == frame) {
            let (call, slot, mut lines) = (&member.call, slot - base, Vec::new());
            if let [first, second] = &call.parts[..] {
                let post = call.part_text(&editor, first, Some(names.slot(slot)), &self.new_arguments);
                edits.push(editor.replace(call.text.bytes.clone(), &post));
                let request = member.is_posted(second).then(|| names.slot(slot + 1));
                let send = call.part_text(&editor, second, request, &self.new_arguments);
                let [before, after] =
                    [call.statement_bytes.start..call.text.bytes.start, call.text.bytes.end..call.statement_bytes.end]
                        .map(|it| editor.text(it));
                lines.push(editor.detached(&format!("{before}{send}{after}"), call.statement_bytes.start));
            } else {
                edits.extend(call.as_post(&editor, &names.slot(slot)));
                edits.extend(self.new_arguments_of(frame, &call.text.arguments));
            }
            let fallbacks = (slot..slot + member.slots()).filter(|_| member.is_conditional);
            lines.extend(
                fallbacks
                    .map(|slot| format!("if (!{}) MPI_Wait(&{}, MPI_STATUS_IGNORE);", names.flag, names.slot(slot))),
            );
            if !lines.is_empty() {
                let can_follow = editor.allows_statement_before(&self.scene.items_after(frame, call.statement));
                edits.extend(
                    editor
                        .after(call.statement, &lines)
                        .filter(|_| can_follow)
                        .ok_or_else(|| Obstacle::uneditable(self.scene.program[call.statement].span))?,
                );
            }
        }
        for taken in self.window.taken.iter().filter(|taken| taken.frame == frame) {
            for post in &taken.posts {
                let request = format!("&{}", names.slot(self.window.slots_before(post.event) - base));
                edits.push(editor.replace(post.arguments[post.arguments.len() - 1].clone(), &request));
                edits.extend(self.new_arguments_of(frame, &post.arguments));
            }
            edits.extend_from_slice(&taken.removal);
        }
        Ok(edits)
    }

    fn new_arguments_of(&self, frame: FrameId, arguments: &[Range<usize>]) -> Vec<Edit> {
        self.new_arguments.iter().filter(|it| frame == ROOT && arguments.contains(&it.bytes)).cloned().collect()
    }

    /// The variables of a frame that may lose their last use, if no wait names a status.
    pub fn displaced_variables(&self, frame: FrameId) -> Vec<VariableId> {
        let members = self.window.members.iter().filter(|member| member.call.frame == frame);
        let statuses = members.filter_map(|member| match member.call.status {
            StatusUse::Unread(variable) => Some(variable),
            _ => None,
        });
        let taken = self.window.taken.iter().filter(|taken| taken.frame == frame);
        statuses.chain(taken.flat_map(|taken| taken.variables.clone())).collect()
    }

    /// A callee that posts some of the requests, and takes them as a parameter.
    fn variant(&self, frame: FrameId, call: InstructionId) -> Result<Variant, Obstacle> {
        let (scene, window, editor) = (self.scene, self.window, self.scene.editor(frame)?);
        let mut names = RequestNames::new(&editor, false, &GivenNames::default());
        if let Some((array, _)) = window.taken.iter().filter(|it| it.frame == frame).find_map(|it| it.array.as_ref()) {
            names.requests = array.to_string();
        }
        let start = scene.root_of(frame).map_or(0, |root| scene.timeline.events_of(frame, root).start);
        let base = window.slots_before(start);
        let mut edits = self.post(frame, &names, base)?;
        edits.extend(scene.retire(&editor, &self.displaced_variables(frame), &edits)?);
        let is_conditional = window.members.iter().any(|member| member.call.frame == frame && member.is_conditional);
        let mut parameters = vec![(format!("MPI_Request *{}", names.requests), self.names.from(base))];
        parameters.extend(is_conditional.then(|| (format!("int {}", names.flag), self.names.flag.clone())));
        Variant::new(scene, call, "begin", parameters, edits)
    }

    /// The edits in the root frame, and the variants of the functions that hold the other members.
    pub fn all_posts(&self) -> Result<(Vec<Edit>, Vec<Variant>), Obstacle> {
        let (scene, window) = (self.scene, self.window);
        let frames = window.members.iter().map(|it| it.call.frame).chain(window.taken.iter().map(|it| it.frame));
        let variant = |frame: FrameId| Some(self.variant(frame, scene.timeline.frames[frame].caller?.1));
        let mut variants: Vec<Variant> =
            frames.collect::<IndexSet<_>>().into_iter().filter_map(variant).collect::<Result<_, _>>()?;
        let mut edits = self.post(ROOT, &self.names, 0)?;
        if let Some(OwnWait { wait, array, .. }) = &self.window.own_wait {
            let frame = scene.timeline.events[wait.event].frame;
            let editor = scene.editor(frame)?;
            let mut removed = vec![editor.remove(wait.bytes.clone())];
            removed.extend(scene.retire_statuses(&editor, vec![(wait.status, wait.statement)])?);
            match (array, scene.timeline.frames[frame].caller) {
                (Some((name, declaration)), Some((_, call))) => {
                    removed.push(editor.remove(declaration.clone()));
                    variants.push(Variant::new(
                        scene,
                        call,
                        "begin",
                        vec![(format!("MPI_Request *{name}"), self.names.from(0))],
                        removed,
                    )?);
                }
                _ => edits.extend(removed),
            }
        }
        Ok((edits, variants))
    }

    /// The statuses of the root frame's members that waits at `place` cannot name, or do not.
    pub fn unnamed_statuses(&self, place: Option<Span>) -> Vec<(StatusUse, RegionId)> {
        let members = self
            .window
            .members
            .iter()
            .filter(|member| member.call.frame == ROOT && place.is_none_or(|it| !self.names_status(member, it)));
        members.map(|member| (member.call.status, member.call.statement)).collect()
    }

    fn names_status(&self, member: &PostedCall, place: Span) -> bool {
        match member.call.status {
            StatusUse::Unread(variable) => {
                !self.drops_statuses
                    && member.call.frame == ROOT
                    && self.scene.context.loaded.is_visible(variable, place)
            }
            status => status == StatusUse::Used,
        }
    }

    /// Whether the wait at `place`, or one in a branch, is for all requests at once.
    pub fn waits_for_all_somewhere(&self, place: Span) -> bool {
        let early = self.window.early_waits.iter().map(|&statement| self.scene.program[statement].span);
        early.chain([place]).any(|place| self.waits_for_all(place))
    }

    /// The waits in the branches that need the buffers or leave the window.
    pub fn early_waits(&self) -> Result<Vec<Edit>, Obstacle> {
        let (editor, mut edits) = (self.scene.editor(ROOT)?, Vec::new());
        for &statement in &self.window.early_waits {
            let place = self.scene.program[statement].span;
            edits.extend(editor.before(statement, &self.waits(place)?).ok_or_else(|| Obstacle::uneditable(place))?);
        }
        Ok(edits)
    }

    fn waits_for_all(&self, place: Span) -> bool {
        self.window.members.iter().all(|member| !self.names_status(member, place))
    }

    /// The statements that complete all requests in the root frame, in the scope of `place`.
    pub fn waits(&self, place: Span) -> Result<Vec<String>, Obstacle> {
        // A status that is read must survive a second wait.
        let may_be_done = !self.window.early_waits.is_empty();
        let (scene, editor) = (self.scene, self.scene.editor(ROOT)?);
        if let Some(member) = self.window.members.iter().find(|member| !scene.wait_fits(&member.call, place)) {
            return Err(Obstacle::new(
                Rule::StatusInUse,
                "the status is out of scope where the wait would stand",
                scene.program[member.call.statement].span,
            ));
        }
        let mut checks = self
            .window
            .members
            .iter()
            .filter(|member| member.call.frame == ROOT && matches!(member.call.code, ReturnCode::Checked { .. }));
        let code = match checks.clone().find(|member| scene.check_fits(&member.call, place)) {
            Some(member) => member.call.code.clone(),
            None => match checks.next().filter(|_| !scene.context.flow.errors_are_fatal()) {
                Some(member) => {
                    return Err(Obstacle::new(
                        Rule::ReturnCode,
                        "the check of the return code cannot be repeated at the wait",
                        scene.program[member.call.statement].span,
                    ));
                }
                None => ReturnCode::Ignored,
            },
        };
        if self.waits_for_all(place) {
            return Ok(vec![code.statement(&self.names.wait_for_all(self.count))]);
        }
        let mut lines = Vec::new();
        for (first, member) in self.numbered() {
            for slot in first..first + member.slots() {
                let (request, has_status) = (self.names.slot(slot), slot == first && self.names_status(member, place));
                let status = if has_status { member.call.status_text(&editor) } else { "MPI_STATUS_IGNORE".into() };
                let wait = code.statement(&format!("MPI_Wait(&{request}, {status})"));
                let head = format!("if ({request} != MPI_REQUEST_NULL)");
                lines.push(match code {
                    _ if !has_status
                        || member.call.status != StatusUse::Used
                        || !(member.is_guarded || may_be_done) =>
                    {
                        wait
                    }
                    ReturnCode::Checked { .. } => editor.nested(&head, &[wait]),
                    _ => format!("{head} {wait}"),
                });
            }
        }
        Ok(lines)
    }
}

impl Scene<'_> {
    /// Whether the check around a call can be written again at `place`.
    pub fn check_fits(&self, call: &BlockingOperation, place: Span) -> bool {
        let ReturnCode::Checked { before, after, check } = &call.code else { return true };
        let (program, span) = (self.program, self.program[call.statement].span);
        let arguments: Vec<VariableId> =
            program[call.instruction].inputs().into_iter().flat_map(|it| program.variables_in(it)).collect();
        let result = program[call.instruction].outputs().iter().filter_map(|&it| program.root_variable(it));
        let is_declaration = program[call.statement].statement == Some(Statement::Declaration);
        let others = self.variables(call.statement).into_iter().filter(|it| !arguments.contains(it));
        match check {
            _ if is_declaration && !result.clone().all(|it| self.context.loaded.is_visible(it, place)) => false,
            Some(check) => self.means_the_same(after, self.variables(*check), program[*check].span, place),
            None => is_declaration || self.means_the_same(&format!("{before} {after}"), others, span, place),
        }
    }

    /// Keeps the compiler quiet about status variables that these statements were the last to name.
    pub fn retire_statuses(
        &self,
        editor: &FunctionEditor,
        users: Vec<(StatusUse, RegionId)>,
    ) -> Result<Vec<Edit>, Obstacle> {
        let (program, text, mut edits) = (self.program, &editor.file.text, Vec::new());
        let variables = users
            .iter()
            .filter_map(|&(status, _)| if let StatusUse::Unread(variable) = status { Some(variable) } else { None });
        for variable in variables.collect::<IndexSet<_>>() {
            let (Some(name), statements) =
                (&program[variable].name, users.iter().filter(|it| it.0 == StatusUse::Unread(variable)))
            else {
                continue;
            };
            let mentions = words::names(text, editor.body.clone()).filter(|other| *other == &**name).count();
            let is_local = matches!(program[variable].storage, Storage::Automatic(_));
            if mentions > statements.clone().count() + usize::from(is_local) {
                continue;
            }
            match self.sole_declaration(editor, variable) {
                Some(bytes) => edits.push(editor.remove(bytes)),
                None => {
                    let last = statements.map(|it| it.1).next_back();
                    edits.extend(
                        last.and_then(|it| editor.before(it, &[format!("(void)&{name};")]))
                            .ok_or_else(|| Obstacle::uneditable(program[variable].span))?,
                    );
                }
            }
        }
        Ok(edits)
    }

    /// The statement that declares a local variable and no other, with at most constants as its value.
    pub fn sole_declaration(&self, editor: &FunctionEditor, variable: VariableId) -> Option<Range<usize>> {
        let program = self.program;
        let root = program[editor.function].definition()?.root;
        let declares = |&id: &InstructionId| matches!(program[id].kind, InstructionKind::Declare { variable: it, .. } if it == variable);
        let statement =
            self.parents().statement(program, self.parents().block(program.instructions_in(root).find(declares)?)?)?;
        let is_own = |id: InstructionId| match &program[id].kind {
            InstructionKind::Declare { bytes, .. } => declares(&id) && bytes.is_none(),
            InstructionKind::Assign { value, .. } => program.loads(*value).next().is_none(),
            kind => matches!(kind, InstructionKind::Zero(_)),
        };
        editor.statement(statement).filter(|_| {
            program[statement].statement == Some(Statement::Declaration)
                && program.instructions_in(statement).all(is_own)
        })
    }
}
