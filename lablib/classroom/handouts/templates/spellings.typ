#import "common.typ": *

#show: handout.with("CUDA, CuPy and PyTorch", margin: (x: 12mm, y: 10mm))
#set text(size: 9.5pt)
#set par(leading: 0.42em)
#show raw: set text(size: 7.5pt)

#let padding = if sys.inputs.paper == "a4" { 1.95mm } else { 1.65mm }
#let disc = box(baseline: 0.3mm, circle(radius: 1.3mm, fill: accent))
// A long line of code may break after a call.
#let code(lines) = lines.split("\n").map(line => raw(line.replace(").", ")\u{200b}."))).join(linebreak())
#let words(line) = line.split("`").enumerate().map(((i, part)) => if calc.odd(i) { raw(part) } else { part }).join()
#let chart(..cells) = table(
  align: horizon,
  inset: (left: 1mm, right: 1.5mm, y: padding),
  stroke: (_, y) => (bottom: if y == 0 { 1pt + accent } else { hairline }),
  ..cells,
)
#let head = text.with(size: 12pt, weight: "bold")

#grid(
  columns: (1fr, auto),
  align: bottom,
  heading(level: 1, text(size: 26pt)[CUDA, CuPy and PyTorch]),
  tag[GPU Memory Lab],
)
#block(above: 4mm)[
  `d` and `e` are on the device, `p` is pinned, and `h` is pageable. `s` and `t` are streams.
  Work goes into the current stream. Each line of code is one way to make all the calls in its row.
  #disc marks the rows in which *the CPU waits*.
]
#v(1fr)
#chart(
  columns: (31mm, 4.5mm, 42.5mm, 1.04fr, 1fr),
  table.header([], [], head[CUDA], head[CuPy], head[PyTorch]),
  ..for section in data.sections {
    (table.cell(colspan: 5, fill: tint, tag(section.title)),)
    for row in section.rows {
      let calls = if row.calls == "" { small[no call] } else { code(row.calls) }
      (row.does, if row.waits { disc }, calls, code(row.cupy), code(row.torch))
    }
  },
)
#block(above: 2mm, small[
  † Only if the library's pool has no free block that fits. With `h` in the place of `p`, the driver may make the CPU
  wait at any copy: see the card "Does this call block?".
])
#v(1fr)
#chart(
  columns: (42mm, 1.15fr, 1fr),
  table.header(head[Where they differ], head[In CuPy, it], head[In PyTorch, it]),
  ..data.differences.map(((what, cupy, torch)) => (what, words(cupy), words(torch))).join(),
)
