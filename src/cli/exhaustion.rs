//! Ends the command with a message when memory runs out, where it would otherwise abort or be killed.
//!
//! Under `ulimit -v` an allocation fails, and [`Allocator`] sees that. Otherwise the kernel grants every allocation and
//! kills the process later, so a thread watches how much is in use.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use mimalloc::MiMalloc;

use crate::{files, memory};

const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// Given back at the end, so that there is room to delete temporary files. The allocator maps a block this large apart.
const RESERVE_BYTES: usize = 33 << 20;
static RESERVE: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// [`memory::limit`] may allocate, so it is asked beforehand.
static LIMIT: AtomicU64 = AtomicU64::new(0);

/// The allocator for a binary that calls [`run`](super::run). It is mimalloc, which is the faster for the many small
/// values of the analyses. That reserves addresses by the gigabyte, so under a cap it is the system's.
pub struct Allocator;

/// Asking allocates nothing.
static IS_CAPPED: LazyLock<bool> = LazyLock::new(|| memory::cap().is_some());

// SAFETY: all calls go to one and the same allocator, as they came.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { if *IS_CAPPED { System.alloc(layout) } else { MiMalloc.alloc(layout) } })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { if *IS_CAPPED { System.alloc_zeroed(layout) } else { MiMalloc.alloc_zeroed(layout) } })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe {
            if *IS_CAPPED { System.realloc(block, layout, size) } else { MiMalloc.realloc(block, layout, size) }
        })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { if *IS_CAPPED { System.dealloc(block, layout) } else { MiMalloc.dealloc(block, layout) } }
    }
}

#[inline]
fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() { give_up() } else { block }
}

pub fn watch() {
    let limit = memory::limit();
    LIMIT.store(limit, Ordering::Relaxed);
    if memory::cap() == Some(limit) {
        _ = RESERVE.lock().map(|mut reserve| reserve.reserve_exact(RESERVE_BYTES));
        return;
    }
    _ = std::thread::Builder::new().spawn(move || {
        while let Some(bytes) = bytes_in_use() {
            if bytes > limit {
                give_up();
            }
            std::thread::sleep(WATCH_INTERVAL);
        }
    });
}

/// Resident pages, without those of files, which the kernel can drop.
fn bytes_in_use() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages = |column| text.split(' ').nth(column)?.parse::<u64>().ok();
    // SAFETY: it has no preconditions.
    Some(pages(1)?.saturating_sub(pages(2)?) * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64)
}

/// The first thread to come here speaks, and the others wait for the end.
#[cold]
fn give_up() -> ! {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    thread_local!(static IS_THIS_THREAD: Cell<bool> = const { Cell::new(false) });
    if !IS_THIS_THREAD.replace(true) {
        if HAS_BEGUN.swap(true, Ordering::Relaxed) {
            loop {
                std::thread::sleep(WATCH_INTERVAL);
            }
        }
        // A waiting thread may hold the lock of standard error.
        let (mut text, limit) = (std::io::Cursor::new([0u8; 256]), LIMIT.load(Ordering::Relaxed) / memory::MB);
        _ = writeln!(text, "error: this needs more memory than the limit here, {limit} MB\n = {}", memory::REMEDY);
        // SAFETY: that many bytes of the buffer have been written.
        unsafe { libc::write(libc::STDERR_FILENO, text.get_ref().as_ptr().cast(), text.position() as usize) };
        _ = RESERVE.try_lock().map(|mut reserve| std::mem::take(&mut *reserve));
        files::discard_temporaries();
    }
    // SAFETY: it ends the process without running any more of it.
    unsafe { libc::_exit(2) }
}
