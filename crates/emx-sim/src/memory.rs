//! The buffers that engines are given, and the bytes that messages are made of.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;

use emx_proto::Buffer;
use fastrand::Rng;

/// A prime, so that bytes misplaced by any power of two are wrong.
const PERIOD: usize = 1_048_573;

/// What a receive's buffer holds before a message lands. No message has this byte.
const BLANK: u8 = 0xa5;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = Rng::with_seed(0);
    std::iter::repeat_with(|| rng.u8(..)).filter(|&byte| byte != BLANK).take(PERIOD).collect()
});

/// The endless run of bytes that one message's body is the start of.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Body(usize);

impl Body {
    pub fn of_message(number: usize) -> Self {
        Self(number * 648_391 % PERIOD)
    }

    fn span(self, offset: usize) -> &'static [u8] {
        &NOISE[(self.0 + offset) % PERIOD..]
    }

    pub fn bytes(self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let span = self.span(offset + bytes.len());
            bytes.extend_from_slice(&span[..span.len().min(len - bytes.len())]);
        }
        bytes
    }
}

/// How a buffer lies in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// In one piece.
    #[default]
    Plain,
    /// In up to this many pieces, cut at random.
    Pieces(usize),
    /// Made up as it is used, so that any size takes a few MiB. A receive must be for the last
    /// message sent.
    Virtual,
}

/// The pieces of a buffer, each with its offset.
pub(crate) type Pieces = Vec<(usize, Rc<Vec<u8>>)>;

const PAGE: usize = 1 << 20;

pub(crate) enum Memory {
    Real(Pieces),
    VirtualSend(Body, usize),
    /// A page is forgotten once it holds what it should.
    VirtualReceive {
        body: Body,
        len: usize,
        open: BTreeMap<usize, Vec<u8>>,
        right: Vec<bool>,
    },
    Window(WindowBytes),
    Part(Part),
}

pub(crate) type WindowBytes = Rc<RefCell<Vec<u8>>>;

/// A copy of a window's range, which goes back when it is dropped, if it was written to.
pub(crate) struct Part {
    window: WindowBytes,
    start: usize,
    copy: Vec<u8>,
    written: bool,
}

impl Drop for Part {
    fn drop(&mut self) {
        if self.written {
            self.window.borrow_mut()[self.start..][..self.copy.len()].copy_from_slice(&self.copy);
        }
    }
}

impl Memory {
    pub fn for_send(rng: &mut Rng, layout: Layout, body: Body, len: usize) -> Self {
        match layout {
            Layout::Virtual => Self::VirtualSend(body, len),
            _ => Self::real(rng, layout, len, |offset, len| body.bytes(offset, len)),
        }
    }

    /// `body` matters only to a virtual buffer.
    pub fn for_receive(rng: &mut Rng, layout: Layout, body: Body, len: usize) -> Self {
        match layout {
            Layout::Virtual => {
                Self::VirtualReceive { body, len, open: BTreeMap::new(), right: vec![false; len.div_ceil(PAGE)] }
            }
            _ => Self::real(rng, layout, len, |_, len| vec![BLANK; len]),
        }
    }

    fn real(rng: &mut Rng, layout: Layout, len: usize, fill: impl Fn(usize, usize) -> Vec<u8>) -> Self {
        let mut cuts = vec![0, len];
        if let Layout::Pieces(count) = layout {
            // Half the cuts fall near the start, to give pieces smaller than a header.
            let cut = |i| rng.usize(..=if i % 2 == 0 { len.min(64) } else { len });
            cuts.extend((1..count).map(cut));
            cuts.sort_unstable();
        }
        cuts.dedup();
        Self::Real(cuts.windows(2).map(|cut| (cut[0], Rc::new(fill(cut[0], cut[1] - cut[0])))).collect())
    }

    pub fn pieces(&self) -> &[(usize, Rc<Vec<u8>>)] {
        if let Self::Real(pieces) = self { pieces } else { &[] }
    }

