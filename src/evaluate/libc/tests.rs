//! Each model against the real library, on a host whose memory is the test's own.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::host::Host;
use super::*;
use crate::evaluate::execution::Datum::{self, Float, Int, Pointer};
use crate::evaluate::execution::{Address, FileFacts, Halt};

#[derive(Default)]
struct NativeHost {
    arguments: Vec<Datum>,
    result: Option<Datum>,
    objects: Vec<Vec<u8>>,
    states: HashMap<&'static str, Address>,
    held_writes: Vec<(Address, Vec<u8>)>,
    input: Option<Arc<[u8]>>,
    changed_files: Vec<Option<Vec<u8>>>,
    changes_folders: bool,
}

fn bytes_at<'a>(address: Address, length: usize) -> &'a mut [u8] {
    // SAFETY: every address in these tests lies in an object that the host keeps alive.
    unsafe { std::slice::from_raw_parts_mut(address.0 as *mut u8, length) }
}

impl Host for NativeHost {
    fn argument_count(&self) -> usize {
        self.arguments.len()
    }
    fn argument(&mut self, index: usize) -> Modelled<Datum> {
        Ok(self.arguments[index])
    }
    fn listed_argument(&mut self, list: Address, index: usize) -> Modelled<Datum> {
        self.read(list.offset(8 * index as i64), 8).map(|word| Int(word as i64))
    }
    fn read(&mut self, address: Address, bytes: u8) -> Modelled<u64> {
        Ok(bytes_at(address, bytes.into()).iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }
    fn read_pointer(&mut self, address: Address) -> Modelled<Address> {
        self.read(address, 8).map(Address)
    }
    fn differs(&mut self, address: Address, byte: u8) -> bool {
        bytes_at(address, 1)[0] != byte
    }
    fn is_name_other_than(&mut self, _address: Address, _word: &[u8]) -> bool {
        false
    }
    fn write_bytes(&mut self, address: Address, bytes: &[u8]) {
        self.held_writes.push((address, bytes.to_vec()));
    }
    fn write_pointer(&mut self, address: Address, pointer: Address) {
        self.write_bytes(address, &pointer.0.to_le_bytes());
    }
    fn write_unknown(&mut self, address: Address, bytes: u64, _why: &Halt) {
        self.write_bytes(address, &vec![0xff; bytes as usize]);
    }
    fn set_result(&mut self, result: Datum) {
        self.result = Some(result);
    }
    fn allocate(&mut self, content: &[u8]) -> Address {
        self.objects.push(content.to_vec());
        Address(self.objects.last_mut().unwrap().as_mut_ptr() as u64)
    }
    fn state(&mut self, name: &'static str, initial: &dyn Fn() -> Vec<u8>) -> Address {
        let address = self.states.get(name).copied().unwrap_or_else(|| self.allocate(&initial()));
        *self.states.entry(name).or_insert(address)
    }
    fn environment(&self, name: &[u8]) -> Option<Vec<u8>> {
        (name == b"GIVEN").then(|| b"yes".to_vec())
    }
    fn file(&mut self, path: &[u8]) -> Modelled<Option<Arc<[u8]>>> {
        Ok(self.input.clone().filter(|_| path == b"input.txt"))
    }
    fn file_facts(&mut self, path: &[u8]) -> Modelled<Option<FileFacts>> {
        Ok(self.file(path)?.map(|it| FileFacts { mode: libc::S_IFREG, bytes: Some(it.len() as u64) }))
    }
    fn standard_input(&mut self) -> Modelled<Address> {
        Ok(Address::NULL)
    }
    fn given_input(&mut self) -> Modelled<Arc<[u8]>> {
        Err(Halt::unmodelled("reads standard input"))
    }
    fn disturb_input(&mut self) {}
    fn resolve(&mut self, name: &[u8]) -> Modelled<Vec<u8>> {
        Ok(name.to_vec())
    }
    fn change_folder(&mut self, _path: Option<&[u8]>) -> bool {
        false
    }
    fn require_writable(&mut self, _name: &[u8]) -> Modelled<()> {
        if self.changes_folders { Err(Halt::unmodelled("may find a folder")) } else { Ok(()) }
    }
    fn folder_appears(&mut self, _name: &[u8]) {}
    fn folders_change(&mut self) {
        self.changes_folders = true;
    }
    fn file_changes(&mut self, name: &[u8], is_whole: bool) {
        self.changed_files.push(is_whole.then(|| name.to_vec()));
    }
}

const ROOM: usize = 700;

impl NativeHost {
    fn try_call(&mut self, name: &str, arguments: &[Datum]) -> Modelled<Datum> {
        (self.arguments, self.result) = (arguments.to_vec(), None);
        self.held_writes.clear();
        model(name).unwrap()(self)?;
        for (address, bytes) in self.held_writes.drain(..) {
            bytes_at(address, bytes.len()).copy_from_slice(&bytes);
        }
        Ok(self.result.unwrap_or(Int(0)))
    }

