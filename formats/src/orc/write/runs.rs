//! ORC's run-length encodings of bytes and, in their second version, of integers.

const MIN_REPEAT: usize = 3;
const MAX_BYTE_REPEAT: usize = 130;
const MAX_BYTE_LITERALS: usize = 128;
const MAX_SHORT_REPEAT: usize = 10;
const MAX_RUN: usize = 512;
/// A shorter run of integers with one step is not worth ending a run of literals for.
const MIN_STEADY_RUN: usize = 8;
/// The widths in bits that the format does not deprecate, each with its code.
const WIDTHS: [(u32, u8); 11] = [
    (1, 0),
    (2, 1),
    (4, 3),
    (8, 7),
    (16, 15),
    (24, 23),
    (32, 27),
    (40, 28),
    (48, 29),
    (56, 30),
    (64, 31),
];

// The first two bits of a run of integers. Those of a short repeat are zeros.
const DIRECT: u8 = 0x40;
const DELTA: u8 = 0xc0;

pub(super) fn put_bytes(mut values: &[u8], out: &mut Vec<u8>) {
    let repeats = |values: &[u8]| {
        let at_most = values.iter().take(MAX_BYTE_REPEAT);
        at_most.take_while(|own| **own == values[0]).count()
    };
    while !values.is_empty() {
        let mut length = repeats(values);
        if length >= MIN_REPEAT {
            out.extend([(length - MIN_REPEAT) as u8, values[0]]);
        } else {
            let most = values.len().min(MAX_BYTE_LITERALS);
            let next_repeat = (1..most).find(|at| repeats(&values[*at..]) >= MIN_REPEAT);
            length = next_repeat.unwrap_or(most);
            out.push((length as u8).wrapping_neg());
            out.extend(&values[..length]);
        }
        values = &values[length..];
    }
}

/// Whether a stream of integers may hold negative ones.
#[derive(Clone, Copy)]
pub(super) enum Sign {
    Signed,
    Unsigned,
}

impl Sign {
    fn bits_of(self, value: i64) -> u64 {
        match self {
            Self::Signed => zigzag(value.into()) as u64,
            Self::Unsigned => value.cast_unsigned(),
        }
    }
}

pub(super) fn zigzag(value: i128) -> u128 {
    ((value << 1) ^ (value >> 127)).cast_unsigned()
}

pub(super) fn put_varint(mut value: u128, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(super) fn put_integers(values: &[i64], sign: Sign, out: &mut Vec<u8>) {
    let mut first_literal = 0;
    let mut at = 0;
    while at < values.len() {
        let (length, step) = steady_run(&values[at..]);
        let is_repeat = step == 0 && length >= MIN_REPEAT && at == first_literal;
        if length < MIN_STEADY_RUN && !is_repeat {
            at += 1;
            continue;
        }
        put_literals(&values[first_literal..at], sign, out);
        let first = sign.bits_of(values[at]);
        if step == 0 && length <= MAX_SHORT_REPEAT {
            let bytes = (bits_in(first).div_ceil(8) as usize).max(1);
            out.push(((bytes - 1) << 3 | (length - MIN_REPEAT)) as u8);
            out.extend(&first.to_be_bytes()[8 - bytes..]);
        } else {
            put_header(DELTA, 0, length, out);
            put_varint(first.into(), out);
            put_varint(zigzag(step.into()), out);
        }
        at += length;
        first_literal = at;
    }
    put_literals(&values[first_literal..], sign, out);
}

/// Returns the difference of two values, if that and its magnitude fit in 64 bits.
fn step_of(pair: &[i64]) -> Option<i64> {
    (pair[1].checked_sub(pair[0])).filter(|step| *step != i64::MIN)
}

/// Returns how many of the first values are one step apart, and that step.
fn steady_run(values: &[i64]) -> (usize, i64) {
    let mut steps = values.windows(2).take(MAX_RUN - 1).map(step_of);
    match steps.next().flatten() {
        Some(step) => (2 + steps.take_while(|own| *own == Some(step)).count(), step),
        None => (1, 0),
    }
}

fn put_literals(values: &[i64], sign: Sign, out: &mut Vec<u8>) {
    for run in values.chunks(MAX_RUN) {
        let bits = || run.iter().map(|value| sign.bits_of(*value));
        let (width, code) = width_for(bits().fold(0, |all, own| all | own));
        match width_of_steps(run) {
            Some((narrower, code)) if narrower < width => {
                put_header(DELTA, code, run.len(), out);
                put_varint(sign.bits_of(run[0]).into(), out);
                put_varint(zigzag((run[1] - run[0]).into()), out);
                let steps = run[1..].windows(2).map(|pair| pair[1].abs_diff(pair[0]));
                put_packed(steps, narrower, out);
            }
            _ => {
                put_header(DIRECT, code, run.len(), out);
                put_packed(bits(), width, out);
            }
        }
    }
}

/// Returns the width of the steps of values that only rise or only fall. The first step gives the
/// direction, so it must not be zero.
fn width_of_steps(run: &[i64]) -> Option<(u32, u8)> {
    let direction = step_of(run.get(..MIN_REPEAT)?)?.signum();
    // The code of the width 1 stands for a run with one step.
    let mut all = 0b10;
    for pair in run.windows(2) {
        let step = step_of(pair).filter(|step| direction != 0 && step.signum() != -direction)?;
        all |= step.unsigned_abs();
    }
    Some(width_for(all))
}

fn bits_in(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

fn width_for(value: u64) -> (u32, u8) {
    WIDTHS[WIDTHS.partition_point(|(width, _)| *width < bits_in(value))]
}

fn put_header(kind: u8, width_code: u8, length: usize, out: &mut Vec<u8>) {
    let [high, low] = ((length - 1) as u16).to_be_bytes();
    out.extend([kind | width_code << 1 | high, low]);
}

/// Packs values from the highest bit of each byte on, and pads the last byte.
fn put_packed(values: impl Iterator<Item = u64>, width: u32, out: &mut Vec<u8>) {
    if width >= 8 {
        for value in values {
            out.extend(&value.to_be_bytes()[8 - width as usize / 8..]);
        }
        return;
    }
    let mut byte = 0;
    let mut free = 8;
    for value in values {
        free -= width;
        byte |= (value as u8) << free;
        if free == 0 {
            out.push(std::mem::take(&mut byte));
            free = 8;
        }
    }
    if free < 8 {
        out.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values and their bytes are the examples in ORC's specification.
    #[test]
    fn runs_have_the_bytes_that_the_specification_gives() {
        let integers = |values: &[i64]| {
            let mut out = Vec::new();
            put_integers(values, Sign::Unsigned, &mut out);
            out
        };
        assert_eq!(integers(&[10_000; 5]), [0x0a, 0x27, 0x10]);
        assert_eq!(
            integers(&[23_713, 43_806, 57_005, 48_879]),
            [0x5e, 0x03, 0x5c, 0xa1, 0xab, 0x1e, 0xde, 0xad, 0xbe, 0xef]
        );
        assert_eq!(
            integers(&[2, 3, 5, 7, 11, 13, 17, 19, 23, 29]),
            [0xc6, 0x09, 0x02, 0x02, 0x22, 0x42, 0x42, 0x46]
        );

        let mut out = Vec::new();
        put_bytes(&[0; 100], &mut out);
        put_bytes(&[0x44, 0x45], &mut out);
        assert_eq!(out, [0x61, 0x00, 0xfe, 0x44, 0x45]);
    }
}
