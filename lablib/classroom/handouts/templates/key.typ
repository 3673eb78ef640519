#import "common.typ": *
#import "pages.typ": *

#show: handout.with("Answer key", footer: context {
  let begun = query(heading.where(level: 1).before(here()))
  joined(course, "Answer key", if begun.len() > 0 { shortened(data.labs.at(begun.len() - 1).title, 70) })
})

#let picture(figure, scale) = {
  set block(spacing: 1.5mm)
  if figure.title not in (none, "") { block(sticky: true, below: 2mm, strong(figure.title)) }
  for note in figure.notes { block(sticky: true, small(note)) }
  if figure.text != "" { verbatim(figure.text) }
  block({
    set block(spacing: 0pt)
    pieces(figure + (columns: none), scale).join()
  })
  block(small(joined(if figure.setting != "" { strong[Shown with #figure.setting] }, figure.source)))
}

#let front = block(width: 100%, stroke: 1pt + accent, inset: 4mm, radius: 2pt, {
  let gpus = if data.gpus != () [for #data.gpus.join(", ", last: " and ")]
  block(text(size: 16pt, weight: "bold")[Answer key #gpus])
  block[
    #if gpus != none [
      A measured answer is read from a recording, and names its machine. Each _why_ explains that
      result: if yours is another, the lab's own reveal explains it.
    ]
    In a solution, #mono(8pt, strong("+")) marks the lines that differ from the starter.
  ]
  if data.left_out != () { block(strong[Left out, since it failed: #data.left_out.join(", ").]) }
  set text(size: 9.5pt)
  context grid(
    columns: (1fr,) * 3,
    column-gutter: 6mm,
    row-gutter: 2mm,
    ..query(heading.where(level: 1)).map(lab => link(lab.location())[
      #lab.body #box(width: 1fr, repeat(gap: 2pt)[.]) #lab.location().page()
    ]),
  )
})

#let opening(lab) = {
  banner("Answer key", lab)
  if lab.remember != () {
    block(width: 100%, above: 4mm, fill: tint, stroke: (left: 2pt + accent), inset: 3mm, {
      block(below: 2.2mm, tag[Remember])
      prose(lab.remember)
    })
  }
}

#let facts(..rows) = grid(
  columns: (19mm, 1fr),
  row-gutter: 2mm,
  ..rows.pos().map(((name, body)) => (pad(top: 0.5mm, tag(name, fill: soft)), body)).flatten(),
)

#let prediction(item) = {
  heading(level: 2)[Prediction #item.number]
  block(item.question)
  choices(item.options, ticked: item.answer)
  let rows = (
    (item.heading, prose(item.evidence)),
    ("Why", prose(item.why)),
    ("Source", if item.source != "" { small(item.source) }),
  )
  facts(..rows.filter(((_, body)) => body != none))
}

#let timeline(item, scale) = {
  heading(level: 2)[Timeline of #raw(item.call)]
  block[#item.promised \ #item.observed]
  let (title, notes) = (item.figure.title, item.figure.notes)
  let unsaid = (
    title: if not title.starts-with("Timeline of") { title },
    notes: notes.filter(note => not note.starts-with("Verdict")),
  )
  block(picture(item.figure + unsaid, scale))
}

#let solution(item) = {
  heading(level: 2, item.title)
  if "same_as" in item [The solution to "#item.same_as" passes this too.] else {
    if item.code == () [The lab gives no solution.] else { listing(item.code, changed: item.changed) }
  }
}

#let measured((index, figure), scale) = {
  if index == 0 { heading(level: 2)[Figures] }
  picture(figure, scale)
}

#let blocks-of(part, scale) = (
  ..part.predictions.map(prediction),
  ..part.timelines.map(item => timeline(item, scale)),
  ..part.solutions.map(solution),
  ..part.figures.enumerate().map(figure => measured(figure, scale)),
)

#let going-further = block(width: 100%, below: 4mm, stroke: (bottom: 1pt + accent), inset: (bottom: 2mm))[
  #text(size: 16pt, weight: "bold")[Going further] #h(1fr) #small[In the notebook only]
]

#let pages-of(index, lab, scale) = {
  let (main, further) = lab.parts.map(part => blocks-of(part, scale))
  if further != () { further.first() = going-further + further.first() }
  let blocks = (if index == 0 { block(below: 6mm, front) } + opening(lab), ..main, ..further)
  paginate(blocks.map(height-of)).map(((start, end, _)) => blocks.slice(start, end))
}

// Figures shrink a little where that saves a page.
#for (index, lab) in data.labs.enumerate() {
  context {
    let ways = (0.92, 0.85, 0.78).map(scale => pages-of(index, lab, scale))
    ways.sorted(key: array.len).first().map(one-page).join()
  }
}
