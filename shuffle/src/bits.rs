//! Whole numbers in as few bits each as the largest needs. The bytes are the same on every machine.

use bitpacking::{BitPacker, BitPacker4x};

/// Numbers are packed in groups of this many, of which the last is filled up with zeros.
const GROUP: usize = BitPacker4x::BLOCK_LEN;

/// Returns the bits that the numbers up to `greatest` need, or `None` if that is over 32.
pub(crate) fn width_for(greatest: u64) -> Option<u8> {
    let greatest = u32::try_from(greatest).ok()?;
    Some((u32::BITS - greatest.leading_zeros()) as u8)
}

/// Returns the bytes that so many numbers of a width take.
pub(crate) fn packed_size(count: usize, width: u8) -> usize {
    count.div_ceil(GROUP) * BitPacker4x::compressed_block_size(width)
}

/// Appends the low `width` bits of `count` numbers. `fill` gets the position of a group's first
/// number, and the room for its numbers.
pub(crate) fn pack(count: usize, width: u8, out: &mut Vec<u8>, fill: impl Fn(usize, &mut [u32])) {
    let packer = BitPacker4x::new();
    let mask = ((1_u64 << width) - 1) as u32;
    let mut packed = [0; GROUP * size_of::<u32>()];
    for start in (0..count).step_by(GROUP) {
        let mut group = [0; GROUP];
        fill(start, &mut group[..GROUP.min(count - start)]);
        // The packer would let further bits spill into the next number.
        for number in &mut group {
            *number &= mask;
        }
        let size = packer.compress(&group, &mut packed, width);
        out.extend_from_slice(&packed[..size]);
    }
}

/// Appends `count` numbers from their [`packed_size`] bytes, each as `convert` makes it.
pub(crate) fn unpack<T>(
    bytes: &[u8],
    count: usize,
    width: u8,
    out: &mut Vec<T>,
    mut convert: impl FnMut(u32) -> T,
) {
    let packer = BitPacker4x::new();
    let mut group = [0; GROUP];
    let mut read = 0;
    out.reserve(count);
    for start in (0..count).step_by(GROUP) {
        read += packer.decompress(&bytes[read..], &mut group, width);
        let numbers = &group[..GROUP.min(count - start)];
        out.extend(numbers.iter().map(|number| convert(*number)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_width_come_back_without_their_higher_bits() {
        for width in 0..=32 {
            for count in [0, 1, GROUP, 3 * GROUP + 5] {
                let numbers =
                    Vec::from_iter((0..count as u32).map(|n| n.wrapping_mul(0x9e37_79b9)));
                let mut bytes = Vec::new();
                pack(count, width, &mut bytes, |start, group| {
                    group.copy_from_slice(&numbers[start..start + group.len()]);
                });
                assert_eq!(bytes.len(), packed_size(count, width));
                let mut back = Vec::new();
                unpack(&bytes, count, width, &mut back, u64::from);
                let low = numbers
                    .iter()
                    .map(|number| u64::from(*number) % (1 << width));
                assert_eq!(back, Vec::from_iter(low), "{count} numbers of {width} bits");
            }
        }
    }
}
