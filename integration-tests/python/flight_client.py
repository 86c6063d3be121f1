"""A Flight SQL client on `pyarrow.flight`, which is Arrow's C++ client.

It makes the calls that the Arrow Flight SQL JDBC driver makes, in the driver's order. pyarrow has no Flight SQL
messages, so the few that are needed are encoded here.
"""

import pyarrow as pa
from pyarrow import flight


def varint(number):
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + varint(rest) if rest else bytes([low])


def encode(*fields):
    """A protobuf message whose fields are numbered from 1. A field that is None is left out."""
    message = b""
    for number, value in enumerate(fields, 1):
        if isinstance(value, int):
            message += varint(number << 3) + varint(value % 2**64)
        elif value is not None:
            value = value.encode() if isinstance(value, str) else value
            message += varint(number << 3 | 2) + varint(len(value)) + value
    return message


def decode(message):
    """The fields of a protobuf message by their numbers. Each is bytes or a signed number."""
    stream, fields = pa.BufferReader(message), {}

    def number():
        [byte] = stream.read(1)
        return byte & 0x7F | number() << 7 if byte & 0x80 else byte

    while stream.tell() < stream.size():
        tag, value = number(), number()
        fields[tag >> 3] = stream.read(value) if tag & 7 == 2 else value - (value >> 63 << 64)
    return fields


def packed(name, *fields):
    return encode(f"type.googleapis.com/arrow.flight.protocol.sql.{name}", encode(*fields))


def command(name, *fields):
    return flight.FlightDescriptor.for_command(packed(f"Command{name}", *fields))


class Client:
    def __init__(self, url, password=None, headers=None):
        # Each client has a connection of its own, whose window does not grow.
        settings = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]
        self.flight = flight.connect(url.replace("http", "grpc"), generic_options=settings)
        headers = [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
        if password:
            headers.append(self.flight.authenticate_basic_token("user", password))
        # The timeout turns a hang into a failure.
        self.options = flight.FlightCallOptions(headers=headers, timeout=200)

    def info(self, name, *fields):
        descriptor = command(name, *fields)
        info = self.flight.get_flight_info(descriptor, self.options)
        assert info.descriptor == descriptor
        return info

    def open(self, info):
        [endpoint] = info.endpoints
        reader = self.flight.do_get(endpoint.ticket, self.options)
        assert reader.schema == info.schema
        return reader

    def get(self, name, *fields):
        return self.open(self.info(name, *fields)).read_all()

    def put(self, descriptor, values=None):
        """Uploads a batch of parameters, and returns the fields of the answer."""
        writer, answers = self.flight.do_put(descriptor, values.schema if values else pa.schema([]), self.options)
        with writer:
            if values:
                writer.write_batch(values)
            writer.done_writing()
            answer = answers.read()
        return decode(answer)

    def act(self, name, *fields):
        action = flight.Action(name, packed(f"Action{name}Request", *fields))
        return [result.body for result in self.flight.do_action(action, self.options)]

    def query(self, sql):
        return self.get("StatementQuery", sql).to_pylist()

    def update(self, sql):
        return self.put(command("StatementUpdate", sql)).get(1, 0)

    def execute(self, sql, *rows):
        """Does what JDBC's `execute` and `executeBatch` do. Returns the rows of a query, or the count of an update."""
        statement = Prepared(self, sql)
        result = statement.execute(*rows)
        self.act("ClosePreparedStatement", statement.handle)
        return result


class Prepared:
    def __init__(self, client, sql):
        [answer] = client.act("CreatePreparedStatement", sql)
        fields = decode(decode(answer)[2])
        self.client, self.handle = client, fields[1]
        self.columns, self.parameters = (pa.ipc.read_schema(pa.py_buffer(fields[at])) for at in (2, 3))

    def execute(self, *rows):
        # The driver sends values only in the types that the server has declared.
        named = [dict(zip(self.parameters.names, row, strict=True)) for row in rows]
        values = pa.RecordBatch.from_pylist(named, self.parameters) if rows else None
        if not self.columns.names:
            count = self.client.put(command("PreparedStatementUpdate", self.handle), values).get(1, 0)
            # On -1 the driver goes on to run the statement again, as a query.
            if count != -1:
                return count
        if values:
            self.handle = self.client.put(command("PreparedStatementQuery", self.handle), values)[1]
        return self.client.get("PreparedStatementQuery", self.handle).to_pylist()
