//! Closed forms, given numbers, must equal the evaluation. The two share no arithmetic and no control flow.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{generate, number, source};
use crate::flow::Flow;
use crate::ir::InstructionId;
use crate::symbolic::{Item, Query, Term, TermNode, Terms, outline, outline_from, terms_of};
use crate::traffic::{Expansion, SiteId};
use crate::{evaluate, front};

/// Messages and bytes, by source and destination.
type Totals = BTreeMap<(i128, i128), (i128, i128)>;

fn add_up(terms: &Terms, items: &[Item], rank: i128, given: &mut FxHashMap<Term, i128>, totals: &mut Totals) {
    let holds = |guard: &[Term], given: &_| guard.iter().all(|&condition| number(terms, condition, given) != 0);
    for item in items {
        match item {
            _ if !holds(item.guard(), given) => {}
            Item::Send(send) => {
                assert!(send.is_counted && !send.bytes_vary, "the volume has no closed form");
                let product = |factors: &[Term]| factors.iter().map(|&it| number(terms, it, given)).product::<i128>();
                let (destination, times) = (number(terms, send.destination, given), product(&send.times));
                if destination >= 0 && times != 0 {
                    let total = totals.entry((rank, destination)).or_default();
                    *total = (total.0 + times, total.1 + times * product(&send.bytes));
                }
            }
            Item::Loop(repeated) => {
                let needed =
                    terms.needed(repeated, repeated.stay.iter().copied().chain(terms_of(&repeated.items, true)));
                let mut values: Vec<i128> = needed.iter().map(|it| number(terms, it.first, given)).collect();
                loop {
                    given.extend(needed.iter().map(|it| it.symbol).zip(values));
                    add_up(terms, &repeated.items, rank, given, totals);
                    if !holds(&repeated.stay, given) {
                        break;
                    }
                    values = needed.iter().map(|it| number(terms, it.next, given)).collect();
                }
            }
            Item::Abort(..) => {}
        }
    }
}

fn is_closed(terms: &Terms, items: &[Item]) -> bool {
    let mut is_whole = true;
    outline::each_send(items, &mut |send| is_whole &= send.is_counted && !send.bytes_vary && !send.is_uncertain());
    let parts = terms.subterms(terms_of(items, true), |_| true);
    is_whole
        && parts
            .iter()
            .all(|&it| !terms.facts(it).unknown && !matches!(terms.node(it), TermNode::Call(_) | TermNode::Load(..)))
}

/// How many of the program's sends have closed forms, which are compared, and how many have none.
#[track_caller]
fn compare(source: &str, is_closed: fn(&Terms, &[Item]) -> bool) -> [usize; 2] {
    let loaded = front::load_source(source).unwrap();
    let (program, flow) = (&loaded.program, Flow::new(&loaded.program));
    let is_send = |call| crate::flow::mpi_callee(program, call).is_some_and(|known| known.kind.sends());
    let calls = program.definitions().flat_map(|(_, definition)| program.calls_in(definition.root));
    let sends: Vec<InstructionId> = calls.filter(|&(_, call)| is_send(call)).map(|(id, _)| id).collect();
    let (mut closed, mut open) = (BTreeSet::new(), BTreeSet::new());
    for (size, listed) in [(1, 0), (2, 8), (7, 0), (7, 32), (12, 8)] {
        let (terms, all) = outline_from(&flow, program.main.unwrap(), listed);
        let traffic = evaluate::run(program, &evaluate::EvaluationOptions::new(size as u32)).unwrap();
        for &send in &sends {
            let mut items = all.clone();
            outline::retain_sends(&mut items, &|it| it.path.last() == Some(&send));
            let is_here =
                |site: SiteId| traffic.sites[site].path.last().is_some_and(|frame| frame.instruction == Some(send));
            let pairs = traffic.matrix(Expansion::None, is_here).pairs.into_iter().map(|it| {
                Some(((it.source.0.into(), it.destination.0.into()), (it.messages.ok()?.into(), it.bytes.ok()?.into())))
            });
            let Some(evaluated) = pairs.collect::<Option<Totals>>().filter(|_| is_closed(&terms, &items)) else {
                open.insert(send);
                continue;
            };
            let (parts, mut totals) = (terms.subterms(terms_of(&items, true), |_| true), Totals::new());
            for rank in 0..size {
                let value = |&part: &Term| match terms.node(part) {
                    TermNode::Query(Query::Rank, _) => Some((part, rank)),
                    TermNode::Query(Query::Size, _) => Some((part, size)),
                    _ => None,
                };
                add_up(&terms, &items, rank, &mut parts.iter().filter_map(value).collect(), &mut totals);
            }
            let line = program.sources.position(program[send].span).line;
            assert_eq!(totals, evaluated, "line {line} at {size} ranks:\n{source}");
            closed.extend((!totals.is_empty()).then_some(send));
        }
    }
    [closed.difference(&open).count(), open.len()]
}

#[track_caller]
fn check(functions: &str, body: &str) {
    assert_eq!(compare(&source(functions, body), |_, _| true)[1], 0, "the evaluation has unknowns: {body}");
}

