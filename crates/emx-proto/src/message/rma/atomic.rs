//! The arithmetic of atomics. Elements are little-endian, in the low bytes of a word.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use emx_wire::{AtomicOp, Datatype};

use crate::Buffer;

/// Changes every element of `memory`. `payload` has the operands and then the comparands, and `old`, unless it
/// is empty, takes the elements as they were.
pub(super) fn apply(op: AtomicOp, datatype: Datatype, memory: &mut impl Buffer, payload: &[u8], old: &mut [u8]) {
    let (size, len) = (datatype.size(), memory.size());
    for at in (0..len).step_by(size) {
        let [operand, comparand] = [at, len + at].map(|at| payload.get(at..at + size).map_or(0, word));
        let was = memory.update(at, size, |element| combine(op, datatype, element, operand, comparand));
        if let Some(old) = old.get_mut(at..at + size) {
            old.copy_from_slice(&was.to_le_bytes()[..size]);
        }
    }
}

fn word(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

/// The new element. Its bytes above the type's size mean nothing.
fn combine(op: AtomicOp, datatype: Datatype, element: u64, operand: u64, comparand: u64) -> u64 {
    let take = |taken: bool| if taken { operand } else { element };
    let holds = |word| order(datatype, word, 0) != Some(Equal);
    let truth = |truth: bool| match datatype {
        Datatype::F32 => f32::from(truth).to_bits().into(),
        Datatype::F64 => f64::from(truth).to_bits(),
        _ => truth.into(),
    };
    let compared = || order(datatype, comparand, element);
    match (op, datatype) {
        (AtomicOp::Min, _) => take(order(datatype, operand, element) == Some(Less)),
        (AtomicOp::Max, _) => take(order(datatype, operand, element) == Some(Greater)),
        (AtomicOp::Sum, Datatype::F32) => (single(element) + single(operand)).to_bits().into(),
        (AtomicOp::Sum, Datatype::F64) => (f64::from_bits(element) + f64::from_bits(operand)).to_bits(),
        (AtomicOp::Sum, _) => element.wrapping_add(operand),
        (AtomicOp::Product, Datatype::F32) => (single(element) * single(operand)).to_bits().into(),
        (AtomicOp::Product, Datatype::F64) => (f64::from_bits(element) * f64::from_bits(operand)).to_bits(),
        (AtomicOp::Product, _) => element.wrapping_mul(operand),
        (AtomicOp::LogicalOr, _) => truth(holds(element) || holds(operand)),
        (AtomicOp::LogicalAnd, _) => truth(holds(element) && holds(operand)),
        (AtomicOp::LogicalXor, _) => truth(holds(element) != holds(operand)),
        (AtomicOp::Or, _) => element | operand,
        (AtomicOp::And, _) => element & operand,
        (AtomicOp::Xor, _) => element ^ operand,
        (AtomicOp::Read, _) => element,
        (AtomicOp::Write, _) => operand,
        (AtomicOp::SwapIfEqual, _) => take(compared() == Some(Equal)),
        (AtomicOp::SwapIfUnequal, _) => take(compared() != Some(Equal)),
        (AtomicOp::SwapIfAtMost, _) => take(compared().is_some_and(Ordering::is_le)),
        (AtomicOp::SwapIfLess, _) => take(compared() == Some(Less)),
        (AtomicOp::SwapIfAtLeast, _) => take(compared().is_some_and(Ordering::is_ge)),
        (AtomicOp::SwapIfGreater, _) => take(compared() == Some(Greater)),
        (AtomicOp::SwapMasked, _) => operand & comparand | element & !comparand,
    }
}

fn single(word: u64) -> f32 {
    f32::from_bits(word as u32)
}

fn order(datatype: Datatype, a: u64, b: u64) -> Option<Ordering> {
    let signed = |word: u64| (word << (64 - 8 * datatype.size())) as i64;
    match datatype {
        Datatype::U8 | Datatype::U16 | Datatype::U32 | Datatype::U64 => Some(a.cmp(&b)),
        Datatype::I8 | Datatype::I16 | Datatype::I32 | Datatype::I64 => Some(signed(a).cmp(&signed(b))),
        Datatype::F32 => single(a).partial_cmp(&single(b)),
        Datatype::F64 => f64::from_bits(a).partial_cmp(&f64::from_bits(b)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks every op on one type against that type's own arithmetic.
    macro_rules! check {
        ($datatype:ident, $type:ty, $values:expr, $sum:expr, $product:expr, $bits:expr) => {
            let values: &[$type] = &$values;
            let (zero, one) = (0 as $type, 1 as $type);
            let truth = |truth| if truth { one } else { zero };
            for &op in AtomicOp::ALL.iter().filter(|op| op.takes(Datatype::$datatype)) {
                for at in 0..values.len().pow(3) {
                    let [e, o, c] = [0, 1, 2].map(|digit| values[at / values.len().pow(digit) % values.len()]);
                    let take = |taken| if taken { o } else { e };
                    let wanted: $type = match op {
                        AtomicOp::Min => take(o < e),
                        AtomicOp::Max => take(o > e),
                        AtomicOp::Sum => $sum(e, o),
                        AtomicOp::Product => $product(e, o),
                        AtomicOp::LogicalOr => truth(e != zero || o != zero),
                        AtomicOp::LogicalAnd => truth(e != zero && o != zero),
                        AtomicOp::LogicalXor => truth((e != zero) != (o != zero)),
                        AtomicOp::Read => e,
                        AtomicOp::Write => o,
                        AtomicOp::SwapIfEqual => take(c == e),
                        AtomicOp::SwapIfUnequal => take(c != e),
                        AtomicOp::SwapIfAtMost => take(c <= e),
                        AtomicOp::SwapIfLess => take(c < e),
                        AtomicOp::SwapIfAtLeast => take(c >= e),
                        AtomicOp::SwapIfGreater => take(c > e),
                        _ => $bits(op, e, o, c),
                    };
                    let [element, operand, comparand] = [e, o, c].map(|value| word(&value.to_le_bytes()));
                    let got = combine(op, Datatype::$datatype, element, operand, comparand).to_le_bytes();
                    let got = <$type>::from_le_bytes(*got.first_chunk().unwrap());
                    assert_eq!(format!("{got:?}"), format!("{wanted:?}"), "{op:?} of {e:?}, {o:?} and {c:?}");
                }
            }
        };
    }

    macro_rules! check_integers {
        ($($datatype:ident $type:ty),+) => {$(
            let bits = |op, e: $type, o: $type, c: $type| match op {
                AtomicOp::Or => e | o,
                AtomicOp::And => e & o,
                AtomicOp::Xor => e ^ o,
                _ => e ^ ((e ^ o) & c),
            };
            let values = [0, 1, 102, !0, <$type>::MIN, <$type>::MAX];
            check!($datatype, $type, values, <$type>::wrapping_add, <$type>::wrapping_mul, bits);
        )+};
    }

    #[test]
    fn every_op_on_every_type_agrees_with_the_language() {
        use std::ops::{Add, Mul};
        check_integers!(I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64);
        check!(F32, f32, [0.0, -0.0, 1.5, -2.25, f32::MAX, f32::NAN], f32::add, f32::mul, |_, _, _, _| f32::MIN);
        check!(F64, f64, [0.0, -0.0, 1.5, -2.25, f64::MAX, f64::NAN], f64::add, f64::mul, |_, _, _, _| f64::MIN);
    }
}
