//! Corners of the MPI standard: what calls do after they return, through callbacks, and outside their own buffers.

use crate::matrix::{grade, program};
use crate::support::{Mpi, Project};

fn check_corners(mpi: Mpi, vendor: &str) -> usize {
    let project = Project::fixture("standard");
    project.build(mpi, "-Wno-unused-parameter corners.c");
    let (source, mut checked) = (project.read("corners.c"), 0);
    let lines = source.lines().skip_while(|line| !line.starts_with("int main"));
    for line in lines.take_while(|line| mpi == Mpi::Mpich || !line.starts_with("#if")) {
        let Some((class @ ("KNOWN" | "OPEN"), rest)) = line.trim().split_once('(') else { continue };
        let name = rest.trim_end_matches(");");
        let command = format!("matrix corners.c --mpi {vendor} --ranks 4 --run-dir . --format csv -- {name}");
        let predicted = project.mpiweave(&command).ok().stdout;
        let observed = format!("header\n0,1,1,{}", project.launch(mpi, 4, &format!("./program {name}")).stdout);
        let from_first: Vec<&str> = predicted.lines().filter(|row| !row.starts_with(['1', '2', '3'])).collect();
        let is_known = from_first.last().copied() == observed.lines().last();
        let from_first: Vec<&str> = from_first.into_iter().filter(|row| !row.starts_with("0,0,")).collect();
        let reached = grade(&from_first.join("\n"), &observed);
        assert!(reached.is_ok() && (is_known || class == "OPEN"), "{name}: {reached:?}\n{predicted}");
        checked += 1;
    }
    checked
}

#[test]
fn corners_are_predicted_as_open_mpi_runs_them() {
    assert_eq!(check_corners(Mpi::OpenMpi, "openmpi"), 34);
}

#[test]
fn corners_are_predicted_as_mpich_runs_them() {
    assert_eq!(check_corners(Mpi::Mpich, "mpich"), 38);
}

/// Callbacks and helpers. Each callback that runs sets `global`, or what its state points to.
const PRELUDE: &str = "#include <mpi.h>
#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define RECEIVE(into, from, on) MPI_Recv(&into, 1, MPI_INT, from, 0, on, IGNORE)
#define GIVE(value, to, on) MPI_Send(&value, 1, MPI_INT, to, 0, on)
static int global, other, x, y, key, ones[2] = {1, 1};
static MPI_Request request; static MPI_Comm comm; static MPI_Datatype type; static MPI_Op op; static MPI_Info info;
static int copy(MPI_Comm c, int k, void *state, void *in, void *out, int *flag) { global = 7; return 0; }
static int mark(MPI_Comm c, int k, void *state, void *in, void *out, int *flag) { *(int *)state = 7; return 0; }
static int query(void *state, MPI_Status *status) { global = 7; return 0; }
static void combine(void *in, void *inout, int *length, MPI_Datatype *type) { global = 7; }
int MPIX_Bcast_init(void *, int, MPI_Datatype, int, MPI_Comm, MPI_Info, MPI_Request *);
int MPI_Request_get_future(int, const MPI_Request *, int *, MPI_Status *);
";

const GENERALISED: &str = "MPI_Grequest_start(query, 0, 0, 0, &request); MPI_Grequest_complete(request);";
const OWN_OP: &str = "MPI_Op_create(combine, 1, &op); MPI_Iallreduce(&x, &y, 1, MPI_INT, op, WORLD, &request);";
const BY_ADDRESS: &str = "MPI_Aint place; MPI_Get_address(&global, &place);
    MPI_Type_create_hindexed_block(1, 1, &place, MPI_INT, &type); MPI_Type_commit(&type);";
const NEIGHBOURS: &str = "MPI_Aint from[2] = {0, 0}, to[2]; MPI_Datatype types[2] = {MPI_INT, MPI_INT};
    MPI_Cart_create(WORLD, 1, &size, ones, 0, &comm); MPI_Get_address(&global, to); MPI_Get_address(&other, to + 1);
    global = 1; MPI_Ineighbor_alltoallw(&x, ones, from, types, MPI_BOTTOM, ones, to, types, comm, &request);";
