"""tf.Examples of every kind, against hand-written rows."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from tfrec_debias.data.cells.kinds import Kind, convert
from tfrec_debias.serving.example_parsing import ExampleParser
from tfrec_debias.serving.records import to_ranking, to_record
from tfrec_debias.serving.signatures import MOST_CANDIDATES

NOW, NAN = 1_700_000_000, np.nan
SPECS = {
    **dict.fromkeys(["item", "city", "tags"], tf.TensorSpec([None], tf.string)),
    **dict.fromkeys(["price", "age"], tf.TensorSpec([None], tf.float32)),
    "photo": tf.TensorSpec([None, 2], tf.float32),
    "ts": tf.TensorSpec([None], tf.int64),
}
ABSENT = {"item": b"", "city": b"", "tags": b"", "price": NAN, "age": NAN, "photo": [NAN, NAN], "ts": NOW}


@pytest.fixture(scope="module")
def parser():
    return ExampleParser(SPECS, {"tags"})


def record(**features):
    example = tf.train.Example()
    for name, values in ({"ts": [NOW]} | features).items():
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0]) if values else int]
        getattr(example.features.feature[name], kind).SetInParent()
        getattr(example.features.feature[name], kind).value.extend(values)
    return example.SerializeToString()


def assert_rows(columns, rows):
    for name, column in columns.items():
        expected = np.array([(ABSENT | row)[name] for row in rows], column.dtype.as_numpy_dtype)
        np.testing.assert_array_equal(column.numpy(), expected, err_msg=name, strict=True)


def test_one_batch_holds_each_feature_in_any_kind_of_list(parser):
    cases = [
        (record(item=[b"a"], price=[2.5], tags=[b"x,y"]), {"item": b"a", "price": 2.5, "tags": b"x,y"}),
        (record(item=[-(2**62)], price=[4], tags=[3, 1, 3]), {"item": b"%d" % -(2**62), "price": 4, "tags": b"3,1,3"}),
        (record(item=[7.0], price=[b" 1e2"], tags=[b"y", b"x"]), {"item": b"7", "price": 100, "tags": b"y,x"}),
        (record(item=[], price=[], tags=[], photo=[], other=[1, 2]), {}),
        (record(city=[NAN], price=[b"NA"], age=[b"True"], tags=[5]), {"age": 1, "tags": b"5"}),
        (record(photo=[0.5, 2.0], ts=[b"1700000001"]), {"photo": [0.5, 2], "ts": NOW + 1}),
        (record(photo=[1, 2], ts=[2.0**31]), {"photo": [1, 2], "ts": 2**31}),
        # A server puts the context before each example.
        (record(item=[1], city=[b"Oslo"]) + record(item=[b"b"], age=[3]), {"item": b"b", "city": b"Oslo", "age": 3}),
    ]
    columns, readable = parser.rows(tf.constant([each for each, _ in cases]))
    assert readable.numpy().all()
    assert_rows(columns, [row for _, row in cases])


def test_floats_become_the_categories_that_they_are_in_a_table(parser):
    values = np.float32([0.1, 2.5, -3, 1234567, 16777216, 0.12345679, 1234.5677, 0])
    columns, _ = parser.rows(tf.constant([record(item=[value]) for value in values.tolist()]))
    assert [each.decode() for each in columns["item"].numpy()] == convert(pa.array(values), Kind.CATEGORY).to_pylist()


def test_a_record_that_cannot_be_read_is_marked_and_spares_the_others(parser):
    faults = [{"price": [b"cheap"]}, {"price": [1, 2]}, {"item": [1, 2]}, {"photo": [1.0]}, {"photo": [1, 2, 3]}]
    faults += [{"ts": []}, {"ts": [20240531]}, {"ts": [b"May"]}, {"item": [b"x" * 100_001]}]
    columns, readable = parser.rows(tf.constant([record(price=[3]), *(record(**each) for each in faults), b""]))
    assert readable.numpy().tolist() == [True] + [False] * (len(faults) + 1)
    assert_rows({name: column[:1] for name, column in columns.items()}, [{"price": 3}])


def test_requests_of_different_sizes_share_a_batch(parser):
    first = record(item=[1, 2, 3], city=[b"Oslo"], price=[0.5, 1.5, 2.5], age=[30], photo=[1.0, 2.0])
    second = record(tags=[b"a,b", b"c"], photo=[1, 2, 3, 4])
    uneven, too_many = record(item=[1, 2], age=[1, 2, 3]), record(item=[1] * (MOST_CANDIDATES + 1))
    columns, readable, mask = parser.candidates(tf.constant([first, second, record(), uneven, too_many]))
    assert readable.numpy().tolist() == [True, True, True, False, False]
    assert mask.numpy().sum(1).tolist() == [3, 2, 1, 3, 1]
    user = {"city": b"Oslo", "age": 30, "photo": [1, 2]}
    rows = [user | {"item": b"%d" % number, "price": number - 0.5} for number in (1, 2, 3)]
    rows += [{"tags": b"a,b", "photo": [1, 2]}, {"tags": b"c", "photo": [3, 4]}, {}]
    assert_rows({name: column[:6] for name, column in columns.items()}, rows)


def test_arrays_are_written_as_protobuf_writes_them_and_shared_columns_once():
    values = {"item": [b"a", b"", b"\xff" * 200], "price": [0.5, -2.0], "ts": [NOW, -1, 0]}
    arrays = {name: np.array(each, SPECS[name].dtype.as_numpy_dtype) for name, each in values.items()}
    read = tf.train.Example.FromString
    assert read(to_record(arrays)) == read(record(**values))
    columns = {"ts": np.array([NOW] * 2), "photo": np.float32([[1, 2], [1, 2]]), "price": np.float32([1, 2])}
    assert read(to_ranking(columns)) == read(record(photo=[1.0, 2.0], price=[1.0, 2.0]))
    assert read(to_ranking(columns | {"price": np.float32([1, 1])})) == read(
        record(ts=[NOW] * 2, photo=[1.0, 2.0], price=[1.0])
    )
