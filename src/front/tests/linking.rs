use super::*;

fn printed(input: &Input) -> String {
    loaded(input).program.to_string()
}

fn with_main(input: &Input, main: &str) -> Input {
    Input { main: Some(main.into()), ..input.clone() }
}

#[test]
fn names_link_by_their_linkage_and_strength() {
    let header =
        "int shared; extern int table[]; inline int twice(int n) { return 2 * n; }\nint hook(void), own(void);";
    let (_folder, input) = project(&[
        ("both.h", header),
        (
            "a.c",
            "#include \"both.h\"\nstatic int hidden = 1; __attribute__((weak)) int hook(void) { return 0; }
            int main(void) { return twice(hidden) + hook() + table[1]; }",
        ),
        (
            "b.c",
            "#include \"both.h\"\nstatic int hidden = 2; int shared = 3, table[] = {4, 5}; extern int twice(int);
            int hook(void) { return hidden; }",
        ),
    ]);
    let loaded = loaded(&input);
    let text = loaded.program.to_string();
    assert_eq!(loaded.warnings, []);
    assert_eq!((text.matches("define twice").count(), text.matches("static @shared").count()), (1, 1));
    for expected in ["@shared = 3", "@hidden = 1", "@hidden' = 2", "@table: [2]i32", "define hook()\n  return @hidden'"]
    {
        assert!(text.contains(expected), "no {expected} in\n{text}");
    }
}

#[test]
fn the_only_program_that_uses_mpi_needs_no_choosing() {
    let (_folder, input) = project(&[
        ("tool.c", "int main(void) { return 0; }"),
        ("solver.c", "void start(void); int main(void) { start(); }"),
        ("start.c", "#include <mpi.h>\nvoid start(void) { MPI_Init(0, 0); }"),
        ("probe.c", "#include <mpi.h>\nint main(void) { MPI_Init(0, 0); }"),
    ]);
    assert!(load(&input).err().unwrap().message.starts_with("2 files define `main`"));
    let mut input = input;
    input.units.pop();
    assert!(loaded(&input).warnings[0].message.contains("solver.c uses MPI"));
}

#[test]
fn a_chosen_main_draws_in_only_its_own_files() {
    let main = "int peer(void); int main(void) { return peer(); }";
    let (_folder, input) = project(&[
        ("ring/main.c", main),
        ("ring/peer.c", "int common(void); int peer(void) { return common() + 1; }"),
        ("star/main.c", main),
        ("star/peer.c", "int peer(void) { return 2; }"),
        ("common.c", "int common(void) { return 3; }"),
        ("broken.c", "#include \"absent.h\"\n"),
    ]);
    let star = loaded(&with_main(&input, "star/main.c"));
    let files: Vec<_> = star.commands().map(|(_, command)| command.file.to_str().unwrap()).collect();
    assert_eq!(files, ["star/main.c", "star/peer.c"]);
    assert!(star.other_mains()[0].ends_with("ring/main.c"));
    assert!(star.warnings[0].message.starts_with("`peer` is defined in both"));
    assert!(printed(&with_main(&input, "ring/main.c")).contains("define common()"));

    let mut input = input;
    input.units.remove(4);
    let lacking = load(&with_main(&input, "ring/main.c")).err().unwrap();
    assert_eq!(lacking.message, "cannot find the header absent.h");
    input.units.pop();
    for ambiguous in [input.clone(), with_main(&input, "main.c")] {
        let error = load(&ambiguous).err().unwrap();
        assert!(error.message.starts_with("2 files define `main`") && error.notes[0].contains("--main"));
    }
    assert!(load(&with_main(&input, "star/peer.c")).err().unwrap().message.contains("is not one of the files"));
}

#[test]
fn a_file_compiled_twice_counts_once_unless_it_defines_other_names() {
    let (_folder, mut input) =
        project(&[("main.c", "int main(void) { return 0; }"), ("kernel.c", "int NAME(void) { return VALUE; }")]);
    let kernel = input.units.pop().unwrap();
    let compiled = |flags: &str| CompileCommand { flags: shlex::split(flags).unwrap(), ..kernel.clone() };
    input.units.extend(["-DNAME=f -DVALUE=1", "-DNAME=f -DVALUE=1 -fPIC", "-DNAME=g -DVALUE=2"].map(compiled));
    let once = loaded(&input);
    assert_eq!((once.program.definitions().count(), &once.warnings), (3, &vec![]));
    input.units.push(compiled("-DNAME=f -DVALUE=3"));
    assert!(loaded(&input).warnings[0].message.contains("is compiled twice"));
}

