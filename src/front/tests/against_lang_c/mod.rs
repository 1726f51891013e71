//! Our parser against lang-c, which shares no code with it. Each writes its tree of the same preprocessed text in one
//! notation, with every operand in parentheses and every type spelled from the name outwards, and the two must agree.

mod ambiguous;
mod ours;
mod theirs;

#[allow(dead_code, reason = "the tests of the built command use the rest")]
#[path = "../../../../tests/cli/random"]
mod random {
    pub mod generate;
}

use std::process::Command;

use super::*;

fn listed(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn optional<T>(item: Option<T>, write: impl FnOnce(T) -> String) -> String {
    item.map(write).unwrap_or_default()
}

/// How many external declarations were compared, or why lang-c does not read the unit.
fn compare(unit: &Unit, with_system_headers: bool) -> std::result::Result<usize, String> {
    let text = String::from_utf8_lossy(&unit.tokens.text).into_owned();
    let parsed = lang_c::driver::parse_preprocessed(&lang_c::driver::Config::with_gcc(), text);
    let parsed =
        parsed.map_err(|error| format!("{error}: {}", error.source.lines().nth(error.line - 1).unwrap_or_default()))?;
    let entries: Vec<_> = unit.outline.entries.iter().filter(|it| unit.tokens.spelling(it.first) != b";").collect();
    let path = unit.path().display();
    assert_eq!(entries.len(), parsed.unit.0.len(), "the external declarations of {path}");
    let pairs = entries.into_iter().zip(&parsed.unit.0).filter(|(entry, _)| with_system_headers || !entry.system);
    let compared = pairs.inspect(|(entry, external)| {
        let (ours, theirs) = (ours::external(unit, entry.first), theirs::external(&parsed.source, &external.node));
        let difference = ours.lines().zip(theirs.lines()).find(|(ours, theirs)| ours != theirs);
        assert!(
            ours == theirs,
            "{path}:{}: ours and lang-c's are {difference:#?}",
            unit.tokens.line(entry.first).number
        );
    });
    Ok(compared.count())
}

/// These hide the spellings that lang-c lacks, where the notation would leave them out anyway.
const PLAINER: [&str; 3] = ["-D_Alignas(x)=", "-D__attribute__(x)=", "-D__thread=_Thread_local"];

/// lang-c cannot read gcc's `omp.h`, of which a parser needs only the names of the types.
fn preprocessed(file: &Path, flags: &[&str]) -> Option<Arc<Unit>> {
    let (headers, _) = project(&[("omp.h", "typedef int omp_lock_t, omp_nest_lock_t, omp_sched_t;")]);
    let folders = [headers.path(), &repository("fixtures/random")].map(|folder| format!("-I{}", folder.display()));
    let flags = flags.iter().chain(&["-std=gnu11"]).map(|&flag| flag.into()).chain(folders).collect();
    let command = CompileCommand { directory: "".into(), file: file.into(), compiler: Some("gcc".into()), flags };
    preprocess::preprocess_all(&Input::new(vec![command], Vendor::OpenMpi)).0.pop()
}

fn is_c11(file: &Path) -> bool {
    let mut compiler = Command::new("mpicc.openmpi");
    compiler.args(["-std=gnu11", "-pedantic-errors", "-fsyntax-only"]).arg(file).output().unwrap().status.success()
}

fn repository(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[test]
fn the_grammar_tests_and_the_fixtures_parse_alike() {
    let fixtures = glob::glob(&repository("fixtures/**/*.c").to_string_lossy()).unwrap().map(|file| file.unwrap());
    let (mut compared, mut missed) = (0, Vec::new());
    for file in grammar_files().into_iter().chain(fixtures) {
        let attempt = |flags| compare(&*preprocessed(&file, flags).ok_or("it needs other flags")?, false);
        match attempt(&[]).or_else(|_| attempt(&PLAINER)) {
            Ok(declarations) => compared += usize::from(declarations > 0),
            // lang-c ends the operand of `sizeof` before the braces of a compound literal.
            Err(why) if why.contains("sizeof (int[]){") => {}
            Err(why) => missed.extend(is_c11(&file).then_some(why)),
        }
    }
    assert!(missed.is_empty(), "these are C11, and were not compared: {missed:#?}");
    assert!(compared > 100, "only {compared} files were compared");
}

#[test]
fn the_standard_headers_parse_alike() {
    let headers = "assert complex ctype inttypes locale math setjmp signal stdarg stdatomic stdio stdlib string threads \
        time wchar unistd sys/stat mpi";
    let text: String = headers.split(' ').map(|header| format!("#include <{header}.h>\n")).collect();
    let (folder, _) = project(&[("main.c", text)]);
    let unit = preprocessed(&folder.path().join("main.c"), &[]).unwrap();
    assert!(compare(&unit, true).unwrap() > 1_000);
}

#[test]
fn random_mpi_programs_parse_alike() {
    let scene = |seed| {
        format!("void scene{seed}(void) {{\nOPENING;\n{}}}\n", random::generate::text(&random::generate::scene(seed)))
    };
    let headers = ["stage", "files", "threads", "knob"].map(|name| format!("#include \"{name}.h\"\n")).concat();
    let scenes: Vec<String> = crate::tests::mutation::seeds(48).map(scene).collect();
    let (folder, _) = project(&[("main.c", headers + &scenes.concat())]);
    let unit = preprocessed(&folder.path().join("main.c"), &[]).unwrap();
    assert!(compare(&unit, false).unwrap() > scenes.len());
}

#[test]
fn random_casts_declarators_and_hidden_typedefs_parse_alike() {
    for mut random in Random::seeds(300) {
        let text = ambiguous::program(&mut random);
        let unit = Unit::of_text(Path::new(&text), text.as_bytes(), false).unwrap();
        assert_eq!(compare(&unit, true), Ok(2), "{text}");
    }
}
