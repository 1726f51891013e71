//! The floating-point mode, from flags, compilers, pragmas and attributes.

use super::*;
use crate::ir::Floating::{self, *};

fn mode(command: &str, source: &str) -> Floating {
    let mut input = Input::of_source(&format!("{source}\nint main(void) {{ return 0; }}"));
    let mut words = shlex::split(command).unwrap();
    (input.units[0].compiler, input.units[0].flags) = (Some(words.remove(0)), words);
    loaded(&input).program.sources.units[0].floating
}

#[test]
fn flags_and_compilers_relax() {
    for (command, expected) in [
        ("gcc -O3 -ffp-contract=off", Exact),
        ("gcc -ffast-math -fno-fast-math -ffp-contract=off", Exact),
        ("gcc -Ofast", Relaxed),
        ("gcc -freciprocal-math", Relaxed),
        ("clang -funsafe-math-optimizations", Relaxed),
        ("clang -O2", Contracted),
        ("clang -O2 -ffp-contract=off", Exact),
        ("/absent/mpiicx -O2", Relaxed),
    ] {
        assert_eq!(mode(command, ""), expected, "{command}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_target_decides_whether_operations_fuse() {
    for (command, source, expected) in [
        ("gcc -O3 -mavx2", "#include <immintrin.h>", Exact),
        ("gcc -O2 -march=haswell", "", Contracted),
        ("gcc -O2 -march=haswell -std=c11", "", Exact),
        ("gcc -O2 -mfma -std=c11 -ffp-contract=fast", "", Contracted),
        ("gcc -mfpmath=387", "", Relaxed),
        ("gcc", "#pragma GCC target(\"avx2,fma\")", Contracted),
        ("gcc", "__attribute__((noinline, target_clones(\"default\", \"arch=haswell\"))) void f(void) {}", Contracted),
        ("gcc", "#pragma GCC optimize(\"O3\", \"unroll-loops\")", Exact),
        ("gcc", "#pragma GCC optimize \"Ofast\"", Relaxed),
        ("gcc", "__attribute__((__optimize__(\"O2,fast-math\"))) void f(void) {}", Relaxed),
        ("gcc", "void optimize(char *); void f(void) { optimize(\"fast-math\"); }", Exact),
        ("clang", "#pragma clang fp reassociate(on)", Relaxed),
    ] {
        assert_eq!(mode(command, source), expected, "{command} {source}");
    }
}
