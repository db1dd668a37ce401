//! The MPIs on `PATH`, for `emx doctor`.

use super::launcher::Launcher;
use super::mpi::Mpi;
use super::swap;

/// An MPI whose launcher is on `PATH`.
pub struct Installed {
    /// Whether its jobs can use emx.
    pub works: bool,
    pub text: String,
    /// A command that would make them.
    pub cure: Option<String>,
}

pub fn mpis_on_path() -> Vec<Installed> {
    let names = ["mpiexec", "mpiexec.hydra", "orterun"];
    let launchers = names.iter().flat_map(|name| which::which_all(name).into_iter().flatten());
    let mut mpis: Vec<_> =
        launchers.filter_map(|path| Mpi::of_launcher(Launcher::of(&path, Some(&path))?, &path)).collect();
    mpis.sort_by_key(Mpi::name);
    mpis.dedup_by_key(|mpi| mpi.name());
    let judge = |mpi: &Mpi| match (mpi.obstacle(), swap::candidates().next().filter(|_| !mpi.is_open_mpi())) {
        (None, _) => Installed { works: true, text: format!("{} can use emx", mpi.name()), cure: None },
        (Some(obstacle), Some(new)) => {
            Installed { works: true, text: format!("{obstacle}; emx run uses {} in its place", new.name()), cure: None }
        }
        (Some(text), None) => {
            Installed { works: false, text, cure: (!mpi.is_open_mpi()).then(|| swap::how_to_install(false)) }
        }
    };
    mpis.iter().map(judge).collect()
}
