//! How the tools print: columns, quantities and JSON.

use std::io::{self, Write};

use anyhow::{Context, Result};

/// Writes to standard output. Returns `false` if its reader has gone, as `head` does.
pub fn print(text: impl AsRef<[u8]>) -> Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

/// Prints `facts` as one line of JSON, or else as `text` has them.
pub fn report<T: serde::Serialize>(facts: &T, json: bool, text: impl FnOnce(&T) -> String) -> Result<bool> {
    print(if json { escaped_json(&serde_json::to_string(facts)?) + "\n" } else { escaped_lines(&text(facts)) })
}

/// Whether a terminal might act on `c`, or hide it: a control, a mark of direction or the like.
fn is_unprintable(c: char) -> bool {
    // As a string's second character, an accent is left alone.
    !matches!(c, ' '..='~') && format!(" {c}").escape_debug().count() > 2
}

/// Text from another process or host, as one line that cannot drive a terminal.
pub fn escaped(text: &str) -> String {
    text.chars().map(|c| if is_unprintable(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// As [`escaped`], for each line.
pub fn escaped_lines(text: &str) -> String {
    text.split('\n').map(escaped).collect::<Vec<_>>().join("\n")
}

/// JSON must escape only the ASCII controls, and terminals act on others too.
fn escaped_json(json: &str) -> String {
    let escape = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    json.chars().map(|c| if is_unprintable(c) { escape(c) } else { String::from(c) }).collect()
}

/// The rows in aligned columns, each line after `indent`. Columns from `right` on are set to the right.
pub fn table(indent: &str, right: usize, rows: &[impl AsRef<[String]>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row.as_ref()[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, |row| row.as_ref().len())).map(width).collect();
    let pad = |(column, cell): (usize, &String)| {
        if column < right { format!("{cell:0$}", widths[column]) } else { format!("{cell:>0$}", widths[column]) }
    };
    let lines = rows.iter().map(|row| row.as_ref().iter().enumerate().map(pad).collect::<Vec<_>>().join("  "));
    lines.map(|line| format!("{indent}{}\n", line.trim_end())).collect()
}

/// A [`table`] of text under a head.
pub fn columns<const N: usize>(indent: &str, head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    table(indent, N, &[head.map(String::from)].into_iter().chain(rows).collect::<Vec<_>>())
}

/// To about three digits, in the first of `units` that allows it. Each is `step` times the last.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = usize::from(value < 100.0 && value.fract() != 0.0);
    format!("{value:.decimals$} {}", units[unit])
}

pub fn bytes(count: u64) -> String {
    scaled(count as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

pub fn nanoseconds(count: u64) -> String {
    scaled(count as f64, 1000.0, &["ns", "µs", "ms", "s"])
}

pub fn megabits(count: u32) -> String {
    scaled(count.into(), 1000.0, &["Mb/s", "Gb/s"])
}

/// A share from 0 to 1.
pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share > 0.0 && share < 0.0995), 100.0 * share)
}

/// `1 send`, `2 sends`.
pub fn count(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// The items with commas between, or a dash for none.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "-".into() } else { items.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_take_the_unit_that_suits_them() {
        assert_eq!([0, 1023, 1536, 64 << 20].map(bytes), ["0 B", "1023 B", "1.5 KiB", "64 MiB"]);
        assert_eq!(
            [999, 12_340, 123_456, 5000 * 1_000_000_000].map(nanoseconds),
            ["999 ns", "12.3 µs", "123 µs", "5000 s"]
        );
        assert_eq!([100, 2500].map(megabits), ["100 Mb/s", "2.5 Gb/s"]);
    }

    #[test]
    fn only_what_could_drive_a_terminal_is_escaped() {
        let (hostile, plain) = ("a\x1b[2J\u{9b}\r\x7f\u{202e}\n", "3 µs × \"it's\" \\ e\u{301} 节点");
        assert_eq!(escaped(hostile), r"a\u{1b}[2J\u{9b}\r\u{7f}\u{202e}\n");
        assert_eq!(escaped_lines(&format!("{plain}\n\x07")), format!("{plain}\n\\u{{7}}"));
        let json = escaped_json(&serde_json::to_string(hostile).unwrap());
        assert!(json.bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), hostile);
    }

    #[test]
    fn columns_line_up_by_characters() {
        assert_eq!(
            columns(" ", ["A", "B"], [["1 µs", ""], ["2", "x"]].map(|row| row.map(String::from))),
            " A     B\n 1 µs\n 2     x\n"
        );
    }
}
