from ._submitting import mark_packed as mark_packed
