//! What ranks do. Messages within a host never touch the network, and are left out.

use std::time::Duration;

use super::Spec;
use super::fabric::{HEADERS, PACKET};

/// Receives and sends that are posted together and then waited for, each with its peer and length.
#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    pub receives: Vec<(usize, usize)>,
    pub sends: Vec<(usize, usize)>,
}

/// A loop that one rank runs, beside its other tasks.
#[derive(Clone, Debug)]
pub(super) struct Task {
    pub rank: usize,
    pub tag: u64,
    pub steps: Vec<Step>,
    pub rounds: usize,
    /// Rounds begin no more often than this.
    pub period: Duration,
}

/// A job.
#[derive(Clone, Debug)]
pub struct Program(pub(super) Vec<Task>);

impl Program {
    /// `steps` gives each rank's.
    fn of(spec: &Spec, steps: impl Fn(usize) -> Vec<Step>) -> Self {
        let task = |rank| {
            let mut steps = steps(rank);
            for list in steps.iter_mut().flat_map(|step| [&mut step.receives, &mut step.sends]) {
                list.retain(|&(peer, _)| spec.host(peer) != spec.host(rank));
            }
            steps.retain(|step| step.receives.len() + step.sends.len() > 0);
            (!steps.is_empty()).then_some(Task { rank, tag: 0, steps, rounds: 1, period: Duration::ZERO })
        };
        Self((0..spec.ranks()).filter_map(task).collect())
    }

    /// Each rank of a periodic `grid` swaps with its 26 neighbours. An edge has a sixteenth of a `face`'s bytes, and a
    /// corner a sixteenth of that.
    pub fn halo(spec: &Spec, grid: [usize; 3], face: usize) -> Self {
        assert!(grid.iter().product::<usize>() == spec.ranks() && grid.iter().all(|&side| side >= 3));
        Self::of(spec, |rank| {
            let place = [rank / grid[2] / grid[1], rank / grid[2] % grid[1], rank % grid[2]];
            let neighbour = |moves: [usize; 3]| {
                let along = |axis: usize| (place[axis] + grid[axis] + moves[axis] - 1) % grid[axis];
                let apart = moves.iter().filter(|&&step| step != 1).count();
                Some(((along(0) * grid[1] + along(1)) * grid[2] + along(2), face >> (4 * apart.checked_sub(1)?)))
            };
            let sends: Vec<_> = (0..27).filter_map(|way| neighbour([way / 9, way / 3 % 3, way % 3])).collect();
            vec![Step { receives: sends.clone(), sends }]
        })
    }

    /// By recursive doubling, among a power of two of ranks.
    pub fn allreduce(spec: &Spec, len: usize) -> Self {
        assert!(spec.ranks().is_power_of_two());
        let swap = |peer| Step { receives: vec![(peer, len)], sends: vec![(peer, len)] };
        Self::of(spec, |rank| (0..spec.ranks().ilog2()).map(|bit| swap(rank ^ 1 << bit)).collect())
    }

    /// Every rank posts all its receives and sends at once, starting with its neighbour, as Open MPI does.
    pub fn all_to_all(spec: &Spec, len: usize) -> Self {
        Self::of(spec, |rank| {
            let sends: Vec<_> = (1..spec.ranks()).map(|ahead| ((rank + ahead) % spec.ranks(), len)).collect();
            vec![Step { receives: sends.clone(), sends }]
        })
    }

    /// All send to rank 0 at once.
    pub fn incast(spec: &Spec, len: usize) -> Self {
        Self::flows(spec, &(1..spec.ranks()).map(|rank| (rank, 0)).collect::<Vec<_>>(), len)
    }

    /// One message for each pair of a sender and a receiver, all at once.
    pub fn flows(spec: &Spec, pairs: &[(usize, usize)], len: usize) -> Self {
        Self::of(spec, |rank| {
            let receives = pairs.iter().filter(|pair| pair.1 == rank).map(|pair| (pair.0, len)).collect();
            let sends = pairs.iter().filter(|pair| pair.0 == rank).map(|pair| (pair.1, len)).collect();
            vec![Step { receives, sends }]
        })
    }

    /// Each rank does its part so many times, with no barrier between, and sends no more often than `period`.
    pub fn repeated(mut self, rounds: usize, period: Duration) -> Self {
        for task in &mut self.0 {
            task.rounds = rounds;
            task.period = if task.steps.iter().any(|step| !step.sends.is_empty()) { period } else { Duration::ZERO };
        }
        self
    }

    /// Both at once.
    pub fn beside(mut self, other: Self) -> Self {
        let shift = self.0.iter().map(|task| task.tag + 1).max().unwrap_or(0);
        self.0.extend(other.0.into_iter().map(|task| Task { tag: task.tag + shift, ..task }));
        self
    }

    /// The bytes of all messages, and how long the busiest link needs for its part in full UDP frames, with all spines
    /// used evenly.
    pub(super) fn load(&self, spec: &Spec) -> (usize, Duration) {
        let (mut hosts, mut leaves) = (vec![[0; 2]; spec.hosts], vec![[0; 2]; spec.leaves()]);
        for task in &self.0 {
            for &(to, len) in task.steps.iter().flat_map(|step| &step.sends) {
                for (way, rank) in [task.rank, to].into_iter().enumerate() {
                    hosts[spec.host(rank)][way] += len * task.rounds;
                    leaves[spec.leaf(rank)][way] +=
                        len * task.rounds * usize::from(spec.leaf(task.rank) != spec.leaf(to));
                }
            }
        }
        let seconds = |links: &[[usize; 2]], rate: u64| {
            links.as_flattened().iter().max().map_or(0.0, |&bytes| bytes as f64 * 8.0 / rate as f64)
        };
        let busiest = seconds(&hosts, spec.rate).max(seconds(&leaves, spec.uplink * spec.spines as u64));
        let framed = Duration::from_secs_f64(busiest * (PACKET + HEADERS) as f64 / PACKET as f64);
        (hosts.iter().map(|host| host[0]).sum(), framed)
    }
}
