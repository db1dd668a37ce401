//! A variable that the ranks need, and how it takes in the value that the user gave it.

use std::env;

type Merge = Box<dyn Fn(Option<&str>) -> Option<String>>;

pub struct Variable {
    pub name: String,
    /// Gives the ranks' value for the user's. With `None`, the variable is left as it is.
    pub merge: Merge,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It keeps all of the user's value.
    Extends,
    /// It overrides a choice of the user's, who is told.
    Overrides,
    /// The same, but the ranks override a command line or a script by themselves.
    Presets,
}

impl Variable {
    pub fn new(name: &str, role: Role, merge: impl Fn(Option<&str>) -> Option<String> + 'static) -> Self {
        Self { name: name.into(), merge: Box::new(merge), role }
    }

    /// It has this value, whatever the user gave it.
    pub fn fixed(name: &str, role: Role, value: &str) -> Self {
        let value = value.to_owned();
        Self::new(name, role, move |_| Some(value.clone()))
    }

    /// It has this value unless the user gave it one.
    pub fn default(name: &str, value: &str) -> Self {
        let value = value.to_owned();
        Self::new(name, Role::Extends, move |own| Some(own.unwrap_or(&value).into()))
    }

    /// The value that must replace `own` on a command line or in a script, if `own` will not do.
    pub fn mend(&self, own: &str) -> Option<String> {
        let merged = (self.merge)(Some(own).filter(|own| !own.is_empty()));
        merged.filter(|merged| self.role != Role::Presets && merged != own)
    }

    /// Says that `value` is used in place of `own`, unless it only extends that.
    pub fn tell(&self, value: &str, whose: &str, own: &str) {
        let leaves_out_more = own.starts_with('^') && value.starts_with(own);
        if self.role != Role::Extends && !leaves_out_more {
            eprintln!("emx: using {}={}, not {whose} {own:?}", self.name, value.escape_debug());
        }
    }
}

/// The variable's value in the environment, unless that is empty.
pub fn inherited(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into())
}

/// `first`, and then the others of a list.
pub fn prepend(first: &str, list: &str, separator: char) -> String {
    let others = list.split(separator).filter(|item| !item.is_empty() && *item != first);
    [first].into_iter().chain(others).collect::<Vec<_>>().join(&separator.to_string())
}

/// Changes a list in the form of libfabric and Open MPI, where a leading `^` makes it a list of what to leave out, so
/// that it lets in `wanted` and none of `unwanted`.
pub fn filter(list: Option<&str>, wanted: &[&str], unwanted: &[&str]) -> Option<String> {
    let list = list.unwrap_or("^");
    let is_negative = list.starts_with('^');
    let (added, removed) = if is_negative { (unwanted, wanted) } else { (wanted, unwanted) };
    let items = list.trim_start_matches('^').split(',').map(str::trim);
    let mut items: Vec<_> = items.filter(|item| !item.is_empty() && !removed.contains(item)).collect();
    for item in added {
        items.extend((!items.contains(item)).then_some(item));
    }
    match (items.is_empty(), is_negative) {
        (false, _) => Some(format!("{}{}", if is_negative { "^" } else { "" }, items.join(","))),
        (true, true) => (list != "^").then(String::new),
        (true, false) => filter(None, wanted, unwanted),
    }
}
