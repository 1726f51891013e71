//! The environment, `errno`, and the calls whose outcome no source can tell.
//!
//! The program's own changes to its environment are a list, newest first, of nodes that hold a pointer to the next
//! node and a pointer to `NAME=VALUE`, or to a bare `NAME` that was unset.

use super::Model;
use super::host::{Address, Halt, Host, Step};

pub fn model(name: &str) -> Option<Model> {
    Some(match name {
        "__errno_location" => |host| {
            let errno = host.errno();
            host.return_pointer(errno)
        },
        "getenv" | "secure_getenv" => |host| {
            let name = host.string(0)?;
            variable(host, &name).and_then(|value| host.return_pointer(value))
        },
        "setenv" => set_variable,
        "unsetenv" => |host| host.string(0).and_then(|name| add_copied_entry(host, &name)),
        "putenv" => |host| host.pointer(0).and_then(|entry| add_entry(host, entry)),
        "omp_set_num_threads" => |host| {
            let (count, state) = (host.integer(0)?, thread_limit(host));
            host.write_integer(state, count.max(1), 8);
            Ok(())
        },
        "omp_get_max_threads" => max_threads,
        "omp_get_thread_num" | "omp_get_num_threads" => |_| Err(Halt::unmodelled("depends on the team of threads")),
        "time" | "clock" | "gettimeofday" | "clock_gettime" | "timespec_get" | "times" | "getrusage"
        | "omp_get_wtime" => |_| Err(Halt::unmodelled("reads the clock")),
        "getpid" | "getppid" => |_| Err(Halt::unmodelled("differs from run to run")),
        "gethostname" | "gethostid" | "uname" | "sysconf" | "sched_getcpu" | "get_nprocs" | "omp_get_num_procs" => {
            |_| Err(Halt::unmodelled("depends on the machine"))
        }
        "scanf" | "vscanf" | "getchar" => |_| Err(Halt::unmodelled("reads standard input")),
        "mpiweave_replaced_generator" => |_| Err(Halt::unmodelled("follows `initstate` or `setstate`")),
        _ => return None,
    })
}

fn changes(host: &mut dyn Host) -> Address {
    host.state("environment", &|| vec![0; 8])
}

/// The address of the value, or null.
fn variable(host: &mut dyn Host, name: &[u8]) -> Step<Address> {
    let head = changes(host);
    let mut node = host.read_pointer(head)?;
    while !node.is_null() {
        let entry = host.read_pointer(node.offset(8))?;
        match host.string_at(entry, name.len() as u64 + 1)?.strip_prefix(name) {
            Some(b"=") => return Ok(entry.offset(name.len() as i64 + 1)),
            Some(b"") => return Ok(Address::NULL),
            _ => node = host.read_pointer(node)?,
        }
    }
    let launchers: [&[u8]; 5] = [b"OMPI_COMM_WORLD_", b"OMPI_UNIVERSE_", b"PMI_", b"PMIX_", b"MPI_LOCAL"];
    match host.environment(name) {
        Some(value) => Ok(host.allocate_string(&value)),
        None if launchers.iter().any(|prefix| name.starts_with(prefix)) => {
            Err(Halt::unmodelled("reads a variable that the launcher sets"))
        }
        None => Ok(Address::NULL),
    }
}

fn add_entry(host: &mut dyn Host, entry: Address) -> Step<()> {
    let head = changes(host);
    let (older, node) = (host.read_pointer(head)?, host.allocate(&[0; 16]));
    host.write_pointer(node, older);
    host.write_pointer(node.offset(8), entry);
    host.write_pointer(head, node);
    host.return_integer(0)
}

fn add_copied_entry(host: &mut dyn Host, text: &[u8]) -> Step<()> {
    let entry = host.allocate_string(text);
    add_entry(host, entry)
}

fn set_variable(host: &mut dyn Host) -> Step<()> {
    let (name, value) = (host.string(0)?, host.string(1)?);
    if host.integer(2)? == 0 && !variable(host, &name)?.is_null() {
        return host.return_integer(0);
    }
    add_copied_entry(host, &[&name[..], b"=", &value].concat())
}

/// Zero until the program sets it.
fn thread_limit(host: &mut dyn Host) -> Address {
    host.state("openmp", &|| vec![0; 8])
}

fn max_threads(host: &mut dyn Host) -> Step<()> {
    let state = thread_limit(host);
    let given = host.environment(b"OMP_NUM_THREADS").and_then(|text| str::from_utf8(&text).ok()?.parse().ok());
    match [Some(host.read(state, 8)? as i64), given].into_iter().flatten().find(|&count| count > 0) {
        Some(count) => host.return_integer(count),
        None => Err(Halt::Unmodelled {
            why: "depends on the machine".into(),
            remedy: Some("--env OMP_NUM_THREADS=N".into()),
        }),
    }
}
