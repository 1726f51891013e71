//! The tables against both installed MPI libraries: prototypes, constants, datatypes and `MPI_Dims_create`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::Command;
use std::sync::Arc;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::call::CALLS;
use super::constants::CONSTANTS;
use super::handles::HANDLES;
use super::*;

/// Open MPI 4.1 implements MPI 3.1, and hides the removed calls unless asked.
const SHOW_REMOVED: &str = "-DOMPI_OMIT_MPI1_COMPAT_DECLS=0";

fn compiler(vendor: Vendor) -> &'static str {
    if vendor == Vendor::OpenMpi { "mpicc.openmpi" } else { "mpicc.mpich" }
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Compiles `source` in a folder that holds the model header if `compiler` is a plain one.
fn compile(compiler: &str, vendor: Vendor, source: &str, flags: &[&str]) -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("main.c"), format!("#include \"mpi.h\"\n#include <stdio.h>\n{source}")).unwrap();
    if compiler == "cc" {
        std::fs::write(folder.path().join("mpi.h"), header(vendor, None)).unwrap();
    }
    let printed = output_of(Command::new(compiler).current_dir(&folder).args(["main.c", "-w"]).args(flags));
    (folder, printed)
}

/// What `body` prints as the whole of `main`, in one process.
fn run(compiler: &str, vendor: Vendor, body: &str) -> String {
    let (folder, _) = compile(compiler, vendor, &format!("int main(void) {{\n{body}\nreturn 0; }}"), &[]);
    let on_this_host = [
        ("OMPI_MCA_ess_singleton_isolated", "1"),
        ("OMPI_MCA_pml", "ob1"),
        ("OMPI_MCA_btl", "self"),
        ("UCX_TLS", "self"),
    ];
    output_of(Command::new(folder.path().join("a.out")).envs(on_this_host))
}

fn run_under_mpi(vendor: Vendor, body: &str) -> String {
    run(compiler(vendor), vendor, &format!("MPI_Init(0, 0);\n{body}\nMPI_Finalize();"))
}