#[test]
fn random_programs() {
    let counts = generate::each_program(generate::Data::Known, |source| compare(source, is_closed));
    println!("{} sends agree, and {} have no closed form", counts[0], counts[1]);
    assert!(2 * counts[0] > counts[1], "the test hardly bites: {counts:?}");
}

#[test]
fn trip_counts() {
    let headers = [
        "int i = 0; i < rank; i++",
        "int i = rank; i <= 2 * size; i += 3",
        "int i = size; i > rank - 2; i -= 2",
        "int i = 5; i >= rank; i--",
        "int i = rank; i != size; i++",
        "unsigned i = rank; i > 0; i--",
        "size_t i = 3; i < (size_t)size; i++",
        "int i = 0, j = size; i < j; i++, j--",
    ];
    check("", &headers.map(|header| format!("for ({header}) SEND(0, 2);")).join("\n"));
    check("", "int i = rank; do SEND(0, 1); while (++i < 4); SEND(i % size, 1); while (i-- > 2) SEND(0, i);");
}

#[test]
fn values_after_loops() {
    check(
        "",
        "int a = 1, b = rank, c = 3, d = 1, e = 9, i;
        for (i = rank; i < size - 2; i++) { a += 2; b += i; c *= 2; d <<= 1; e = size; }
        SEND(a % size, b); SEND(c % size, d); SEND(i % size, e);",
    );
    check("", "int y = rank % 3; for (int i = 1; i <= 3; i++) y = y * y + i; SEND(y % size, y % 7);");
    check("static int hop = 1;", "for (int i = 0; i < size; i++) { SEND((rank + hop) % size, 1); hop = size - hop; }");
}

#[test]
fn families_with_break_continue_and_nests() {
    check(
        "",
        "for (int stage = 0; (size - 1) >> stage; stage++) {
        int partner = rank ^ (1 << stage);
        if (partner >= size) continue;
        SEND(partner, 2 << stage);
        if (partner % 5 == 4) break;
    }",
    );
    check(
        "",
        "for (int i = 0; i < size; i++) for (int j = i + 1; j < size; j++) if (rank == i % 3) SEND(j, size - i);",
    );
    check("", "for (int i = 0; i < size; i++) for (int j = 0; j < i; j++) SEND(0, 1);");
    check("", "for (int step = 0; step < 50; step++) if (step % (rank + 2) == 1) SEND(0, 1);");
}

#[test]
fn switches_returns_and_gotos() {
    let neighbour = "static int neighbour(int side) {
        int row = rank / 3, column = rank % 3;
        switch (side) { case 0: row--; break; case 1: row += 2; case 2: row--; column++; break; default: column--; }
        if (row < 0 || column < 0 || column > 2) return MPI_PROC_NULL;
        return row * 3 + column < size ? row * 3 + column : MPI_PROC_NULL;
    }";
    check(neighbour, "for (int side = 0; side < 4; side++) SEND(neighbour(side), 1); SEND(neighbour(rank % 4), 2);");
    check("", "if (rank % 2) goto late; SEND(0, 1); if (rank > 4) goto done; late: SEND(0, 2); done: SEND(0, 4);");
}

#[test]
fn integer_rules() {
    check(
        "",
        "if ((rank - 2) % size >= 0) SEND((rank - 2) % size, (unsigned char)(rank * 100));
        SEND((int)((rank - 1u) % size), (rank - 3) / 2 + 1); if (rank - 3u < 2) SEND(0, (_Bool)(rank & 4));",
    );
}

#[test]
fn tables_records_and_pointers() {
    let functions = "typedef struct { int to, count; } Link;
        static const int offset[6] = {1, -1, 3};
        static Link make(int by) { Link link = {(rank + 3 * size + by) % size, by + 4}; return link; }
        static void fill(Link *link, int by) { *link = make(by); }
        static int mirror(void) { return size - 1 - rank; }
        static int first(void) { return 0; }";
    check(
        functions,
        "Link *links = malloc(6 * sizeof *links);
        for (int i = 0; i < 6; i++) fill(&links[i], offset[i]);
        for (int step = 0; step < 40; step++) for (Link *it = links; it < links + 6; it++) SEND(it->to, it->count);
        int (*rule)(void) = rank % 2 ? mirror : first;
        SEND(rule(), offset[rank % 6] + 1);
        int dims[2] = {0, 0}; MPI_Dims_create(size, 2, dims); SEND((rank + dims[1]) % size, dims[0]);",
    );
}

#[test]
fn recursion_that_makes_one_call() {
    let divide = "static void divide(int first, int last, int count) {
        if (first == last) return;
        int middle = (first + last) / 2 + 1;
        if (rank == first) SEND(middle, count);
        if (rank < middle) divide(first, middle - 1, count / 2); else divide(middle, last, count - 1);
        if (rank == middle) SEND(first, 1);
    }";
    check(divide, "divide(0, size - 1, 200);");
}

#[test]
fn persistent_requests() {
    check("", "MPI_Request requests[2];
        MPI_Send_init(data, 2, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Send_init(data, 3, MPI_SHORT, 0, 0, MPI_COMM_WORLD, requests + 1);
        for (int i = 0; i < 50; i++) { MPI_Startall(1 + rank % 2, requests); MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); }
        MPI_Start(requests); MPI_Wait(requests, MPI_STATUS_IGNORE);");
}
