//! The functions of the C library that change how the rest of the process runs.

use super::libc_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// It starts a thread, a process or a coroutine in this program.
    Forks,
    /// It goes on as another program.
    Replaces,
    Rounds,
    Localises,
    /// It may limit memory.
    Limits,
    /// It installs a signal handler.
    Installs,
    /// Handlers may run before it returns.
    Delivers,
    /// Handlers may run at any later time, in this process or another.
    Schedules,
}

const TABLE: [(Control, &str); 8] = [
    (Control::Forks, "pthread_create thrd_create fork vfork _Fork clone daemon timer_create"),
    (Control::Replaces, "execl execle execlp execv execve execvp execvpe fexecve makecontext setcontext swapcontext"),
    (Control::Rounds, "fesetround ia32_ldmxcsr _mm_setcsr _MM_SET_ROUNDING_MODE _MM_SET_FLUSH_ZERO_MODE"),
    (Control::Localises, "setlocale uselocale"),
    (Control::Limits, "setrlimit setrlimit64 prlimit prlimit64"),
    (Control::Installs, "signal sigaction sigset ssignal sysv_signal __sysv_signal bsd_signal"),
    (Control::Delivers, "raise gsignal sigprocmask pthread_sigmask sigsuspend sigrelse feraiseexcept"),
    (
        Control::Schedules,
        "kill killpg tgkill pthread_kill sigqueue pthread_sigqueue alarm ualarm setitimer timer_settime \
         feenableexcept mprotect",
    ),
];

impl Control {
    pub fn of(name: &str) -> Option<Control> {
        let name = libc_name(name);
        TABLE.iter().find(|row| row.1.split_whitespace().any(|listed| listed == name)).map(|row| row.0)
    }

    pub fn runs_handlers(self) -> bool {
        matches!(self, Control::Delivers | Control::Schedules)
    }
}
