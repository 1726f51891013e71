//! The environment, `errno`, and the calls whose outcome no source can tell.

use super::Model;
use super::access::{EINVAL, field};
use super::host::Host;
use crate::evaluate::execution::{Address, Halt, Modelled};

/// The variables that shells, batch systems, launchers and sites set. A `*` stands for any ending.
const FOREIGN_VARIABLES: &str = "_ HOME PATH PWD OLDPWD USER USERNAME LOGNAME SHELL SHLVL TERM* COLORTERM COLUMNS LINES \
    LANG LANGUAGE LC_* TZ HOST HOSTNAME HOSTTYPE MACHTYPE OSTYPE MAIL EDITOR VISUAL PAGER DISPLAY TMPDIR TMP TEMP TMUX* \
    SCRATCH LS_COLORS MANPATH INFOPATH BASH* SSH_* XDG_* DBUS_* SUDO_* LD_* DYLD_* MODULE* LOADEDMODULES LMOD_* CONDA_* \
    SLURM* SRUN_* PBS_* LSB_* LSF_* SGE_* JOB_ID JOB_NAME NSLOTS NHOSTS PE_* COBALT_* FLUX_* JSM_* ALPS_* PALS_* CRAY* \
    PJM_* OAR_* OMPI_* OPAL_* ORTE_* PRTE_* PMI* HYDRA_* HYDI_* MPI_LOCAL* MPI_RANK* MPIRUN_* MPIEXEC_* MPICH_* MPIR_* \
    MPT_* I_MPI_* MV2_* MP_CHILD MP_PROCS UCX_* FI_* HWLOC_* IPATH_* HFI_* GFORTRAN_* OMP_* GOMP_* KMP_* \
    CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK";

/// One of the program's own changes to its environment. They make a list, newest first.
#[repr(C)]
struct EnvironmentChange {
    older: u64,
    /// Points to `NAME=VALUE`, or to a bare `NAME` that was unset.
    entry: u64,
}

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
        "clearenv" => |host| {
            let head = changes(host);
            host.write_unknown(head, 8, &Halt::unmodelled("is not modelled"));
            host.return_integer(0)
        },
        "setlocale" => |host| set_locale(host, 1),
        "uselocale" => |host| set_locale(host, 0),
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
        "gets" | "__gets_chk" | "getwchar" | "wscanf" | "vwscanf" | "getpass" | "fdopen" => |host| {
            host.disturb_input();
            Err(Halt::unmodelled("is not modelled"))
        },
        "mpiweave_replaced_generator" => |_| Err(Halt::unmodelled("follows `initstate` or `setstate`")),
        _ => return None,
    })
}

fn changes(host: &mut dyn Host) -> Address {
    host.state("environment", &|| vec![0; 8])
}

/// The address of the value, or null.
fn variable(host: &mut dyn Host, name: &[u8]) -> Modelled<Address> {
    let head = changes(host);
    let mut node = host.read_pointer(head)?;
    while !node.is_null() {
        let entry = host.read_pointer(field!(node, EnvironmentChange.entry))?;
        match host.string_at(entry, name.len() as u64 + 1)?.strip_prefix(name) {
            Some(b"=") => return Ok(entry.offset(name.len() as i64 + 1)),
            Some(b"") => return Ok(Address::NULL),
            _ => node = host.read_pointer(field!(node, EnvironmentChange.older))?,
        }
    }
    let is_it =
        |listed: &str| listed.strip_suffix('*').map_or(listed.as_bytes() == name, |it| name.starts_with(it.as_bytes()));
    match host.environment(name) {
        Some(value) => Ok(host.allocate_string(&value)),
        None if FOREIGN_VARIABLES.split_whitespace().any(is_it) => Err(Halt::Unmodelled {
            why: format!("reads `{}`, which a shell or a launcher may set", name.escape_ascii()),
            remedy: Some(format!("--env {}=VALUE", name.escape_ascii())),
        }),
        None => Ok(Address::NULL),
    }
}

fn set_locale(host: &mut dyn Host, position: usize) -> Modelled<()> {
    let name =
        host.pointer(position).and_then(|name| if name.is_null() { Ok(b"C".to_vec()) } else { host.string(position) });
    match name {
        Ok(name) if name == b"C" || name == b"POSIX" => {}
        Err(differs @ Halt::Differs(_)) => return Err(differs),
        _ => {
            let locale = host.locale();
            host.write_unknown(locale, 8, &Halt::unmodelled("may change how numbers are written and text is sorted"));
        }
    }
    Ok(())
}

fn add_entry(host: &mut dyn Host, entry: Address) -> Modelled<()> {
    let head = changes(host);
    let (older, node) = (host.read_pointer(head)?, host.allocate(&[0; size_of::<EnvironmentChange>()]));
    host.write_pointer(field!(node, EnvironmentChange.older), older);
    host.write_pointer(field!(node, EnvironmentChange.entry), entry);
    host.write_pointer(head, node);
    host.return_integer(0)
}

fn add_copied_entry(host: &mut dyn Host, text: &[u8]) -> Modelled<()> {
    let entry = host.allocate_string(text);
    add_entry(host, entry)
}

fn set_variable(host: &mut dyn Host) -> Modelled<()> {
    let (name, value) = (host.string(0)?, host.string(1)?);
    if name.is_empty() || name.contains(&b'=') {
        host.set_errno(EINVAL);
        return host.return_integer(-1);
    }
    if host.integer(2)? == 0 && !variable(host, &name)?.is_null() {
        return host.return_integer(0);
    }
    add_copied_entry(host, &[&name[..], b"=", &value].concat())
}

/// Zero until the program sets it.
fn thread_limit(host: &mut dyn Host) -> Address {
    host.state("openmp", &|| vec![0; 8])
}

fn max_threads(host: &mut dyn Host) -> Modelled<()> {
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
