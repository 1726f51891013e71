//! What a part of a build costs, on the clock and in processor time. The latter does not grow with `make -j`.

use std::fmt;
use std::time::Instant;

pub struct Stopwatch {
    clock: Instant,
    processor: f64,
}

/// In seconds.
pub struct Spent {
    clock: f64,
    processor: f64,
}

/// Of this process, and of the children that have ended.
fn processor_seconds() -> f64 {
    let usage_of = |whose| {
        // SAFETY: zeros are a valid `rusage`, and `getrusage` only fills it.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(whose, &mut usage);
            [usage.ru_utime, usage.ru_stime]
        }
    };
    let times = [libc::RUSAGE_SELF, libc::RUSAGE_CHILDREN].into_iter().flat_map(usage_of);
    times.map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).sum()
}

impl Stopwatch {
    pub fn start() -> Stopwatch {
        Stopwatch { clock: Instant::now(), processor: processor_seconds() }
    }

    pub fn spent(&self) -> Spent {
        Spent { clock: self.clock.elapsed().as_secs_f64(), processor: processor_seconds() - self.processor }
    }
}

impl fmt::Display for Spent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.3} s, {:.3} s of CPU", self.clock, self.processor)
    }
}