fn assert_same_lines(ours: &str, theirs: &str, context: Vendor) {
    let differing: Vec<_> = ours.lines().zip(theirs.lines()).filter(|(ours, theirs)| ours != theirs).take(20).collect();
    assert!(differing.is_empty(), "{context:?}, ours and theirs: {differing:#?}");
    assert_eq!(ours.lines().count(), theirs.lines().count());
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

#[test]
fn every_call_that_a_vendor_declares_is_in_the_table_with_the_same_prototype() {
    // The vendors differ from the standard here, in `const` or in taking an array for a pointer.
    let loose = ["Info_create_env"];

    for vendor in Vendor::ALL {
        let (_, text) = compile(compiler(vendor), vendor, "", &["-E", SHOW_REMOVED]);
        let declared: BTreeSet<String> = words(&text).filter_map(|it| Some(it.strip_prefix("PMPI_")?.into())).collect();
        let mut source = String::from("typedef int MPIWEAVE_Range[3];\n");
        for name in declared.iter().filter(|name| !loose.contains(&name.as_str())) {
            let call = lookup(&format!("PMPI_{name}")).unwrap_or_else(|| panic!("MPI_{name} is missing"));
            writeln!(source, "{} (PMPI_{name})({});", call.result, header::parameter_list(call)).unwrap();
        }
        compile(compiler(vendor), vendor, &source, &["-fsyntax-only", SHOW_REMOVED]);
    }
}

#[test]
fn constants_and_layouts_are_the_vendors_own() {
    for vendor in Vendor::ALL {
        let (_, text) = compile(compiler(vendor), vendor, "", &["-E", "-dD"]);
        let known: BTreeSet<&str> = words(&text).collect();
        let mut body = String::new();
        let mut print = |label: &str, value: &str| writeln!(body, "printf(\"{label} %ld\\n\", (long)({value}));");
        let pointers = ["MPI_BOTTOM", "MPI_IN_PLACE", "MPI_STATUS_IGNORE", "MPI_STATUSES_IGNORE"];
        let is_removed =
            |name: &str| vendor == Vendor::OpenMpi && name.starts_with("MPI_COMBINER") && name.ends_with("_INTEGER");
        let integers = CONSTANTS.iter().filter(|it| it.ty.is_none() && known.contains(it.name)).map(|it| it.name);
        for name in integers.filter(|name| !is_removed(name)).chain(pointers) {
            print(name, name).unwrap();
        }
        for field in ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR"] {
            print(field, &format!("&((MPI_Status *)0)->{field}")).unwrap();
        }
        for ty in ["MPI_Status", "MPI_Comm", "MPI_Request", "MPI_Datatype", "MPI_File", "MPI_Aint", "MPI_Offset"] {
            print(ty, &format!("sizeof({ty})")).unwrap();
        }
        for constant in CONSTANTS.iter().filter(|it| it.ty.is_none() && !is_removed(it.name)) {
            let (name, value) = (constant.name, constant.value(vendor));
            let test = if name == "MPI_DISPLACEMENT_CURRENT" { "1".into() } else { format!("{name} == {value}") };
            writeln!(body, "#if defined {name} && {test}\nputs(\"{name} is a macro\");\n#endif").unwrap();
        }
        for name in HANDLES.iter().map(|handle| handle.name) {
            writeln!(body, "#ifdef {name}\nputs(\"{name} is a macro\");\n#endif").unwrap();
        }
        assert_same_lines(&run("cc", vendor, &body), &run(compiler(vendor), vendor, &body), vendor);

        let status = vendor.status();
        let layout = format!(
            "_Static_assert(sizeof(MPI_Status) == {} && sizeof(MPI_Comm) == {} && __builtin_offsetof(MPI_Status, \
             MPI_SOURCE) == {} && __builtin_offsetof(MPI_Status, MPI_TAG) == {}, \"\");",
            status.bytes,
            vendor.handle_bytes(),
            status.source,
            status.source + 4
        );
        compile(compiler(vendor), vendor, &layout, &["-fsyntax-only"]);
    }
}

#[test]
fn roles_follow_the_direction_of_the_data() {
    let roles = |name: &str, roles: &[Role]| -> Vec<Option<usize>> {
        roles.iter().map(|&role| lookup(name).unwrap().position(role)).collect()
    };
    let sending = [Role::SendBuffer, Role::SendCount, Role::SendType, Role::Destination, Role::SendTag];
    let receiving = [Role::ReceiveBuffer, Role::ReceiveCount, Role::ReceiveType, Role::Source, Role::ReceiveTag];
    assert_eq!(roles("PMPI_Isend_c", &sending), [0, 1, 2, 3, 4].map(Some));
    assert_eq!(roles("MPI_Isend", &receiving), [None; 5]);
    assert_eq!(roles("MPI_Recv", &sending), [None; 5]);
    assert_eq!(roles("MPI_Sendrecv", &receiving), [5, 6, 7, 8, 9].map(Some));
    assert_eq!(roles("MPI_Sendrecv_replace", &receiving), [0, 1, 2, 5, 6].map(Some));
    assert_eq!(roles("MPI_Gatherv", &[Role::SendDisplacements, Role::ReceiveDisplacements]), [None, Some(5)]);
    assert_eq!(roles("MPI_Get", &[Role::SendBuffer, Role::ReceiveBuffer]), [None, Some(0)]);
    assert!(lookup("MPI_Barrier_c").is_none());
}