const BRIDGE: &str = "MPI_Comm side; MPI_Comm_split(WORLD, rank == 1, rank, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank != 1, 9, &comm);";

fn with_prelude(body: &str) -> Project {
    let project = program(body);
    project.write("main.c", format!("{PRELUDE}{}", project.read("main.c")));
    project
}

fn hinted(key: &str) -> String {
    format!(
        "MPI_Info_create(&info); MPI_Info_set(info, \"{key}\", \"true\"); MPI_Comm_dup_with_info(WORLD, info, &comm);"
    )
}

#[track_caller]
fn rows(body: &str, options: &str) -> Vec<String> {
    let ran = with_prelude(body).mpiweave(&format!("matrix main.c --ranks 3 --format csv {options}")).ok();
    ran.stdout.lines().skip(1).map(String::from).collect()
}

/// Rank 0 sends `x` bytes after the body.
#[track_caller]
fn leaves(body: &str, row: &str) {
    let rows = rows(&format!("{body} if (rank == 0) SEND(x, 1);"), "");
    assert!(rows.iter().any(|it| it == row), "{body}: {rows:?}");
}

#[test]
fn a_collective_that_need_not_wait_for_all_does_not_order_two_senders() {
    let race = |between: &str| {
        format!(
            "{BRIDGE} if (rank == 1) GIVE(rank, 0, WORLD); if (rank == 0) RECEIVE(x, MPI_ANY_SOURCE, WORLD); {between};
             if (rank == 2) GIVE(rank, 0, WORLD); if (rank == 0) RECEIVE(y, MPI_ANY_SOURCE, WORLD);"
        )
    };
    leaves(&race("MPI_Allreduce(&key, &other, 1, MPI_INT, MPI_SUM, WORLD)"), "0,1,1,1");
    leaves(&race("MPI_Allreduce(&key, &other, 0, MPI_INT, MPI_SUM, WORLD)"), "0,1,1,?");
    leaves(&race("MPI_Barrier(comm)"), "0,1,1,?");
}

#[test]
fn a_later_message_may_take_the_place_of_an_earlier_one() {
    let pair = "if (rank == 2) { GIVE(rank, 0, comm); GIVE(size, 0, comm); }
        if (rank == 0) { RECEIVE(x, 2, comm); RECEIVE(y, 2, comm); }";
    leaves(&(hinted("mpi_assert_no_any_tag") + pair), "0,1,1,2");
    leaves(&(hinted("mpi_assert_allow_overtaking") + pair), "0,1,1,?");
    let first =
        "if (rank == 0) RECEIVE(x, 2, WORLD); if (rank == 2) MPI_Isend(&rank, 1, MPI_INT, 0, 0, WORLD, &request);";
    let second = "MPI_Cancel(&request); MPI_Wait(&request, IGNORE); GIVE(size, 0, WORLD);";
    leaves(&format!("{first} if (rank == 2) {{ {second} }}"), "0,1,1,?");
    leaves(&format!("{first} if (rank == 2) {{ MPI_Test(&request, &y, IGNORE); if (!y) {{ {second} }} }}"), "0,1,1,?");
    let spare = "MPI_Request spare; MPI_Irecv(&y, 1, MPI_INT, 1, 5, WORLD, &spare); MPI_Cancel(&spare);";
    leaves(&format!("{first} {spare}"), "0,1,1,2");
}

#[test]
fn a_call_outside_the_table_ends_the_evaluation() {
    let receive = "MPI_Irecv(&x, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request); GIVE(size, 0, MPI_COMM_SELF);";
    leaves(&format!("{receive} while (!y) MPI_Request_get_future(1, &request, &y, IGNORE);"), "0,*,?,?");
    leaves("int MPIX_Query_cuda_support(void); x = 1; MPIX_Query_cuda_support();", "0,1,1,1");
    leaves("void solve(MPI_Comm); solve(MPI_COMM_SELF);", "0,*,?,?");
}

