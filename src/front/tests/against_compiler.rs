//! Random types and constant expressions, whose layouts and values must be those of a compiled program.

use std::fmt::Write;
use std::process::Command;

use super::*;

const INTEGERS: [(&str, usize); 9] = [
    ("_Bool", 1),
    ("char", 8),
    ("unsigned char", 8),
    ("short", 16),
    ("unsigned short", 16),
    ("int", 32),
    ("unsigned", 32),
    ("long", 64),
    ("unsigned long long", 64),
];

/// Loads a program, and also compiles and runs it. Gives the lines that it prints.
fn load_and_run(source: &str) -> (ir::Program, Vec<String>) {
    let (folder, input) = project(&[("main.c", source)]);
    let built = Command::new("cc").args(["-w", "main.c"]).current_dir(&folder).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let printed = Command::new(folder.path().join("a.out")).output().unwrap().stdout;
    let loaded = loaded(&input);
    assert_eq!(loaded.warnings, []);
    (loaded.program, String::from_utf8(printed).unwrap().lines().map(str::to_owned).collect())
}

fn random_member(random: &mut Random, name: &str, earlier_records: usize) -> String {
    let (integer, bits) = random.pick(&INTEGERS);
    let others = ["float", "double", "long double", "void *", "__int128", "float _Complex", "loose", "_Atomic short"];
    let attribute = match random.below(12) {
        0 => " __attribute__((packed))".to_owned(),
        1 => format!(" __attribute__((aligned({})))", 1 << random.below(6)),
        _ => String::new(),
    };
    match random.below(9) {
        0..=2 => format!("{integer} {name} : {}{attribute};", 1 + random.below(bits)),
        3 => format!("{integer} : {}; char {name};", random.pick(&[0, 1, bits / 2])),
        4 if earlier_records > 0 => format!("record{} {name}{attribute};", random.below(earlier_records)),
        5 => format!("{integer} {name}[{}]{attribute};", 1 + random.below(3)),
        6 => format!("{} {name}{attribute};", random.pick(&others)),
        _ => format!("{integer} {name}{attribute};"),
    }
}