    /// The result as a machine word.
    fn call(&mut self, name: &str, arguments: &[Datum]) -> i64 {
        word(self.try_call(name, arguments).unwrap())
    }

    /// A string with room behind it, which is not zero so that a missing or stray NUL shows.
    fn text(&mut self, text: &str) -> Datum {
        Pointer(self.allocate(&[text.as_bytes(), &[0], &[b'#'; ROOM]].concat()))
    }

    fn errno(&mut self) -> i32 {
        let address = self.call("__errno_location", &[]);
        self.read(Address(address as u64), 4).unwrap() as i32
    }
}

fn word(datum: Datum) -> i64 {
    match datum {
        Int(value) => value,
        Float(value) => value.to_bits() as i64,
        Pointer(address) => address.0 as i64,
        Datum::Sign(sign) => sign as i64,
    }
}

fn raw(datum: Datum) -> *mut c_char {
    word(datum) as *mut c_char
}

fn content(datum: Datum) -> Vec<u8> {
    bytes_at(datum.pointer().unwrap(), ROOM).to_vec()
}

fn real_symbol(name: &str) -> *mut libc::c_void {
    // SAFETY: the name ends in a NUL.
    let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, CString::new(name).unwrap().as_ptr()) };
    assert!(!symbol.is_null(), "{name}");
    symbol
}

/// Calls the real function, with integers and pointers, which all travel in the same registers.
fn real(name: &str, arguments: &[Datum]) -> i64 {
    let words: Vec<i64> = arguments.iter().map(|&datum| word(datum)).chain([0; 6]).collect();
    // SAFETY: each test passes what the function expects, and further words are ignored.
    unsafe {
        let function: unsafe extern "C" fn(i64, ...) -> i64 = std::mem::transmute(real_symbol(name));
        *libc::__errno_location() = 0;
        function(words[0], words[1], words[2], words[3], words[4], words[5])
    }
}

fn pieces(choices: &'static str, most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(select(choices.split('|').collect::<Vec<_>>()), 0..=most).prop_map(|parts| parts.concat())
}

