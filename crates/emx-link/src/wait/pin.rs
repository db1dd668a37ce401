//! Keeping a thread on one processor.

use std::io;

use crate::sys::check;

/// Above any kernel's `CONFIG_NR_CPUS`.
const PROCESSORS_MAX: usize = 1 << 16;
const WORD: usize = libc::c_ulong::BITS as usize;

/// Moves the calling thread to `processor`, for good. It may be one that the process is bound away
/// from, but not one that its cpuset forbids.
pub fn pin(processor: usize) -> io::Result<()> {
    let mut set = vec![0; PROCESSORS_MAX / WORD];
    if let Some(word) = set.get_mut(processor / WORD) {
        *word = 1 << (processor % WORD);
    }
    confine(&set).map_err(|error| {
        let why = match error.raw_os_error() {
            Some(libc::EINVAL) => format!("it does not exist, is offline, or is outside the cpuset{}", choice(set)),
            _ => error.to_string(),
        };
        io::Error::new(error.kind(), format!("cannot run on core {processor}: {why}"))
    })
}

fn confine(set: &[libc::c_ulong]) -> io::Result<()> {
    // SAFETY: the set is readable for its size.
    check(unsafe { libc::sched_setaffinity(0, size_of_val(set), set.as_ptr().cast()) }).map(drop)
}

/// The kernel tells which processors are allowed only by what it grants of all.
fn choice(mut set: Vec<libc::c_ulong>) -> String {
    set.fill(!0);
    let read = |set: &mut [libc::c_ulong]| {
        // SAFETY: the set is writable for its size.
        check(unsafe { libc::sched_getaffinity(0, size_of_val(set), set.as_mut_ptr().cast()) })
    };
    if confine(&set).and_then(|()| read(&mut set)).is_err() {
        return String::new();
    }
    let allowed: Vec<usize> = (0..PROCESSORS_MAX).filter(|at| set[at / WORD] >> (at % WORD) & 1 != 0).collect();
    let runs = allowed.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("; this process may use {}", runs.collect::<Vec<_>>().join(","))
}