#[test]
fn volumes_leave_out_arguments_that_do_not_describe_them() {
    let direct = |body: &str| rows(&format!("{BRIDGE} {body}"), "--collectives direct");
    let block = "MPI_Reduce_scatter_block(data, data + 99, rank == 1 ? 6 : 3, MPI_BYTE, MPI_BOR, comm);";
    assert_eq!(direct(block), ["0,1,1,6", "1,0,1,3", "1,2,1,3", "2,1,1,6"]);
    let listed = "int counts[2] = {rank == 1 ? 6 : 2, 4};
        MPI_Reduce_scatter(data, data + 99, counts, MPI_BYTE, MPI_BOR, comm);";
    assert_eq!(direct(listed), ["0,1,?,?", "1,0,?,?", "1,2,?,?", "2,1,?,?"]);
    let fetch = "MPI_Win window; MPI_Win_create(data, 8, 1, MPI_INFO_NULL, WORLD, &window);
        if (rank) MPI_Fetch_and_op(&x, &y, MPI_INT, 0, 0, rank == 1 ? MPI_NO_OP : MPI_SUM, window);";
    assert_eq!(direct(fetch), ["0,1,1,4", "0,2,1,4", "2,0,1,4"]);
}

#[test]
fn a_share_of_unknown_size_may_be_no_message() {
    let scatter = |count: &str| {
        let counts = format!("int counts[3] = {{1, {count}, 1}}, starts[3] = {{0}};");
        let call = "MPI_Scatterv(data, counts, starts, MPI_BYTE, data + 999, counts[rank], MPI_BYTE, 0, WORLD);";
        rows(&(counts + call), "--collectives direct")
    };
    assert_eq!(scatter("0"), ["0,2,1,1"]);
    assert_eq!(scatter("getchar()"), ["0,1,?,?", "0,2,1,1"]);
}

#[test]
fn handles_of_objects_that_are_alike_are_not_taken_to_be_equal() {
    let types = |count: u32| {
        format!(
            "MPI_Datatype twin; MPI_Type_contiguous(2, MPI_INT, &type); MPI_Type_contiguous({count}, MPI_INT, &twin);"
        )
    };
    leaves(&(types(2) + "x = type == twin ? 1 : 2;"), "0,1,1,?");
    leaves(&(types(3) + "x = type == twin || type == MPI_DATATYPE_NULL ? 1 : 2;"), "0,1,1,2");
    leaves("MPI_Group a, b; MPI_Comm_group(WORLD, &a); MPI_Group_union(a, a, &b); x = a != b ? 1 : 2;", "0,1,1,?");
}

#[test]
fn formulas_forget_what_mpi_may_change() {
    let attribute = |function: &str| {
        format!(
            "MPI_Comm_create_keyval({function}, MPI_COMM_NULL_DELETE_FN, &key, &global); MPI_Comm_set_attr(WORLD, key, 0);
             global = 1; MPI_Comm_dup(WORLD, &comm);"
        )
    };
    let wait = "MPI_Wait(&request, IGNORE);";
    let broadcast = "MPIX_Bcast_init(&global, 1, MPI_INT, 1, WORLD, MPI_INFO_NULL, &request);";
    let shown = |body: &str| with_prelude(&format!("{body} SEND(global, 0);")).mpiweave("analyze main.c").ok();
    shown(&attribute("MPI_COMM_DUP_FN")).prints("{every rank, 0, 1 bytes}");
    for body in [
        attribute("copy"),
        attribute("mark"),
        format!("{GENERALISED} global = 1; {wait}"),
        format!("{OWN_OP} global = 1; {wait}"),
        format!("{NEIGHBOURS} {wait}"),
        format!("{BY_ADDRESS} global = 1; MPI_Unpack(&x, 4, &y, MPI_BOTTOM, 1, type, WORLD);"),
        format!("{broadcast} global = 1; MPI_Start(&request); {wait}"),
    ] {
        shown(&body).prints("{every rank, 0, global bytes}");
    }
    shown("global = MPI_File_delete(\"absent\", MPI_INFO_NULL) ? 7 : 1;").prints("? 7 : 1 bytes}");
    shown("MPI_Psend_init(data, 2, 4, MPI_CHAR, 1, 0, WORLD, MPI_INFO_NULL, &request);")
        .prints("{every rank, 1, ? messages of 8 bytes}");
}

