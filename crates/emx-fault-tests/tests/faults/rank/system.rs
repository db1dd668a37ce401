//! What a rank does to its own process.

use std::error::Error;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{io, ptr};

use emx::Endpoint;

use super::{Outcome, done};

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A figure of /proc/self/status, in bytes.
pub fn status(name: &str) -> Result<u64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with(name)).and_then(|line| line.split_whitespace().nth(1));
    Ok(line.ok_or("no such figure")?.parse::<u64>()? << 10)
}

fn set_limit(resource: libc::__rlimit_resource_t, soft: u64) -> io::Result<libc::c_int> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` outlives the calls.
    unsafe {
        libc::getrlimit(resource, &mut limit);
        check(libc::setrlimit(resource, &libc::rlimit { rlim_cur: soft, ..limit }))
    }
}

pub fn limit_descriptors(limit: usize) -> Outcome {
    done(set_limit(libc::RLIMIT_NOFILE, limit as u64)?)
}

/// A figure of /proc/self/smaps_rollup, in KiB.
pub fn memory(name: &str) -> Outcome {
    let figures = std::fs::read_to_string("/proc/self/smaps_rollup")?;
    let figure = figures.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next());
    Ok(figure.ok_or("no such figure")?.into())
}

/// Leaves so many descriptors to be had, under a limit of 64.
pub fn spare_descriptors(spare: usize) -> Outcome {
    set_limit(libc::RLIMIT_NOFILE, 64)?;
    let mut taken: Vec<File> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    taken.truncate(taken.len() - spare);
    done(taken.leak())
}

pub fn spare_memory(spare: usize) -> Outcome {
    done(set_limit(libc::RLIMIT_AS, status("VmSize")? + spare as u64)?)
}

pub fn drop_privilege() -> Outcome {
    // SAFETY: the call takes no pointers.
    done(check(unsafe { libc::setuid(54_321) })?)
}

/// Makes host names come from `source` alone: `files`, which are empty, or `dns`, which is host b. The mounts are
/// private to the rank, as is its /dev/shm.
pub fn resolve_by(source: &str) -> Outcome {
    let files =
        [("hosts", ""), ("resolv.conf", "nameserver 198.18.0.2"), ("nsswitch.conf", &format!("hosts: {source}"))];
    for (name, contents) in files {
        let own = format!("/dev/shm/{name}");
        std::fs::write(&own, format!("{contents}\n"))?;
        if !Command::new("mount").args(["--bind", &own, &format!("/etc/{name}")]).status()?.success() {
            return Err(format!("cannot replace /etc/{name}").into());
        }
    }
    done(())
}

/// As Podman does. It binds this thread, and those that it starts.
pub fn forbid_vmsplice() -> Outcome {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_vmsplice as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the program outlives the call.
    done(check(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as libc::c_ulong, &program) })?)
}

pub fn spare_no_thread() -> Outcome {
    done(set_limit(libc::RLIMIT_NPROC, 1)?)
}

/// Interrupts the process's calls 5,000 times a second. Gives the number of signals so far.
pub fn alarms() -> Outcome {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: libc::c_int) {
        COUNT.fetch_add(1, Relaxed);
    }
    let period = libc::timeval { tv_sec: 0, tv_usec: 200 };
    // SAFETY: the handler only counts, and the arguments outlive the calls.
    unsafe {
        let action = libc::sigaction { sa_sigaction: count as *const () as usize, ..std::mem::zeroed() };
        check(libc::sigaction(libc::SIGALRM, &action, ptr::null_mut()))?;
        let timer = libc::itimerval { it_interval: period, it_value: period };
        check(libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0usize) as _)?;
    }
    Ok(COUNT.load(Relaxed).to_string())
}

/// The child drops its copy of the endpoint, and exits in the ordinary way.
pub fn fork(endpoint: &Endpoint) -> Outcome {
    let mut status = 0;
    // SAFETY: the child never returns, so nothing there uses the endpoint after it is dropped.
    unsafe {
        let child = check(libc::fork())?;
        if child == 0 {
            drop(ptr::read(endpoint));
            libc::exit(0);
        }
        while libc::waitpid(child, &mut status, 0) != child {}
    }
    if status == 0 { done(()) } else { Err(format!("the child's status is {status}").into()) }
}

/// What the descriptors of a program that this one starts lead to.
pub fn inherited_descriptors() -> Outcome {
    let listing = Command::new("sh").args(["-c", "ls -l /proc/self/fd"]).output()?.stdout;
    Ok(String::from_utf8(listing)?.replace('\n', " "))
}

/// Memory of `count` pieces, of which all but the first and the last are the same pages.
pub fn folded_memory(count: usize, piece: usize) -> io::Result<&'static mut [u8]> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let mapped = |at| if at == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(at) };
    // SAFETY: the fixed mappings replace only parts of the new one, which is never unmapped.
    unsafe {
        let file = File::from_raw_fd(check(libc::memfd_create(c"piece".as_ptr(), libc::MFD_CLOEXEC))?);
        file.set_len(piece as u64)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let base = mapped(libc::mmap(ptr::null_mut(), count * piece, access, flags, -1, 0))?;
        for nth in 1..count - 1 {
            let flags = libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_POPULATE;
            mapped(libc::mmap(base.byte_add(nth * piece), piece, access, flags, file.as_raw_fd(), 0))?;
        }
        Ok(std::slice::from_raw_parts_mut(base.cast(), count * piece))
    }
}
