//! Which core each end runs on, and how much of it is used.

use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Where an end runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement {
    /// The same for containers and namespaces on one machine.
    boot: Option<String>,
    /// `None` where pinning is refused.
    pub cpu: Option<usize>,
}

impl Placement {
    /// Pins this thread, and the threads that it starts later, to one of the CPUs that it may use: if possible,
    /// one on another core than `other`'s.
    pub fn take(other: Option<&Placement>) -> Self {
        let mut place = Self { boot: std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok(), cpu: None };
        let taken = other.filter(|other| other.boot == place.boot).and_then(|other| other.cpu);
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let taken_core = taken.and_then(core_of);
        let crowding = |cpu: &usize| (Some(*cpu) == taken, taken_core.is_some() && core_of(*cpu) == taken_core);
        place.cpu =
            (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).min_by_key(crowding).filter(|cpu| pin(*cpu));
        place
    }

    pub fn shares_cpu_with(&self, other: &Placement) -> bool {
        self.boot == other.boot && self.cpu == other.cpu
    }
}

/// The same for the hardware threads of one core.
fn core_of(cpu: usize) -> Option<String> {
    std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok()
}

pub fn pin(cpu: usize) -> bool {
    let mut set = CpuSet::new();
    cpu < CpuSet::MAX_CPU && {
        set.set(cpu);
        sched_setaffinity(None, &set).is_ok()
    }
}

/// The CPU time of all this process's threads, in the kernel too.
pub fn time_used() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
