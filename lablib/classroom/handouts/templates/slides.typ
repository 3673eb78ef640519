// Type never shrinks: what does not fit goes on to a further slide, under the same title.

#import "common.typ": *

#let (smallest, aside, body-size) = (16pt, 20pt, 25pt)
#let margin = (x: 32pt, top: 24pt, bottom: 40pt)
#let room = (width: 960pt - 2 * margin.x, height: 540pt - margin.top - margin.bottom)
#let magnified = 16 / 9 // A figure's smallest type is 9 pt.

#show: document-of.with(data.title)
#set page(width: 960pt, height: 540pt, margin: margin, footer-descent: 16pt)
#set text(size: body-size)
#set par(leading: 0.55em, spacing: 1.05em)
#set sub(size: smallest, typographic: false)
#set super(size: smallest, typographic: false)
#show raw.where(block: true): set text(size: smallest)
#show regex("\\d (KiB|MiB|GiB|ms|GB/s)\\b"): box
#show heading: set text(size: 28pt, fill: accent)
#show heading: set block(spacing: 0pt)

#let remark(body) = block(above: 8pt, below: 8pt, text(size: aside, fill: soft, body))
#let height-of(body) = measure(block(width: room.width, body)).height

// Each of `bodies` begins a slide.
#let slides(part, ..bodies) = {
  let title = part.title
  let section = if part.section not in (title, data.title) { shortened(part.section, 45) }
  set page(footer: context text(size: smallest, fill: soft)[
    #joined(shortened(data.title, 45), section) #h(1fr) #here().page()
  ])
  for (index, body) in bodies.pos().enumerate() {
    pagebreak(weak: true)
    let top = heading(shortened(title, 130), bookmarked: index == 0)
    grid(columns: 100%, grid.header(pad(bottom: 22pt, top)), body)
  }
}

// A short listing grows, and a long one is cut into parts of about equal height.
#let code-slides((lines, module), room) = {
  let label = if module != "" { remark[In the module #raw(module):] }
  let shown(lines, size: smallest) = listing(lines, size: size, numbers: smallest, gap: 0.25em)
  let longest = calc.max(..lines.map(line => line.last().len()))
  for size in (20pt, 18pt) {
    let grown = label + block(above: 8pt, shown(lines, size: size))
    if longest * 0.61 * size < 850pt and height-of(grown) < 0.7 * room { return (grown,) }
  }
  let heights = lines.map(line => height-of(shown((line,))) - 0.8 * smallest)
  let room = room - height-of(label + v(8pt)) - 0.8 * smallest
  let (parts, used) = (((),), 0pt)
  let left = heights.sum()
  for (line, height) in lines.zip(heights) {
    let even = left / calc.max(1, calc.ceil(left / room))
    let opens = used > 0pt and parts.last().last().last().ends-with(":")
    if used > 0pt and (used + height > room or used >= even and not opens) {
      (left, used) = (left - used, 0pt)
      parts.push(())
    }
    parts.last().push(line)
    used += height
  }
  parts.map(lines => label + block(above: 8pt, shown(lines)))
}

// Neighbours share a slide where both fit on it.
#let packed(bodies, room) = bodies.fold((), (done, body) => {
  if done != () and height-of(done.last() + v(14pt) + body) <= room {
    done.last() += v(14pt) + body
  } else { done.push(body) }
  done
})

#let under(title) = room.height - height-of(heading(shortened(title, 130))) - 23pt

#let text-slides(part) = {
  let room = under(part.title)
  let code = part.code.map(each => code-slides(each, room)).flatten()
  set text(size: 30pt) if part.title == "Remember"
  let words = if part.prose != () { (prose(part.prose),) } else { () }
  slides(part, ..packed(words + code, room))
}

#let choice-slide(part) = slides(part, {
  set text(size: 30pt)
  block(above: 1em, below: 1.3em, part.question)
  for option in part.options { block(above: 0.95em, pad(left: 1em, choice(option, false))) }
})

#let answer-slides(part) = {
  let basis = if part.heading == "Promised" { "By CUDA's promises" } else { part.heading }
  let verdict = if part.answer == none [No answer] else [#basis: #part.answer]
  let told = {
    remark(part.question)
    let banner = text(size: 30pt, weight: "bold", verdict)
    block(width: 100%, fill: tint, stroke: (left: 4pt + accent), inset: 16pt, spacing: 18pt, banner)
    prose(part.evidence)
    if part.source != "" { v(8pt) + remark(part.source) }
  }
  let why = if part.why != () { (block(above: 26pt, prose(part.why)),) } else { () }
  slides(part, ..packed((told,) + why, under(part.title)))
}

// The code that a figure draws goes above it if there is room, and otherwise before it.
#let figure-slides(part) = {
  let part = part + (title: if part.title == "" { shortened(part.heading, 60) } else { part.title })
  let drawn = if part.text != "" { (verbatim(part.text),) } else { pieces(part, magnified) }
  let shown(index, body, gap) = {
    let place = if drawn.len() > 1 [part #(index + 1) of #drawn.len()]
    part.notes.map(remark).join()
    block(spacing: gap, sticky: true, body)
    if part.setting != "" { remark(text(fill: black, strong[Shown with #part.setting])) }
    if place != none or part.source != "" { remark(joined(place, part.source)) }
  }
  let room = under(part.title)
  let code = part.code.map(each => code-slides(each, room)).flatten()
  let first = drawn.at(0, default: none)
  let is-together = code.len() == 1 and height-of(code.first() + shown(0, first, 8pt)) + 16pt < room
  let above = if is-together { block(below: 16pt, code.first()) }
  if code != () and part.is_first and not is-together { slides(part + (title: part.heading), ..code) }
  slides(part, ..(if drawn == () { (none,) } else { drawn }).enumerate().map(((index, body)) => {
    let spare = room - height-of(above + shown(index, body, 8pt))
    above + shown(index, body, 8pt + calc.clamp(spare.pt() / 4, 0, 24) * 1pt)
  }))
}

#let is-long = data.title.len() > 60 or data.title.contains(regex("\\S{24}"))
#align(horizon, pad(x: 40pt, {
  if course != "" { block(below: 24pt, mono(aside, weight: "bold", fill: accent, upper(course))) }
  block(text(size: if is-long { 34pt } else { 52pt }, weight: "bold", data.title))
  block(spacing: 28pt, line(length: 100%, stroke: 2pt + accent))
  text(size: 36pt, style: "italic", spans(data.question))
}))

#let kinds = (text: text-slides, choice: choice-slide, answer: answer-slides, figure: figure-slides)
#for part in data.parts { context kinds.at(part.kind)(part) }
