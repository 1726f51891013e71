use super::*;
use crate::front::lex::Standard;

#[test]
fn names_mean_what_is_in_scope_before_a_statement() {
    let source = "#include <stdio.h>\nenum { N = 8 }; int global, shadowed, renamed; void here();
        void test(int parameter) {
            int early; here();
            for (int i = 0; i < N; i++) { double shadowed; here(); }
            int late;
            #define renamed other
            here();
        }
        int later;";
    let loaded = loaded(&Input::of_source(source));
    let spans: Vec<Span> = calls_of(&loaded, "here").iter().map(|(span, _)| *span).collect();
    let visible = |span: Span| {
        let names =
            loaded.visible_variables(span).into_iter().map(|variable| loaded.program[variable].name.clone().unwrap());
        names.collect::<Vec<_>>().join(" ")
    };
    let expected = [
        "early parameter renamed shadowed global",
        "shadowed i early parameter renamed global",
        "late early parameter shadowed global",
    ];
    assert_eq!(spans.iter().copied().map(visible).collect::<Vec<_>>(), expected);
    let meanings = ["N", "fopen", "later", "i"].map(|name| loaded.meaning(name, spans[0]));
    assert_eq!(meanings, [Some(NameMeaning::Enumerator(8)), Some(NameMeaning::Other), None, None]);
    assert_eq!(
        ["request", "late", "EOF", "fopen"].map(|name| loaded.is_fresh(name, spans[0])),
        [true, false, false, false]
    );
    assert_eq!(["EOF", "__LINE__", "global"].map(|name| loaded.is_macro(name, spans[0])), [true, true, false]);
}

#[test]
fn a_record_is_complete_where_its_definition_has_been_seen() {
    let (_folder, input) = project(&[
        ("grid.h", "struct grid { int north; };"),
        ("a.c", "#include \"grid.h\"\nint main(void) { here(); }"),
        ("b.c", "struct grid; void opaque(void) { here(); }\n#include \"grid.h\"\nvoid open(void) { here(); }"),
        ("c.c", "struct grid { int other; }; void unrelated(void) { here(); }"),
    ]);
    let loaded = loaded(&input);
    let (grid, _) = loaded.program.types.records.iter().next().unwrap();
    let complete: Vec<bool> =
        calls_of(&loaded, "here").iter().map(|(span, _)| loaded.is_complete(grid, *span)).collect();
    assert_eq!(complete, [true, false, true, false]);
}

#[test]
fn the_standard_follows_the_flags() {
    for (flag, standard) in [("-ansi", Standard::C89), ("-std=gnu99", Standard::C99), ("-std=c2x", Standard::C23)] {
        let mut input = Input::of_source("");
        input.units[0].flags = vec![flag.into()];
        assert_eq!(loaded(&input).standard(Span::default()), standard);
    }
}
