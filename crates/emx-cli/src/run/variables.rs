//! The variables that put an MPI on emx, and what to do when the user has set them otherwise.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::route::Route;

pub struct Variable {
    pub name: &'static str,
    pub value: OsString,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Messages go over emx only with this value.
    Selects,
    /// It lists other ways out for the calls named here, which the user may open on the command line.
    Shuts(&'static str),
    /// The user's own value stands.
    Tunes,
}

const ONE_SIDED: Role = Role::Shuts("one-sided calls");

type Row = (&'static str, &'static str, Role);

const FIXED: &[Row] = &[
    // With no other provider in sight, a rank that cannot load ours fails.
    ("FI_PROVIDER", "emx", Role::Selects),
    // For the sake of RMA, both MPIs ask that all operations wait for delivery. Their sends need not.
    ("FI_EMX_EARLY_SENDS", "1", Role::Tunes),
    ("MPIR_CVAR_CH4_NETMOD", "ofi", Role::Selects),
    // MPICH retries an inject until it is taken, even in MPI_Isend. A program that starts more small
    // sends than EMX_UNEXPECTED_MAX holds, before their receives, would never return from it.
    ("MPIR_CVAR_CH4_OFI_ENABLE_INJECT", "0", Role::Tunes),
    ("OMPI_MCA_mtl", "ofi", Role::Selects),
    // One parameter under two names, of which old releases know only the first.
    ("OMPI_MCA_mtl_ofi_provider_include", "emx", Role::Selects),
    ("OMPI_MCA_opal_common_ofi_provider_include", "emx", Role::Selects),
    ("OMPI_MCA_coll", "^ucc,hcoll", Role::Shuts("collectives")),
];

// Lists of what to leave out, since the shared-memory component has had two names. They also replace
// those of Debian's site file, which leaves out ofi and pt2pt.
const VERSION_5: &[Row] = &[
    ("OMPI_MCA_pml", "cm", Role::Selects),
    ("OMPI_MCA_btl", "^tcp,uct,usnic,openib", ONE_SIDED),
    ("OMPI_MCA_osc", "^ucx", ONE_SIDED),
];
const VERSION_5_OB1: &[Row] = &[
    ("OMPI_MCA_pml", "ob1", Role::Selects),
    ("OMPI_MCA_btl", "^tcp,uct,usnic,openib", Role::Shuts("messages")),
    ("OMPI_MCA_osc", "^ucx", ONE_SIDED),
    MESSAGES_BY_BTL,
];
const VERSION_4: &[Row] = &[
    ("OMPI_MCA_pml", "cm", Role::Selects),
    ("OMPI_MCA_btl", "^tcp,uct,usnic,openib,ofi", ONE_SIDED),
    ("OMPI_MCA_osc", "^ucx", ONE_SIDED),
    // osc/rdma serves within a host. Finding no btl to another, it would cry out before pt2pt takes over.
    ("OMPI_MCA_bml_r2_show_unreach_errors", "0", Role::Tunes),
];
const VERSION_4_OB1: &[Row] = &[
    ("OMPI_MCA_pml", "ob1", Role::Selects),
    ("OMPI_MCA_btl", "^tcp,uct,usnic,openib", Role::Shuts("messages")),
    ("OMPI_MCA_osc", "^ucx,rdma", ONE_SIDED),
    MESSAGES_BY_BTL,
];
/// By default, btl/ofi carries only remote memory.
const MESSAGES_BY_BTL: Row = ("OMPI_MCA_btl_ofi_mode", "2", Role::Selects);
/// These are left out for their faults, and lead nowhere but to emx.
const NO_WAY_OUT: [&str; 2] = ["ofi", "rdma"];

/// Both MPIs' variables, whichever is used: a script may start either.
pub fn for_job(provider_folder: &Path, route: Route) -> Vec<Variable> {
    let path = Variable { name: "FI_PROVIDER_PATH", value: provider_folder.into(), role: Role::Selects };
    let of_route = match route {
        Route::Version5 => VERSION_5,
        Route::Version5Ob1 => VERSION_5_OB1,
        Route::Version4 => VERSION_4,
        Route::Version4Ob1 => VERSION_4_OB1,
    };
    let fixed = FIXED.iter().chain(of_route).map(|&(name, value, role)| {
        let own = std::env::var_os(name).filter(|_| role == Role::Tunes);
        Variable { name, value: own.unwrap_or_else(|| value.into()), role }
    });
    fixed.chain([path]).collect()
}

pub fn key_file(path: PathBuf) -> Variable {
    Variable { name: "EMX_KEY_FILE", value: path.into(), role: Role::Tunes }
}

/// The variables that the arguments set, in any of the ways of either launcher or of `env`.
pub fn assignments(arguments: &[OsString]) -> Vec<(String, String)> {
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy()).collect();
    let at = |i: usize| {
        let word = &*words[i];
        let option = word.starts_with('-').then(|| word.trim_start_matches('-'));
        match (option, &words[i + 1..]) {
            (Some("mca" | "gmca" | "omca" | "gomca"), [name, value, ..]) => {
                Some((format!("OMPI_MCA_{name}"), value.to_string()))
            }
            (Some("env" | "genv"), [name, value, ..]) if !name.contains('=') => {
                Some((name.to_string(), value.to_string()))
            }
            _ => word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())),
        }
    };
    (0..words.len()).filter_map(at).collect()
}

/// Whether a list of Open MPI's components lets in a way out that `shut` closes.
fn opens(list: &str, shut: &OsStr) -> bool {
    let has = |name: &str| list.trim_start_matches('^').split(',').any(|listed| listed == name);
    let allows = |name: &str| list.is_empty() || has(name) != list.starts_with('^');
    shut.to_string_lossy().trim_start_matches('^').split(',').any(|name| !NO_WAY_OUT.contains(&name) && allows(name))
}

/// The environment is often a site's or conda's, so it is overridden, with a word. The command line
/// is the user's own wish and would win, so a conflict there is an error.
pub fn check(variables: &[Variable], arguments: &[OsString]) -> Result<()> {
    for (name, value) in assignments(arguments) {
        match variables.iter().find(|ours| ours.name == name && ours.value != *value) {
            Some(Variable { role: Role::Selects, value: needed, .. }) => bail!(
                "the command sets {} to {value:?}, but emx needs {needed:?}; leave that option out",
                name.trim_start_matches("OMPI_MCA_"),
            ),
            Some(Variable { role: Role::Shuts(calls), value: shut, .. }) if opens(&value, shut) => eprintln!(
                "emx: the command sets {} to {value:?}, so {calls} may bypass emx",
                name.trim_start_matches("OMPI_MCA_"),
            ),
            _ => {}
        }
    }
    for Variable { name, value, .. } in variables {
        if let Some(old) = std::env::var_os(name).filter(|old| old != value && !old.is_empty()) {
            eprintln!("emx: using {name}={}, not the environment's {old:?}", value.display());
        }
    }
    Ok(())
}
