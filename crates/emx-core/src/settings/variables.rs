//! Which variables of an environment are settings, and which are misspelt ones.

use std::ffi::OsString;

use super::SettingError;

const PREFIX: &str = "EMX_";
/// Environment modules and CMake say where a package is with `PACKAGE_ROOT` and the like.
const PACKAGE_WORDS: [&str; 4] = ["ROOT", "HOME", "DIR", "VERSION"];

/// A second name for each setting, in the style of the library that loads emx. `EMX_NAME` wins over it.
#[derive(Clone, Copy, Debug)]
pub struct Alias<'a> {
    /// What stands for `EMX_`, such as `FI_EMX_`. The rest of a name may be in either letter case.
    pub prefix: &'a str,
    /// The whole names of other variables with that prefix, which the caller reads itself.
    pub others: &'a [&'a str],
}

/// A variable that gives a setting.
pub(super) struct Variable {
    /// The setting's name in the table.
    pub setting: &'static str,
    /// The name as it was given.
    pub name: String,
    pub value: OsString,
}

/// The variables that give settings. Fails at one whose name starts like a setting's and is none.
pub(super) fn select(pairs: &[(OsString, OsString)], alias: Option<Alias<'_>>) -> Result<Vec<Variable>, SettingError> {
    let mut selected = Vec::new();
    for (name, value) in pairs {
        let name = name.to_string_lossy();
        let upper = name.to_ascii_uppercase();
        let alias = alias.filter(|alias| upper.starts_with(&alias.prefix.to_ascii_uppercase()));
        let (prefix, others) = alias.map_or((PREFIX, &[][..]), |alias| (alias.prefix, alias.others));
        let Some(rest) = upper.strip_prefix(&prefix.to_ascii_uppercase()) else { continue };
        let is_named = |setting: &&str| match alias {
            Some(_) => name.starts_with(prefix) && setting[PREFIX.len()..] == *rest,
            None => **setting == name,
        };
        if let Some(setting) = super::names().find(is_named) {
            selected.push(Variable { setting, name: name.into(), value: value.clone() });
        } else if !others.contains(&&*name) && !is_injected(rest, &value.to_string_lossy()) {
            let known = super::names().map(|setting| setting.replacen(PREFIX, prefix, 1));
            let known = known.chain(others.iter().map(|&other| other.into()));
            let likeness = |known: &String| strsim::jaro_winkler(&known[prefix.len()..].to_ascii_uppercase(), rest);
            let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default();
            return Err(SettingError::Unknown { name: name.into(), nearest });
        }
    }
    Ok(selected)
}

/// Whether a system, and not the user, sets a variable whose name ends with `rest`. Kubernetes and Docker's links
/// describe a service called `emx` or `emx-anything` to every container near it.
fn is_injected(rest: &str, value: &str) -> bool {
    let words: Vec<&str> = rest.split('_').collect();
    let describes_service = |tail: &[&str]| match tail {
        ["SERVICE", "HOST"] | ["SERVICE", "PORT", ..] | ["PORT", _, "TCP" | "UDP" | "SCTP", ..] | ["ENV", _, ..] => {
            true
        }
        // `EMX_PORT=7000` is a misspelling, and `EMX_PORT=tcp://10.0.0.1:7000` is not.
        ["PORT"] => value.contains("://"),
        ["NAME"] => value.starts_with('/'),
        _ => false,
    };
    PACKAGE_WORDS.contains(&rest) || (0..words.len()).any(|start| describes_service(&words[start..]))
}