#[test]
fn requests_and_traits_are_those_that_the_names_promise() {
    for call in CALLS.values() {
        let name = &call.name["MPI_".len()..];
        assert_eq!(call.is_persistent(), name.ends_with("_init") && name != "Session_init", "{name}");
        assert!(!name.starts_with("T_") || call.is(Trait::Fallible) && call.is(Trait::Ordered), "{name}");
        assert!(!name.contains("write") || call.kind != Kind::File || call.is(Trait::Alters), "{name}");
        let reads_later = name.contains("_iread") || name.contains("_read_") && name.ends_with("_begin");
        assert!(call.kind != Kind::File || call.writes_later() == reads_later, "{name}");
        assert_eq!(call.is(Trait::Raises), name.ends_with("_call_errhandler"), "{name}");
    }
    let makes_request = |name: &str| lookup(&format!("MPI_{name}")).unwrap().makes_request();
    assert!(["Isendrecv", "Rget", "File_iread", "Comm_idup", "Grequest_start"].into_iter().all(makes_request));
    assert!(!["Iprobe", "Start", "Wait", "Cancel", "Pready"].into_iter().any(makes_request));
    assert!(["MPI_Comm_revoke", "PMPIX_Bcast_init"].into_iter().all(is_unlisted));
    assert!(!["PMPI_Send_c", "MPIX_Query_cuda_support", "MPITEST_init"].into_iter().any(is_unlisted));
}

#[test]
fn each_blocking_transfer_has_the_twin_that_its_name_promises() {
    for (name, call) in CALLS.iter() {
        let is_transfer = matches!(
            call.kind,
            Kind::Send(..)
                | Kind::Receive(_)
                | Kind::MatchedReceive(_)
                | Kind::Sendrecv { .. }
                | Kind::Collective(..)
                | Kind::Neighbour(..)
        );
        let promised = lookup(&format!("MPI_I{}", name.to_lowercase())).filter(|_| is_transfer);
        assert_eq!(promised.is_some(), is_transfer && !call.makes_request(), "{name}");
        assert_eq!(call.nonblocking_twin().map(std::ptr::from_ref), promised.map(std::ptr::from_ref), "{name}");
    }
}

#[test]
fn an_argument_that_only_the_root_gives_is_no_length() {
    assert_eq!(lookup("MPI_Comm_spawn").unwrap().parameters[7].length, ParameterLength::Unstated);
}

#[test]
fn dims_create_agrees_with_each_vendor() {
    let large = (1..400).map(|step| step * 2520).chain((1..300).map(|step| 999_000 + step)).chain([92_698, 556_188]);
    let nodes: Vec<i64> = (1..2500).chain(large).collect();
    let shapes: [&[i64]; 7] = [&[0], &[0, 0], &[0, 0, 0], &[0; 4], &[0; 6], &[0, 2, 0], &[3, 0, 0, 0]];
    for vendor in Vendor::ALL {
        let (mut ours, mut body) = (String::new(), format!("static int nodes[] = {};", braces(&nodes)));
        for shape in shapes {
            let (given, length) = (shape.iter().max().unwrap().max(&1), shape.len());
            let call = format!("int dims[] = {}; MPI_Dims_create(nodes[i], {length}, dims);", braces(shape));
            let print = format!("for (int j = 0; j < {length}; j++) printf(\"%d \", dims[j]); puts(\"\");");
            write!(body, "for (int i = 0; i < {}; i++) if (nodes[i] % {given} == 0) {{ {call} {print} }}", nodes.len())
                .unwrap();
            for dims in nodes.iter().filter_map(|&count| dims_create(vendor, count, shape)) {
                dims.iter().for_each(|size| write!(ours, "{size} ").unwrap());
                ours.push('\n');
            }
        }
        assert_same_lines(&ours, &run_under_mpi(vendor, &body), vendor);
    }
}

fn braces(values: &[i64]) -> String {
    format!("{{{}}}", values.iter().map(i64::to_string).collect::<Vec<_>>().join(","))
}

/// Random arguments for a constructor, kept as C text too.
struct RandomOperands<'a> {
    random: &'a mut TestRng,
    vendor: Vendor,
    call: &'static MpiFunction,
    types: &'a [(String, Arc<Datatype>)],
    texts: Vec<String>,
}

