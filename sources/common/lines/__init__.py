"""What the readers of text logs share, so that each is little more than its grammar.

    bytes ─ decoding ─▶ lines ─ stamps ─▶ `Lines` ─ a reader's grammar ─▶ `LineRecorder`

Lines travel as columns, a few megabytes at a time. They are matched by RE2, which takes linear time,
and only once for each of their `Shapes`.
"""
