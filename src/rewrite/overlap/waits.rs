//! Moves a wait of the program's own below the work that follows it.

use crate::flow::sections::{EventKind, ROOT, SectionEvent};
use crate::flow::{Actions, News};
use crate::ir::*;
use crate::rewrite::scene::{NewLocal, PendingWindow, Rearrangement, Scan, ScanPolicy, Scene, WorkWindow};
use crate::rewrite::{Obstacle, Rule};

pub fn postpone(scene: &Scene, index: usize) -> Result<Rearrangement, Obstacle> {
    let event = &scene.timeline.events[index];
    if !event.is_full_wait() {
        return Err(Obstacle::new(Rule::OtherMode, "only MPI_Wait and MPI_Waitall are moved", None));
    }
    if event.frame != ROOT {
        let scan = Scan::from_window(
            scene,
            scene.wait_in_callee(index)?,
            ScanPolicy { waits_in_branches: true, ..ScanPolicy::default() },
        );
        return scene.keep_pending(&WorkWindow { window: paying_window(&scan, true)?.clone(), condition: None });
    }
    let (program, editor) = (scene.program, scene.editor(ROOT)?);
    if let Some(pragma) = scene.parents().ancestors(event.region).find_map(|region| program[region].pragmas.first()) {
        return Err(Obstacle::new(Rule::Pragma, "the call is governed by a pragma", pragma.span));
    }
    let around = scene.parents().ancestors(event.region).take_while(|&region| only_waits(scene, region));
    let statement = around
        .filter_map(|region| {
            Some((region, editor.statement(region).filter(|_| editor.block_around(region).is_some())?))
        })
        .last();
    let is_movable = |(region, _): &(RegionId, _)| {
        program[*region].statement != Some(Statement::Declaration)
            && scene.parents().parent(*region) == editor.block_around(*region)
    };
    let (statement, bytes) = statement
        .filter(is_movable)
        .ok_or_else(|| Obstacle::new(Rule::InExpression, "the wait's statement does more than wait", None))?;
    let events = scene.timeline.events_of(ROOT, statement);
    let mut window = PendingWindow::new(statement, events.start, bytes.start);
    (window.last, window.events.end) = (Some(statement), events.end);
    window.offset = scene.can_be_crossed(ROOT, statement, bytes.start)?;
    let waits: Vec<usize> = events.clone().filter(|&it| scene.timeline.events[it].is_full_wait()).collect();
    for &wait in &waits {
        window.hold(scene.awaited(wait)?);
    }
    if window.news == News::Nothing && stands_beside_receive(scene, statement) {
        let reason = "the send ends about when the receive beside it does, so there is no wait to hide";
        return Err(Obstacle::new(Rule::NoGain, reason, None));
    }
    window.held.add(None, scene.held_by_all(&scene.timeline.events[events], Rule::RequestInUse));
    let plain = scene.plain_wait(index).filter(|plain| plain.statement == statement);
    let scan = Scan::from_window(scene, window, ScanPolicy::default());
    let window = paying_window(&scan, plain.is_some())?;
    let (last, text) = (window.last.unwrap_or(statement), editor.lifted(bytes.clone(), &[]));
    let fits = |place: Span| scene.means_the_same(&text, scene.variables(statement), program[statement].span, place);
    if !fits(scene.place_after(last)) {
        return Err(Obstacle::new(
            Rule::RequestInUse,
            "a name in the wait would mean something else after the work",
            program[last].span,
        ));
    }
    let done = NewLocal {
        ty: "int",
        name: editor.unused_name("done", &scene.given_names),
        length: None,
        value: Some("0".into()),
    };
    let can_poll =
        window.work.iter().filter_map(|&work| scene.pollable_body(ROOT, work)).all(|body| fits(program[body].span));
    let polling =
        plain.filter(|_| can_poll).map_or(Ok(Vec::new()), |plain| scene.polls(window, &plain.poll(&done.name)))?;
    let locals: Vec<NewLocal> = (!polling.is_empty()).then_some(done).into_iter().collect();
    let uneditable = || Obstacle::uneditable(program[last].span);
    let declared = editor.declare(statement, &locals, &[]).ok_or_else(uneditable)?;
    let edits = [
        declared,
        vec![editor.remove(bytes)],
        polling,
        editor.after(last, std::slice::from_ref(&text)).ok_or_else(uneditable)?,
    ]
    .concat();
    let title = format!("move the wait below {}", scene.describe_last_work(window));
    let sites = waits.into_iter().filter_map(|wait| scene.timeline.events[wait].instruction).collect();
    Ok(Rearrangement::new(scene, title, sites, window.events.clone(), edits, &locals, Vec::new())
        .saving(scene.hiding(window)))
}

/// Whether the statement before or after one does nothing but wait for a receive.
fn stands_beside_receive(scene: &Scene, statement: RegionId) -> bool {
    let Some(items) = scene.editor(ROOT).ok().and_then(|editor| editor.items_from(statement)) else { return false };
    let receives = |index: usize| {
        scene.timeline.events[index].is_full_wait() && scene.awaited(index).is_ok_and(|it| it.news != News::Nothing)
    };
    let mut neighbours = items.with_previous().map(|it| it[0]).into_iter().chain(items.get(1).copied());
    neighbours.any(|it| only_waits(scene, it) && scene.timeline.events_of(ROOT, it).any(receives))
}

/// A rank that only sends would keep its receiver waiting, unless the work polls.
fn paying_window<'s>(scan: &'s Scan, can_poll: bool) -> Result<&'s PendingWindow, Obstacle> {
    let window = scan.last_stop()?;
    let drives_progress = can_poll && scan.scene.pollable_body(ROOT, window.work[0]).is_some();
    if window.may_send_much && window.news == News::Nothing && !drives_progress {
        Err(scan.scene.no_progress(window.work[0]))
    } else {
        Ok(window)
    }
}

/// Whether a region does nothing but wait, count and check return codes.
fn only_waits(scene: &Scene, region: RegionId) -> bool {
    let is_scratch = |variable: VariableId| {
        matches!(scene.program[variable].storage, Storage::Automatic(_)) && !scene.program[variable].address_taken
    };
    let is_part_of_waiting = |event: &SectionEvent| match &event.kind {
        _ if event.is_failing => !scene.leaves(event, ROOT, region),
        EventKind::Access(access, _) => {
            !access.writes || scene.timeline.variable_of(&access.section).is_some_and(is_scratch)
        }
        EventKind::Action(actions) => *actions == Actions::LOOP,
        EventKind::Mpi(_) => event.is_full_wait() && event.frame == ROOT && scene.context.is_selected(event.span),
        EventKind::Jump => event.frame != ROOT,
        EventKind::Summary(_) => false,
    };
    scene.events(ROOT, region).iter().all(is_part_of_waiting)
}