    /// The first offset below `len` that does not hold `body`.
    pub fn first_wrong(&self, body: Body, len: usize) -> Option<usize> {
        let mut offset = 0;
        while offset < len {
            let (have, want) = (self.span(offset), body.span(offset));
            let run = have.len().min(want.len()).min(len - offset);
            if have[..run] != want[..run] {
                return have.iter().zip(want).position(|(a, b)| a != b).map(|at| offset + at);
            }
            offset += run;
        }
        None
    }

    /// The first offset from `offset` on that has been written to.
    pub fn first_written(&self, mut offset: usize) -> Option<usize> {
        while offset < self.size() {
            let span = self.span(offset);
            let span = &span[..span.len().min(PAGE)];
            if span != &BLANK_PAGE[..span.len()] {
                return span.iter().position(|&byte| byte != BLANK).map(|at| offset + at);
            }
            offset += span.len();
        }
        None
    }
}

static BLANK_PAGE: LazyLock<Vec<u8>> = LazyLock::new(|| vec![BLANK; PAGE]);

fn piece_at(pieces: &Pieces, offset: usize) -> usize {
    pieces.partition_point(|(start, _)| *start <= offset) - 1
}

impl Buffer for Memory {
    fn size(&self) -> usize {
        match self {
            Self::Real(pieces) => pieces.last().map_or(0, |(start, piece)| start + piece.len()),
            Self::VirtualSend(_, len) | Self::VirtualReceive { len, .. } => *len,
            Self::Window(bytes) => bytes.borrow().len(),
            Self::Part(part) => part.copy.len(),
        }
    }

    fn span(&self, offset: usize) -> &[u8] {
        assert!(offset < self.size(), "a read at {offset} of a buffer of {} bytes", self.size());
        let span = match self {
            Self::Real(pieces) => {
                let (start, piece) = &pieces[piece_at(pieces, offset)];
                return &piece[offset - start..];
            }
            Self::Window(_) => panic!("a read of a window but through a part"),
            Self::Part(part) => &part.copy[offset..],
            Self::VirtualSend(body, _) => body.span(offset),
            Self::VirtualReceive { body, open, right, .. } => match open.get(&(offset / PAGE)) {
                Some(page) => &page[offset % PAGE..],
                None if right[offset / PAGE] => {
                    let span = body.span(offset);
                    &span[..span.len().min(PAGE - offset % PAGE)]
                }
                None => &BLANK_PAGE[offset % PAGE..],
            },
        };
        &span[..span.len().min(self.size() - offset)]
    }

    fn span_mut(&mut self, offset: usize) -> &mut [u8] {
        assert!(offset < self.size(), "a write at {offset} of a buffer of {} bytes", self.size());
        match self {
            Self::Real(pieces) => {
                let at = piece_at(pieces, offset);
                let (start, piece) = &mut pieces[at];
                // The network holds weak references to a send's pieces, and none to a receive's.
                &mut Rc::get_mut(piece).expect("a write to a send's buffer")[offset - *start..]
            }
            Self::VirtualSend(..) | Self::Window(_) => panic!("a write to a send's buffer, or to a whole window"),
            Self::Part(part) => {
                part.written = true;
                &mut part.copy[offset..]
            }
            Self::VirtualReceive { body, len, open, right } => {
                let number = offset / PAGE;
                if !open.contains_key(&number) {
                    open.retain(|&number, page| {
                        right[number] = *page == body.bytes(number * PAGE, page.len());
                        !right[number]
                    });
                }
                let len = PAGE.min(*len - number * PAGE);
                let fresh = || if right[number] { body.bytes(number * PAGE, len) } else { vec![BLANK; len] };
                &mut open.entry(number).or_insert_with(fresh)[offset % PAGE..]
            }
        }
    }

    fn nothing() -> Self {
        Self::Real(Vec::new())
    }

    fn part(&self, range: Range<usize>) -> Self {
        let Self::Window(window) = self else { panic!("a part of what is no window") };
        let (start, copy) = (range.start, window.borrow()[range].to_vec());
        Self::Part(Part { window: window.clone(), start, copy, written: false })
    }
}
