// Prose is at least 20 pt. Code is at least 16 pt, or 14 pt where that keeps it with its question.
// What does not fit goes on to a further slide, under the same title.

#import "common.typ": *
#import "pages.typ": paginate

#let (smallest, aside, body-size) = (16pt, 20pt, 25pt)
#let sizes = (body-size, 22pt, aside)
#let gap = 16pt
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
#show regex("[\\d.,]*\\d (KiB|MiB|GiB|ms|GB/s)\\b"): box
#show heading: set text(size: 28pt, fill: accent)
#show heading: set block(spacing: 0pt)

#let remark(body) = block(above: 8pt, below: 8pt, text(size: aside, fill: soft, body))
#let height-of(body) = measure(block(width: room.width, body)).height

// Each of `bodies` begins a slide.
#let slides(part, ..bodies) = {
  let title = part.title
  let section = if part.section not in (title, data.title) { shortened(part.section, 45) }
  set page(footer: context text(size: smallest, fill: soft)[
    #box(joined(shortened(data.title, 45), section)) #h(1fr) #here().page()
  ])
  for (index, body) in bodies.pos().enumerate() {
    pagebreak(weak: true)
    let top = heading(shortened(title, 130), bookmarked: index == 0)
    grid(columns: 100%, grid.header(pad(bottom: 18pt, top)), body)
  }
}

// A short listing grows. A long one is cut at a blank line, or else into even parts.
#let code-slides(lines, room) = {
  let shown(lines, size: smallest, gap: 0.25em) = listing(lines, size: size, numbers: smallest, gap: gap)
  let longest = calc.max(..lines.map(line => line.last().len()))
  for size in (20pt, 18pt).filter(size => longest * 0.61 * size < 850pt) {
    if height-of(shown(lines, size: size)) < 0.7 * room { return (shown(lines, size: size),) }
  }
  for gap in (0.25em, 0.19em) {
    if height-of(shown(lines, gap: gap)) <= room { return (shown(lines, gap: gap),) }
  }
  let frame = height-of(shown(((0, ""),))) - 0.5 * smallest
  let heights = lines.map(line => height-of(shown((line,))) - frame)
  let (room, start, parts) = (room - frame, 0, ())
  while start < lines.len() {
    let used(end) = heights.slice(start, end).sum()
    let left = used(lines.len())
    let ends = range(start + 1, calc.min(start + 60, lines.len()) + 1).filter(end => used(end) <= room)
    let cost(end) = {
      let last = lines.at(end - 1).last().trim()
      let unevenness = calc.abs(used(end) - left / calc.ceil(left / room)) / room
      unevenness + if last == "" or end == lines.len() { 0 } else if last.ends-with(":") { 1 } else { 0.35 }
    }
    let end = ends.sorted(key: cost).at(0, default: start + 1)
    parts.push(shown(lines.slice(start, end)))
    start = end
  }
  parts
}

#let under(title) = room.height - height-of(heading(shortened(title, 130))) - 19pt
#let stacked(bodies, gap: gap) = bodies.map(block.with(width: 100%, spacing: gap)).join()

// Prose as the pieces between which a slide may end. What introduces a block stays with it.
#let passages(blocks) = {
  let (done, held) = ((), ())
  for item in blocks {
    let items = if item.kind != "list" or item.items.len() <= 3 { (item,) } else {
      item.items.enumerate().map(((index, each)) => {
        item + (items: (each,), start: if item.start != none { item.start + index })
      })
    }
    for item in items {
      held.push(prose((item,)))
      let ending = item.at("spans", default: ()).map(span => span.text).join()
      if item.kind != "heading" and not (ending != none and ending.ends-with(":")) {
        done.push(stacked(held))
        held = ()
      }
    }
  }
  if held == () { done } else { done + (stacked(held),) }
}

// The fewest slides, evenly filled, in the largest type that allows so few.
#let packed(bodies, room, sizes: sizes) = sizes.map(size => {
  let sized = bodies.map(text.with(size: size))
  let pages = paginate(sized.map(height-of), room: room, gap: size)
  pages.map(((start, end, _)) => stacked(sized.slice(start, end), gap: size))
}).sorted(key: array.len).first()

#let text-slides(part) = {
  let room = under(part.title)
  let picture = if part.wanted != none { pieces(part.wanted, magnified) } else { () }
  let code = part.code.map(each => code-slides(each, room)).flatten()
  let sizes = if part.title == "Remember" { (30pt, ..sizes) } else { sizes }
  slides(part, ..packed(passages(part.prose) + picture + code, room, sizes: sizes))
}

// The question and its options go below the code, or else beside it. Code that is too long for
// either begins on the slides before.
#let question-slides(part) = {
  let room = under(part.title)
  let code(size, gap) = for lines in part.code {
    block(spacing: 6pt, listing(lines, size: size, numbers: calc.min(size, smallest), gap: gap))
  }
  let question = block(below: 0.8em, strong(part.question))
  let in-a-row = question + choices(part.options)
  let in-a-column = question + for option in part.options { block(above: 0.8em, choice(option, false)) }
  let below(code, size, asked) = stacked((code, text(size: size, asked)))
  let beside(code, width) = grid(columns: (1fr, width), column-gutter: gap, code, text(size: aside, in-a-column))
  let ways = if part.code == () { (30pt, ..sizes).map(size => text(size: size, in-a-column)) } else {
    let longest = calc.max(..part.code.join().map(line => line.last().len()))
    let large = (20pt, 18pt).filter(size => longest * 0.61 * size < 850pt).map(size => code(size, 0.25em))
    let (plain, tight) = (code(smallest, 0.25em), code(smallest, 0.16em))
    let least = code(14pt, 0.16em)
    (
      ..(..large, plain).map(each => below(each, body-size, in-a-row)),
      ..(plain, tight).map(each => below(each, aside, in-a-row)),
      beside(plain, 250pt),
      beside(tight, 200pt),
      below(least, aside, in-a-row),
      beside(least, 200pt),
    )
  }
  let fitting = ways.find(way => height-of(way) <= room)
  if fitting != none { return slides(part, fitting) }
  let asked = text(size: aside, in-a-row)
  let left = calc.max(room - height-of(asked) - aside, room / 2)
  slides(part, ..packed(part.code.map(each => code-slides(each, left)).flatten() + (asked,), room))
}

#let answer-slides(part) = {
  let basis = if part.heading == "Promised" { "By CUDA's promises" } else { part.heading }
  let verdict = if part.answer == none [No answer] else [#basis: #part.answer]
  let told = {
    let banner = text(size: 1.2em, weight: "bold", verdict)
    block(width: 100%, fill: tint, stroke: (left: 4pt + accent), inset: 12pt, below: 14pt, banner)
    prose(part.evidence)
    if part.source != "" { block(above: 12pt, text(size: smallest, fill: soft, part.source)) }
  }
  slides(part, ..packed((told, ..passages(part.why)), under(part.title)))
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

#let kinds = (text: text-slides, question: question-slides, answer: answer-slides, figure: figure-slides)
#for part in data.parts { context kinds.at(part.kind)(part) }
