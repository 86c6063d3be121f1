"""What pyarrow finds in the row groups of a table's files."""

import hashlib
from pathlib import Path

import deltalake
import pyarrow.parquet as pq


def digests(table):
    """The SHA-256 of each row group's bytes, by the group's first `id`."""
    found = {}
    for path in deltalake.DeltaTable(f"warehouse/{table}").file_uris():
        file = pq.ParquetFile(path)
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            chunks = [group.column(at) for at in range(group.num_columns)]
            start = chunks[0].dictionary_page_offset or chunks[0].data_page_offset
            content = Path(path).read_bytes()[start : start + sum(chunk.total_compressed_size for chunk in chunks)]
            first = file.read_row_group(number, ["id"])["id"][0].as_py()
            found[first] = hashlib.sha256(content).hexdigest()
    return found