/// Prints the first bit that is set in an object.
const LAYOUT_PRELUDE: &str = "#include <stdio.h>\n#include <string.h>
    typedef long loose __attribute__((aligned(2)));
    void first(void *object) { int bit = 0; while (!(((char *)object)[bit / 8] >> bit % 8 & 1)) bit++; printf(\" %d\", bit); }\n";

#[test]
fn records_are_laid_out_as_the_compiler_does() {
    for mut random in Random::seeds(2) {
        let (mut definitions, mut body) = (Vec::new(), String::new());
        for index in 0..100 {
            let mut members: Vec<String> = (0..=random.below(6))
                .map(|member| random_member(&mut random, &format!("m{member}"), index.min(20)))
                .collect();
            let (kind, pack) = (
                random.pick(&["struct", "struct", "struct", "union"]),
                random.pick(&["", "", "", "", "1", "2", "4", "8"]),
            );
            let attribute = random.pick(&["", "", "", "", "__attribute__((packed))", "__attribute__((aligned(16)))"]);
            let is_microsoft =
                cfg!(target_arch = "x86_64") && (kind, pack, attribute) == ("struct", "", "") && index % 3 > 0;
            let attribute = if is_microsoft { "__attribute__((ms_struct))" } else { attribute };
            for member in members.iter_mut().filter(|_| is_microsoft) {
                *member =
                    member.split(" __attribute__").next().unwrap().trim_end_matches(';').replace("loose", "long") + ";";
            }
            definitions.push(format!(
                "#pragma pack({pack})\ntypedef {kind} {{ {} }} {attribute} record{index};\n",
                members.join(" ")
            ));
            write!(body, "{{ record{index} r; printf(\"%zu %zu\", sizeof r, _Alignof(record{index}));").unwrap();
            for (number, member) in members.iter().enumerate() {
                let is_bit_field = member.contains(&format!("m{number} :"));
                let set = if is_bit_field { format!("r.m{number} = 1") } else { format!("*(char *)&r.m{number} = 1") };
                write!(body, "memset(&r, 0, sizeof r); {set}; first(&r);").unwrap();
            }
            body.push_str("puts(\"\"); }\n");
        }
        let (program, printed) =
            load_and_run(&format!("{LAYOUT_PRELUDE}{}int main(void) {{ {body} }}", definitions.concat()));
        let records = program
            .types
            .records
            .values()
            .filter(|record| record.typedef.as_ref().is_some_and(|name| name.starts_with("record")));
        let ours = records.map(|record| {
            let bits = record
                .fields
                .iter()
                .map(|field| format!(" {}", 8 * field.offset + field.bits.map_or(0, |bits| bits.shift.into())));
            format!("{} {}{}", record.bytes.unwrap(), record.align, bits.collect::<String>())
        });
        let paired = |layouts: Vec<String>| definitions.iter().zip(layouts).collect::<Vec<_>>();
        let (ours, theirs) = (paired(ours.collect()), paired(printed));
        assert_eq!((ours.len(), theirs.len()), (100, 100));
        ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    }
}

/// An integer expression whose only undefined behaviour is signed overflow, which constants wrap around.
fn random_integer(random: &mut Random, depth: usize) -> String {
    let literals = "0 1 2 7 255 0x7fffffff 0x80000000 2147483648 4294967295u 0xffffffffffffffff 017 1L 3UL 5LL \
        9223372036854775807 'a' '\\xff' '\\0' L'\\xff' u'z' sizeof(long) 0b101";
    if depth == 0 {
        return random.pick(&literals.split(' ').collect::<Vec<_>>()).to_owned();
    }
    let [first, second] = [(); 2].map(|()| {
        let depth = random.below(depth);
        random_integer(random, depth)
    });
    let operators = ["+", "-", "*", "&", "|", "^", "<", "<=", ">", ">=", "==", "!=", "&&", "||"];
    match random.below(9) {
        0 => format!("({} {first})", random.pick(&["-", "~", "!", "+"])),
        1 => format!("(({}){first})", random.pick(&INTEGERS).0),
        2 => format!("({first} {} ({second} & 31))", random.pick(&["<<", ">>"])),
        3 => format!("({first} {} ({second} % 99 + 201))", random.pick(&["/", "%"])),
        4 => format!("({} ? {first} : {second})", random_integer(random, depth - 1)),
        5 => {
            let (factor, cast) =
                (random.pick(&["0.1f", "0.1", "1e-3", "0x1.8p1", "2.5f"]), random.pick(&["(float)", "(double)", ""]));
            format!("((long)({cast}({first} % 100000000) {} {factor} * 1000))", random.pick(&["+", "-", "*", "/"]))
        }
        _ => format!(
            "({first} {} {second} {} {})",
            random.pick(&operators),
            random.pick(&operators),
            random_integer(random, 0)
        ),
    }
}

#[test]
fn constants_fold_as_the_compiler_folds_them() {
    let kind = "#define KIND(x) _Generic(x, _Bool: 0, char: 1, unsigned char: 2, short: 3, unsigned short: 4, int: 5, \
        unsigned: 6, long: 7, unsigned long: 8, long long: 9, unsigned long long: 10)\n";
    for mut random in Random::seeds(2) {
        let exprs: Vec<String> = (0..400).map(|_| random_integer(&mut random, 4)).collect();
        let values: String = exprs.iter().map(|expr| format!("{expr}, KIND({expr}),\n")).collect();
        let (program, printed) = load_and_run(&format!(
            "#include <stdio.h>\n{kind}long values[] = {{{values}}};
            int main(void) {{ for (int i = 0; i < 800; i++) printf(\"%ld\\n\", values[i]); }}"
        ));
        let Some(ir::Storage::Static { initializer }) = program.variables.values().next().map(|values| &values.storage)
        else {
            panic!("`values` is not defined");
        };
        assert_eq!((initializer.len(), printed.len()), (800, 800));
        let printer = ir::Printer::new(&program);
        for (index, (&assignment, theirs)) in initializer.iter().zip(printed).enumerate() {
            assert_eq!(printer.expr(program[assignment].inputs()[0]), theirs + ":i64", "{}", exprs[index / 2]);
        }
    }
}
