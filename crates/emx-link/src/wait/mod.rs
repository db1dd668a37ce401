//! Time, sleep, and the threads that do the sleeping.

mod clock;
mod pin;
mod set;
mod timer;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{mem, ptr};

use smallvec::SmallVec;

pub use self::clock::Clock;
pub use self::pin::pin;
pub use self::set::Set;
pub use self::timer::Timer;
use crate::sys::{check, context};

/// The most descriptors that [`sleep`] takes, and the bound on the keys of [`sleep_keyed`].
pub const MAX_FDS: usize = 32;

/// Ends another thread's [`sleep`]. Its descriptor is readable from `wake` until `drain`.
#[derive(Debug)]
pub struct Waker(File);

impl Waker {
    /// Makes a waker that has not been woken.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointers.
        let fd = check(unsafe { libc::eventfd(0, libc::EFD_NONBLOCK | libc::EFD_CLOEXEC) })
            .map_err(context("cannot open an eventfd"))?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    /// Makes the descriptor readable.
    pub fn wake(&self) {
        // This fails only when the count is full, and then it is readable already.
        let _ = (&self.0).write(&1u64.to_ne_bytes());
    }

    /// Undoes every `wake` so far, and tells whether there was one.
    pub fn drain(&self) -> bool {
        (&self.0).read(&mut [0; 8]).is_ok()
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Which descriptors ended a [`sleep`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ready {
    any: u32,
    errors: u32,
}

impl Ready {
    /// Whether the descriptor at `index` has input or an error to read.
    pub fn has(self, index: usize) -> bool {
        index < MAX_FDS && self.any >> index & 1 != 0
    }

    /// Whether it has an error.
    pub fn has_error(self, index: usize) -> bool {
        index < MAX_FDS && self.errors >> index & 1 != 0
    }

    /// Notes that a descriptor with `key` is readable, or has `failed`.
    pub fn with(self, key: usize, failed: bool) -> Self {
        assert!(key < MAX_FDS);
        Self { any: self.any | 1 << key, errors: self.errors | u32::from(failed) << key }
    }

    /// Whether any has. If not, the time ran out or a signal came.
    pub fn any(self) -> bool {
        self.any != 0
    }
}

/// Sleeps until one of `fds` is readable, `timeout` has passed or a signal has been handled.
///
/// # Panics
///
/// If given more than [`MAX_FDS`] descriptors.
pub fn sleep(fds: &[BorrowedFd<'_>], timeout: Option<Duration>) -> Ready {
    sleep_keyed(fds.iter().map(AsRawFd::as_raw_fd).enumerate(), timeout)
}

/// As [`sleep`], for any number of descriptors, each with the key by which [`Ready`] tells of it. They may share keys.
pub fn sleep_keyed(fds: impl Iterator<Item = (usize, RawFd)> + Clone, timeout: Option<Duration>) -> Ready {
    let mut polls: SmallVec<[_; MAX_FDS]> =
        fds.clone().map(|(_, fd)| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
    let timeout = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: timeout.subsec_nanos() as _,
    });
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: `polls` is writable for its length, and `timeout` is null or outlives the call.
    // A failure, which is a signal or a passing lack of memory, is an early return with none ready.
    unsafe { libc::ppoll(polls.as_mut_ptr(), polls.len() as libc::nfds_t, timeout, ptr::null()) };
    let ready = fds.zip(&polls).filter(|(_, poll)| poll.revents != 0);
    ready.fold(Ready::default(), |ready, ((key, _), poll)| ready.with(key, poll.revents & libc::POLLERR != 0))
}

/// Makes the calling thread's timeouts end within about a microsecond, not the default 50.
pub fn tighten_timer_slack() {
    let (nanoseconds, unused): (libc::c_ulong, libc::c_ulong) = (1000, 0);
    // SAFETY: this option takes no pointers. If it is refused, timers are merely later.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, nanoseconds, unused, unused, unused) };
}

/// Whether `thread` is the one that calls. Unlike `std::thread::current`, this leaves nothing allocated in a thread of C's.
pub fn is_current<T>(thread: &JoinHandle<T>) -> bool {
    // SAFETY: the call has no precondition.
    std::os::unix::thread::JoinHandleExt::as_pthread_t(thread) == unsafe { libc::pthread_self() }
}

/// Lets another thread have this core, if one is waiting for it.
#[inline]
pub fn yield_now() {
    thread::yield_now();
}

/// How often the calling thread has given its core to another while it could have run on.
pub fn switches() -> u64 {
    // SAFETY: zeros are a valid `rusage`, which outlives the call and stays zero if that fails.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nivcsw as u64
    }
}

/// Runs `handler` when the process exits, unless the C library has no memory left to note it in.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler takes nothing, and the C library drops it if its code is unloaded.
    unsafe { libc::atexit(handler) };
}

/// What a thread brings on itself. If one of these is blocked, the kernel ends the process without
/// running the application's handler, which may have mended a page or printed a backtrace.
const FAULTS: [libc::c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

/// Starts a thread on which the application's signal handlers run only for the thread's own faults.
pub fn spawn<T: Send + 'static>(name: &str, body: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
    let builder = thread::Builder::new().name(name.replace('\0', ""));
    // A thread inherits its mask. Setting it from inside would leave a moment without it.
    // SAFETY: a signal set is plain bits, and both sets outlive the calls.
    let before = unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        for fault in FAULTS {
            libc::sigdelset(&mut all, fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let thread = builder.spawn(body);
    // SAFETY: `before` is the set that the kernel gave.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    thread.map_err(context("cannot start a thread"))
}