const NUMBER_PIECES: &str = " |\n|-|+|0|7|19|0x|f|z|.|e|5e-3|e999|inf|nan|,|%|9223372036854775808|]";
const SCAN_PIECES: &str = "%d|%i|%2d|%hhu|%lx|%f|%lf|%3lg|%s|%2s|%c|%3c|%*d|%*s|%n|%%| |,|7|%[0-9]|%[^,\n]|%[]f-]";

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn string_functions_agree(left in pieces("a|b|B|ab|é", 5), right in pieces("a|b|B|ab|é", 3), limit in 0..7i64) {
        let mut host = NativeHost::default();
        let (first, second) = (host.text(&left), host.text(&right));
        let arguments = [first, second, Int(limit)];
        for name in ["strcmp", "strncmp", "strcasecmp", "strncasecmp", "memcmp"] {
            prop_assert_eq!(host.call(name, &arguments).signum() as i32, (real(name, &arguments) as i32).signum(), "{}", name);
        }
        for name in ["strlen", "strstr", "strcasestr", "strspn", "strcspn", "strpbrk"] {
            prop_assert_eq!(host.call(name, &arguments), real(name, &arguments), "{}", name);
        }
        let arguments = [first, Int(right.bytes().next().unwrap_or(0).into()), Int(limit)];
        for name in ["strchr", "strchrnul", "strrchr", "memchr", "memrchr", "strnlen"] {
            prop_assert_eq!(host.call(name, &arguments), real(name, &arguments), "{}", name);
        }
        for name in ["strcpy", "stpcpy", "strncpy", "stpncpy", "strcat", "strncat"] {
            let (ours, theirs) = (host.text(&left), host.text(&left));
            let end = host.call(name, &[ours, second, Int(limit)]) - word(ours);
            prop_assert_eq!(end, real(name, &[theirs, second, Int(limit)]) - word(theirs));
            prop_assert_eq!(content(ours), content(theirs), "{}", name);
        }
    }

    #[test]
    fn numbers_are_read_alike(text in pieces(NUMBER_PIECES, 5), base in select(vec![0, 8, 10, 16, 36])) {
        for name in ["strtol", "strtoul", "atol"] {
            let mut host = NativeHost::default();
            let (start, ours, theirs) = (host.text(&text), host.text(""), host.text(""));
            let expected = (real(name, &[start, theirs, Int(base)]), std::io::Error::last_os_error().raw_os_error());
            prop_assert_eq!((host.call(name, &[start, ours, Int(base)]), Some(host.errno())), expected, "{}", name);
            prop_assert_eq!(content(ours), content(theirs));
        }
        let mut host = NativeHost::default();
        let (start, ours, theirs) = (host.text(&text), host.text(""), host.text(""));
        // SAFETY: both pointers are to objects with room.
        let expected = unsafe { libc::strtod(raw(start), raw(theirs).cast()) };
        prop_assert_eq!(host.call("strtod", &[start, ours]), word(Float(expected)));
        prop_assert_eq!(content(ours), content(theirs));
    }

    #[test]
    fn formats_are_printed_alike(
        flags in pieces("-|+| |#|0", 2),
        size in select(vec!["", "9", ".0", ".3", "12.5", "."]),
        letters in select(vec!["d", "hhd", "hu", "lx", "zu", "o", "lld", "c", "s", "f", "le", "g", "a"]),
        (integer, float, room) in (any::<i64>(), any::<f64>(), 0..40usize),
    ) {
        let mut host = NativeHost::default();
        let format = host.text(&format!("<%%%{flags}{size}{letters}>%*d"));
        let (ours, theirs, text) = (host.text(""), host.text(""), host.text("words"));
        let value = match letters {
            "s" => text,
            "f" | "le" | "g" | "a" => Float(float),
            _ => Int(integer),
        };
        // SAFETY: the arguments match the format, and the buffer has room.
        let expected = unsafe {
            match value {
                Float(value) => libc::snprintf(raw(theirs), room, raw(format), value, -3, 7),
                _ => libc::snprintf(raw(theirs), room, raw(format), word(value), -3, 7),
            }
        };
        prop_assert_eq!(host.call("snprintf", &[ours, Int(room as i64), format, value, Int(-3), Int(7)]), i64::from(expected));
        prop_assert_eq!(content(ours), content(theirs));
    }

    #[test]
    fn files_are_read_alike(
        text in pieces(NUMBER_PIECES, 14),
        steps in prop::collection::vec((0..8, pieces(SCAN_PIECES, 3), 0..9i64), 1..6),
    ) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &text).unwrap();
        let mut host = NativeHost { input: Some(text.as_bytes().into()), ..NativeHost::default() };
        let (our_path, mode, text) = (host.text("input.txt"), host.text("r"), host.text(&text));
        let their_path = host.text(str::from_utf8(file.path().as_os_str().as_bytes()).unwrap());
        let streams = [host.call("fopen", &[our_path, mode]), real("fopen", &[their_path, mode])];
        for (step, format, size) in steps {
            let format = host.text(&format);
            let [ours, theirs] = [0, 1].map(|side| {
                let (stream, [a, b, c]) = (Pointer(Address(streams[side] as u64)), [(); 3].map(|()| host.text("")));
                let mut call = |name: &str, with: &[Datum]| if side == 0 { host.call(name, with) } else { real(name, with) };
                let result = match step {
                    0 | 1 => call("__isoc99_fscanf", &[stream, format, a, b, c]),
                    2 | 3 => call("__isoc99_sscanf", &[text, format, a, b, c]),
                    4 => (call("fgets", &[a, Int(size), stream]) == 0).into(),
                    5 => call("fread", &[a, Int(2), Int(size), stream]),
                    6 => call("fseek", &[stream, Int(size - 4), Int(size % 3)]),
                    _ => {
                        let byte = i64::from(call("getc", &[stream]) as i32);
                        if size < 4 { call("ungetc", &[Int(byte), stream]) } else { byte }
                    }
                };
                let stored = [a, b, c].map(|target| content(target)[..300].escape_ascii().to_string().replace('#', ""));
                (result as i32, call("ftell", &[stream]), call("feof", &[stream]) as i32, stored)
            });
            prop_assert_eq!(ours, theirs);
        }
        real("fclose", &[Int(streams[1])]);
    }
}

#[test]
fn character_tables_and_functions_agree() {
    let mut host = NativeHost::default();
    for (name, bytes) in [("__ctype_b_loc", 2), ("__ctype_tolower_loc", 4), ("__ctype_toupper_loc", 4)] {
        let [ours, theirs] = [host.call(name, &[]), real(name, &[])].map(|pointer| {
            let table = host.read_pointer(Address(pointer as u64)).unwrap();
            bytes_at(table.offset(-128 * bytes), 384 * bytes as usize).to_vec()
        });
        assert_eq!(ours, theirs, "{name}");
    }
    let names = "isalnum isalpha isblank iscntrl isgraph islower isprint ispunct isspace isupper isxdigit tolower \
        toupper abs ffs htonl";
    for (name, character) in names.split_whitespace().flat_map(|name| (-128..256).map(move |it| (name, Int(it)))) {
        assert_eq!(word(pure(name).unwrap().apply(&[character]).unwrap()) as i32, real(name, &[character]) as i32);
    }
}

