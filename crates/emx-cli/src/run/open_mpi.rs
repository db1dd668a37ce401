//! The variables that make Open MPI load emx. Its launchers forward all that start with `OMPI_`.

use std::env;
use std::path::{Path, PathBuf};

use super::job::Job;
use super::libfabric;
use super::mpi::Kind;
use super::script::read_text;
use super::variables::{Role, Variable, filter, inherited, prepend};

pub const PREFIX: &str = "OMPI_MCA_";
/// One parameter under three names. The launcher and PMIx would take the others for their own.
const COMPONENT_PATH: [&str; 3] = ["opal_mca_base_component_path", "mca_base_component_path", "mca_component_path"];
/// The components that would carry a job's data past emx, for each framework.
pub const NETWORK_BTLS: [&str; 5] = ["tcp", "uct", "usnic", "openib", "portals4"];
pub const NETWORK_OSCS: [&str; 1] = ["ucx"];
pub const NETWORK_COLLS: [&str; 2] = ["ucc", "hcoll"];

/// `plugins` is the folder with emx's components, and `settings` has each `EMX_*` variable.
pub fn variables(job: &Job, plugins: Option<&Path>, settings: &[(String, String)], has_key: bool) -> Vec<Variable> {
    let files: Vec<_> = parameter_files(job).filter_map(|file| read_text(&file)).collect();
    let mut variables: Vec<_> = plugins.into_iter().map(|folder| component_path(job, folder, &files)).collect();
    for (name, value) in settings {
        variables.push(Variable::fixed(&name.replacen("EMX_", "OMPI_MCA_emx_", 1), Role::Extends, value));
    }

    // The rest is for a build that loads no plug-ins. Its btl/ofi loads the provider, which then installs emx's BTL.
    // In any other build, the plug-in makes these choices in each rank.
    let is_static = job.has(&Kind::StaticOpenMpi);
    let role = if is_static { Role::Overrides } else { Role::Presets };
    variables.extend([
        Variable::fixed("OMPI_MCA_pml", role, "ob1"),
        Variable::fixed("OMPI_MCA_opal_common_ofi_provider_include", role, "emx"),
        // Only version 5 reads this. `mca_base_env_list` would make version 4 refuse any `-x`.
        Variable::new("PMIX_MCA_pmdl_ompi_include_envars", Role::Extends, |own| {
            Some(prepend(libfabric::PATH, own.unwrap_or("OMPI_*,OPAL_*"), ','))
        }),
    ]);
    let list = |name: &str, wanted: &'static [&str], unwanted: &'static [&str]| {
        let from_file = in_files(&files, name);
        Variable::new(&format!("{PREFIX}{name}"), role, move |own| {
            filter(own.or(from_file.as_deref()), wanted, unwanted)
        })
    };
    let may_be_static = is_static || job.uses.is_empty();
    if has_key {
        // A rank on a host without emx then has no way to the others.
        variables.push(list("btl", if may_be_static { &["ofi"] } else { &[] }, &NETWORK_BTLS));
    } else if may_be_static {
        variables.push(list("btl", &["ofi"], &[]));
    }
    if is_static || has_key {
        variables.extend([list("osc", &[], &NETWORK_OSCS), list("coll", &[], &NETWORK_COLLS)]);
    }
    variables
}

/// It takes in the user's value, wherever that is given, since the first name hides the others.
fn component_path(job: &Job, folder: &Path, files: &[String]) -> Variable {
    let names = COMPONENT_PATH.map(|name| format!("{PREFIX}{name}"));
    let given = job.line.assignments.iter().rfind(|it| names.contains(&it.name)).map(|it| it.value.text.clone());
    let theirs = given
        .or_else(|| names.iter().find_map(|name| inherited(name)))
        .or_else(|| COMPONENT_PATH.iter().find_map(|name| in_files(files, name)))
        .unwrap_or_else(|| "SYSTEM_DEFAULT:USER_DEFAULT".into());
    let folder = folder.to_string_lossy().into_owned();
    Variable::new(&names[0], Role::Extends, move |own| Some(with_folder(own.unwrap_or(&theirs), &folder)))
}

/// Open MPI 4 reads no further than the first folder that it cannot open, as `ours` on a host without emx. So that
/// goes after those that are there, and before the rest.
fn with_folder(path: &str, ours: &str) -> String {
    let is_there = |folder: &str| match folder {
        "SYSTEM_DEFAULT" | "SYS_DEFAULT" => true,
        "USER_DEFAULT" | "USR_DEFAULT" => env::home_dir().is_some_and(|it| it.join(".openmpi/components").is_dir()),
        _ => Path::new(folder).is_dir(),
    };
    let mut folders: Vec<_> = path.split(':').filter(|&folder| !folder.is_empty() && folder != ours).collect();
    folders.insert(folders.iter().take_while(|folder| is_there(folder)).count(), ours);
    folders.join(":")
}

/// The user's file, and then the site's. A variable hides what they say, so it has to take that in.
fn parameter_files(job: &Job) -> impl Iterator<Item = PathBuf> {
    let libraries = job.mpis().filter(|mpi| mpi.is_open_mpi()).map(|mpi| &mpi.library.path);
    let sites = libraries.filter_map(|library| match library.canonicalize().ok()?.parent()?.parent()? {
        prefix if prefix == Path::new("/usr/lib") => Some("/etc/openmpi".into()),
        prefix => Some(prefix.join("etc")),
    });
    let user = env::home_dir().map(|home| home.join(".openmpi/mca-params.conf"));
    user.into_iter().chain(sites.map(|folder: PathBuf| folder.join("openmpi-mca-params.conf")))
}

fn in_files(files: &[String], name: &str) -> Option<String> {
    let value_in = |line: &str| {
        let (key, value) = line.split('#').next()?.split_once('=')?;
        Some(value.trim().trim_matches('"').to_owned()).filter(|value| key.trim() == name && !value.is_empty())
    };
    files.iter().find_map(|file| file.lines().rev().find_map(value_in))
}
