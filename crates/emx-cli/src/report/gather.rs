//! Picks the ranks' records out of a job's output.

use std::collections::HashMap;

use emx_core::record::{LINE_MAX, MARK, Piece, Record};

use super::summary::Summary;

/// A launcher's label and a piece of a record fit in this. Of a longer line, only so much is held back.
const HELD_MAX: usize = 2 * LINE_MAX;

#[derive(Default)]
pub struct Gatherer {
    /// The start of a line whose end is still to come.
    held: Vec<u8>,
    /// By endpoint: the number of the next piece, and those before it.
    begun: HashMap<String, (usize, String)>,
    records: Vec<Record>,
}

impl Gatherer {
    /// Returns the job's own output. No bytes mean a pause, at which a prompt or a progress bar is let through.
    pub fn read(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut own = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.held.extend(part);
            if part.ends_with(b"\n") {
                let line = std::mem::take(&mut self.held);
                own.extend(&line[..self.take_piece(&line).unwrap_or(line.len())]);
            }
        }
        // A progress bar may never pause, and no piece has a carriage return but at its end.
        let redrawn = self.held.iter().rposition(|&byte| byte == b'\r').unwrap_or(0);
        let passed = match find_mark(&self.held) {
            None if bytes.is_empty() => self.held.len(),
            _ => self.held.len().saturating_sub(HELD_MAX).max(redrawn),
        };
        own.extend(self.held.drain(..passed));
        own
    }

    /// Returns what was held back.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    /// If the line ends in a piece, returns how much of it is the job's own.
    fn take_piece(&mut self, line: &[u8]) -> Option<usize> {
        let at = find_mark(line)?;
        let Piece { endpoint, number, count, text } = Piece::parse(str::from_utf8(&line[at..]).ok()?)?;
        let (next, mut whole) = self.begun.remove(endpoint).filter(|_| number > 1).unwrap_or((1, String::new()));
        whole += text;
        let record = (number == next && number == count).then(|| serde_json::from_str(&whole).ok()).flatten();
        match record {
            Some(record) => self.records.push(record),
            // One that is damaged stays here, and so is counted.
            None => _ = self.begun.insert(endpoint.into(), (if number == next { next + 1 } else { 0 }, whole)),
        }
        Some(if is_label(&line[..at]) { 0 } else { at })
    }

    pub fn used_network(&self) -> bool {
        self.records.iter().flat_map(|record| &record.peers).any(|peer| peer.is_remote && peer.messages > 0)
    }

    pub fn summary(&self) -> Option<Summary> {
        (!self.records.is_empty()).then(|| Summary::of(&self.records, self.begun.len()))
    }
}

fn find_mark(line: &[u8]) -> Option<usize> {
    line.windows(MARK.len()).rposition(|part| part == MARK.as_bytes())
}

/// Whether it is what a launcher puts before a rank's lines: `3: `, `[3] ` or `[1,3]<stderr>:`.
fn is_label(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    let is_number = |text: &str| text.trim().parse::<u32>().is_ok();
    match text.trim_end() {
        text if text.ends_with("<stderr>:") => true,
        text => text.strip_suffix(':').or_else(|| text.strip_prefix('[')?.strip_suffix(']')).is_some_and(is_number),
    }
}
