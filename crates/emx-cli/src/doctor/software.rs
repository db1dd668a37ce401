//! Checks of the settings, of an endpoint opened with them, and of the installed MPIs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use emx_core::{Settings, settings};

use super::{Check, Finding, Status, quoted};
use crate::run;

/// The settings, with the default for any that is not valid.
pub fn settings() -> (Settings, Vec<Finding>) {
    let (check, mut findings, mut valid) = (Check("settings"), Vec::new(), Vec::new());
    for name in
        std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(|name| name.starts_with("EMX_"))
    {
        let finding = match Settings::from_lookup(|asked| std::env::var_os(asked).filter(|_| asked == name)) {
            Err(error) => check.finds(Status::Problem, error.to_string()),
            Ok(_) if settings::names().any(|known| known == name) => {
                valid.push(name);
                continue;
            }
            Ok(_) => check.finds(Status::Advice, format!("{name} is not a setting of emx; `emx --help` lists them")),
        };
        findings.push(finding.mend(format!("unset {}", quoted(&name))));
    }
    if findings.is_empty() {
        findings.push(check.finds(Status::Ok, format!("set, and valid: {}", crate::show::list(&valid))));
    }
    let lookup = |asked: &str| std::env::var_os(asked).filter(|_| valid.iter().any(|name| name == asked));
    (Settings::from_lookup(lookup).unwrap_or_default(), findings)
}

/// It finds a bad key file, ports that are all taken, and limits that are too low. It sends nothing.
pub fn endpoint(settings: &Settings) -> Finding {
    match emx_core::Endpoint::open(&Settings { stats: false, ..settings.clone() }, ()) {
        Ok(_) => Check("endpoint").finds(Status::Ok, "an endpoint opens"),
        Err(error) => Check("endpoint").finds(Status::Problem, error.to_string()),
    }
}

/// Neither is a problem for a program that uses no MPI.
pub fn mpis() -> Vec<Finding> {
    let (check, path) = (Check("mpi"), std::env::var_os("PATH").unwrap_or_default());
    let tools = std::env::split_paths(&path).flat_map(|folder| run::MPI_TOOLS.map(|tool| folder.join(tool)));
    let tools: BTreeSet<PathBuf> =
        tools.filter_map(|tool| Some(tool.parent()?.canonicalize().ok()?.join(tool.file_name()?))).collect();
    let judge = |tool: &PathBuf| {
        let kind = if tool.ends_with("ompi_info") { "Open MPI" } else { "MPICH" };
        let name = format!("the {kind} in {}", tool.parent().unwrap_or(tool).display());
        match run::ask_mpi(tool) {
            Some(Ok(())) => check.finds(Status::Ok, format!("{name} can use emx")),
            Some(Err(error)) => {
                check.finds(Status::Advice, error.to_string()).mend("micromamba create -n mpi -c conda-forge mpich")
            }
            None => check.finds(Status::Unknown, format!("{name} does not say how it was built")),
        }
    };
    let mut findings: Vec<Finding> = tools.iter().filter(|tool| tool.is_file()).map(judge).collect();
    if findings.is_empty() {
        findings.push(check.finds(Status::Unknown, "neither MPICH nor Open MPI is on PATH"));
    }
    findings.push(match run::find_provider() {
        Ok(provider) => Check("provider").finds(Status::Ok, format!("MPI jobs load {}", provider.display())),
        Err(error) => {
            // Its first line says what is missing, and the rest are commands.
            let text = error.to_string();
            let mut lines = text.lines().map(str::trim);
            let finding = Check("provider").finds(Status::Advice, lines.next().unwrap_or_default());
            lines.fold(finding, Finding::mend)
        }
    });
    findings
}
