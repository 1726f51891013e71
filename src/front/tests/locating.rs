use super::*;
use crate::source::DirectiveKind;

fn text_of(location: Option<Location>) -> String {
    location.map_or("-".to_owned(), |location| String::from_utf8_lossy(location.text()).into_owned())
}

/// For each call of `f`: its text and that of each argument, with `-` for what cannot be located.
fn located(definitions: &str, body: &str) -> Vec<String> {
    let source = format!("{definitions}\nint f(), x, y;\nvoid test(void) {{\n{body}\n}}\n");
    let (_folder, mut input) = project(&[("main.c", source)]);
    input.needs_main = false;
    let [with_gcc, with_clang] = ["gcc", "clang"].map(|compiler| {
        input.units[0].compiler = Some(compiler.into());
        let loaded = loaded(&input);
        let describe = |(span, call): &(Span, &ir::Call)| {
            let spans = [*span].into_iter().chain(call.arguments.iter().map(|&argument| loaded.program[argument].span));
            spans.map(|span| text_of(loaded.locate(span))).collect::<Vec<_>>().join(" | ")
        };
        calls_of(&loaded, "f").iter().map(describe).collect::<Vec<_>>()
    });
    assert_eq!(with_gcc, with_clang);
    with_gcc
}

#[test]
fn spans_hold_whole_macro_uses() {
    let definitions = "#include <mpi.h>\n#define N 4 + 1\n#define ID(a) a\n#define EMPTY\n#define CAT(a, b) a##b";
    let body =
        "f(N, (long)x /* why */ + N, MPI_COMM_WORLD); EMPTY f(ID(x) + 1, __LINE__, CAT(1, 2)) EMPTY;\nf(2 * N, f(y));";
    let expected = [
        "f(N, (long)x /* why */ + N, MPI_COMM_WORLD) | N | (long)x /* why */ + N | MPI_COMM_WORLD",
        "f(ID(x) + 1, __LINE__, CAT(1, 2)) | ID(x) + 1 | __LINE__ | CAT(1, 2)",
        "f(2 * N, f(y)) | 2 * N | f(y)",
        "f(y) | y",
    ];
    assert_eq!(located(definitions, body), expected);
}

#[test]
fn parts_of_macro_bodies_and_repeated_arguments_are_not_located() {
    let definitions = "#define BODY(a) do { f(a, 1); } while (0)\n#define WHOLE(a) f(a, 2)\n#define TWICE(a) ((a) + (a))
        #define PAIR x, y\n#define JOIN(a, b) a b\n#define LOG(...) f(0, ##__VA_ARGS__)\n#define OPT(a, ...) f(a __VA_OPT__(,) __VA_ARGS__)";
    let body = "BODY(x); WHOLE(y); TWICE(f(3)); f(PAIR); f(JOIN(-, x)); LOG(); LOG(x, y); OPT(1); OPT(1, x);";
    let expected = [
        "- | x | -",
        "WHOLE(y) | y | -",
        "- | -",
        "- | -",
        "f(PAIR) | - | -",
        "f(JOIN(-, x)) | JOIN(-, x)",
        "LOG() | -",
        "LOG(x, y) | - | x | y",
        "OPT(1) | 1",
        "OPT(1, x) | 1 | x",
    ];
    assert_eq!(located(definitions, body), expected);
}

#[test]
fn a_call_in_a_macro_argument_is_reported_with_the_invocation() {
    let source = "#define CHECK(call) do { if ((call) != 0) g(#call); } while (0)\nint f(), g();
        void test(void) {\n  CHECK(f(1,\n 2)); f(3);\n}";
    let loaded = loaded(&Input::of_source(source));
    let [inside, after] = [0, 1].map(|index| loaded.locate(calls_of(&loaded, "f")[index].0).unwrap());
    assert_eq!((inside.text(), &source[inside.invocation.clone().unwrap()]), (&b"f(1,\n 2)"[..], "CHECK(f(1,\n 2))"));
    assert_eq!((after.text(), &after.invocation), (&b"f(3)"[..], &None));
    let in_body = calls_of(&loaded, "g")[0].0;
    assert_eq!(text_of(loaded.locate_enclosing(in_body)), "CHECK(f(1,\n 2))");
    let position = loaded.position(calls_of(&loaded, "f")[1].0);
    assert_eq!((position.line, position.column), (5, Some(7)));
}

