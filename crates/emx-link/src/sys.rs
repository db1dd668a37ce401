//! The few system calls that several links share.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{self, NonNull};

use libc::{c_int, c_uint};

/// Turns a system call's negative result into its error.
pub fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Adds to an error what was being done, and the limit that it may have met. It keeps its kind.
pub fn context(doing: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{doing}: {error}{}", limit_behind(&error)))
}

fn limit_behind(error: &io::Error) -> String {
    let limit = |resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: `limit` is writable.
        unsafe { libc::getrlimit(resource, &mut limit) };
        if limit.rlim_cur == libc::RLIM_INFINITY { "unlimited".into() } else { limit.rlim_cur.to_string() }
    };
    let memory = || format!("memory (`ulimit -v`; RLIMIT_AS is {})", limit(libc::RLIMIT_AS));
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ETOOMANYREFS) => {
            format!("; raise the limit on descriptors (`ulimit -n`; RLIMIT_NOFILE is {})", limit(libc::RLIMIT_NOFILE))
        }
        Some(libc::ENFILE) => "; raise the host's limit on descriptors (fs.file-max)".into(),
        Some(libc::ENOMEM) => format!("; raise the limit on {}, the cgroup's, or vm.max_map_count", memory()),
        // The C library says this also of a stack that cannot be mapped.
        Some(libc::EAGAIN) => format!(
            "; raise the limit on threads (`ulimit -u`; RLIMIT_NPROC is {}), the cgroup's pids.max, or that on {}",
            limit(libc::RLIMIT_NPROC),
            memory()
        ),
        _ => String::new(),
    }
}

/// Opens a socket that is non-blocking and close-on-exec.
pub fn socket(domain: c_int, kind: c_int, protocol: c_int) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers.
    let fd = check(unsafe { libc::socket(domain, kind | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC, protocol) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Makes a file in memory that is close-on-exec, and that cannot be executed where the kernel can see to that.
pub(crate) fn memfd(name: &CStr, flags: c_uint) -> io::Result<File> {
    let create = |flags: c_uint| {
        // SAFETY: the name is a C string. glibc has a function for this call only from 2.27.
        check(unsafe { libc::syscall(libc::SYS_memfd_create, name.as_ptr(), libc::MFD_CLOEXEC | flags) })
    };
    // Linux 6.3 can be set to insist on this flag, which older kernels reject.
    let fd = create(flags | libc::MFD_NOEXEC_SEAL).or_else(|_| create(flags))?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd as c_int) })
}

/// Sets a socket option.
///
/// # Safety
///
/// Any pointer in `value` that the kernel follows for this option must be valid.
pub unsafe fn set_option<T>(socket: BorrowedFd<'_>, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let len = size_of::<T>() as libc::socklen_t;
    // SAFETY: `value` is readable for `len` bytes, and the caller answers for what it points to.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, ptr::from_ref(value).cast(), len) }).map(drop)
}

pub(crate) fn page_size() -> usize {
    // SAFETY: the call takes no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// A shared, writable mapping.
#[derive(Debug)]
pub(crate) struct Mapping {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread, and gives out only raw pointers.
unsafe impl Send for Mapping {}

impl Mapping {
    /// With its pages already faulted in.
    pub(crate) fn new(fd: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        Self::with_flags(fd, len, libc::MAP_POPULATE)
    }

    /// A page counts towards this process's resident size only once it has been touched.
    pub(crate) fn on_demand(fd: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        Self::with_flags(fd, len, 0)
    }

    fn with_flags(fd: BorrowedFd<'_>, len: usize, flags: c_int) -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | flags);
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let base = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, fd.as_raw_fd(), 0) };
        match NonNull::new(base.cast()) {
            Some(start) if base != libc::MAP_FAILED => Ok(Self { base: start, len }),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Takes the whole pages from `offset` on out of this process's resident size. The file keeps what they hold.
    pub(crate) fn page_out(&self, offset: usize) {
        let start = offset.next_multiple_of(page_size()).min(self.len);
        // SAFETY: the range is within the mapping, which is shared, so its contents do not change.
        unsafe { libc::madvise(self.base().add(start).cast(), self.len - start, libc::MADV_DONTNEED) };
    }

    #[inline]
    pub(crate) fn base(&self) -> *mut u8 {
        self.base.as_ptr()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and every borrow of it has ended.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.len) };
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// How long this thread has run.
pub fn time_on_core() -> std::time::Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable, and every thread has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Whether standard error is a pipe that holds bytes which its reader has yet to take.
pub fn stderr_has_unread() -> bool {
    let mut unread: c_int = 0;
    // SAFETY: only a pipe has a size to ask for, and the second call writes one `int`.
    unsafe { libc::fcntl(2, libc::F_GETPIPE_SZ) > 0 && libc::ioctl(2, libc::FIONREAD, &mut unread) == 0 && unread > 0 }
}
