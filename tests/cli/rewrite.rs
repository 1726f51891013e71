//! What `rewrite` does with the passes' edits: diffs, files, selection, review and explanations.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::support::{Mpi, Project, Ran};

const PLAN: &str = "--passes reconfig --ranks 27 --collectives none";

/// `fixtures/relay` has a receive worth overlapping in each of its two C files.
const RELAY: &str = "rewrite main.c stage.c --passes overlap";

fn overlapped(project: &Project) -> [bool; 2] {
    ["main.c", "stage.c"].map(|name| project.read(name).contains("MPI_Irecv"))
}

fn line_of(project: &Project, name: &str, text: &str) -> usize {
    1 + project.read(name).lines().position(|line| line.contains(text)).unwrap()
}

#[test]
fn every_way_of_writing_agrees_and_remove_restores_the_bytes() {
    let plain = Project::fixture("syn").read("main.c");
    let latin =
        [b"\xef\xbb\xbf/* r\xe9seau */\r\n", plain.replace('\n', "\r\n").replace("    ", "\t").trim_end().as_bytes()]
            .concat();
    for (name, original) in [("main.c", plain.into_bytes()), ("sub/halo é 3d.c", latin)] {
        let [edited, by_git, by_patch] = [(); 3].map(|()| Project::new());
        [&edited, &by_git, &by_patch].iter().for_each(|project| project.write(name, &original));
        let rewrite = |options: &str| edited.mpiweave(&format!("rewrite '{name}' {PLAN} {options}"));
        let diff = rewrite("--check").exits(1).says("2 files would change").bytes;
        Ran::of(&mut by_git.command("git apply --whitespace=nowarn"), &diff).ok();
        Ran::of(&mut by_patch.command("patch -p1 --binary"), &diff).ok();
        rewrite("--out-dir copy").ok();
        assert_eq!(edited.bytes(name), original);
        rewrite("--in-place").ok();
        assert_eq!(edited.read(name).matches("reconfigNetwork(").count(), 3);
        for file in by_git.files() {
            let copies = [by_git.bytes(&file), by_patch.bytes(&file), edited.bytes(&format!("copy/{file}"))];
            assert!(copies.iter().all(|copy| *copy == edited.bytes(&file)), "{file}");
        }
        assert_eq!(rewrite("--check").ok().stdout, "");
        by_git.mpiweave(&format!("rewrite '{name}' --remove --in-place")).ok();
        assert_eq!((by_git.bytes(name), by_git.files()), (original, vec![name.to_string()]));
    }
}

#[test]
fn all_passes_together_keep_the_result_and_reach_a_fixed_point() {
    let project = Project::fixture("relay");
    project.build(Mpi::OpenMpi, "main.c stage.c");
    let expected = project.launch(Mpi::OpenMpi, 3, "./program").stdout;
    let rewrite = "rewrite main.c stage.c --ranks 3 --network ocs,packet=none";
    project.mpiweave(&format!("{rewrite} --in-place")).ok();
    assert!(overlapped(&project) == [true; 2] && project.read("main.c").contains("reconfigNetwork"));
    project.mpiweave(&format!("{rewrite} --check")).ok();
    for mpi in [Mpi::OpenMpi, Mpi::Mpich] {
        project.build(mpi, "main.c stage.c");
        assert_eq!(project.launch(mpi, 3, "./program").stdout, expected);
    }
}

#[test]
fn colour_is_for_terminals_and_those_who_ask() {
    let project = Project::fixture("relay");
    assert!(!project.mpiweave(RELAY).ok().stdout.contains('\x1b'));
    project.run(&format!("env -u NO_COLOR CLICOLOR_FORCE=1 mpiweave {RELAY}")).ok().prints("\x1b[32m+");
}

#[test]
fn links_modes_and_owners_survive() {
    let project = Project::fixture("relay");
    project.run("sh -c 'mv stage.c real.c && ln -s real.c stage.c && ln main.c twin.c && chmod 640 main.c'").ok();
    // Only root may give a file away.
    _ = std::os::unix::fs::chown(project.path("main.c"), Some(1234), Some(1234));
    let identity = || project.path("main.c").metadata().map(|file| (file.uid(), file.gid(), file.mode())).unwrap();
    let before = identity();
    project.mpiweave(&format!("{RELAY} --in-place")).ok();
    assert!(project.path("stage.c").is_symlink() && overlapped(&project) == [true; 2]);
    assert_eq!((identity(), project.read("twin.c")), (before, project.read("main.c")));
}

