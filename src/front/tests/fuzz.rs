//! Seeded mutations of valid C. Whatever they make, nothing may panic, and what is lowered must pass the verifier.

use super::super::lex::Scanner;
use super::*;

const STRAYS: [&str; 24] = [
    "{",
    "}",
    "(",
    ")",
    "[",
    "]",
    ";",
    "\"",
    "'",
    "\\",
    "/*",
    "#",
    "\n# 1 \"a\" 2\n",
    "\n#if 0\n",
    "\n#endif\n",
    "\\\n",
    "0x",
    "1e",
    "99999999999999999999",
    "-1",
    "0x7fffffffffffffff",
    "\\u12",
    "é",
    "void",
];

fn words(text: &str) -> Vec<&str> {
    let words = Scanner::new(text.as_bytes()).map(|lexeme| (lexeme.starts_line, &text[lexeme.start..lexeme.end]));
    words.flat_map(|(starts_line, word)| starts_line.then_some("\n").into_iter().chain([word])).collect()
}

/// Replacing a word by another of the same file keeps much of the text valid, so that lowering is reached.
fn mutate<'a>(random: &mut Random, words: &mut Vec<&'a str>, others: &[&'a str]) {
    let at = random.below(words.len());
    let run = at..(at + 1 + random.below(6)).min(words.len());
    let is_word = |word: &str| word.starts_with(|letter: char| letter.is_alphanumeric() || letter == '_');
    match random.below(10) {
        0 if run.len() < words.len() => _ = words.drain(run),
        1 => words.insert(at, random.pick(&STRAYS)),
        2 => words.insert(at, random.pick(others)),
        3 => {
            let (copied, to) = (words[run].to_vec(), random.below(words.len()));
            words.splice(to..to, copied);
        }
        choice => {
            let pool = if choice < 7 { &words[..] } else { others };
            let alike = (0..20).map(|_| random.pick(pool)).find(|other| is_word(other) == is_word(words[at]));
            words[at] = alike.unwrap_or(words[at]);
        }
    }
}

/// Gives whether all of the text was understood.
fn exercise(text: &str) -> bool {
    let unit = Unit::of_text(Path::new("fuzz.c"), text.as_bytes(), false).unwrap();
    let Ok(loaded) = link(&Input::of_source(""), vec![Arc::new(unit)]) else { return false };
    let program = &loaded.program;
    assert_eq!(ir::verify(program), Vec::<String>::new());
    let functions: Vec<_> = program.definitions().map(|(function, _)| function).collect();
    assert!(ir::dot(program, &functions).ends_with("}\n") && program.to_string().lines().count() >= functions.len());
    for (expr, ir::Expr { span, .. }) in program.exprs.iter().step_by(7) {
        assert!(!program.describe(expr).is_empty());
        assert!(loaded.locate(*span).is_none_or(|location| !location.text().is_empty()));
    }
    loaded.warnings.is_empty()
}

#[test]
fn mutated_programs_never_panic_or_break_the_ir() {
    let texts: Vec<String> = grammar_files().iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let corpus: Vec<Vec<&str>> = texts.iter().map(|text| words(text)).collect();
    let all = corpus.concat();
    let (mut understood, mut failures) = (0, Vec::new());
    for mut random in Random::seeds(400) {
        let mut words = corpus[random.below(corpus.len())].clone();
        (0..=random.below(3)).for_each(|_| mutate(&mut random, &mut words, &all));
        let text = words.join(" ");
        match std::panic::catch_unwind(|| exercise(&text)) {
            Ok(is_understood) => understood += usize::from(is_understood),
            Err(_) => failures.push(text),
        }
    }
    assert!(failures.is_empty(), "{} programs fail:\n{}", failures.len(), failures.join("\n----\n"));
    assert!(understood > 0, "no mutation left a valid program");
}
