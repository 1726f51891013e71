//! Input decks: standard input, files, and the changes that can come before a read. Cases are as in `unknowns`.

use crate::support::Ran;
use crate::unknowns::project;

const READ: &str = "FILE *f = fopen(\"deck\", \"r\"); fscanf(f, \"%d\", &count);";

fn predict(case: &str, options: &str) -> Ran {
    let project =
        project(&format!("int stat(), mkdir();{}", if case.contains('@') { case.into() } else { format!("@{case}") }));
    project.write("deck", "7 8\n");
    project.write("other/deck", "9");
    project.mpiweave(&format!("matrix main.c --ranks 3 --format csv {options}"))
}

#[track_caller]
fn check(options: &str, cases: &[(&str, &str)]) {
    for (case, bytes) in cases {
        let ran = predict(case, options).ok();
        assert!(ran.stdout.contains(&format!("0,2,1,{bytes}\n")), "{case}\n{}{}", ran.stdout, ran.stderr);
    }
}

#[test]
fn standard_input_is_followed_on_rank_0() {
    check(
        "--stdin deck --run-dir .",
        &[
            ("scanf(\"%d\", &count);", "7"),
            ("getchar(); fscanf(stdin, \"%d\", &count);", "8"),
            ("isatty(fileno(stdin)); scanf(\"%d\", &count);", "7"),
            ("freopen(\"other/deck\", \"r\", stdin); scanf(\"%d\", &count);", "9"),
            ("stdin = fopen(\"other/deck\", \"r\"); scanf(\"%d\", &count);", "9"),
            ("scanf(\"%d\", &count); MPI_Bcast(&count, 1, MPI_INT, 1, W);", "?"),
            ("read(0, data, 2); scanf(\"%d\", &count);", "?"),
            ("FILE *in = stdin; stdin = fopen(\"other/deck\", \"r\"); read(0, data, 2); count = getc(in);", "?"),
            ("fgetc(fopen(\"/dev/stdin\", \"r\")); scanf(\"%d\", &count);", "?"),
            ("getchar(); rewind(stdin); scanf(\"%d\", &count);", "?"),
            ("if (clock()) getchar(); scanf(\"%d\", &count);", "?"),
            ("fopen(\"deck\", \"w\"); scanf(\"%d\", &count);", "?"),
        ],
    );
    predict("fscanf(stdin, \"%d\", &count);", "").ok().says("reads standard input").says("--stdin FILE");
}

#[test]
fn an_input_that_cannot_be_read_is_named() {
    predict("", "--stdin absent").exits(2).says("--stdin: cannot read absent");
    predict("", "--stdin other").exits(2).says("not a plain file");
    predict("if (!fopen(\"absent\", \"r\")) MPI_Abort(W, 1);", "--run-dir .")
        .exits(2)
        .says("absent, which does not exist");
}

#[test]
fn the_change_that_spoils_a_deck_is_named() {
    predict(&format!("system(\"true\"); {READ}"), "--run-dir .").ok().says("which the call at main.c:");
}

#[test]
fn only_a_change_that_can_come_first_spoils_a_deck() {
    let numbered = |stem: &str| format!("char s[99]; sprintf(s, \"{stem}%d\", (int)clock()); fopen(s, \"w\");");
    let (any, bcast) = ("system(\"true\");", "MPI_Bcast(&count, 1, MPI_INT, 0, W);");
    let cases = [
        (format!("{READ} MPI_Barrier(W); {any}"), "7"),
        (format!("{READ} {any}"), "?"),
        (format!("{any} MPI_Barrier(W); {READ}"), "?"),
        (format!("if (!rank) {{ {READ} {any} }}"), "7"),
        (format!("if (!rank) {{ {READ} }} if (rank) {any}"), "?"),
        (format!("if (!rank) {{ {READ} }} {bcast} {any}"), "7"),
        (format!("if (!rank) {{ {READ} }} MPI_Bcast(data, 1, MPI_INT, 1, W); {any}"), "?"),
        (format!("count = 7; if (!rank) while (clock() % 2) {{ {READ} fopen(\"deck\", \"w\"); }}"), "?"),
        (format!("{} {READ}", numbered("out.")), "7"),
        (format!("{READ} system(\"mkdir -p ./other/new\");"), "7"),
        (format!("\n%:include <dirent.h>\n@{READ} closedir(opendir(\".\"));"), "7"),
        (format!("{READ} system(\"mkdir new; rm deck\");"), "?"),
        ("system(\"mkdir -p new/sub\"); count = access(\"new\", F_OK) + 2;".into(), "?"),
        (format!("if (!rank) {{ {READ} }} while (clock() % 2) if (!rank) fopen(\"deck\", \"r\"); {bcast} {any}"), "7"),
        (format!("{} {READ}", numbered("de")), "?"),
        (format!("{} {READ}", numbered("oth")), "?"),
        (format!("{} count = fopen(\"out.1\", \"r\") ? 1 : 2;", numbered("out.")), "?"),
    ];
    check("--run-dir .", &cases.iter().map(|(case, bytes)| (&**case, *bytes)).collect::<Vec<_>>());
}

#[test]
fn a_change_counts_under_any_name_of_the_file() {
    let create = |name: &str| format!("fopen(\"{name}\", \"w\");");
    let exists = |name: &str| format!("count = access(\"{name}\", F_OK) + 2;");
    check(
        "--run-dir .",
        &[
            (&format!("mkdir(\"new\", 0777); {} {}", create("new/../made"), exists("made")), "?"),
            (&format!("symlink(\"made\", \"other/link\"); {} {}", create("other/link"), exists("other/made")), "?"),
            ("int s[36]; fchmod(fileno(fopen(\"deck\", \"r\")), 0600); stat(\"deck\", s); count = s[6] & 0777;", "?"),
            (&exists("deck/"), "?"),
            (&exists("other/"), "2"),
            ("count = fopen(\"deck/.\", \"r\") ? 2 : 1;", "?"),
        ],
    );
    for (made, sought) in [("link", "target"), ("target", "link")] {
        let project = project(&format!("{} {}", create(made), exists(sought)));
        project.run("ln -s target link").ok();
        project.mpiweave("matrix main.c --ranks 3 --format csv --run-dir .").ok().prints("0,2,1,?");
    }
}

#[test]
fn names_are_looked_up_in_the_working_folder() {
    check(
        "--run-dir .",
        &[
            (&format!("chdir(\"other\"); {READ}"), "9"),
            ("FILE *f = fopen(\"deck\", \"r\"); chdir(\"other\"); fscanf(f, \"%d\", &count);", "7"),
            (&format!("if (rank) {{ chdir(\"other\"); fopen(\"../deck\", \"w\"); }} {READ}"), "?"),
            (&format!("if (clock()) chdir(\"other\"); {READ}"), "?"),
            (&format!("{READ} MPI_Barrier(W); mkdir(\"new\", 0777); chdir(\"new\"); fopen(\"log\", \"w\");"), "7"),
            ("count = 5 + access(\"absent\", F_OK) + access(\"other\", F_OK) + access(\"deck\", R_OK);", "4"),
            ("long s[18]; count = stat(\"deck\", s) ? 1 : s[6];", "4"),
            (
                "FILE *f = fopen(\"deck\", \"r\"); fpos_t p; getc(f); fgetpos(f, &p); getc(f); fsetpos(f, &p); count = getc(f);",
                "32",
            ),
        ],
    );
}
