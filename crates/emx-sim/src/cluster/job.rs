//! Runs a program's tasks on engines.

use std::ops::Range;
use std::time::Duration;

use emx_proto::{Buffer, Context, Engine, Outcome, PeerId, Posted, Selector, SendMode, Time};
use emx_wire::{Address, Label};

use super::agenda::{Agenda, Event};
use super::kernel::Kernel;
use super::program::{Program, Task};

/// The latency of messages up to this size is noted.
const TIMED_MAX: usize = 64;
static ZEROS: [u8; 256 << 10] = [0; _];
const SINK: usize = 2048;

/// Zeros to send, or a place to receive whose pieces are all the same memory. A cluster's buffers would not fit.
pub(super) struct Hollow {
    len: usize,
    sink: Vec<u8>,
}

impl Hollow {
    fn new(len: usize) -> Self {
        Self { len, sink: Vec::new() }
    }
}

impl Buffer for Hollow {
    fn size(&self) -> usize {
        self.len
    }

    fn span(&self, offset: usize) -> &[u8] {
        &ZEROS[..ZEROS.len().min(self.len - offset)]
    }

    fn span_mut(&mut self, offset: usize) -> &mut [u8] {
        if self.sink.is_empty() {
            self.sink = vec![0; SINK.min(self.len)];
        }
        &mut self.sink[..SINK.min(self.len - offset)]
    }

    fn nothing() -> Self {
        Self::new(0)
    }

    fn part(&self, range: Range<usize>) -> Self {
        Self::new(range.len())
    }
}

struct Progress {
    task: Task,
    /// The steps that have been posted, in all rounds, and the operations of the last that have not ended.
    posted: usize,
    pending: usize,
    /// When the last step ended.
    since: Time,
}

#[derive(Default)]
pub(super) struct Job {
    began: Time,
    tasks: Vec<Progress>,
    /// The tasks that have not ended.
    pub left: usize,
    pub ended: Time,
    pub longest_step: Duration,
    pub latencies: Vec<Duration>,
}

impl Job {
    pub fn start(program: &Program, agenda: &mut Agenda) -> Self {
        let (began, left) = (agenda.now, program.0.len());
        (0..left).for_each(|task| agenda.add(began, Event::Round, task));
        let tasks = program.0.iter().map(|task| Progress { task: task.clone(), posted: 0, pending: 0, since: began });
        Self { began, tasks: tasks.collect(), left, ..Self::default() }
    }

    pub fn rank(&self, task: usize) -> usize {
        self.tasks[task].task.rank
    }

    /// Posts the steps of task `number`, until one has to be waited for.
    pub fn advance(
        &mut self,
        number: usize,
        (engine, kernel): (&mut Engine<Hollow>, &mut Kernel),
        addresses: &[Address],
        agenda: &mut Agenda,
    ) {
        let Progress { task, posted, pending, since } = &mut self.tasks[number];
        let context = Context(number as u64, 0);
        let peer = |engine: &mut Engine<Hollow>, rank: usize| -> PeerId {
            engine.add_peer(&addresses[rank]).unwrap_or_else(|error| panic!("rank {rank}: {error}"))
        };
        while *pending == 0 {
            self.longest_step = self.longest_step.max(kernel.clock - std::mem::replace(since, kernel.clock));
            let (round, step) = (*posted / task.steps.len(), &task.steps[*posted % task.steps.len()]);
            if round == task.rounds {
                self.left -= 1;
                self.ended = self.ended.max(kernel.clock);
                return;
            }
            let due = self.began + task.period * round as u32;
            if due > kernel.clock {
                *since = due;
                return agenda.add(due, Event::Round, number);
            }
            *posted += 1;
            *pending = step.receives.len();
            for &(from, len) in &step.receives {
                let selector = Selector { source: Some(peer(engine, from)), tag: task.tag, ..Selector::default() };
                engine.receive(kernel, selector, Hollow::new(len), context);
            }
            for &(to, len) in &step.sends {
                let data = (len <= TIMED_MAX).then_some(kernel.clock.0);
                let (to, label) = (peer(engine, to), Label { tag: task.tag, data, ..Label::default() });
                let sent = engine.send(kernel, to, label, Hollow::new(len), SendMode::Standard, context);
                *pending += usize::from(sent.unwrap_or_else(|error| panic!("{error}")) == Posted::Pending);
            }
        }
    }

    /// Takes completions until one ends a step, and returns its task.
    pub fn next_ready(&mut self, engine: &mut Engine<Hollow>, now: Time) -> Option<usize> {
        loop {
            let completion = engine.next_completion()?;
            match completion.outcome {
                Outcome::Sent => {}
                Outcome::Received(envelope) if envelope.len == completion.buffer.len as u64 => {
                    self.latencies.extend(envelope.label.data.map(|sent| now - Time(sent)));
                }
                other => panic!("an operation has ended as {other:?}"),
            }
            let number = completion.context.0 as usize;
            self.tasks[number].pending -= 1;
            if self.tasks[number].pending == 0 {
                return Some(number);
            }
        }
    }
}