impl RandomOperands<'_> {
    fn value(&mut self, position: usize) -> i64 {
        let mut between = |low: i64, high: i64| low + i64::from(self.random.next_u32()) % (high - low + 1);
        let vendor = self.vendor;
        let named = |names: [&str; 2], choice: i64| vendor.constant(names[choice as usize]).unwrap();
        let in_bytes = self.call.parameters[position].item == "MPI_Aint";
        match self.call.parameters[position].name.trim_start_matches("array_of_") {
            "order" => named(["MPI_ORDER_C", "MPI_ORDER_FORTRAN"], between(0, 1)),
            "distribs" => named(["MPI_DISTRIBUTE_BLOCK", "MPI_DISTRIBUTE_CYCLIC"], between(0, 1)),
            "dargs" => [vendor.constant("MPI_DISTRIBUTE_DFLT_DARG").unwrap(), 4][between(0, 1) as usize],
            "ndims" | "psizes" => 2,
            "size" => 4,
            "rank" => between(0, 3),
            "sizes" | "gsizes" => between(5, 8),
            "starts" => between(0, 2),
            "extent" => between(1, 40),
            "stride" | "displacements" | "lb" if in_bytes => between(-20, 60),
            "stride" | "displacements" => between(2, 9),
            _ => between(1, 3),
        }
    }

    fn any_type(&mut self) -> (String, Arc<Datatype>) {
        self.types[self.random.next_u32() as usize % self.types.len()].clone()
    }
}

impl Operands for RandomOperands<'_> {
    type Error = ();

    fn integer(&mut self, position: usize) -> Result<i64, ()> {
        let value = self.value(position);
        self.texts.push(value.to_string());
        Ok(value)
    }

    fn integers(&mut self, position: usize, count: u64, bytes: u64) -> Result<Vec<i64>, ()> {
        let values: Vec<i64> = (0..count).map(|_| self.value(position)).collect();
        self.texts.push(format!("({}[]){}", if bytes == 4 { "int" } else { "long" }, braces(&values)));
        Ok(values)
    }

    fn datatype(&mut self, _position: usize) -> Result<Arc<Datatype>, ()> {
        let (text, ty) = self.any_type();
        self.texts.push(text);
        Ok(ty)
    }

    fn datatypes(&mut self, _position: usize, count: u64) -> Result<Vec<Arc<Datatype>>, ()> {
        let (texts, types): (Vec<_>, Vec<_>) = (0..count).map(|_| self.any_type()).unzip();
        self.texts.push(format!("(MPI_Datatype[]){{{}}}", texts.join(",")));
        Ok(types)
    }
}

/// Prints a type's size and bounds, and a hash of the bytes that sending two items takes from a patterned buffer.
const DESCRIBE: &str = r#"
static unsigned char data[1 << 18], packed[1 << 18];
for (int i = 0; i < sizeof data; i++) data[i] = i % 251;
#define DESCRIBE(label, type) { MPI_Aint lb, extent, first, span; int size; unsigned hash = 0; \
    MPI_Type_size(type, &size); MPI_Type_get_extent(type, &lb, &extent); MPI_Type_get_true_extent(type, &first, &span); \
    MPI_Sendrecv(data + (1 << 17), 2, type, 0, 0, packed, 2 * size, MPI_PACKED, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE); \
    for (int i = 0; i < 2 * size; i++) hash = hash * 31 + packed[i]; \
    printf("%s %d %ld %ld %ld %ld %u\n", label, size, lb, extent, first, span, hash); }
"#;

fn describe(label: &str, ty: &Arc<Datatype>) -> String {
    let offsets =
        ty.runs(2, usize::MAX).unwrap().into_iter().flat_map(|run| run.offset..run.offset + run.bytes() as i64);
    let hash =
        offsets.fold(0u32, |hash, offset| hash.wrapping_mul(31).wrapping_add(((offset + (1 << 17)) % 251) as u32));
    let span = ty.true_upper - ty.true_lower;
    format!("{label} {} {} {} {} {span} {hash}\n", ty.size, ty.lower, ty.extent(), ty.true_lower)
}

