//! How much memory a command may have, and the refusal of work that is sure to need more.

use std::path::Path;
use std::sync::LazyLock;

use crate::diagnostic::{Diagnostic, Result};

pub const MB: u64 = 1_000_000;

/// The kernel ends a process somewhat before the last byte is used.
const USABLE_PERCENT: u64 = 90;

/// The cap of `ulimit -v` or `ulimit -d`, beyond which an allocation fails.
pub fn cap() -> Option<u64> {
    let caps = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: it only writes `limit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
    });
    caps.into_iter().flatten().min()
}

/// The bytes that this process may use: the least of its cap, its control group's, and what was free when it first asked.
pub fn limit() -> u64 {
    static LIMIT: LazyLock<u64> = LazyLock::new(|| {
        let text = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
        let free = free_bytes(&text(Path::new("/proc/meminfo")));
        let of_groups = group_limit(&text(Path::new("/proc/self/cgroup")), text);
        let physical = free.into_iter().chain(of_groups).map(|bytes| bytes / 100 * USABLE_PERCENT);
        physical.chain(cap()).min().unwrap_or(u64::MAX)
    });
    *LIMIT
}

fn free_bytes(meminfo: &str) -> Option<u64> {
    let kilobytes =
        |key| meminfo.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok());
    Some(1024 * (kilobytes("MemAvailable:")? + kilobytes("SwapFree:").unwrap_or(0)))
}

/// Containers and batch jobs are limited by a control group, or by one above it.
fn group_limit(memberships: &str, text: impl Fn(&Path) -> String) -> Option<u64> {
    let of_membership = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group: &Path| text(&Path::new(root).join(group).join(file)).trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    };
    memberships.lines().filter_map(of_membership).min()
}

/// Refuses `work`, a phrase such as "simulating 9 ranks", if the least that it takes is past the limit.
pub fn require(bytes: u64, work: impl FnOnce() -> String) -> Result<()> {
    if bytes <= limit() {
        return Ok(());
    }
    let (needed, limit) = (bytes / MB, limit() / MB);
    let message = format!("{} takes at least {needed} MB of memory, and the limit here is {limit} MB", work());
    Err(Diagnostic::error(message).with_note(REMEDY))
}

pub const REMEDY: &str = "use fewer ranks or a smaller input, or a machine, job or `ulimit -v` with more memory";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn swap_counts_as_free() {
        assert_eq!(free_bytes("MemTotal: 9 kB\nMemAvailable:   5 kB\nSwapFree: 2 kB\n"), Some(7 * 1024));
        assert_eq!(free_bytes(""), None);
    }

    #[test]
    fn a_group_is_limited_by_those_above_it() {
        let text = |path: &Path| {
            String::from(match path.to_str().unwrap() {
                "/sys/fs/cgroup/job/memory.max" => "700\n",
                "/sys/fs/cgroup/memory/memory.limit_in_bytes" => "300\n",
                _ => "max\n",
            })
        };
        assert_eq!(group_limit("0::/job/step\n", text), Some(700));
        assert_eq!(group_limit("4:memory:/docker\n1:cpu:/\n0::/job\n", text), Some(300));
        assert_eq!(group_limit("0::/\n", text), None);
    }
}
