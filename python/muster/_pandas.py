"""A pandas DataFrame as an Arrow table. Importing this needs pyarrow."""

from typing import Any

import pyarrow

from ._cells import is_list, value_text


def index_levels(frame: Any) -> list[Any]:
    """The levels of the index that are read as columns: those that have a name, and are not copies
    of a column, as set_index(drop=False) leaves them."""
    levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    return [
        level
        for level in levels
        if level.name is not None
        and not any(
            str(name) == str(level.name) and level.to_series(index=frame.index).equals(column)
            for name, column in frame.items()
        )
    ]


def to_table(frame: Any, levels: list[Any]) -> Any:
    """`levels` of the index, then the columns. pandas' own stream fails on a column of mixed types,
    even an ignored one, and drops a named index that happens to count up."""
    columns = levels + [column for _, column in frame.items()]
    return pyarrow.table(
        [to_array(column) for column in columns], names=[str(column.name) for column in columns]
    )


def with_dictionaries(table: Any, names: set[str]) -> Any:
    """A stream of `table` in which the columns of integers among `names` are dictionaries."""
    schema = table.schema
    places = [
        at
        for at, column in enumerate(schema)
        if column.name in names and pyarrow.types.is_integer(column.type)
    ]
    for at in places:
        column = schema.field(at)
        schema = schema.set(at, column.with_type(pyarrow.dictionary(pyarrow.int32(), column.type)))

    def encoded(batch: Any) -> Any:
        for at in places:
            batch = batch.set_column(at, schema.field(at), batch.column(at).dictionary_encode())
        return batch

    if not places:
        return table
    batches = pyarrow.RecordBatchReader.from_stream(table)
    return pyarrow.RecordBatchReader.from_batches(schema, map(encoded, batches))


def to_array(column: Any) -> Any:
    """Values that Arrow or Muster has no type for, such as periods and intervals, become text."""
    try:
        array = pyarrow.array(column, from_pandas=True)
        kind = array.type.value_type if pyarrow.types.is_dictionary(array.type) else array.type
        if not isinstance(kind, pyarrow.BaseExtensionType) and not pyarrow.types.is_duration(kind):
            return array
    except (pyarrow.ArrowException, OverflowError, TypeError, ValueError):
        pass
    if any(is_list(value) for value in column):
        return pyarrow.array(map(_list_texts, column), pyarrow.list_(pyarrow.string()))
    texts = pyarrow.array(map(value_text, column), pyarrow.string())
    return texts.dictionary_encode() if column.dtype.name == "category" else texts


def _list_texts(value: Any) -> list[str]:
    """A cell of a column that holds lists. Text among them is a list as well, written a|b."""
    return [value_text(part) for part in value] if is_list(value) else value_text(value).split("|")
