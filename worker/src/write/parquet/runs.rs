//! Parquet's mix of run-length and bit-packed runs, for dictionary positions and for the marks of
//! NULLs.

/// A shorter repetition is cheaper to pack with its neighbours.
const MIN_REPEATS: usize = 24;
/// A packed run has at most as many values as a header of one byte can count.
const MAX_PACKED_VALUES: usize = 63 * 8;

/// Appends values of `width` bits each, from 1 to 16.
pub(super) fn encode(values: &[u16], width: u32, out: &mut Vec<u8>) {
    // Packed runs hold whole groups of eight, so a repetition is looked for only where a group
    // would start.
    let mut packed_from = 0;
    let mut at = 0;
    while let Some(ahead) = values.get(at..at + MIN_REPEATS) {
        let value = ahead[0];
        if ahead
            .iter()
            .fold(0, |differing, other| differing | (other ^ value))
            != 0
        {
            at += 8;
            continue;
        }
        pack(&values[packed_from..at], width, out);
        let repeats = values[at..]
            .iter()
            .take_while(|other| **other == value)
            .count();
        repeat(value, repeats, width, out);
        at += repeats;
        packed_from = at;
    }
    pack(&values[packed_from..], width, out);
}

/// Appends the first `count` bits of a bitmap as values of one bit. A packed run holds them as the
/// bitmap does.
pub(super) fn encode_bits(bitmap: &[u8], count: usize, out: &mut Vec<u8>) {
    const MIN_BYTES: usize = MIN_REPEATS / 8;
    let pack_bytes = |bytes: &[u8], out: &mut Vec<u8>| {
        for run in bytes.chunks(MAX_PACKED_VALUES / 8) {
            out.push((run.len() as u8) << 1 | 1);
            out.extend_from_slice(run);
        }
    };
    let mut packed_from = 0;
    let mut at = 0;
    for same in bitmap[..count / 8].chunk_by(|one, next| one == next) {
        if same.len() >= MIN_BYTES && [0, u8::MAX].contains(&same[0]) {
            pack_bytes(&bitmap[packed_from..at], out);
            repeat((same[0] & 1).into(), same.len() * 8, 1, out);
            packed_from = at + same.len();
        }
        at += same.len();
    }
    pack_bytes(&bitmap[packed_from..count.div_ceil(8)], out);
}

pub(super) fn repeat(value: u16, count: usize, width: u32, out: &mut Vec<u8>) {
    push_varint(count << 1, out);
    out.extend(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

pub(super) fn push_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Appends bit-packed runs. A last group of fewer than eight is filled up with zeros, which a
/// reader knows by the page's count to ignore.
fn pack(values: &[u16], width: u32, out: &mut Vec<u8>) {
    for run in values.chunks(MAX_PACKED_VALUES) {
        out.push((run.len().div_ceil(8) as u8) << 1 | 1);
        let (groups, rest) = run.as_chunks::<8>();
        let last = (!rest.is_empty())
            .then(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
        for group in groups.iter().chain(&last) {
            let half = |four: &[u16]| {
                four.iter()
                    .rev()
                    .fold(0, |bits, value| bits << width | u64::from(*value))
            };
            let bits = u128::from(half(&group[..4])) | u128::from(half(&group[4..])) << (4 * width);
            // Copying a fixed size and cutting it back is faster than copying `width` bytes.
            let end = out.len() + width as usize;
            out.extend_from_slice(&bits.to_le_bytes());
            out.truncate(end);
        }
    }
}
