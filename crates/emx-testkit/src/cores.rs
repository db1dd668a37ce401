//! The cores that this process may use.

use std::mem;
use std::sync::LazyLock;

/// As they were at the first call, so that pinning a thread does not change them.
pub fn cores() -> &'static [usize] {
    // SAFETY: a CPU set is plain bits, and is valid for the size given.
    static CORES: LazyLock<Vec<usize>> = LazyLock::new(|| unsafe {
        let mut set = mem::zeroed();
        libc::sched_getaffinity(libc::getpid(), size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    });
    &CORES
}

/// The last of the [`cores`], as a value of `EMX_PROGRESS`.
pub fn last_core() -> String {
    format!("core:{}", cores()[cores().len() - 1])
}

/// Pins this thread, and those that it starts later, to the `nth` of the [`cores`].
pub fn pin(nth: usize) {
    let core = *cores().get(nth).expect("two cores are needed");
    // SAFETY: a CPU set is plain bits, and is valid for the size given.
    unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(core, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}
