//! The naive matcher: replays the receives in the order of posting, against plain lists.

use std::collections::{HashMap, VecDeque};

use emx_wire::Label;

use super::{Checker, Kind, Op};
use crate::Filter;

impl Checker {
    pub(super) fn check_order(&self) {
        // The messages of each source and destination that are known to have reached the matcher.
        let mut messages: HashMap<(usize, usize), VecDeque<(Op, Label)>> = HashMap::new();
        for op in self.ops().filter(|&op| self[op].partner.is_some() || self.owed(op)) {
            if let Kind::Send { to, message } = self[op].kind {
                messages.entry((self[op].endpoint, to)).or_default().push_back((op, message.label));
            }
        }
        // Each endpoint's earlier receives, with the operation up to which each had no match.
        let mut waiting: Vec<Vec<(Op, Filter, usize)>> = vec![Vec::new(); self.lives.len()];
        for op in self.ops() {
            let record = &self[op];
            let (Kind::Receive(filter) | Kind::Probe(filter)) = record.kind else { continue };
            let takes = matches!(record.kind, Kind::Receive(_));
            let waiting = &mut waiting[record.endpoint];
            waiting.retain(|&(_, _, until)| until > op.0);

            if let Some((send, Kind::Send { message, .. })) = record.partner.map(|send| (send, self[send].kind)) {
                let source = self[send].endpoint;
                let list = messages.entry((source, record.endpoint)).or_default();
                let oldest = list.iter().position(|&(_, label)| filter.selects(source, label));
                if let Some(older) = oldest.map(|at| list[at].0).filter(|&older| older < send) {
                    self.out_of_order(op, "an older message", older);
                }
                if let Some(taker) = self[send].partner.filter(|&taker| taker < op) {
                    self.out_of_order(op, "an older receive", taker);
                }
                let passed = |&&(_, filter, until): &&(Op, Filter, usize)| {
                    record.settled.is_some_and(|settled| settled < until) && filter.selects(source, message.label)
                };
                if let Some(&(older, ..)) = waiting.iter().find(passed) {
                    self.out_of_order(op, "an older receive", older);
                }
                if let (true, Some(at)) = (takes, oldest) {
                    list.remove(at);
                }
            }

            let until = if record.cancelled { record.settled } else { record.partner.map(|send| send.0 + 1) };
            waiting.extend(until.filter(|_| takes).map(|until| (op, filter, until)));
        }
    }

    fn out_of_order(&self, op: Op, what: &str, older: Op) -> ! {
        panic!("out of order: {} passed {what}, {}", self.describe(op), self.describe(older))
    }
}
