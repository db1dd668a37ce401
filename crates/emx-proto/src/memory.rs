//! Copies to and from buffers, and the blocks that the engine keeps payload in.

use crate::Buffer;

/// Fills `out` from `offset` on.
#[inline]
pub(crate) fn gather(buffer: &impl Buffer, mut offset: usize, mut out: &mut [u8]) {
    while !out.is_empty() {
        let span = buffer.span(offset);
        let (filled, rest) = out.split_at_mut(span.len().min(out.len()));
        filled.copy_from_slice(&span[..filled.len()]);
        (offset, out) = (offset + filled.len(), rest);
    }
}

/// Writes as much of `bytes` from `offset` on as the buffer has room for.
#[inline]
pub fn scatter(buffer: &mut impl Buffer, mut offset: usize, mut bytes: &[u8]) {
    while !bytes.is_empty() && offset < buffer.size() {
        let span = buffer.span_mut(offset);
        let (copied, rest) = bytes.split_at(span.len().min(bytes.len()));
        span[..copied.len()].copy_from_slice(copied);
        (offset, bytes) = (offset + copied.len(), rest);
    }
}

/// Fills the first `len` bytes with what `read` copies, from a given offset on.
#[inline(always)]
pub(crate) fn transcribe(buffer: &mut impl Buffer, len: usize, read: impl Fn(usize, &mut [u8])) {
    let mut offset = 0;
    while offset < len {
        let span = buffer.span_mut(offset);
        let part = span.len().min(len - offset);
        read(offset, &mut span[..part]);
        offset += part;
    }
}

/// Copies all of `from`, which may overlap `to`: a C program can put a window onto itself.
pub(crate) fn copy_overlapping<B: Buffer>(from: &B, to: &mut B) {
    const STEP: usize = 4 << 10;
    let (len, mut stage) = (from.size(), [0; STEP]);
    let backwards = len > STEP && to.span(0).as_ptr() > from.span(0).as_ptr();
    let steps = len.div_ceil(STEP);
    for offset in (0..steps).map(|step| STEP * if backwards { steps - 1 - step } else { step }) {
        let part = &mut stage[..STEP.min(len - offset)];
        gather(from, offset, part);
        scatter(to, offset, part);
    }
}

/// [`Buffer::update`], for memory that nobody else changes meanwhile.
pub fn update(buffer: &mut impl Buffer, offset: usize, size: usize, change: impl Fn(u64) -> u64) -> u64 {
    let mut bytes = [0; 8];
    gather(buffer, offset, &mut bytes[..size]);
    let old = u64::from_le_bytes(bytes);
    if change(old) != old {
        scatter(buffer, offset, &change(old).to_le_bytes()[..size]);
    }
    old
}

/// Copies from `bytes`, from a given offset on.
#[inline]
pub(crate) fn reader(bytes: &[u8]) -> impl Fn(usize, &mut [u8]) {
    |offset, out| out.copy_from_slice(&bytes[offset..][..out.len()])
}

/// Payload up to this size is kept within its envelope, and takes no credit.
pub(crate) const TINY: usize = 16;

/// The memory that holding `len` bytes takes. Both ends count credit by it.
#[inline]
pub(crate) fn charge(len: usize) -> usize {
    if len <= TINY { 0 } else { len.next_power_of_two() }
}

/// Enough for the blocks of a busy stream to come round again without the allocator.
const SPARE_MAX: usize = 4 << 20;

/// Bytes, a power of two of them, whose old contents mean nothing.
pub(crate) type Block = Box<[u8]>;

/// Blocks that are kept for reuse, by size.
#[derive(Debug, Default)]
pub(crate) struct Blocks {
    spare: [Vec<Block>; SPARE_MAX.ilog2() as usize + 1],
    spare_bytes: usize,
}

impl Blocks {
    /// A block of at least `len` bytes.
    pub fn take(&mut self, len: usize) -> Block {
        if len == 0 {
            return Block::default();
        }
        let size = len.next_power_of_two();
        let Some(block) = self.spare.get_mut(size.ilog2() as usize).and_then(Vec::pop) else {
            return vec![0; size].into();
        };
        self.spare_bytes -= size;
        block
    }

    pub fn give(&mut self, block: Block) {
        if !block.is_empty() && self.spare_bytes + block.len() <= SPARE_MAX {
            self.spare_bytes += block.len();
            self.spare[block.len().ilog2() as usize].push(block);
        }
    }
}
