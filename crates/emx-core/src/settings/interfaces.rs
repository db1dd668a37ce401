//! Choosing interfaces by name.

use wildmatch::WildMatch;

use super::SettingError;

/// Which interfaces to use. The default allows all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interfaces {
    included: Vec<String>,
    excluded: Vec<String>,
}

impl Interfaces {
    /// Reads a value of `EMX_INTERFACES`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut interfaces = Self::default();
        let mut excluding = false;
        for item in super::values::list(text) {
            // Open MPI's users write `^a,b` to exclude both, so a `^` holds to the end of the list.
            excluding |= item.starts_with('^');
            let pattern = item.strip_prefix('^').unwrap_or(item);
            if pattern.contains(['^', '/']) || pattern.contains(char::is_control) {
                return None;
            }
            if !pattern.is_empty() {
                let patterns = if excluding { &mut interfaces.excluded } else { &mut interfaces.included };
                patterns.push(pattern.to_ascii_lowercase());
            }
        }
        let complete = if excluding { &interfaces.excluded } else { &interfaces.included };
        (!complete.is_empty()).then_some(interfaces)
    }

    /// Whether the interface of this name may be used.
    pub fn allows(&self, name: &str) -> bool {
        let matches = |pattern: &String| WildMatch::new_case_insensitive(pattern).matches(name);
        (self.included.is_empty() || self.included.iter().any(matches)) && !self.excluded.iter().any(matches)
    }

    /// Fails if the list allows none of this host's interfaces. One that is down counts, since it may come up, and a
    /// member of a bond or bridge does not.
    pub fn check(&self) -> Result<(), SettingError> {
        if *self == Self::default() {
            return Ok(());
        }
        // Whoever uses the interfaces lists them too, and reports a failure to.
        let Ok(all) = emx_link::interfaces::list_all() else { return Ok(()) };
        let present: Vec<String> = all.into_iter().filter(|(it, _)| !it.enslaved).map(|(it, _)| it.name).collect();
        if present.iter().any(|name| self.allows(name)) {
            return Ok(());
        }
        let excluded = self.excluded.iter().map(|pattern| format!("^{pattern}"));
        let patterns: Vec<String> = self.included.iter().cloned().chain(excluded).collect();
        Err(SettingError::NoInterface { patterns: patterns.join(","), present })
    }
}
