//! Parts and damage, on files that are laid out byte by byte.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;

use super::binary::write_long;
use super::*;

const MARKER: &[u8; 16] = b"0123456789abcdef";
const SCHEMA: &str = r#"{"type": "record", "name": "r", "fields": [
    {"name": "id", "type": "long"},
    {"name": "parts", "type": {"type": "array", "items": ["null", "string"]}}]}"#;

fn counted(value: &[u8], bytes: &mut Vec<u8>) {
    write_long(value.len() as i64, bytes);
    bytes.extend(value);
}

/// Returns a file whose blocks have so many records, and where its header and each block end. The
/// ids count from 0, and each array holds `text`.
fn file_of(blocks: &[i64], text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let mut file = b"Obj\x01\x02".to_vec();
    counted(b"avro.schema", &mut file);
    counted(SCHEMA.as_bytes(), &mut file);
    file.push(0);
    file.extend(MARKER);
    let mut ends = vec![file.len()];
    let mut ids = 0..;
    for &count in blocks {
        let mut records = Vec::new();
        for id in ids.by_ref().take(count as usize) {
            // The array's one run has a negative count, and so states its size.
            for number in [id, -1, text.len() as i64 + 2, 1] {
                write_long(number, &mut records);
            }
            counted(text, &mut records);
            records.push(0);
        }
        write_long(count, &mut file);
        counted(&records, &mut file);
        file.extend(MARKER);
        ends.push(file.len());
    }
    (file, ends)
}

/// Reads these columns of a file in parts of `target` bytes, and returns the ids.
fn ids_in(bytes: &[u8], target: u64, roots: &[usize]) -> Result<Vec<i64>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let input = Input::open(file.path().to_str().unwrap(), bytes.len() as u64, None)?;
    let open = || AvroFile::open(input.clone(), &Options::default());
    let size = BatchSize { rows: 3, bytes: 99 };
    let mut ids = Vec::new();
    for part in open()?.cut(target) {
        let mut rows = open()?.reader(part, roots, size)?;
        while let Some(batch) = rows.next_batch()? {
            assert!(batch.num_rows() <= size.rows);
            ids.extend(batch.column(0).as_primitive::<Int64Type>().values());
        }
    }
    Ok(ids)
}

#[test]
fn parts_of_every_size_hold_each_record_once() {
    let (file, _) = file_of(&[2, 0, 7, 1, 0], b"text");
    for target in 1..=file.len() as u64 {
        for roots in [&[0][..], &[0, 1]] {
            let ids = ids_in(&file, target, roots).unwrap();
            assert_eq!(ids, Vec::from_iter(0..10), "parts of {target} bytes");
        }
    }
}

#[test]
fn a_marker_within_a_block_never_changes_the_rows() {
    // To a reader that starts within it, this text looks like an empty block and one with a record.
    let text = [MARKER, &b"\0\0"[..], MARKER, b"\x02\x04\x7e\0", MARKER].concat();
    let (file, _) = file_of(&[1, 2], &text);
    assert_eq!(ids_in(&file, file.len() as u64, &[0]).unwrap(), [0, 1, 2]);
    let mut refusals = 0;
    for target in 1..file.len() as u64 {
        match ids_in(&file, target, &[0]) {
            Ok(ids) => assert_eq!(ids, [0, 1, 2], "parts of {target} bytes"),
            Err(error) => {
                assert!(error.message.contains("sync marker inside"), "{error}");
                refusals += 1;
            }
        }
    }
    assert!(refusals > 0);
}

#[test]
fn a_file_that_ends_within_a_block_is_an_error() {
    let (file, ends) = file_of(&[2, 3], b"text");
    for length in (1..file.len()).filter(|length| !ends.contains(length)) {
        for target in [20, 1000] {
            let error = ids_in(&file[..length], target, &[0]).unwrap_err();
            assert!(error.message.contains("truncated"), "{length}: {error}");
        }
    }
}

#[test]
fn a_damaged_byte_is_an_error_or_leaves_the_number_of_rows() {
    let (file, ends) = file_of(&[2, 3], b"text");
    for at in ends[0] - MARKER.len()..file.len() {
        for mask in [0x01, 0x02, 0x40, 0x80, 0xff] {
            let mut damaged = file.clone();
            damaged[at] ^= mask;
            for target in [20, 1000] {
                if let Ok(ids) = ids_in(&damaged, target, &[0, 1]) {
                    assert_eq!(ids.len(), 5, "byte {at} ^ {mask}");
                }
            }
        }
    }
}

#[test]
fn a_short_schema_of_a_vast_type_is_refused_at_once() {
    let mut json = r#""int""#.to_owned();
    for level in 0..30 {
        let again = match level {
            0 => "int".into(),
            _ => format!("r{}", level - 1),
        };
        json = format!(
            r#"{{"type": "record", "name": "r{level}", "fields": [
                {{"name": "a", "type": {json}}}, {{"name": "b", "type": "{again}"}}]}}"#
        );
    }
    let schema = Schema::parse(json.as_bytes()).unwrap();
    let (_, leaves) = types::columns_of(&schema, &Hybrid::default());
    let error = leaves[0][0].check_readable("a", true).unwrap_err();
    assert!(error.message.contains("too large"), "{error}");
}