#[test]
fn a_read_only_file_or_a_full_disk_changes_nothing() {
    let project = Project::fixture("relay");
    let files = project.files();
    let set_mode = |mode| std::fs::set_permissions(project.path("stage.c"), PermissionsExt::from_mode(mode)).unwrap();
    set_mode(0o444);
    project.mpiweave(&format!("{RELAY} --in-place")).exits(2).says("stage.c is read-only");
    set_mode(0o644);
    project.write("faults.c", FAULTS);
    project.run("cc -shared -fPIC faults.c -o faults.so -ldl").ok();
    let full = format!("env LD_PRELOAD='{}' FULL=1 mpiweave {RELAY} --in-place", project.path("faults.so").display());
    project.run(&full).exits(2).says("No space left").says("no file was changed");
    project.run("rm faults.c faults.so").ok();
    assert_eq!((overlapped(&project), project.files()), ([false; 2], files));
}

/// With `FULL`, the third `fsync` finds the disk full. With `KILL=N`, the process dies at its Nth `rename`.
const FAULTS: &str = r#"#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
int fsync(int descriptor) {
    static int count;
    (void)descriptor;
    errno = ENOSPC;
    return getenv("FULL") && ++count == 3 ? -1 : 0;
}
int rename(const char *from, const char *to) {
    static int count;
    if (getenv("KILL") && ++count == atoi(getenv("KILL"))) raise(SIGKILL);
    return ((int (*)(const char *, const char *))dlsym(RTLD_NEXT, "rename"))(from, to);
}
"#;

#[test]
fn a_killed_run_is_completed_or_undone_by_the_next() {
    let tools = Project::with(&[("faults.c", FAULTS)]);
    tools.run("cc -shared -fPIC faults.c -o faults.so -ldl").ok();
    for (rename, left, how, is_done) in [(2, [true, false], "undid", false), (4, [true, true], "completed", true)] {
        let project = Project::fixture("relay");
        let files = project.files();
        let preload = tools.path("faults.so");
        let killed =
            project.run(&format!("env LD_PRELOAD='{}' KILL={rename} mpiweave {RELAY} --in-place", preload.display()));
        assert_eq!((killed.status, overlapped(&project)), (None, left));
        project.mpiweave(RELAY).ok().says(how);
        assert_eq!((overlapped(&project), project.files()), ([is_done; 2], files));
    }
}

#[test]
fn only_skip_and_comments_pick_calls() {
    let line = line_of(&Project::fixture("relay"), "stage.c", "MPI_Recv");
    let by_line = format!("--only stage.c:{line}");
    for (options, expected) in
        [("--only main", [true, false]), ("--skip main.c", [false, true]), (&by_line, [false, true])]
    {
        let project = Project::fixture("relay");
        project.mpiweave(&format!("{RELAY} {options} --in-place --explain")).ok().prints("[not-selected]");
        assert_eq!(overlapped(&project), expected, "{options}");
    }
    let project = Project::fixture("relay");
    project.write(
        "main.c",
        project.read("main.c").replace("MPI_STATUS_IGNORE);", "MPI_STATUS_IGNORE); /* mpiweave: skip */"),
    );
    project.mpiweave(&format!("{RELAY} --in-place --explain")).ok().prints("[opted-out]");
    assert_eq!(overlapped(&project), [false, true]);
}

#[test]
fn skipping_a_file_keeps_its_blocks() {
    let project = Project::fixture("syn");
    project.mpiweave(&format!("rewrite main.c {PLAN} --in-place")).ok();
    project.mpiweave("rewrite main.c --remove --skip main.c --check").ok();
    project.mpiweave(&format!("rewrite main.c {PLAN} --explain")).ok().prints("already in place");
}

