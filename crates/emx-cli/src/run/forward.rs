//! Gets the variables and the `EMX_*` settings to ranks on other hosts, by each launcher's rules.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use anyhow::{Result, bail};

use super::mpi::Launcher;
use super::variables::{Variable, assignments};

const ENV_LIST: &str = "mca_base_env_list";
const ENV_LIST_VARIABLE: &str = "OMPI_MCA_mca_base_env_list";

/// Gives `command` its arguments, with what the launcher needs besides.
pub fn to_remote_ranks(
    command: &mut Command,
    launcher: Launcher,
    arguments: &[OsString],
    variables: &[Variable],
) -> Result<()> {
    let settings = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let settings =
        settings.filter(|(name, _)| name.starts_with("EMX_") && !variables.iter().any(|ours| ours.name == name));
    let own = assignments(arguments);
    // Open MPI would prefer our value to one that the user gives on the command line.
    let wanted: Vec<(String, OsString)> = (variables.iter())
        .map(|variable| (variable.name.to_owned(), variable.value.clone()))
        .chain(settings)
        .filter(|(name, _)| !own.iter().any(|(set, _)| set == name))
        .collect();

    let mut arguments = arguments.to_vec();
    match launcher {
        Launcher::Hydra => hydra(command, &arguments, &wanted),
        Launcher::OpenMpi => open_mpi(command, &mut arguments, &wanted),
        Launcher::Slurm => slurm(command, &arguments)?,
        // A script may start any of them. Hydra and srun need nothing unless they are told to hold back.
        Launcher::None => open_mpi(command, &mut Vec::new(), &wanted),
    }
    command.args(arguments);
    Ok(())
}

/// Hydra forwards the whole environment unless it is told not to.
fn hydra(command: &mut Command, arguments: &[OsString], wanted: &[(String, OsString)]) {
    let limits = ["envnone", "genvnone", "envlist", "genvlist"];
    let limiting = |argument: &OsString| limits.contains(&argument.to_string_lossy().trim_start_matches('-'));
    if arguments.iter().any(limiting) || env::var_os("HYDRA_ENV").is_some() {
        for (name, value) in wanted {
            command.arg("-genv").arg(name).arg(value);
        }
    }
}

/// Open MPI forwards `OMPI_*`, and what is named by `-x` or in a list. Version 4 refuses to mix
/// those two, so this adds to whichever is in use.
fn open_mpi(command: &mut Command, arguments: &mut Vec<OsString>, wanted: &[(String, OsString)]) {
    let names = || wanted.iter().map(|(name, _)| name).filter(|name| !name.starts_with("OMPI_"));
    let delimiter = env::var_os(format!("{ENV_LIST_VARIABLE}_delimiter")).unwrap_or_else(|| ";".into());
    let extend = |list: &mut OsString| {
        for name in names() {
            if !list.is_empty() {
                list.push(&delimiter);
            }
            list.push(name);
        }
    };
    let inherited = env::var_os(ENV_LIST_VARIABLE);
    if let Some(at) = arguments.windows(2).position(|pair| pair[0] == ENV_LIST) {
        extend(&mut arguments[at + 1]);
    } else if inherited.is_none() && arguments.iter().any(|argument| argument == "-x") {
        // In version 4, `-x` counts only for one of the programs that colons separate.
        let options: Vec<OsString> = names().flat_map(|name| ["-x".into(), name.into()]).collect();
        let programs = arguments.split(|argument| argument == ":").map(|program| [&options, program].concat());
        *arguments = programs.collect::<Vec<_>>().join(&OsString::from(":"));
    } else {
        let mut list = inherited.unwrap_or_default();
        extend(&mut list);
        command.env(ENV_LIST_VARIABLE, list);
    }
}

/// srun forwards the whole environment unless `--export`, or a variable that stands for it, lacks `ALL`.
fn slurm(command: &mut Command, arguments: &[OsString]) -> Result<()> {
    let is_all = |list: &str| list.split(',').any(|item| item.eq_ignore_ascii_case("all"));
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy()).collect();
    let given = words.iter().enumerate().find_map(|(i, word)| match &**word {
        "--export" => words.get(i + 1).map(|list| &**list),
        word => word.strip_prefix("--export="),
    });
    match given {
        Some(list) if is_all(list) => {}
        Some(list) => bail!("with --export={list} the ranks would not use emx; add ALL to it, or leave it out"),
        None => {
            for name in ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"] {
                if let Some(old) = env::var(name).ok().filter(|old| !is_all(old)) {
                    eprintln!("emx: using {name}=ALL, not the environment's {old:?}");
                    command.env(name, "ALL");
                }
            }
        }
    }
    Ok(())
}
