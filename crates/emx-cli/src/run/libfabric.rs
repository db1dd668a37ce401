//! The variables that make libfabric load the provider, and MPICH's family choose it.

use std::path::Path;

use super::job::Job;
use super::mpi::{Kind, Mpi};
use super::variables::{Role, Variable, filter, prepend};

pub const PATH: &str = "FI_PROVIDER_PATH";

/// MPICH has no setting that names a provider, and `FI_PROVIDER=emx` would hide the others from the whole process.
/// It takes the provider with the most features, and of equals the first, where emx comes last. These can equal emx
/// while they run over TCP.
const RIVALS: [&str; 3] = ["sockets", "psm3", "ucx"];

pub fn variables(job: &Job, provider: &Path, has_key: bool) -> Vec<Variable> {
    let mut variables = vec![path(job, provider)];
    if job.only_uses(Mpi::is_open_mpi) {
        // It has a list of its own, so emx need only be visible.
        variables.push(Variable::new("FI_PROVIDER", Role::Extends, |own| filter(Some(own?), &["emx"], &[])));
        return variables;
    }
    variables.extend([
        match has_key {
            // With no other provider in sight, a rank that cannot load emx fails, and sends nothing in clear.
            true => Variable::fixed("FI_PROVIDER", Role::Overrides, "emx"),
            false => Variable::new("FI_PROVIDER", Role::Overrides, |own| filter(own, &["emx"], &RIVALS)),
        },
        // Intel MPI has a ranking of its own, in which TCP comes before any provider that it does not know.
        Variable::fixed("I_MPI_OFI_PROVIDER", Role::Overrides, "emx"),
        Variable::fixed("MPIR_CVAR_CH4_NETMOD", Role::Overrides, "ofi"),
        // Otherwise MPICH 5.0 crashes in a matched receive from any source into a datatype of a few pieces, on any
        // communicator but the first.
        Variable::default("MPIR_CVAR_CH4_OFI_ENABLE_PT2PT_NOPACK", "0"),
        // The provider refuses to register the whole address space. Up to 5.0.1, MPICH then leaves a dynamic
        // window's hints for atomics unset, and crashes in an accumulate.
        Variable::default("MPIR_CVAR_CH4_OFI_ENABLE_MR_REGISTER_NULL", "0"),
    ]);
    variables
}

/// Once this is set, libfabric no longer looks in its own folder, so that is listed too.
fn path(job: &Job, provider: &Path) -> Variable {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let ours = text(provider.parent().unwrap_or(provider));
    let mut theirs: Vec<_> = job.mpis().filter_map(Mpi::own_providers).map(|folder| text(&folder)).collect();
    theirs.dedup();
    if job.uses.is_empty() {
        let system =
            [format!("/usr/lib/{}-linux-gnu/libfabric", std::env::consts::ARCH), "/usr/lib64/libfabric".into()];
        theirs.extend(system.into_iter().filter(|folder| Path::new(folder).is_dir()));
    }
    // The libfabric that comes with Intel MPI reads only the first entry. If that is `+FILE`, it loads its own too.
    let only_entry =
        (job.only_uses(|mpi| mpi.kind == Kind::Intel) && !theirs.is_empty()).then(|| format!("+{}", text(provider)));
    Variable::new(PATH, Role::Extends, move |own| {
        let first = own.and_then(|own| own.split(':').next());
        let is_default = |first: &str| theirs.iter().any(|folder| is_same(folder, first));
        if let Some(entry) = only_entry.as_ref().filter(|&entry| first.is_none_or(|it| it == entry || is_default(it))) {
            return Some(entry.clone());
        }
        // A leading `@` asks for providers in the order of their folders.
        let own = own.map_or_else(|| theirs.join(":"), str::to_owned);
        let (order, own) = own.split_at(usize::from(own.starts_with('@')));
        Some(format!("{order}{}", prepend(&ours, own, ':')))
    })
}

fn is_same(one: &str, other: &str) -> bool {
    Path::new(one).canonicalize().is_ok_and(|one| Path::new(other).canonicalize().is_ok_and(|other| one == other))
}