#[test]
fn the_library_supplies_only_what_is_used_and_lacking() {
    let (_folder, mut input) =
        project(&[("main.c", "#include <stdlib.h>\nint seed(void) { return 5; }\nint main(void) { return rand(); }")]);
    input.library = Some(
        "static int state = 7; int seed(void) { return 0; } int unused(void) { return 0; }
        static int step(void) { return state += seed(); } int rand(void) { return step(); }",
    );
    let program = loaded(&input).program;
    let text = program.to_string();
    assert!(
        text.contains("@state = 7")
            && text.contains("define step()")
            && text.contains("return 5")
            && !text.contains("unused")
    );
    assert!(program.sources.is_system(program[program.function_named("rand").unwrap()].span));
}

#[test]
fn a_missing_wrapper_or_compiler_and_its_flags_are_replaced() {
    let source = "#include <mpi/mpi.h>\n#include <time.h>\nint main(void) { struct timespec posix; return SIZE; }";
    let (_folder, mut input) = project(&[("main.c", source), ("real/mpi.h", "#error the build's own header")]);
    input.units[0].compiler = Some("/opt/absent/bin/mpiicc".into());
    input.units[0].flags =
        shlex::split("-std=c99 -Ireal -Wp,-DSIZE=4,-MD,side.d -flto=thin -march=znver9 -xHost -Werror -o main -MMD")
            .unwrap();
    let loaded = loaded(&input);
    assert!(loaded.program.to_string().contains("return 4") && loaded.warnings.is_empty());
    check_syntax(&input, &input.units[0]).unwrap();
    assert_eq!(fs::read_dir(&input.units[0].directory).unwrap().count(), 2);
}

#[test]
fn a_strict_program_that_defines_a_posix_name_gets_no_pthread() {
    let source =
        "#include <time.h>\nstruct timespec { char own; };\nint main(void) { return sizeof(struct timespec); }";
    let (_folder, mut input) = project(&[("main.c", source)]);
    (input.units[0].compiler, input.units[0].flags) = (Some("mpicc".into()), vec!["-std=c99".into()]);
    assert!(printed(&input).contains("return 1"));
}

#[test]
fn the_overlay_replaces_headers_however_they_are_reached() {
    let main = "#include \"near.h\"\n#include <far.h>\n#include \"deep/up.h\"\n#include \"../above.h\"\n\
        int main(void) { use(NEAR, FAR, BESIDE, ABOVE, __FILE__); }";
    let (folder, mut input) = project(&[
        ("src/main.c", main),
        ("src/near.h", "#define NEAR 1"),
        ("include/far.h", "#define FAR 2"),
        ("src/deep/up.h", "#include \"../beside.h\""),
        ("src/beside.h", "#define BESIDE 3"),
        ("above.h", "#define ABOVE 4"),
    ]);
    let root = folder.path();
    std::os::unix::fs::symlink("include", root.join("linked")).unwrap();
    let flags = vec![format!("-I{}", root.join("linked").display())];
    input.units[0] =
        CompileCommand { directory: root.join("src"), file: root.join("src/main.c"), compiler: None, flags };
    let arguments =
        |input: &Input| printed(input).split_once("call use(").unwrap().1.lines().next().unwrap().to_owned();
    let file = format!("&\"{}\")", root.join("src/main.c").display());
    assert_eq!(arguments(&input), format!("1, 2, 3, 4, {file}"));
    let edits = [
        ("src/near.h", "#include \"new.h\"", "src/new.h", "#define NEAR 5", "5, 2, 3, 4"),
        ("include/far.h", "#define FAR 6", "src/beside.h", "#define BESIDE 7", "5, 6, 7, 4"),
    ];
    for (first, first_text, second, second_text, expected) in edits {
        input.overlay.extend(
            [(first, first_text), (second, second_text)].map(|(name, text)| (root.join(name), text.as_bytes().into())),
        );
        assert_eq!(arguments(&input), format!("{expected}, {file}"));
        check_syntax(&input, &input.units[0]).unwrap();
    }
    assert_eq!(fs::read_to_string(root.join("include/far.h")).unwrap(), "#define FAR 2");
    assert!(!root.join("src/new.h").exists());
}

#[test]
fn only_the_units_that_an_overlay_changes_are_preprocessed_again() {
    let (folder, mut input) = project(&[("a.c", "int main(void) { return 1; }"), ("b.c", "int b(void) { return 2; }")]);
    let texts = |loaded: &Loaded| [0, 1].map(|unit| loaded.preprocessed(unit).as_ptr());
    let before = loaded(&input);
    input.overlay.insert(folder.path().join("b.c"), b"int b(void) { return 3; }"[..].into());
    let after = loaded(&input);
    assert_eq!(texts(&before)[0], texts(&after)[0]);
    assert!(after.program.to_string().contains("return 3"));
}
