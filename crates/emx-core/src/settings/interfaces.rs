//! Choosing interfaces by name.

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
        let name = name.to_ascii_lowercase();
        let named_by = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, &name));
        (self.included.is_empty() || named_by(&self.included)) && !named_by(&self.excluded)
    }
}

/// Taking each part between stars at its first place leaves the most for the parts after it, so nothing backtracks.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    between.is_some_and(|between| {
        middle.split('*').try_fold(between, |left, part| Some(left.split_once(part)?.1)).is_some()
    })
}