fn output_of_c(sources: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut compiler = Command::new("cc");
    compiler.current_dir(&folder).args(["-fno-builtin", "-Wall", "-Wextra", "-Werror"]);
    for (number, source) in sources.iter().enumerate() {
        std::fs::write(folder.path().join(format!("{number}.c")), source).unwrap();
        compiler.arg(format!("{number}.c"));
    }
    let compiled = compiler.arg("-lm").output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
    let run = Command::new(folder.path().join("a.out")).output().unwrap();
    assert!(run.status.success());
    String::from_utf8(run.stdout).unwrap()
}

#[test]
fn the_library_in_c_agrees() {
    let exercise = include_str!("library/exercise.c");
    let (ours, theirs) = (output_of_c(&[exercise, LIBRARY]), output_of_c(&[exercise]));
    assert!(theirs.lines().count() > 9000);
    ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
}

#[test]
fn mathematics_agrees_bit_for_bit_with_a_compiled_program() {
    let functions = [("cbrt", 1), ("cbrtf", 1), ("log2", 1), ("sinf", 1), ("tgamma", 1), ("pow", 2), ("fmodf", 2)];
    let (mut body, mut ours) = (String::new(), String::new());
    for (name, count) in functions {
        let arguments = ["x", "1.0 / 3"][..count].join(", ");
        body += &format!("for (double x = 1; x < 1001; x++) show({name}({arguments}));");
        let function = pure(name).unwrap();
        for x in 1..1001 {
            ours += &format!("{}\n", word(function.apply(&[Float(x.into()), Float(1.0 / 3.0)][..count]).unwrap()));
        }
    }
    let show = "static void show(double x) { union { double x; long bits; } u = {x}; printf(\"%ld\\n\", u.bits); }";
    assert!(
        ours == output_of_c(&[&format!("#include <math.h>\n#include <stdio.h>\n{show} int main(void) {{{body}}}")])
    );
}

#[test]
fn the_environment_holds_what_was_given_and_what_the_program_set() {
    let mut host = NativeHost::default();
    let [given, other, value, rank] = ["GIVEN", "GIVE", "no", "PMI_RANK"].map(|text| host.text(text));
    let get = |host: &mut NativeHost, name| match host.call("getenv", &[name]) {
        0 => None,
        // SAFETY: the model returns a string.
        address => Some(unsafe { CStr::from_ptr(address as *const c_char) }.to_str().unwrap()),
    };
    assert_eq!([get(&mut host, given), get(&mut host, other)], [Some("yes"), None]);
    host.call("setenv", &[given, value, Int(0)]);
    host.call("setenv", &[other, value, Int(0)]);
    assert_eq!([get(&mut host, given), get(&mut host, other)], [Some("yes"), Some("no")]);
    host.call("unsetenv", &[given]);
    assert_eq!([get(&mut host, given), get(&mut host, other)], [None, Some("no")]);
    assert!(host.try_call("getenv", &[rank]).is_err());
}

#[test]
fn a_written_file_is_reported_and_cannot_be_read_back() {
    let mut host = NativeHost::default();
    let [here, elsewhere, write, read] = ["out", "results/out", "w+", "r"].map(|text| host.text(text));
    let stream = host.try_call("fopen", &[here, write]).unwrap();
    assert!(host.try_call("fgetc", &[stream]).is_err());
    assert!(host.try_call("fopen", &[elsewhere, write]).is_err());
    assert_eq!(host.changed_files, [Some(b"out".to_vec()), Some(b"results/out".to_vec())]);
    assert_eq!((host.call("fopen", &[elsewhere, read]), host.errno()), (0, libc::ENOENT));
}

#[test]
fn getline_grows_its_buffer_and_a_list_feeds_a_format() {
    let long = "x".repeat(200);
    let mut host = NativeHost { input: Some(format!("a\n{long}").as_bytes().into()), ..NativeHost::default() };
    let [path, mode, format, target] = ["input.txt", "r", "%d", ""].map(|text| host.text(text));
    let (stream, buffer) = (host.try_call("fopen", &[path, mode]).unwrap(), host.allocate(&[0; 16]));
    let lengths = [(); 3].map(|()| host.call("getline", &[Pointer(buffer), Pointer(buffer.offset(8)), stream]));
    assert_eq!(lengths, [2, 200, -1]);
    assert_eq!(bytes_at(host.read_pointer(buffer).unwrap(), 200), long.as_bytes());
    host.call("vsprintf", &[target, format, Pointer(buffer.offset(8))]);
    assert!(content(target).starts_with(b"240\0"));
}
