import numpy as np
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import assert_rewritten, floats

INPUTS = {"x": floats(7, 3), "at": np.array(1)}
OTHER = {"x": floats(4, 3, seed=1), "at": np.array(-1)}
MAPPED = """<body = b (float[] e, float[] whole) => (float[] r) {
    top = ReduceMax<keepdims = 0>(whole)  r = Mul(e, top) }>"""
PAIR = "e = Exp(x)  s = SequenceConstruct(x, e)"
ROWS = "s = SplitToSequence<keepdims = 0>(x)"
CHUNKS = "s = SplitToSequence(x, two)"


def model(nodes, output):
    return parsed(f"""g (float[n, 3] x, int64 at) => ({output} y)
        <int64 zero = {{0}}, int64 two = {{2}}, int64 last = {{-1}}, int64[2] parts = {{1, 2}}> {{ {nodes} }}""")


# The rule, the nodes, and the type of the output.
CASES = {
    "pick": ("pick-from-sequence", f"{PAIR}  y = SequenceAt(s, last)", "float[n, 3]"),
    "pick-at-run-time": ("pick-from-sequence", f"{PAIR}  y = SequenceAt(s, at)", "float[n, 3]"),
    "pick-a-row": ("pick-from-sequence", f"{ROWS}  y = SequenceAt(s, at)", "float[3]"),
    "pick-a-chunk": ("pick-from-sequence", f"{CHUNKS}  y = SequenceAt(s, zero)", "float[?, 3]"),
    "pick-the-short-chunk": ("pick-from-sequence", f"{CHUNKS}  y = SequenceAt(s, last)", "float[?, 3]"),
    "uneven": ("split-sequence", "s = SplitToSequence<axis = -1>(x, two)  y = SequenceAt(s, last)", "float[n, 1]"),
    "parts": ("split-sequence", "s = SplitToSequence<axis = 1>(x, parts)  y = SequenceAt(s, last)", "float[n, 2]"),
    "columns": (
        "split-sequence",
        "s = SplitToSequence<axis = 1>(x)  y = ConcatFromSequence<axis = 0>(s)",
        "float[?, 1]",
    ),
    "length": ("sequence-length", f"{CHUNKS}  y = SequenceLength(s)", "int64"),
    "stack": ("join-sequence", f"{PAIR}  y = ConcatFromSequence<axis = -1, new_axis = 1>(s)", "float[n, 3, 2]"),
    "stack-rows": ("join-sequence", f"{ROWS}  y = ConcatFromSequence<axis = 1, new_axis = 1>(s)", "float[3, n]"),
    "join-chunks": ("join-sequence", f"{CHUNKS}  y = ConcatFromSequence<axis = 0>(s)", "float[?, 3]"),
    "insert": (
        "insert-in-sequence",
        f"{PAIR}  m = Neg(x)  t = SequenceInsert(s, m, last)  y = ConcatFromSequence<axis = 1>(t)",
        "float[n, 9]",
    ),
    "append-a-row": (
        "insert-in-sequence",
        f"{ROWS}  r = Gather(x, zero)  t = SequenceInsert(s, r)  y = ConcatFromSequence<axis = 0>(t)",
        "float[?]",
    ),
    "erase": ("erase-from-sequence", f"{PAIR}  t = SequenceErase(s, zero)  y = SequenceAt(t, zero)", "float[n, 3]"),
    "erase-a-row": ("erase-from-sequence", f"{ROWS}  t = SequenceErase(s)  y = SequenceAt(t, last)", "float[3]"),
    "map": ("map-sequence", f"{PAIR}  t = SequenceMap(s, x) {MAPPED}  y = SequenceAt(t, last)", "float[?, ?]"),
    "map-rows": ("map-sequence", f"{ROWS}  t = SequenceMap(s, x) {MAPPED}  y = SequenceAt(t, at)", "float[?]"),
    "identity": ("pass-structure-on", f"{PAIR}  t = Identity(s)  y = SequenceAt(t, last)", "float[n, 3]"),
    "optional": ("unwrap-optional", "o = Optional(x)  y = OptionalGetElement(o)", "float[n, 3]"),
    "optional-sequence": (
        "unwrap-optional",
        f"{PAIR}  o = Optional(s)  t = OptionalGetElement(o)  y = SequenceAt(t, last)",
        "float[n, 3]",
    ),
    "empty-optional": (
        "settle-optional",
        """o = Optional<type = float[2]>()  has = OptionalHasElement(o)
        y = If(has) <then_branch = t () => (float[] a) { a = OptionalGetElement(o) },
                     else_branch = e () => (float[] b) { b = Gather(x, zero) }>""",
        "float[?]",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_known_structures_become_tensors(case):
    rule, nodes, output = CASES[case]
    assert_rewritten(model(nodes, output), INPUTS, rule, others=[OTHER])


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("t = Transpose(x)  s = SequenceConstruct(x, t)  y = SequenceAt(s, at)", "[n, 3] and [3, n]"),
        (f"{PAIR}  y = SequenceAt(s, two)", "The position is 2, but the sequence holds 2 tensors"),
        (f"{CHUNKS}  t = SequenceErase(s, zero)  y = SequenceAt(t, zero)", "whose number is unknown"),
    ],
)
def test_says_why_it_cannot_help(nodes, reason):
    with pytest.raises(wb.WorkbenchError) as refusal:
        wb.load(model(nodes, "float[?, ?]"), INPUTS).run()
    assert reason in str(refusal.value)