#[test]
fn awkward_text_is_located_at_its_real_bytes() {
    let definitions = "\u{feff}#define f f\n#define GONE\n#define ALIAS APPLY\n#define APPLY(a) f(a)\n#define OMP _Pragma(\"omp single\")";
    let body = "#if 0\nf(0); don't\n#elif 1\nf(1);\n#else\nf(1);\n#endif\n/* f(9); */ f\\\n(\\\r\n2); // f(9) \\\n f(9);\r\n\
        GONE\n#undef GONE\nint GONE = f(\"é)\");\n#line 900 \"generated.y\"\n#ifdef f\n\x0cALIAS\n(GONE);\n#endif\nOMP f(3,\n#ifdef NO\n4\n#else\n5\n#endif\n);";
    let expected = [
        "f(1) | 1",
        "f\\\n(\\\r\n2) | 2",
        "f(\"é)\") | \"é)\"",
        "ALIAS\n(GONE) | GONE",
        "f(3,\n#ifdef NO\n4\n#else\n5\n#endif\n) | 3 | 5",
    ];
    assert_eq!(located(definitions, body), expected);
}

#[test]
fn what_cannot_be_followed_costs_only_its_line() {
    let body = "x = __has_builtin(__builtin_trap); f(1);\nf(2);";
    assert_eq!(located("", body), ["- | -", "f(2) | 2"]);
}

#[test]
fn conditional_arms_and_inactive_text_are_known() {
    let source = "int f();\nvoid test(void) {\nf(1);\n#ifdef DEBUG\nf(hidden);\n#else\nf(2); f(3);\n#endif\n#if 0\n#endif\nf(4);\n}";
    let loaded = loaded(&Input::of_source(source));
    let calls = calls_of(&loaded, "f");
    let [first, second, third, last] = [0, 1, 2, 3].map(|index| loaded.locate(calls[index].0).unwrap());
    let (file, whole) = (&first.file, first.bytes.start..last.bytes.end);
    let kinds: Vec<_> = file.directives(whole.clone()).iter().map(|directive| directive.kind).collect();
    assert_eq!(
        kinds,
        [DirectiveKind::If, DirectiveKind::Else, DirectiveKind::EndIf, DirectiveKind::If, DirectiveKind::EndIf]
    );
    let same = |one: &Location, other: &Location| file.in_same_arm(one.bytes.start, other.bytes.end);
    assert_eq!([same(&first, &last), same(&second, &third), same(&first, &second)], [true, true, false]);
    let inactive: Vec<&str> = loaded.inactive_text(file, whole).into_iter().map(|arm| source[arm].trim()).collect();
    assert_eq!(inactive, ["f(hidden);"]);
    assert!(loaded.inactive_text(file, second.bytes.start..last.bytes.end).is_empty());
    assert!(!loaded.is_fresh("hidden", calls[0].0));
}

#[test]
fn a_header_is_located_once_for_each_inclusion() {
    let (_folder, input) = project(&[
        ("step.h", "#if PASS == 1\nf(one);\n#else\nf(two);\n#endif\n"),
        (
            "main.c",
            "int f(), one, two;\nint main(void) {\n#define PASS 1\n#include \"step.h\"\n#undef PASS\n#include \"step.h\"\n}",
        ),
    ]);
    let loaded = loaded(&input);
    let texts: Vec<String> = calls_of(&loaded, "f").iter().map(|(span, _)| text_of(loaded.locate(*span))).collect();
    assert_eq!(texts, ["f(one)", "f(two)"]);
    assert_eq!(
        loaded.files_of(0).iter().map(|path| path.file_name().unwrap()).collect::<Vec<_>>(),
        ["main.c", "step.h"]
    );
}
