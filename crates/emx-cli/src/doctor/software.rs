//! Checks of the settings, of an endpoint opened with them, and of the installed MPIs.

use emx_core::{Settings, settings};

use super::{Check, Finding, Status, quoted};
use crate::run;

/// The settings, with the default for any that is not valid.
pub fn settings() -> (Settings, Vec<Finding>) {
    let (check, mut findings, mut valid) = (Check("settings"), Vec::new(), Vec::new());
    for (name, value) in std::env::vars_os() {
        match Settings::from_pairs([(&name, &value)], None) {
            Ok(_) => valid.push((name, value)),
            Err(error) => {
                let unset = format!("unset {}", quoted(&name.to_string_lossy()));
                findings.push(check.finds(Status::Problem, error.to_string()).mend(unset));
            }
        }
    }
    if findings.is_empty() {
        let set = settings::names().filter(|known| valid.iter().any(|(name, _)| name == known));
        findings.push(check.finds(Status::Ok, format!("set, and valid: {}", crate::show::list(set))));
    }
    (Settings::from_pairs(valid, None).unwrap_or_default(), findings)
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
    let check = Check("mpi");
    let judge = |mpi: run::Installed| {
        let finding = check.finds(if mpi.works { Status::Ok } else { Status::Advice }, mpi.text);
        mpi.cure.into_iter().fold(finding, Finding::mend)
    };
    let mut findings: Vec<Finding> = run::mpis_on_path().into_iter().map(judge).collect();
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