#[test]
fn formulas_look_into_a_function_whose_only_messages_are_of_rare_kinds() {
    let shown = |call: &str| {
        let project = with_prelude("void pass(int); for (int turn = 0; turn < argc; turn++) pass(turn);");
        let function = format!("void pass(int depth) {{ {call}; if (depth) pass(depth - 1); }}\n");
        project.write("main.c", project.read("main.c") + &function);
        project.mpiweave("analyze main.c --format json").ok().stdout
    };
    assert!(shown("int MPIX_Spread(void); MPIX_Spread()").contains("\"pass\""));
    assert!(!shown("x++").contains("\"pass\""));
    assert!(shown("MPI_Psend_init(ones, 2, 4, MPI_CHAR, 1, 0, WORLD, MPI_INFO_NULL, &request)").contains("\"pass\""));
}

/// The diff for `before`, then a loop that reads `read`, then `after`.
fn overlap(before: &str, read: &str, after: &str) -> String {
    let work = format!("static double field[999];\nfor (int i = 0; i < 999; i++) field[i] = 2 * field[i] + {read};");
    with_prelude(&format!("{before}\n{work}\n{after}")).mpiweave("rewrite main.c --passes overlap").ok().stdout
}

const RECEIVE: &str = "\nMPI_Recv(&x, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);";

#[test]
fn a_wait_stays_before_the_use_of_what_it_completes() {
    let wait = "\nMPI_Wait(&request, MPI_STATUS_IGNORE);";
    let free = "MPI_Request_free(&request);";
    let both_ways = "MPI_Isendrecv(&y, 1, MPI_INT, 1, 1, &global, 1, MPI_INT, 1, 1, WORLD, &request);";
    for (before, is_followed) in [
        (format!("{GENERALISED}{wait}"), false),
        (format!("{OWN_OP}{wait}"), false),
        (format!("{NEIGHBOURS}{wait}"), true),
        (format!("{both_ways} {free}{RECEIVE}"), true),
        (format!("{BY_ADDRESS} MPI_Irecv(MPI_BOTTOM, 1, type, 1, 1, WORLD, &request); {free}{RECEIVE}"), true),
    ] {
        assert_eq!(overlap(&before, "global", ""), "");
        assert_eq!(overlap(&before, "size", "").is_empty(), !is_followed, "{before}");
    }
}

#[test]
fn a_value_is_not_trusted_across_a_reduction_that_may_change_it() {
    let before = |op: &str| {
        format!(
            "static int cells[8]; MPI_Op_create(combine, 1, &op); global = 1;
             MPI_Allreduce(&x, &y, 1, MPI_INT, {op}, WORLD);
             \nMPI_Recv(&cells[7], 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);"
        )
    };
    let is_unguarded = |diff: String| diff.contains("MPI_Irecv") && !diff.contains("if (");
    assert!(is_unguarded(overlap(&before("MPI_SUM"), "cells[global]", "")));
    assert!(!is_unguarded(overlap(&before("op"), "cells[global]", "")));
}

#[test]
fn errors_that_are_returned_are_not_taken_for_success() {
    let asks = format!("{RECEIVE}\nif (MPI_T_cvar_get_index(\"absent\", &key) != MPI_SUCCESS) y = x;");
    assert_eq!(overlap(&asks, "y", ""), "");
    let receive = "MPI_Group group; MPI_Comm_group(WORLD, &group);
        MPI_Comm_create_from_group(group, \"\", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
        y = MPI_Recv(&x, 1, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);";
    assert_eq!(overlap(receive, "size", "printf(\"%d\", y);"), "");
}

#[test]
fn receives_that_may_be_matched_in_any_order_are_not_pending_together() {
    let receives = ["x", "y"].map(|name| format!("\nMPI_Recv(&{name}, 1, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);"));
    let posts = |key: &str| overlap(&(hinted(key) + &receives.concat()), "size", "").matches("MPI_Irecv").count();
    assert_eq!([posts("mpi_assert_no_any_tag"), posts("mpi_assert_allow_overtaking")], [2, 1]);
}
