#import "common.typ": *
#import "pages.typ": *

#show: handout.with(
  "Worksheet " + data.title,
  footer: joined(course, shortened(data.title, 45), "Line numbers are the notebook's; imports are left out."),
)

#let pitch = 7.2mm
#let cue(body) = small(emph(body))

#let ruled(count, labels: ()) = block(above: 1mm, grid(
  columns: 1fr,
  rows: (pitch,) * count,
  stroke: (bottom: hairline),
  align: bottom,
  inset: (bottom: 1.2mm),
  ..labels,
))

#let code(task) = {
  for lines in task.code { block(below: 1.5mm, listing(lines)) }
  if task.notation.len() > 0 { block(above: 1.8mm, small(spans(task.notation))) }
}

#let instructions(timeline) = block(above: 4mm)[
  #text(fill: accent, strong[Timeline.]) Draw one run of #raw(timeline.call), as printed.
  In the CPU's lane, draw each call until it returns, and shade those that wait.
  In a stream's lane, draw the work when it runs. Label the bars with their line numbers.
]

#let lanes(timeline, lane) = grid(
  columns: (auto,) + (1fr,) * 20,
  rows: (lane,) * timeline.lanes.len() + (auto,),
  ..for (y, name) in timeline.lanes.enumerate() {
    (grid.cell(align: right + horizon, inset: (right: 2mm), mono(8pt, name)),)
    let edges = (y: 0.7pt, x: 0.3pt + luma(195))
    (grid.cell(stroke: edges, fill: if y == 0 { tint }, none),) * 20
  },
  grid.vline(x: 1, end: timeline.lanes.len(), stroke: 0.7pt),
  none,
  grid.cell(colspan: 20, align: right, inset: (top: 1.5mm), small[time #sym.arrow.r.long]),
)

#let losing-order(task) = {
  block(above: 4mm)[
    #text(fill: accent, strong[Be the GPU.]) Write an order in which this program goes wrong, one move in each row.
    The CPU runs its next line, which may only queue work, or a stream runs the work at its head.
    Put the line's number in the column of the one who moves, and skip the lines that only set up. A line that fills memory is a move. It takes #task.moves moves.
  ]
  grid(
    columns: (8mm,) + (1fr,) * task.lanes.len(),
    rows: (auto,) + (5.5mm,) * task.moves,
    align: center + horizon,
    none,
    ..task.lanes.map(name => grid.cell(inset: (bottom: 1.5mm), mono(8pt, name))),
    ..for move in range(task.moves) {
      (small[#(move + 1).],) + (grid.cell(stroke: 0.4pt + luma(150), none),) * task.lanes.len()
    },
  )
}

// A task, grown by `spare`: its timeline's lanes take some, and its ruled room the rest.
#let shown(task, spare) = {
  let count = if task.timeline == none { 0 } else { task.timeline.lanes.len() }
  let taller = calc.min(spare / 3 / calc.max(count, 1), 12mm)
  let extra = calc.floor((spare - taller * count) / pitch)
  let timeline = if task.timeline != none {
    instructions(task.timeline)
    lanes(task.timeline, 12mm + taller)
  }
  if task.kind == "prose" { return prose(task.prose) }
  heading(level: 2, task.title)
  prose(task.prose)
  if task.kind == "prediction" {
    code(task)
    block(above: 3mm, sticky: true, strong(task.question))
    block(above: 3mm, choices(task.options))
    let reason = (cue[Because],) + (none,) * calc.ceil((1 + extra) / 2)
    ruled(3 + extra, labels: reason + (cue[What happened],))
    timeline
  } else if task.kind == "exercise" {
    if task.wanted != none { pieces(task.wanted, 0.85).join() }
    code(task)
    timeline
    if task.blanks.len() > 0 {
      let labels = task.blanks.map(strong) + (cue[Because],)
      ruled(labels.len() + extra, labels: labels)
    } else {
      ruled(6 + extra, labels: (cue[Your code, or your changes by line number],))
    }
  } else if task.kind == "order" {
    code(task)
    losing-order(task)
    ruled(2 + extra, labels: (cue[What goes wrong in the last move],))
  } else if task.kind == "notes" {
    ruled(1 + extra)
  } else {
    code(task)
    timeline
  }
}

#let top = {
  let blank(label, width) = [#small(label) #box(width: width, stroke: (bottom: hairline))]
  place(right, blank("Name", 62mm))
  banner("Worksheet", data)
  block(above: 3mm, small[Make each prediction before you run its cell. The notebook explains more between the tasks.])
  block(above: 2.5mm, below: 5mm, line(length: 100%, stroke: 1pt + accent))
}

#let with-top(index, spare) = {
  if index == 0 { top }
  shown(data.tasks.at(index), spare)
}

// Writing code takes a larger share of a page's spare height than giving a reason does.
#let shares = data.tasks.map(task => (
  (prose: 0.05, prediction: 1, timeline: 0.5, order: 0.5, exercise: 1, notes: 1).at(task.kind)
    + if task.kind == "exercise" and task.blanks == () { 1 } else { 0 }
    + if task.timeline != none { 0.5 } else { 0 }
))

#context {
  let heights = range(data.tasks.len()).map(index => height-of(with-top(index, 0pt)))
  for (start, end, spare) in paginate(heights, shares: shares) {
    let each = spare / shares.slice(start, end).sum()
    one-page(range(start, end).map(index => with-top(index, each * shares.at(index))))
  }
}
