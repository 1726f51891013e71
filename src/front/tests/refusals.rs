use super::super::limits::{BRACKET_DEPTH, TREE_DEPTH};
use super::*;
use crate::diagnostic::Severity;

const MAIN: &str = "int main(void) { return 0; }\n";

/// The error as `LINE:COLUMN: message (notes)`, with the file's folder left out.
fn refusal(text: impl AsRef<[u8]>) -> String {
    let (folder, input) = project(&[("main.c", text)]);
    let Diagnostic { position, message, notes, .. } = load(&input).err().expect("the file was accepted");
    let place = position.map(|position| format!("{}:{}: ", position.line, position.column.unwrap_or(0)));
    format!("{}{message} ({})", place.unwrap_or_default(), notes.join("; "))
        .replace(&format!("{}/", folder.path().display()), "")
}

fn assert_refused(text: impl AsRef<[u8]>, start: &str, rest: &str) {
    let refusal = refusal(text);
    assert!(refusal.starts_with(start) && refusal.contains(rest) && refusal.len() < 1_000, "{refusal}");
}

#[test]
fn errors_are_the_compilers_with_line_and_column() {
    assert_refused("int main(void) {\n\tint é = f(;\n}", "2:13: ", "expected expression");
    assert_refused("int main(void) {\n  return absent;\n}", "2:10: ", "absent");
    assert_refused("unknown_t x;\nint main(void) { return 0; }", "1:1: ", "unknown_t");
    assert_refused("#include <mpi.h>\nint main(void) { MPI_Init(0); }", "2:", "too few arguments");
    assert_refused("int main(void) { break; }", "1:18: ", "break");
    assert_refused(format!("{MAIN}{MAIN}"), "2:5: ", "redefinition");
    assert_refused("int main(void) {\n", "1:", "expected");
    assert_refused("\n#include \"absent.h\"\n", "2:10: cannot find the header absent.h", "-I");
    assert_refused("#error configure me first\n", "1:2: ", "configure me first");
}

#[test]
fn what_is_not_c_is_named() {
    let utf16 = |mark: &[u8]| [mark.to_vec(), MAIN.bytes().flat_map(|byte| [byte, 0]).collect()].concat();
    assert_refused(utf16(b"\xff\xfe"), "main.c is saved as UTF-16", "UTF-8");
    assert_refused(utf16(b""), "main.c is saved as UTF-16", "UTF-8");
    assert_refused((0..=255).collect::<Vec<u8>>(), "main.c is not C source", "binary");
    assert_refused("#include <iostream>\nint main() { std::cout << 1; }", "1:10: ", "looks like C++");
    assert_refused("program ring\n  use mpi\n  implicit none\nend program\n", "1:", "looks like Fortran");
    assert_refused("", "main.c does not define `main`", "-p");
}

#[test]
fn files_as_editors_save_them_are_read() {
    let source = "#include <stdio.h>\n/* r\u{e9}seau */\nint main(void) {\n  return puts(\"\u{e9}\");\n}";
    let latin1: Vec<u8> = source.chars().map(|letter| letter as u8).collect();
    let saved = [
        latin1,
        format!("\u{feff}{source}").into(),
        source.replace('\n', "\r\n").into(),
        source.replace('\n', "\r").into(),
    ];
    for text in saved {
        let (_folder, input) = project(&[("r\u{e9}seau \"3\".c", &text)]);
        let loaded = loaded(&input);
        let position = loaded.position(calls_of(&loaded, "puts")[0].0);
        assert_eq!((&*position.file, position.line, position.column), (&*input.units[0].path(), 4, Some(10)));
    }
}

#[test]
fn nesting_is_refused_past_its_limits_and_understood_up_to_them() {
    let parentheses = |depth: usize| format!("{MAIN}int x = {}1{};", "(".repeat(depth), ")".repeat(depth));
    assert_refused(parentheses(BRACKET_DEPTH + 1), "2:1009: ", "nested more than 1000 deep");
    let by_macro =
        format!("#define DEEP {}\n#define OUT {}\nint x = DEEP DEEP 1 OUT OUT;", "(".repeat(600), ")".repeat(600));
    assert_refused(by_macro, "3:", "nested more than 1000 deep");
    let chains =
        ["x + ", "x = ", "x ? 1 : ", "- ", "(long)", "sizeof ", "if (x) ; else ", "while (x) ", "x, ", "main() && "];
    let chain = |link: &str, length: u32| format!("int x; int main(void) {{ {} x; }}", link.repeat(length as usize));
    for link in chains {
        let unit =
            |length| Arc::new(Unit::of_text(Path::new("main.c"), chain(link, length).as_bytes(), false).unwrap());
        let outcome = |length| {
            on_large_stack(|| super::link(&Input::of_source(""), vec![unit(length)]).map(|loaded| loaded.warnings))
        };
        assert_eq!(outcome(TREE_DEPTH - 10), Ok(vec![]), "{link}");
        assert!(outcome(TREE_DEPTH + 10).is_err_and(|error| error.message.contains("nested more than")), "{link}");
    }
    assert_eq!(load_source(&parentheses(BRACKET_DEPTH)).unwrap().warnings, []);
    assert_refused(format!("{MAIN}char a[] = {{[0 ... 2000000000] = 1}};"), "2:", "covers more than");
}

#[test]
fn another_target_is_refused() {
    let mut input = Input::of_source(MAIN);
    input.units[0].flags = vec!["-U__SIZEOF_POINTER__".into(), "-D__SIZEOF_POINTER__=4".into()];
    assert!(load(&input).err().unwrap().message.contains("a target that mpiweave does not model"));
}

#[test]
fn what_only_we_cannot_read_is_a_warning_and_stays_unknown() {
    let source = "_Complex int odd;\nint size = sizeof odd;\nint get(void) { return size; }\nint other(_Complex int z) { return 1; }";
    let loaded = loaded(&Input::of_source(source));
    let lines: Vec<u32> = loaded.warnings.iter().map(|warning| warning.position.as_ref().unwrap().line).collect();
    assert_eq!(lines, [1, 2, 4]);
    let text = loaded.program.to_string();
    assert!(text.contains("extern @size") && text.contains("define get()") && text.contains("opaque other"), "{text}");
}

#[test]
fn a_function_that_is_not_understood_is_only_noted_if_nothing_reaches_it() {
    let severity = |rest: &str| {
        let source = format!("int odd(void) {{ int inner(void) {{ return 1; }} return inner(); }}\n{rest}");
        loaded(&Input::of_source(&source)).warnings[0].severity
    };
    assert_eq!(severity(&format!("int unused(void) {{ return odd(); }} {MAIN}")), Severity::Note);
    assert_eq!(severity(&format!("int (*table[])(void) = {{odd}}; {MAIN}")), Severity::Warning);
    assert_eq!(severity("int used(void) { return odd(); } int main(void) { while (used()); }"), Severity::Warning);
}