#[test]
fn a_name_need_not_be_utf_8() {
    let project = Project::fixture("syn");
    let script = format!(r"name=$(printf 'r\351seau.c'); mv main.c $name && mpiweave rewrite $name {PLAN} --in-place");
    project.run(&format!("sh -c {}", shlex::try_quote(&script).unwrap())).ok().says("2 files changed");
}

#[test]
fn a_file_whose_lines_end_in_returns_alone_stays() {
    let project = Project::fixture("syn");
    project.write("main.c", project.read("main.c").replace('\n', "\r"));
    project.mpiweave(&format!("rewrite main.c {PLAN} --check --explain")).ok().prints("[line-endings]");
}

#[test]
fn another_programs_blocks_stay() {
    let project = Project::fixture("syn");
    project.write("twin.c", project.read("main.c"));
    project.mpiweave(&format!("rewrite twin.c {PLAN} --in-place")).ok();
    let twin = project.read("twin.c");
    project.mpiweave(&format!("rewrite main.c twin.c --main main.c {PLAN} --in-place")).ok();
    project.mpiweave("rewrite main.c --remove --in-place").ok().says("1 file changed");
    assert!(project.read("twin.c") == twin && project.path("mpiweave.h").exists());
}

#[test]
fn an_error_below_earlier_blocks_is_reported_at_its_own_line() {
    let project = Project::fixture("syn");
    project.mpiweave(&format!("rewrite main.c {PLAN} --in-place")).ok();
    project.write("main.c", project.read("main.c").replace("free(ghost);", "free(ghost;"));
    let line = line_of(&project, "main.c", "free(ghost;");
    project.mpiweave(&format!("rewrite main.c {PLAN}")).exits(2).says(&format!("main.c:{line}:"));
    project.mpiweave("rewrite main.c --remove --in-place").ok().says("does not load");
    assert!(!project.read("main.c").contains("mpiweave"));
}

#[test]
fn review_takes_or_skips_each_transformation() {
    for (answers, expected) in
        [("y\nn\n", [true, false]), ("what\nn\ny\n", [false, true]), ("a\n", [true; 2]), ("", [false; 2])]
    {
        let project = Project::fixture("relay");
        let mut command = project.command(&format!("mpiweave {RELAY} --interactive --in-place"));
        Ran::of(&mut command, answers.as_bytes()).ok().says("+++ b/main.c");
        assert_eq!(overlapped(&project), expected, "{answers:?}");
    }
}

#[test]
fn every_blocking_call_is_explained_at_its_original_line() {
    let project = Project::fixture("relay");
    let log = project.mpiweave("rewrite main.c stage.c --ranks 3 --format json").ok().json();
    let text =
        project.mpiweave("rewrite main.c stage.c --ranks 3 --explain --stat").ok().prints("overlap: 2 transformations");
    for (file, call) in
        [("main.c", "MPI_Recv"), ("main.c", "MPI_Send"), ("stage.c", "MPI_Recv"), ("stage.c", "MPI_Send")]
    {
        let line = line_of(&project, file, call);
        let mut decisions = log["decisions"].as_array().unwrap().iter();
        assert!(
            decisions.any(|decision| decision["position"]["file"] == file && decision["position"]["line"] == line),
            "{log}"
        );
        assert!(text.stdout.contains(&format!("{file}:{line}: in ")), "{}", text.stdout);
    }
}

#[test]
fn the_fixes_in_sarif_make_the_same_files() {
    let (project, edited) = (Project::fixture("relay"), Project::fixture("relay"));
    let rewrite = "rewrite main.c stage.c --ranks 3 --network ocs,packet=none";
    let log = project.mpiweave(&format!("{rewrite} --format sarif")).ok().json();
    edited.mpiweave(&format!("{rewrite} --in-place")).ok();
    let items = |value: &serde_json::Value| value.as_array().cloned().unwrap_or_default();
    let fixes = items(&log["runs"][0]["results"]).into_iter().flat_map(|result| items(&result["fixes"]));
    let changes: Vec<_> = fixes.flat_map(|fix| items(&fix["artifactChanges"])).collect();
    for name in edited.files() {
        let mut text = std::fs::read_to_string(project.path(&name)).unwrap_or_default();
        let own = changes.iter().filter(|change| change["artifactLocation"]["uri"] == name.as_str());
        let offset = |line: &serde_json::Value, column: &serde_json::Value| {
            let before = text.split_inclusive('\n').take(line.as_u64().unwrap() as usize - 1);
            before.map(str::len).sum::<usize>() + column.as_u64().unwrap() as usize - 1
        };
        let mut edits: Vec<_> = (own.flat_map(|change| items(&change["replacements"])))
            .map(|edit| {
                let region = &edit["deletedRegion"];
                let bytes = offset(&region["startLine"], &region["startColumn"])
                    ..offset(&region["endLine"], &region["endColumn"]);
                (bytes, edit["insertedContent"]["text"].as_str().unwrap().to_string())
            })
            .collect();
        edits.sort_by_key(|(bytes, _)| bytes.start);
        edits.into_iter().rev().for_each(|(bytes, new)| text.replace_range(bytes, &new));
        assert_eq!(text, edited.read(&name));
    }
}