#[test]
fn datatypes_agree_with_each_vendor() {
    let constructors = "contiguous vector create_hvector indexed create_hindexed create_indexed_block \
        create_hindexed_block create_struct create_struct create_subarray create_darray create_resized dup";
    let predefined = |name: &str| (name.to_string(), predefined_datatype(handle(name).unwrap()).unwrap().clone());
    for vendor in Vendor::ALL {
        let (mut ours, mut body) = (String::new(), String::from(DESCRIBE));
        for handle in HANDLES.iter().filter(|handle| handle.only.is_none_or(|only| only == vendor)) {
            if let Some(ty) = predefined_datatype(handle.value).filter(|ty| ty.size > 0) {
                writeln!(body, "DESCRIBE(\"{0}\", {0})", handle.name).unwrap();
                ours += &describe(handle.name, ty);
            }
        }
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let mut types = ["MPI_CHAR", "MPI_SHORT", "MPI_INT", "MPI_DOUBLE", "MPI_DOUBLE_INT"].map(predefined).to_vec();
        for (number, constructor) in constructors.split_whitespace().cycle().take(900).enumerate() {
            let call = lookup(&format!("MPI_Type_{constructor}")).unwrap();
            let mut operands = RandomOperands { random: &mut random, vendor, call, types: &types, texts: Vec::new() };
            let Some(ty) = Datatype::construct(call, vendor, &mut operands).unwrap().map(Arc::new) else { continue };
            let (name, made) = (format!("t{number}"), format!("{}({}", call.name, operands.texts.join(", ")));
            writeln!(body, "MPI_Datatype {name}; {made}, &{name}); MPI_Type_commit(&{name});").unwrap();
            // The true bounds that MPICH reports for these take in blocks that are empty.
            if vendor == Vendor::Mpich && constructor == "create_darray" {
                continue;
            }
            writeln!(body, "DESCRIBE(\"{name} = {made})\", {name})").unwrap();
            ours += &describe(&format!("{name} = {made})"), &ty);
            if ty.size < 100 && (1..200).contains(&ty.extent()) {
                types.push((name, ty));
            }
        }
        assert!(ours.lines().count() > 300);
        assert_same_lines(&ours, &run_under_mpi(vendor, &body), vendor);
    }
}

#[test]
fn a_huge_count_is_one_run_or_a_quick_refusal() {
    let of = |name| predefined_datatype(handle(name).unwrap()).unwrap();
    let element = Element { kind: ElementKind::Float, bytes: 8 };
    assert_eq!(of("MPI_DOUBLE").runs(1 << 40, 1), Some(vec![Run { offset: 0, element, count: 1 << 40 }]));
    assert_eq!(of("MPI_DOUBLE_INT").runs(1 << 40, 1000), None);
    assert_eq!(of("MPI_DOUBLE_INT").span(1 << 40), Some((0, (16 << 40) - 4)));
    assert_eq!(of("MPI_DOUBLE").span(u64::MAX), None);
}

#[test]
fn library_effects_are_found_behind_aliases() {
    let scan = libc_effects("__isoc99_sscanf").unwrap();
    assert_eq!(
        [1, 9].map(|it| scan.argument(it)),
        [LibcArgument::Read(ByteReach::Unstated), LibcArgument::Write(ByteReach::Unstated)]
    );
    assert_eq!(libc_effects("fread_unlocked").unwrap().argument(0), LibcArgument::Write(ByteReach::Product(1, 2)));
    assert!(libc_effects("fopen64").unwrap().input);
    assert!(["sqrtf", "__builtin_bswap64", "strlen"].iter().all(|name| libc_effects(name).unwrap().is_pure()));
    assert!(["rand", "printf", "malloc", "time", "exit"].iter().all(|name| !libc_effects(name).unwrap().is_pure()));
    assert!(stores_count(b"%d %ln") && !stores_count(b"100%%n %dn"));
}
