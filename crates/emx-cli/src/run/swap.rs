//! Runs a program whose MPICH cannot load a provider, such as Debian's or RHEL's, on one that can.
//!
//! All of MPICH's family has one ABI. The other build is preloaded, since Debian's library has a name of its own, a
//! program may have the old one's folder in its `RPATH`, and a folder of links would have to be on every host.

use std::collections::HashSet;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use super::elf::{LIBRARY_PATH, Object};
use super::mpi::{Kind, MPICH_LIBRARIES, Mpi};

/// Where the commands below install an MPICH, under the home folder.
const HOME: &str = ".local/share/emx/mpich";
/// The libraries for Fortran and C++, by their usual names and by Debian's. They share state with their own build's
/// main library, so they are swapped with it.
const BINDINGS: [[&str; 2]; 2] = [["libmpifort.so.12", "libmpichfort.so.12"], ["libmpicxx.so.12", "libmpichcxx.so.12"]];

/// The command that installs an MPICH where this module looks. PyPI's is for C alone.
pub fn how_to_install(has_bindings: bool) -> String {
    match has_bindings {
        false => format!("python3 -m pip install --ignore-installed --prefix ~/{HOME} mpich"),
        true => format!("conda create --yes --prefix ~/{HOME} --override-channels --channel conda-forge mpich"),
    }
}

/// The libraries that stand in for those of `old` in `program`. The error says what to do if there are none.
pub fn libraries(program: &Path, old: &Mpi) -> Result<Vec<PathBuf>> {
    let objects = program.canonicalize().ok().and_then(|path| Object::read(&path)).into_iter();
    let objects: Vec<_> = objects.flat_map(Object::with_libraries).collect();
    let is_named = |object: &Object, names: &[&str]| names.iter().any(|name| object.path.ends_with(name));
    if !is_named(&old.library, &MPICH_LIBRARIES) {
        bail!("build the program with an MPICH that has the device ch4:ofi");
    }
    let is_used = |names: &&[&str; 2]| objects.iter().any(|object| is_named(object, *names));
    let bindings: Vec<_> = BINDINGS.iter().filter(is_used).map(|names| names[0]).collect();
    let names = [MPICH_LIBRARIES, BINDINGS[0], BINDINGS[1]].concat();
    let (replaced, users): (Vec<_>, Vec<_>) = objects.iter().partition(|object| is_named(object, &names));

    // A call that the new build lacks would reach the old one, which nobody has initialised.
    let offered = defined_in(replaced);
    let mut called = HashSet::new();
    for mut symbols in users.iter().filter_map(|user| user.symbols()) {
        called.extend(symbols.imported().filter(|&name| offered.contains(name)).map(<[u8]>::to_vec));
    }
    // The layout of this module's types is not part of the ABI.
    if called.iter().any(|name| name.windows(4).any(|part| part == b"_f08")) {
        bail!("it uses the module mpi_f08, so build it with an MPICH that has the device ch4:ofi");
    }
    let stand_in = |new: Mpi| {
        let others = bindings.iter().map(|name| Object::read(&new.library.path.with_file_name(name)));
        let objects: Vec<_> = others.chain([Some(new.library.clone())]).collect::<Option<_>>()?;
        // `LD_PRELOAD` has no quoting.
        let can_preload = new.library.path.to_str().is_some_and(|path| !path.contains([' ', ':']));
        (can_preload && called.is_subset(&defined_in(&objects)))
            .then(|| objects.into_iter().map(|it| it.path).collect())
    };
    candidates().find_map(stand_in).ok_or_else(|| {
        anyhow!(
            "emx run can use another MPICH in its place. To install one, run:\n  {}",
            how_to_install(!bindings.is_empty())
        )
    })
}

fn defined_in<'a>(objects: impl IntoIterator<Item = &'a Object>) -> HashSet<Vec<u8>> {
    let mut names = HashSet::new();
    for mut symbols in objects.into_iter().filter_map(Object::symbols) {
        names.extend(symbols.defined().map(<[u8]>::to_vec));
    }
    names
}

/// The installed MPICHs that can load a provider.
pub fn candidates() -> impl Iterator<Item = Mpi> {
    let home = env::home_dir().into_iter().flat_map(|home| [home.join(HOME), home.join(".local")]);
    let path: Vec<_> = env::var_os("PATH").iter().flat_map(env::split_paths).chain(LIBRARY_PATH.clone()).collect();
    let prefixes = path.into_iter().filter_map(|folder| Some(folder.parent()?.to_owned())).chain(home);
    // Debian's pip puts `local` after a prefix.
    let mpi_in = |prefix: PathBuf| Mpi::in_prefix(&prefix, &MPICH_LIBRARIES[..1], &["lib", "lib64", "local/lib"]);
    prefixes.filter(|prefix| prefix.is_absolute()).filter_map(mpi_in).filter(|mpi| mpi.kind == Kind::Mpich)
}
