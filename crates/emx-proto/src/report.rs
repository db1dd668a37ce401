//! The form in which an endpoint describes itself to `emx stat`.

use std::fmt::{self, Write};

/// A tree of facts, which displays as JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// Not known.
    Null,
    /// Yes or no.
    Flag(bool),
    /// A count or a measure.
    Number(u64),
    /// Text, which may be a peer's.
    Text(String),
    /// Several of a kind.
    List(Vec<Report>),
    /// Facts by name.
    Record(Vec<(&'static str, Report)>),
}

/// A [`Report::Record`], from `name: value` pairs.
#[macro_export]
macro_rules! record {
    ($($name:ident: $value:expr),* $(,)?) => {
        $crate::Report::Record(vec![$((stringify!($name), $crate::Report::from($value))),*])
    };
}

impl Report {
    /// A record with the facts of both records.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        if let (Self::Record(own), Self::Record(more)) = (&mut self, other) {
            own.extend(more);
        }
        self
    }
}

macro_rules! from {
    ($($from:ty => |$value:ident| $report:expr,)+) => {
        $(impl From<$from> for Report {
            fn from($value: $from) -> Self {
                $report
            }
        })+
    };
}

from! {
    bool => |flag| Self::Flag(flag),
    u64 => |number| Self::Number(number),
    usize => |number| Self::Number(number as u64),
    String => |text| Self::Text(text),
    &str => |text| Self::Text(text.into()),
    Vec<Report> => |list| Self::List(list),
}

impl<T: Into<Report>> From<Option<T>> for Report {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |nth| if nth == 0 { "" } else { "," };
        match self {
            Self::Null => out.write_str("null"),
            Self::Flag(flag) => flag.fmt(out),
            Self::Number(number) => number.fmt(out),
            Self::Text(text) => {
                out.write_char('"')?;
                text.chars().try_for_each(|c| match c {
                    '"' | '\\' | '\0'..' ' => write!(out, "\\u{:04x}", u32::from(c)),
                    c => out.write_char(c),
                })?;
                out.write_char('"')
            }
            Self::List(list) => {
                out.write_char('[')?;
                list.iter().enumerate().try_for_each(|(nth, item)| write!(out, "{}{item}", comma(nth)))?;
                out.write_char(']')
            }
            Self::Record(facts) => {
                out.write_char('{')?;
                for (nth, (name, fact)) in facts.iter().enumerate() {
                    write!(out, "{}\"{name}\":{fact}", comma(nth))?;
                }
                out.write_char('}')
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_peers_text_cannot_leave_its_string() {
        let report = record! { host: "a\"\\\né", paths: vec![record! {}, 7u64.into()], rtt: None::<u64> };
        assert_eq!(
            report.and(record! { up: true }).to_string(),
            r#"{"host":"a\u0022\u005c\u000aé","paths":[{},7],"rtt":null,"up":true}"#
        );
    }
}