/// The relay, with `stage.c` turned into a header that two files include, each with its own `SCRATCH`.
fn shared_header(folder: &str, second_scratch: &str) -> Project {
    let project = Project::fixture("relay");
    let body =
        project.read("stage.c").replace("double stage(", "static double shared(").replace("work[i]", "SCRATCH[i]");
    project.write(&format!("{folder}/shared.h"), body.replace("#include \"stage.h\"", ""));
    let user = |name: &str, scratch: &str, more: &str| {
        format!(
            "#include \"stage.h\"\n#define SCRATCH {scratch}\n#include <shared.h>\ndouble other(int, int);\n\
            double {name}(int rank, int size) {{ return shared(rank, size){more}; }}\n"
        )
    };
    project.write("app/stage.c", user("stage", "work", " + other(rank, size)"));
    project.write("app/other.c", user("other", second_scratch, ""));
    project.run("mv main.c stage.h app").ok();
    project
}

#[test]
fn a_shared_header_is_edited_once_and_only_if_that_suits_all() {
    let rewrite = "rewrite app/main.c app/stage.c app/other.c -Iinclude --passes overlap --in-place --explain";
    let project = shared_header("include", "work");
    project.mpiweave(rewrite).ok();
    assert_eq!(project.read("include/shared.h").matches("MPI_Irecv").count(), 1);
    let project = shared_header("include", "inbox");
    project.mpiweave(rewrite).ok().prints("[shared-text]");
    assert!(!project.read("include/shared.h").contains("MPI_Irecv"));
}

#[test]
fn system_headers_and_files_outside_the_project_stay() {
    let project = shared_header("vendor", "work");
    let before = project.read("vendor/shared.h");
    let rewrite =
        |flags: &str| format!("mpiweave rewrite main.c stage.c other.c {flags} --passes overlap --in-place --explain");
    let in_app = |flags: &str| Ran::of(project.command(&rewrite(flags)).current_dir(project.path("app")), b"").ok();
    in_app("-I../vendor").prints("[outside-project]");
    in_app("-isystem ../vendor --project ..");
    assert_eq!(project.read("vendor/shared.h"), before);
    in_app("-I../vendor --project ..");
    assert_ne!(project.read("vendor/shared.h"), before);
}

#[test]
fn an_edit_that_does_not_compile_is_dropped_and_owned_up_to() {
    let project = Project::fixture("relay");
    project.write(
        "stage.c",
        project.read("stage.c").replace("static double", "#pragma GCC poison MPI_Irecv\nstatic double"),
    );
    project.mpiweave(&format!("{RELAY} --in-place")).ok().says("stage.c").says("a fault in mpiweave");
    assert!(project.read("main.c").contains("MPI_Irecv(") && !project.read("stage.c").contains("MPI_Irecv("));
}

#[test]
fn no_file_of_the_users_is_overwritten() {
    let project = Project::fixture("syn");
    project.mpiweave(&format!("rewrite main.c {PLAN} --out-dir .")).exits(2).says("would overwrite");
    project.write("mpiweave.h", "/* mine */\n");
    project.mpiweave(&format!("rewrite main.c {PLAN} --in-place --explain")).ok().prints("[name-taken]");
    assert_eq!(project.read("mpiweave.h"), "/* mine */\n");
}
